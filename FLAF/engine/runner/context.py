"""What a step's action is given on the worker: its inputs, and places to write."""

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from FLAF.engine.core.graph import Place
from FLAF.engine.core.jobs import Calibration
from FLAF.engine.records.manifest import InputRef, UnitSpec
from FLAF.engine.records.receipts import Receipt, read_receipt
from FLAF.engine.runner.scratch import WORK
from FLAF.engine.storage.locations import open_storage
from FLAF.errors import AnalysisError


class Input:
    """One upstream unit."""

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
        checksum = next((out.adler32 for out in self.receipt.outputs if out.place == place), None)
        self._scratch.mkdir(exist_ok=True)
        return open_storage(place.roots).fetch(place.path, self._scratch, checksum)

    def source(self, output: int | str = 0) -> Path | BinaryIO:
        """An output for uproot to read parts of, without fetching all of it."""
        place = _pick(self.outputs, output)
        return open_storage(place.roots).open(place.path)


class Context:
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
        #: The auxiliary files in the fingerprint, by the names that the analyst knows them by.
        self.files: Mapping[str, Path] = _Files(spec.files, snapshot)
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
        self.calibration: Calibration | None = None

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


class _Files(Mapping[str, Path]):
    """Finds a file however its name is spelt, also by its absolute path in the snapshot."""

    def __init__(self, places: Mapping[str, str], snapshot: Path | None) -> None:
        self._paths = {name: snapshot / at for name, at in places.items()} if snapshot else {}
        self._prefix = f"{snapshot}/"

    def __getitem__(self, name: str) -> Path:
        return self._paths[os.path.normpath(name).removeprefix(self._prefix)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)
