"""Opens a NanoAOD file once, and reads it in chunks, only the branches that are asked for."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import uproot

from FLAF.errors import InputError, suggest
from FLAF.garbage import without_collecting
from FLAF.physics.events.branches import BranchCatalogue, SharedLists
from FLAF.physics.events.source import Source, SourceFile
from FLAF.physics.events.trees import BranchData, RNTupleReader, TTreeReader
from FLAF.physics.kernels.lists import Lists
from FLAF.physics.kernels.numbers import Numbers
from FLAF.physics.tuples.columns import ColumnType
from FLAF.physics.tuples.root_file import RootFile

CHUNK_EVENTS = 100_000
# A chunk reads about this many numbers at most. Long lists, such as GenPart, make it shorter.
CHUNK_VALUES = 8_000_000
TREE_CLASSES = ("TTree", "ROOT::RNTuple")


class EventTree:
    """A TTree or an RNTuple of an open file."""

    def __init__(self, tree: Any, file: SourceFile, pool: Executor | None = None) -> None:
        self.tree = tree
        self.file = file
        self._ahead = pool is not None
        with file.decoding():
            self.entries: int = tree.num_entries
            is_ttree = isinstance(tree, uproot.TTree)
            self.reader = TTreeReader(tree, file, pool) if is_ttree else RNTupleReader(tree)
        self.catalogue = BranchCatalogue(
            file.name, self.reader.names, self._type_of, title_of=self._title_of
        )

    def chunks(self, entries: int, size: Callable[[], int]) -> Iterator["TreeChunk"]:
        """Yield the first `entries` events in chunks. `size()` gives the limit for each chunk.

        A file without events gives one empty chunk, so that the columns' types are known.
        """
        start, used, fitting = 0, list[str](), CHUNK_EVENTS
        while True:
            stop = min(self._end(start, min(size(), fitting)), entries)
            following = min(self._end(stop, min(size(), fitting)), entries)
            ahead = following if self._ahead and stop < entries else None
            chunk = TreeChunk(self, start, stop, ahead)
            # One request for what the last chunk used suits both remote reads and threads.
            chunk.load(used)
            yield chunk
            if stop == entries:
                return
            start, used = stop, list(chunk.used)
            fitting = 1 + CHUNK_VALUES * len(chunk) // max(chunk.values_read(), 1)

    def _end(self, start: int, size: int) -> int:
        """Return where a chunk ends: with an RNTuple cluster if possible, which is read whole."""
        starts = [0, *self.reader.cluster_starts]
        boundary = starts[bisect_right(starts, start + size) - 1]
        return boundary if boundary > start + size // 4 else start + size

    def _title_of(self, name: str) -> str:
        with self.file.decoding():
            branch = self.tree[name]
            return str(branch.title if isinstance(self.tree, uproot.TTree) else branch.description)

    def _type_of(self, name: str) -> ColumnType | None:
        with self.file.decoding():
            return self.reader.type_of(name)


class TreeChunk:
    """A range of events of an `EventTree`. It implements `InputChunk`.

    Each branch that it loads is also prefetched up to the event `ahead`, for threads to decompress.
    """

    def __init__(self, events: EventTree, start: int, stop: int, ahead: int | None = None) -> None:
        self.catalogue = events.catalogue
        self.start = start
        self.used: dict[str, None] = {}
        self._stop = stop
        self._ahead = ahead
        self._events = events
        self._read: dict[str, BranchData] = {}
        self._lists: dict[str, Lists] = {}
        self._shared = SharedLists()

    def __len__(self) -> int:
        return self._stop - self.start

    def values_read(self) -> int:
        return sum(len(self._read[name].content) for name in self.used)

    def load(self, names: Sequence[str]) -> None:
        reader = self._events.reader
        with self._events.file.decoding():
            if self._ahead:
                reader.request(names, self.start, self._stop)
                reader.request(names, self._stop, self._ahead)
            self._read |= reader.read(names, self.start, self._stop)

    def check(self) -> None:
        self._events.file.check()

    def numbers(self, name: str) -> Numbers:
        content, lists = self._data(name).content, self.lists(name)
        if len(content) != (len(self) if lists is None else lists.size):
            raise self._events.file.damaged(f"the branch {name} has the wrong number of values")
        return Numbers(content, lists)

    def lists(self, name: str) -> Lists | None:
        if not self.catalogue.type_of(name).jagged:
            return None
        counter = self._events.reader.counter_of(name)
        key = counter or name
        if key not in self._lists:
            counts = self.numbers(counter).data if counter else self._data(name).counts
            assert counts is not None
            self._lists[key] = self._shared(name, counts)
        return self._lists[key]

    def _data(self, name: str) -> BranchData:
        kind = self.catalogue.type_of(name)
        if not len(self):
            return BranchData(np.empty(0, kind.dtype), np.empty(0, np.int64))
        if name not in self._read:
            self.load([name])
        self.used[name] = None
        return self._read[name]


@contextmanager
def open_events(
    source: Source, name: str, tree: str, threads: int = 1
) -> Iterator[tuple[Any, EventTree]]:
    """Yield the uproot directory and event tree of a NanoAOD file, which messages call `name`."""
    with ExitStack() as stack:
        file = SourceFile(source, name, stack)
        if not file.size:
            raise file.damaged("it is empty (0 bytes)")
        if file.read(4) != b"root":
            raise file.damaged("it is not a ROOT file")
        with file.decoding(), without_collecting():
            root = stack.enter_context(RootFile(file))
            if file.size < root.fEND:
                raise file.damaged(f"it is truncated to {file.size} of {root.fEND} bytes")
            directory = root.root_directory
            found = _event_tree(directory, file, tree)
        pool = None
        if threads > 1:
            # The caller's thread decompresses too, whenever it would otherwise wait.
            pool = ThreadPoolExecutor(threads - 1)
            stack.callback(pool.shutdown, cancel_futures=True)
        yield directory, EventTree(found, file, pool)


def _event_tree(directory: Any, file: SourceFile, name: str) -> Any:
    classes = directory.classnames(cycle=False)
    trees = [key for key, kind in classes.items() if kind in TREE_CLASSES]
    if name not in trees:
        raise InputError(
            f"{file.name} has no tree {name!r}; its trees are: {', '.join(trees) or 'none'}."
            f"{suggest(name, trees)} The setting treeName names the tree."
        )
    return directory.file.tree(name)
