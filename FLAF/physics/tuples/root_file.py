"""Opens a ROOT file for reading, and has uproot parse a TTree's branches only when they are used.

Parsing takes 0.15 ms a branch. NanoAOD has over two thousand, of which an analysis reads a hundred.
Each branch is stored with its length in front and its name near its start, so the names can be
listed by skipping from one to the next. A branch may refer to a class or a counter that an
earlier one defines: that one is then parsed first.
"""

import struct
import weakref
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import uproot

from FLAF.physics.tuples.codecs import use_fast_decoders

_BYTE_COUNT, _CLASS_TAG, _NEW_CLASS = 0x40000000, 0x80000000, 0xFFFFFFFF
# A reference to something is its position in the stored object plus this.
_MAP_OFFSET = 2
# A TObjArray: length, version, TObject, an empty name, the number of items, the lower bound.
_ARRAY = struct.Struct(">IH10xBii")
# From the start of a TBranch to its name: two lengths and versions, and a TObject.
_NAMED = struct.Struct(">6x6xH4xIB")
_IS_REFERENCED = 0x10


class RootFile(uproot.ReadOnlyFile):  # type: ignore[misc]
    """A ROOT file open for reading, from a path, a URL or a file object, without caches."""

    def __init__(self, source: Any, **options: Any) -> None:
        self._release = weakref.finalize(self, use_fast_decoders())
        self._named: dict[tuple[str, Any], Any] = {}
        try:
            super().__init__(source, array_cache=None, use_threads=False, **options)
        except BaseException:
            self._release()
            raise

    def close(self) -> None:
        self._release()
        super().close()

    def tree(self, name: str) -> Any:
        """Return a TTree whose branches are each parsed when first used, or an RNTuple.

        `tree.keys()`, and `tree[name]` for an absent name, parse them all: use `branches_of`.
        """
        directory, usual = self.root_directory, self.class_named("TObjArray")
        deferred = self._named["TObjArray", None] = _DeferredArrays(usual)
        try:
            tree = directory[name]
        finally:
            self._named["TObjArray", None] = usual
        if deferred.branches is not None:
            tree._lookup = deferred.branches
            tree.members["fBranches"] = _BranchList(deferred.branches)
        return tree

    def class_named(self, classname: str, version: Any = None) -> Any:
        """Look up a class like uproot, but cached: uproot asks some ten times for each branch."""
        if (classname, version) not in self._named:
            self._named[classname, version] = super().class_named(classname, version)
        return self._named[classname, version]


def branches_of(tree: Any) -> Mapping[str, Any]:
    """Return a TTree's branches or an RNTuple's fields by name, without parsing any branch."""
    is_ttree = isinstance(tree, uproot.TTree)
    return tree._lookup if is_ttree else {field.name: field for field in tree.fields}


class LazyBranches(Mapping[str, Any]):
    """The branches of one tree, by name.

    The arguments are those of uproot's `read` for the tree's array of branches. Raises ValueError
    if the array holds anything but plain branches in the usual form.
    """

    def __init__(self, chunk: Any, cursor: Any, context: Any, *owners: Any) -> None:
        self._chunk, self._origin, self._context = chunk, cursor.origin, dict(context)
        self._owners = owners
        self._parsed: dict[int, Any] = {}
        self._references = _References(self)
        self.starts: list[int] = []
        self._numbers: dict[str, int] = {}
        data, at = chunk.raw_data.tobytes(), cursor.index - chunk.start
        _, _, name_length, count, _ = _ARRAY.unpack_from(data, at)
        at += _ARRAY.size
        reference = chunk.start + at + 4 - self._origin + _MAP_OFFSET
        same_class = struct.pack(">I", _CLASS_TAG | reference)
        first = struct.pack(">I", _NEW_CLASS) + b"TBranch\0"
        for number in range(count):
            # ROOT names the class once and then refers to it. uproot names it each time.
            tag = first if data.startswith(first, at + 4) or not number else same_class
            (length,) = struct.unpack_from(">I", data, at)
            if name_length or not length & _BYTE_COUNT or not data.startswith(tag, at + 4):
                raise ValueError("not an array of plain branches")
            version, bits, size = _NAMED.unpack_from(data, at + 4 + len(tag))
            if version != 1 or bits & _IS_REFERENCED or size == 255:
                raise ValueError("a name in an unusual form")
            name = at + 4 + len(tag) + _NAMED.size
            self._numbers.setdefault(data[name : name + size].decode(), number)
            self.starts.append(chunk.start + at)
            at += 4 + (length & ~_BYTE_COUNT)
        if count:
            # If uproot's own classes do not fit this file, it notices now and uses the file's.
            self.numbered(0)

    def __getitem__(self, name: str) -> Any:
        return self.numbered(self._numbers[name])

    def __contains__(self, name: object) -> bool:
        return name in self._numbers

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)

    def numbered(self, number: int) -> Any:
        """Return the branch at this position, or None while it is being parsed."""
        if number not in self._parsed:
            self._parsed[number] = None
            cursor = uproot.Cursor(self.starts[number], self._origin, self._references)
            try:
                arguments = self._chunk, cursor, dict(self._context), *self._owners
                self._parsed[number] = uproot.deserialization.read_object_any(*arguments)
            except BaseException:
                del self._parsed[number]
                raise
            # uproot would otherwise go through all branches to find this one's position.
            self._parsed[number]._index = number
        return self._parsed[number]

    def parse_at(self, reference: int) -> None:
        """Parse the branch within which the class or object of this reference is stored."""
        number = bisect_right(self.starts, self._origin + reference - _MAP_OFFSET) - 1
        if number >= 0:
            self.numbered(number)


class _BranchList(Sequence[Any]):
    """The same branches by position, as uproot's `tree.branches` gives them."""

    def __init__(self, branches: LazyBranches) -> None:
        self._branches = branches

    def __getitem__(self, where: Any) -> Any:
        numbers = range(len(self))[where]
        if isinstance(numbers, range):
            return [self._branches.numbered(number) for number in numbers]
        return self._branches.numbered(numbers)

    def __len__(self) -> int:
        return len(self._branches.starts)


class _References(dict[int, Any]):
    """The classes and objects parsed so far, by position. uproot's `in` parses a missing one."""

    def __init__(self, branches: LazyBranches) -> None:
        self._branches = branches

    def __contains__(self, reference: Any) -> bool:
        if not super().__contains__(reference):
            self._branches.parse_at(int(reference))
        return super().__contains__(reference)


class _DeferredArrays:
    """Stands in for uproot's TObjArray while a tree is read, to leave two arrays unparsed.

    These are the tree's branches, which become the lazy `branches`, and all their leaves.
    """

    def __init__(self, usual: Any) -> None:
        self.branches: LazyBranches | None = None
        self._usual = usual

    def read(self, chunk: Any, cursor: Any, context: Any, *owners: Any, **options: Any) -> Any:
        tree = owners[-1]
        if not isinstance(tree, uproot.TTree):
            return self._usual.read(chunk, cursor, context, *owners, **options)
        if not tree.has_member("fBranches"):
            try:
                self.branches = LazyBranches(chunk, cursor, context, *owners)
            except (ValueError, struct.error):
                self.branches = None
        if self.branches is None:
            return self._usual.read(chunk, cursor, context, *owners, **options)
        length = cursor.field(chunk, struct.Struct(">I"), context)
        cursor.skip(length & ~_BYTE_COUNT)
        return []
