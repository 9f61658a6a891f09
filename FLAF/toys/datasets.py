"""Writes the toy files that an analysis lacks. A file's content depends only on its name."""

import json
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import awkward as ak
import numpy as np
import uproot
from numpy.random import Generator

from FLAF.errors import StorageError
from FLAF.toys.catalogue import (
    CERTIFIED,
    CROSS_SECTIONS,
    ERAS,
    FOLDER,
    LABEL,
    SAMPLES,
    SECTIONS,
    SEED,
    TRIGGERS,
    Era,
    ToySample,
)
from FLAF.toys.collisions import collide
from FLAF.toys.conditions import correction_files, recorded, simulated
from FLAF.toys.detector import Branches, reconstruct

Trees = dict[str, Branches]

_EVENTS_PER_SECTION = 1000


def simulated_file(era: Era, sample: ToySample, number: int) -> Trees:
    rng = _seeded(era.name, sample.name, number)
    size = round(sample.events_per_inverse_pb * era.luminosity / sample.files)
    collisions = collide(rng, sample.process, size, sample.min_partons)
    signs = np.where(rng.random(size) < sample.negative, -1, 1)
    weights = (signs * CROSS_SECTIONS[sample.process]).astype(np.float32)
    events = number * size + np.arange(size)
    sections = 1 + events // _EVENTS_PER_SECTION
    return {
        "Events": {
            **_ids(1, sections),
            "event": (1 + events).astype(np.uint64),
            "genWeight": weights,
            **reconstruct(rng, collisions, simulated(), with_truth=True),
            # A sample and its extension repeat event numbers. This branch tells them apart.
            "Generator_x1": rng.beta(1, 20, size).astype(np.float32),
        },
        "Runs": {
            "run": np.array([1], np.uint32),
            "genEventCount": np.array([size], np.int64),
            "genEventSumw": np.array([weights.sum(dtype=np.float64)]),
            "genEventSumw2": np.array([np.square(weights, dtype=np.float64).sum()]),
        },
        "LuminosityBlocks": _ids(1, np.unique(sections)),
    }


def recorded_files(era: Era, run: int) -> dict[str, Trees]:
    """One run of pseudo-data, by primary dataset. Its uncertified sections hold events too."""
    rng = _seeded(era.name, run)
    certified = sum(last - first + 1 for first, last in CERTIFIED)
    luminosity = era.luminosity / len(era.runs) * SECTIONS / certified
    parts = []
    for process, cross_section in CROSS_SECTIONS.items():
        collisions = collide(rng, process, rng.poisson(cross_section * luminosity))
        parts.append(reconstruct(rng, collisions, recorded(era), with_truth=False))
    mixed = {name: ak.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = rng.permutation(len(mixed["Muon"]))
    ids = _ids(run, np.sort(rng.integers(1, SECTIONS + 1, len(order))))
    # Real event numbers outgrow 32 bits.
    ids["event"] = (2**32 + np.arange(len(order))).astype(np.uint64)

    files = {}
    for dataset, trigger in TRIGGERS.items():
        fired = np.asarray(mixed[trigger])[order]
        events = {name: values[fired] for name, values in ids.items()}
        events |= {name: values[order[fired]] for name, values in mixed.items()}
        files[dataset] = {
            "Events": events,
            "Runs": {"run": np.array([run], np.uint32)},
            "LuminosityBlocks": _ids(run, range(1, SECTIONS + 1)),
        }
    return files


def _ids(run: int, sections: Iterable[int]) -> Branches:
    numbers = np.asarray(sections, np.uint32)
    return {"run": np.full(len(numbers), run, np.uint32), "luminosityBlock": numbers}


def _seeded(*name: object) -> Generator:
    return np.random.default_rng([SEED, zlib.crc32(repr(name).encode())])


def make_toys(root: Path) -> Iterator[Path]:
    """Write the missing toy files, and yield each. Existing ones stay, so nothing goes stale."""
    for era in ERAS:
        yield from _make_era(root / FOLDER / era.name, era)


def _make_era(folder: Path, era: Era) -> Iterator[Path]:
    golden = {str(run): CERTIFIED for run in era.runs}
    for name, document in {"golden.json": golden, **correction_files(era)}.items():
        if not (path := folder / name).exists():
            with _atomic_write(path) as part:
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
    with _atomic_write(path) as part, uproot.recreate(part, compression=uproot.ZSTD(1)) as file:
        file["SimulatedToys"] = LABEL
        for name, branches in trees.items():
            types = {branch: ak.type(values).content for branch, values in branches.items()}
            file.mktree(name, types, title=LABEL).extend(branches)


@contextmanager
def _atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path`, so that a kill leaves no partial file."""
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
