"""Reads branches of a TTree or an RNTuple through uproot, as flat content and counts."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
import uproot

from FLAF.physics.events.source import SourceFile
from FLAF.physics.kernels.caching import cached_method
from FLAF.physics.kernels.lists import Array
from FLAF.physics.tuples.columns import ColumnType
from FLAF.physics.tuples.root_file import branches_of


class BranchData(NamedTuple):
    """The numbers of a branch end to end, and how many of them each event has."""

    content: Array
    # None for a flat branch, and for one whose counts are in a counter branch.
    counts: Array | None = None


class _PendingBasket(NamedTuple):
    """A basket that has arrived, and that a thread of the pool may be decompressing."""

    decode: Callable[[], Any]
    future: Future[Any] | None

    def basket(self) -> Any:
        """Decompress the basket in this thread, unless another has begun to."""
        if self.future is None or self.future.cancel():
            return self.decode()
        return self.future.result()


class TTreeReader:
    """Reads a TTree's numbers straight from its baskets, without building awkward arrays."""

    def __init__(self, tree: Any, file: SourceFile, pool: Executor | None) -> None:
        self._tree = tree
        self._file = file
        self._pool = pool
        self._branches = branches_of(tree)
        # By branch and number: prefetched baskets, and one that may reach into the next chunk.
        self._baskets: dict[str, dict[int, Any]] = {}
        self.names = list(self._branches)
        self.cluster_starts: Sequence[int] = ()

    def type_of(self, name: str) -> ColumnType | None:
        leaf = self._branches[name].interpretation
        jagged = isinstance(leaf, uproot.AsJagged)
        leaf = leaf.content if jagged else leaf
        usable = isinstance(leaf, uproot.interpretation.numerical.Numerical)
        return _column_type(leaf.to_dtype, jagged) if usable else None

    def counter_of(self, name: str) -> str | None:
        """Return the branch that holds the lengths of this one's lists."""
        return self._storage(name)[1]

    def request(self, names: Sequence[str], start: int, stop: int) -> dict[str, list[int]]:
        """Fetch the baskets in one request, and start to decompress. Return their numbers."""
        numbers, wanted = {}, []
        for name in (name for name in names if self._storage(name)[0] is not None):
            held = self._baskets.setdefault(name, {})
            places = dict(self._branches[name].entries_to_ranges_or_baskets(start, stop))
            numbers[name] = list(places)
            for number, place in places.items():
                if not isinstance(place, tuple):
                    held[number] = place
                elif number not in held:
                    wanted.append((name, number, (int(place[0]), int(place[1]))))
        parts = self._file.read_ranges([span for _, _, span in wanted]) if wanted else []
        for (name, number, (position, _)), data in zip(wanted, parts, strict=True):
            decode = partial(self._decode, name, number, position, data)
            future = None if self._pool is None else self._pool.submit(decode)
            self._baskets[name][number] = _PendingBasket(decode, future)
        return numbers

    def read(self, names: Sequence[str], start: int, stop: int) -> dict[str, BranchData]:
        found = {}
        # The pool works from the front and this thread from the back, until they meet.
        for name, numbers in reversed(self.request(names, start, stop).items()):
            held = self._baskets[name]
            for number in reversed(numbers):
                if isinstance(held[number], _PendingBasket):
                    held[number] = held[number].basket()
            found[name] = BranchData(self._join(name, {n: held[n] for n in numbers}, start, stop))
            self._baskets[name] = {n: one for n, one in held.items() if n >= numbers[-1]}
        for name in set(names) - set(found):
            found[name] = branch_data(
                self._branches[name].array(entry_start=start, entry_stop=stop)
            )
        return found

    @cached_method
    def _storage(self, name: str) -> tuple[np.dtype[Any] | None, str | None]:
        """Return a branch's dtype and counter branch, or Nones if only uproot can decode it."""
        branch, counter = self._branches[name], None
        leaf = branch.interpretation
        if isinstance(leaf, uproot.AsJagged):
            counter = None if branch.count_leaf is None else branch.count_leaf.member("fName")
            leaf = leaf.content if not leaf.header_bytes and counter in self._branches else None
        if type(leaf) is not uproot.AsDtype:
            return None, None
        return np.dtype(leaf.from_dtype), counter

    def _decode(self, name: str, number: int, start: int, data: bytes) -> Any:
        file = self._tree.file
        return uproot.models.TBasket.Model_TBasket.read(
            uproot.source.chunk.Chunk.wrap(file.source, data, start),
            uproot.source.cursor.Cursor(start),
            {"basket_num": number},
            file,
            file,
            self._branches[name],
        )

    def _join(self, name: str, baskets: dict[int, Any], start: int, stop: int) -> Array:
        branch, dtype = self._branches[name], self._storage(name)[0]
        assert dtype is not None
        entry_offsets = branch.entry_offsets
        jagged = isinstance(branch.interpretation, uproot.AsJagged)
        parts = []
        for number, basket in baskets.items():
            first, end = entry_offsets[number : number + 2]
            if basket.num_entries != end - first:
                raise ValueError(f"a basket of {name} has the wrong number of events")
            low, high = max(start, first) - first, min(stop, end) - first
            if not jagged:
                parts.append(basket.data.view(dtype)[low:high])
            elif basket.byte_offsets is None:
                # ROOT may leave the offsets out, and uproot then derives them from the counter.
                whole = branch.array(entry_start=first + low, entry_stop=first + high)
                parts.append(branch_data(whole).content)
            else:
                offsets = basket.byte_offsets
                parts.append(basket.data[offsets[low] : offsets[high]].view(dtype))
        return np.concatenate(parts, dtype=dtype.newbyteorder("="))


class RNTupleReader:
    """Reads whole fields with uproot, behind the same methods as `TTreeReader`."""

    def __init__(self, tree: Any) -> None:
        # The fields named _collection<N> hold the same lists again.
        self._fields = {one.name: one for one in tree.fields if not one.name.startswith("_")}
        self.names = list(self._fields)
        self.cluster_starts = [cluster.num_first_entry for cluster in tree.cluster_summaries]

    def type_of(self, name: str) -> ColumnType | None:
        form = self._fields[name].to_akform()[0].contents[0]
        jagged = form.is_list and not form.parameters.get("__array__")
        leaf = form.content if jagged else form
        return _column_type(np.dtype(leaf.primitive), jagged) if leaf.is_numpy else None

    def counter_of(self, name: str) -> str | None:
        return None

    def request(self, names: Sequence[str], start: int, stop: int) -> None:
        """Do nothing: uproot fetches an RNTuple's pages only as it decodes them."""

    def read(self, names: Sequence[str], start: int, stop: int) -> dict[str, BranchData]:
        return {
            name: branch_data(self._fields[name].array(entry_start=start, entry_stop=stop))
            for name in names
        }


def branch_data(array: Any) -> BranchData:
    """Return the content and counts of an array of numbers, or of lists of numbers."""
    if array.ndim == 1:
        return BranchData(np.asarray(array))
    return BranchData(ak.to_numpy(ak.flatten(array)), ak.to_numpy(ak.num(array)))


def _column_type(dtype: np.dtype[Any], jagged: bool) -> ColumnType | None:
    return ColumnType(dtype.newbyteorder("="), jagged) if dtype.kind in "biuf" else None
