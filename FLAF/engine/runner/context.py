"""What a step's action is given on the worker: its inputs, and places to write."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from FLAF.engine.core.graph import Place
from FLAF.engine.core.jobs import ProbeResult
from FLAF.engine.records.manifest import InputRef, UnitSpec
from FLAF.engine.records.receipts import PublishedFile, Receipt, read_receipt
from FLAF.engine.storage.locations import is_local, open_file, open_storage
from FLAF.engine.storage.remote.file import RemoteFile
from FLAF.engine.usercode.callers import untracked
from FLAF.engine.usercode.observer import Observer, Reader
from FLAF.errors import AnalysisError, StorageError

#: The subfolder of a unit's folder in which its action works.
WORK = "work"


class Input:
    """The outputs and the receipt of one upstream unit."""

    def __init__(self, source: InputRef, scratch: Path) -> None:
        self.id = source.id
        self.outputs = source.outputs
        self.receipt_place = source.receipt
        self._scratch = scratch

    @cached_property
    def receipt(self) -> Receipt:
        return read_receipt(self.receipt_place)

    @property
    def facts(self) -> Any:
        """What the unit's action returned."""
        return self.receipt.facts

    def path(self, output: int | str = 0) -> Path:
        """An output, by position or file name, as a whole local file that must not be changed."""
        return self.fetch(_pick(self.outputs, output))

    def fetch(self, place: Place) -> Path:
        published = self._published(place)
        checksum = published.adler32 if published else None
        self._scratch.mkdir(exist_ok=True)
        return open_storage(place.roots).fetch(place.path, self._scratch, checksum)

    def source(self) -> Path | BinaryIO:
        """Open the first output for partial reads. On a server it must match its receipt."""
        place = self.outputs[0]
        published = None if all(map(is_local, place.roots)) else self._published(place)
        checksum = published.adler32 if published else None
        source = open_file(place, checksum)
        if published and isinstance(source, RemoteFile) and source.size != published.size:
            source.close()
            raise StorageError(
                f"{place} is damaged or an older copy: it has {source.size} bytes, and its receipt "
                f"has {published.size}. Delete it, and run again."
            )
        return source

    def _published(self, place: Place) -> PublishedFile | None:
        return next((out for out in self.receipt.outputs if out.place == place), None)


class Context:
    """The first argument of an action: the unit's inputs, and where it writes."""

    def __init__(self, spec: UnitSpec, scratch: Path, snapshot: Path | None, threads: int) -> None:
        self.spec = spec
        self.unit = spec.id
        self.item: Any = spec.item
        self.threads = threads
        #: An empty folder that is removed after the unit.
        self.scratch = scratch / WORK
        self.scratch.mkdir(exist_ok=True)
        #: The frozen copy of the analyst's code, which is also the working folder.
        self.snapshot = snapshot
        #: Follows what the analyst's code reads, if the unit has such code.
        self.observer: Observer | None = None
        #: In the order of the unit's `needs`, without barriers.
        self.inputs = [Input(ref, scratch / f"in{n}") for n, ref in enumerate(spec.inputs)]
        #: The local file for each output. All are published if the action returns.
        self.outputs = {
            place: scratch / f"out{n}-{place.name}" for n, place in enumerate(spec.outputs)
        }
        #: Files to remove once the receipt is written.
        self.obsolete: list[Place] = []
        #: Lines for the driver to show the user.
        self.notes: list[str] = []
        #: How many events the unit went through, for the display.
        self.events = 0
        self.calibration: ProbeResult | None = None

    @property
    def files(self) -> Mapping[str, Path]:
        """The auxiliary files, by the names that the analyst knows them by."""
        return _AuxiliaryFiles(self)

    def inputs_of(self, step: str) -> list[Input]:
        return [source for source in self.inputs if source.id.step == step]

    def output(self, output: int | str = 0) -> Path:
        """Where to write an output, given by position or file name.

        A unit with an `anchor` adds the outputs that it finds to `outputs` instead.
        """
        return self.outputs[_pick(tuple(self.outputs), output)]


def _pick(places: tuple[Place, ...], output: int | str) -> Place:
    if isinstance(output, int):
        return places[output]
    for place in places:
        if place.path == output or place.path.endswith(f"/{output}"):
            return place
    raise AnalysisError(f"{output!r} is not among the outputs {[p.name for p in places]}.")


class _AuxiliaryFiles(Mapping[str, Path]):
    """Maps names to the snapshot's files. Looking up any other file counts as reading it."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def __getitem__(self, name: str) -> Path:
        snapshot, observer = self._context.snapshot, self._context.observer
        place = self._context.spec.files.get(os.path.normpath(name).removeprefix(f"{snapshot}/"))
        if place and snapshot:
            return snapshot / place
        if observer and snapshot:
            with untracked():
                path = Path(observer.path(os.path.join(snapshot, name), Reader()))
                if path.is_file():
                    return path
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._context.spec.files)

    def __len__(self) -> int:
        return len(self._context.spec.files)


class Scratch:
    """Gives each unit a scratch folder. An unused one is reused, since removing it is slow."""

    def __init__(self) -> None:
        self._folder: TemporaryDirectory[str] | None = None

    @contextmanager
    def for_unit(self) -> Iterator[Path]:
        if self._folder is None:
            self._folder = TemporaryDirectory(prefix="flaf-", ignore_cleanup_errors=True)
        path, unused = self._folder.name, False
        try:
            yield Path(path)
            unused = os.listdir(path) == [WORK] and not os.listdir(f"{path}/{WORK}")
        finally:
            if not unused:
                self.close()

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()
        self._folder = None
