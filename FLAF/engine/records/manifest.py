"""The manifest, which tells a job all that it needs, so that a worker never rebuilds the graph."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from FLAF.engine.core.graph import Place, Reads, UnitId

SNAPSHOTS = "snapshots"
#: The folder on storage with the records of what the analyst's code has read. In a bundle job, a
#: folder of this name in `data` has the copies of those files.
READS = "flaf-reads"


class InputRef(NamedTuple):
    """An upstream unit as it was on storage at submission."""

    id: UnitId
    receipt: Place
    outputs: tuple[Place, ...]


@dataclass(frozen=True, eq=False)
class SubmitHost:
    """What a job is told of the submit host, to check what the analyst's code reads."""

    #: Equal for the jobs of one run.
    run: str
    #: Identifies the driver's process, so that a job can tell if it runs there or in a fork of it.
    process: str
    home: str
    #: The submit host's state of each file, variable and package that the code is known to read.
    states: Mapping[str, str]
    #: The names of all variables that are set, and the encrypted values of those that are read.
    set_variables: frozenset[str]
    values: bytes


@dataclass(frozen=True)
class UnitSpec:
    """One unit, as a worker runs it. The fields are those of `Unit` and `Recipe`."""

    id: UnitId
    fingerprint: str
    parts: Mapping[str, str]
    action: str
    settings: object
    item: object
    in_place: bool
    receipt_base: Place
    outputs: tuple[Place, ...]
    inputs: tuple[InputRef, ...]
    #: Receipts to withdraw before the outputs are replaced.
    old_receipts: tuple[Place, ...]
    snapshot: str | None
    files: Mapping[str, str]
    #: Where the code's reads are recorded, and what they must match. None if they are not observed.
    reads: Reads | None = None
    expected: SubmitHost | None = None


@dataclass(frozen=True)
class Manifest:
    #: The analysis and its `data/<version>` folder on the submit host. A worker that cannot see
    #: them is given copies of `host_files` in the folder that $FLAF_DATA names.
    analysis: str
    data: str
    specs: tuple[UnitSpec, ...]
    threads: int = 1
    #: The packages that FLAF requires. Each receipt records their versions.
    dependencies: tuple[str, ...] = ()
    #: Whether `data` is a bundle job's folder of copies, and not the folder on the submit host.
    is_copied: bool = False

    def host_files(self) -> list[str]:
        """The files and folders under `data` that the job reads, relative to it."""
        paths = {f"{SNAPSHOTS}/{spec.snapshot}" for spec in self.specs if spec.snapshot}
        for spec in self.specs:
            for source in spec.inputs:
                places = (source.receipt, *source.outputs)
                paths |= {place.path for place in places if place.roots == (self.data,)}
        return sorted(paths)

    def dumps(self) -> bytes:
        return pickle.dumps(self)

    @staticmethod
    def load(path: Path) -> "Manifest":
        manifest: Manifest = pickle.loads(path.read_bytes())
        return manifest
