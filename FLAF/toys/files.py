"""Writes the toys that an analysis folder lacks."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import awkward as ak
import uproot

from FLAF.errors import StorageError
from FLAF.toys.catalogue import CERTIFIED, ERAS, FOLDER, LABEL, SAMPLES, TRIGGERS, Era
from FLAF.toys.conditions import correction_files
from FLAF.toys.datasets import Trees, recorded_files, simulated_file


def make_toys(root: Path) -> Iterator[Path]:
    """Write the missing toy files, and yield each. Existing ones stay, so nothing goes stale."""
    for era in ERAS:
        yield from _make_era(root / FOLDER / era.name, era)


def _make_era(folder: Path, era: Era) -> Iterator[Path]:
    golden = {str(run): CERTIFIED for run in era.runs}
    for name, document in {"golden.json": golden, **correction_files(era)}.items():
        if not (path := folder / name).exists():
            with _whole(path) as part:
                part.write_text(json.dumps(document, indent=1))
            yield path
    for sample in SAMPLES if era.has_simulation else ():
        for number in range(sample.files):
            if not (path := folder / sample.name / f"toy_{number}.root").exists():
                _write(path, simulated_file(era, sample, number))
                yield path
    for run in era.runs:
        paths = {dataset: folder / dataset / f"toy_run{run}.root" for dataset in TRIGGERS}
        if lacking := [dataset for dataset, path in paths.items() if not path.exists()]:
            files = recorded_files(era, run)
            for dataset in lacking:
                _write(paths[dataset], files[dataset])
                yield paths[dataset]


def _write(path: Path, trees: Trees) -> None:
    with _whole(path) as part, uproot.recreate(part, compression=uproot.ZSTD(1)) as file:
        file["SimulatedToys"] = LABEL
        for name, branches in trees.items():
            types = {branch: ak.type(values).content for branch, values in branches.items()}
            file.mktree(name, types, title=LABEL).extend(branches)


@contextmanager
def _whole(path: Path) -> Iterator[Path]:
    """Write a file atomically, so that it is complete even if the command is killed."""
    part = path.with_name(f".{path.stem}.{os.getpid()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield part
            part.replace(path)
        finally:
            part.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from None
