"""Finds the data events that an era holds more than once, in linear time and little memory.

Equal events have equal hashes, so the event ids are partitioned by hash into files on disk. Each
partition is then searched on its own, by comparing the full ids.
"""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray

from FLAF.errors import FormatError, InputError, check_version
from FLAF.physics.kernels.random import HASH_MULTIPLIER
from FLAF.physics.tuples import golden
from FLAF.physics.tuples.layout import EVENT_IDS
from FLAF.physics.tuples.reader import Source, open_tuples

FORMAT_VERSION = 1
INDEX = "index.json"

BUFFER_ROWS = 2**20
PARTS = 256

# One line per event: run and section, event number, and position among all rows of the era.
Ids = NDArray[np.uint64]


@dataclass(frozen=True, eq=False)
class DuplicateRows:
    """The duplicates in one tuple, as one bit per row. The other fields identify that tuple."""

    rows: int
    id_checksums: dict[str, int]
    bits: NDArray[np.uint8]

    def kept(self) -> NDArray[np.bool_]:
        """Return a mask of the rows that are not duplicates."""
        return np.logical_not(np.unpackbits(self.bits, count=self.rows))


@dataclass(frozen=True)
class DataTuple:
    """An AnaTuple of data. `key` identifies it within its dataset."""

    dataset: str
    key: str
    source: Source


@dataclass(frozen=True)
class _InputRows:
    """Where the rows of one tuple lie among all rows of the era."""

    dataset: str
    key: str
    start: int
    rows: int
    id_checksums: dict[str, int]


def find_duplicates(inputs: Iterable[DataTuple], target: Path, scratch: Path) -> dict[str, int]:
    """Write the rows to drop to `target`, and return their number for every dataset.

    Among rows with equal (run, luminosityBlock, event), the first is kept. Each input is read once,
    before the next is taken. The folder `scratch` needs 24 bytes for each row.
    """
    with TemporaryDirectory(dir=scratch) as folder:
        partitions = _HashPartitions(Path(folder))
        ranges = _read_ids(inputs, partitions)
        repeated = np.zeros(sum(one.rows for one in ranges) // 8 + 1, np.uint8)
        for ids in partitions:
            positions = _repeats(ids)
            np.bitwise_or.at(repeated, positions >> 3, (128 >> (positions & 7)).astype(np.uint8))

    counts = dict.fromkeys((one.dataset for one in ranges), 0)
    index: dict[str, dict[str, Any]] = {dataset: {} for dataset in counts}
    with ZipFile(target, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for number, one in enumerate(ranges):
            first, skip = divmod(one.start, 8)
            bits = np.unpackbits(repeated[first : (one.start + one.rows) // 8 + 1])
            mask = bits[skip : skip + one.rows]
            counts[one.dataset] += int(np.count_nonzero(mask))
            archive.writestr(str(number), np.packbits(mask).tobytes())
            entry = {"member": str(number), "rows": one.rows, "id_checksums": one.id_checksums}
            index[one.dataset][one.key] = entry
        archive.writestr(INDEX, json.dumps({"version": FORMAT_VERSION, "inputs": index}))
    return counts


def read_duplicates(
    source: Path | IO[bytes], dataset: str, keys: Sequence[str]
) -> list[DuplicateRows]:
    """Return the duplicates of some tuples of a dataset, from the file of `find_duplicates`."""
    try:
        with ZipFile(source) as archive:
            index = json.loads(archive.read(INDEX))
            check_version(index["version"], FORMAT_VERSION, str(source))
            return [
                DuplicateRows(
                    entry["rows"],
                    entry["id_checksums"],
                    np.frombuffer(archive.read(entry["member"]), np.uint8),
                )
                for entry in (index["inputs"][dataset][key] for key in keys)
            ]
    except (BadZipFile, zlib.error, KeyError, ValueError) as error:
        raise FormatError(
            f"The list of duplicates {source} is damaged, or does not cover the files of "
            f"{dataset!r} ({error}). Remove it, so that it is made again."
        ) from error


class _HashPartitions:
    """Event ids in partitions that keep their order. All copies of an event are in the same one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pending: list[Ids] = []
        self._rows = 0
        self._spilled = False

    def add(self, ids: Ids) -> None:
        self._pending.append(ids)
        self._rows += len(ids)
        if self._rows >= BUFFER_ROWS:
            self._spill()

    def __iter__(self) -> Iterator[Ids]:
        if self._pending and not self._spilled:
            yield np.concatenate(self._pending)
            return
        if self._pending:
            self._spill()
        for path in self._folder.iterdir():
            yield np.fromfile(path, np.uint64).reshape(-1, 3)

    def _spill(self) -> None:
        ids = np.concatenate(self._pending)
        self._pending, self._rows, self._spilled = [], 0, True
        hashes = (ids[:, 0] * HASH_MULTIPLIER + ids[:, 1]) * HASH_MULTIPLIER
        part = (hashes >> np.uint64(56)).astype(np.uint8)
        ids = ids.take(np.argsort(part, kind="stable"), axis=0)
        ends = np.cumsum(np.bincount(part, minlength=PARTS))
        for number, share in enumerate(np.split(ids, ends[:-1])):
            with (self._folder / str(number)).open("ab") as file:
                file.write(share.data)


def _read_ids(inputs: Iterable[DataTuple], partitions: _HashPartitions) -> list[_InputRows]:
    """Add the event ids of all inputs to the partitions, and return the rows of each input."""
    ranges: list[_InputRows] = []
    datasets: set[str] = set()
    without_ids = None
    start = 0
    for one in inputs:
        datasets.add(one.dataset)
        with open_tuples([one.source]) as tuples:
            if tuples.event_ids == EVENT_IDS:
                for chunk in tuples.chunks(columns=EVENT_IDS):
                    run, section, event = (chunk.column(name) for name in EVENT_IDS)
                    position = np.arange(start + chunk.start, start + chunk.stop, dtype=np.uint64)
                    ids = [golden.pack(run, section), event.astype(np.uint64), position]
                    partitions.add(np.stack(ids, axis=1))
            elif tuples.rows:
                without_ids = one
            ranges.append(_InputRows(one.dataset, one.key, start, tuples.rows, tuples.id_checksums))
            start += tuples.rows
        if without_ids and len(datasets) > 1:
            raise InputError(
                f"The file {without_ids.key} of {without_ids.dataset!r} lacks run, luminosityBlock "
                "or event, so events that other data sets of the era also hold cannot be removed. "
                "Use files with all three branches, or only one data set in the era."
            )
    return ranges


def _repeats(ids: Ids) -> NDArray[np.uint64]:
    """Return the positions of all but the first copy of each event."""
    # The sort is stable, so copies stay in order of position.
    ordered = ids.take(np.lexsort((ids[:, 1], ids[:, 0])), axis=0)
    later, earlier = ordered[1:], ordered[:-1]
    same = (later[:, 0] == earlier[:, 0]) & (later[:, 1] == earlier[:, 1])
    return np.asarray(later[same, 2])
