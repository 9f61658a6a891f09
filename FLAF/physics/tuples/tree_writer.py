"""Writes a TTree of numbers into a file that uproot has created.

uproot's own writer lays a tree out in time quadratic in its branches, does so again whenever the
baskets outgrow it, and gives all branches the same basket boundaries. Here each branch writes
baskets of a good size as they fill, and the tree's description is written once, at the end.
"""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import uproot
from numpy.typing import NDArray

# A basket is compressed while it is still in the processor's cache.
BASKET_BYTES = 2**20
# At most about this many bytes, over all branches, wait in memory for their baskets to fill.
BUFFER_BYTES = 2**25

# ROOT's letter for each type. Lower case is unsigned.
_LETTERS = {"b1": "O", "f4": "F", "f8": "D", "i1": "B", "i2": "S", "i4": "I", "i8": "L"}
_LETTERS |= {"u1": "b", "u2": "s", "u4": "i", "u8": "l"}
#: The header of each object in a ROOT file (TKey), with 64-bit positions.
KEY = struct.Struct(">ihiIhhqq")
# What a basket adds to its key.
_BASKET = struct.Struct(">HiiiiB")
_BYTE_COUNT = 0x40000000
_TOBJECT = struct.pack(">HII", 1, 0, 0x03000000)
_IO_FEATURES = struct.pack(">IHIB", _BYTE_COUNT | 7, 0, 0x1AA12F10, 0)


@dataclass(eq=False)
class Branch:
    """A branch with one number per entry, or `width` numbers, or as many as `counter` says."""

    name: str
    dtype: np.dtype[Any]
    width: int | None = None
    counter: "Branch | None" = None
    #: The largest value so far, if this branch is another's counter.
    largest: int | None = None
    #: Content and counts that are in no basket yet.
    waiting: list[tuple[NDArray[Any], NDArray[Any] | None]] = field(default_factory=list)
    waiting_bytes: int = 0
    #: The first entry of each basket, and then the number of entries.
    entries: list[int] = field(default_factory=lambda: [0])
    positions: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    uncompressed: int = 0


class TreeWriter:
    """Writes one tree: add the branches, append equally many entries to each, call `finish`."""

    def __init__(self, file: Any, name: str) -> None:
        # This makes uproot store the descriptions of ROOT's tree classes, which readers need.
        file.mktree(name, {"placeholder": np.int32})
        del file[name]
        self._name = name
        self._compression = file.file.compression
        self._sink = file.file.sink
        self._directory = file._cascading
        self._branches: list[Branch] = []

    def add_numbers(self, name: str, dtype: np.dtype[Any], width: int | None = None) -> Branch:
        """Add a branch with a number per entry, or with an array of `width` numbers."""
        self._branches.append(Branch(name, dtype.newbyteorder(">"), width))
        return self._branches[-1]

    def add_lists(self, name: str, dtype: np.dtype[Any], counter_name: str) -> Branch:
        """Add a branch with a list per entry, and the branch that holds the lengths."""
        counter = Branch(counter_name, np.dtype(">i4"), largest=0)
        self._branches += [counter, Branch(name, dtype.newbyteorder(">"), counter=counter)]
        return self._branches[-1]

    def append(self, branch: Branch, content: NDArray[Any], counts: Any = None) -> None:
        """Append entries, given as their numbers end to end. Lists also need their `counts`."""
        if branch.counter is not None:
            self.append(branch.counter, counts)
        if branch.largest is not None:
            branch.largest = int(content.max(initial=branch.largest))
        branch.waiting.append((content, counts))
        branch.waiting_bytes += content.nbytes + (0 if counts is None else counts.nbytes)
        if branch.waiting_bytes >= min(BASKET_BYTES // 2, BUFFER_BYTES // len(self._branches)):
            self._flush(branch)

    def append_baskets(self, branch: Branch, baskets: Iterable[bytes]) -> None:
        """Append whole baskets, still compressed, that this class wrote for an equal branch."""
        self._flush(branch)
        for stored in baskets:
            _, _, raw_size, _, key_size, *_ = KEY.unpack_from(stored)
            entries = _BASKET.unpack_from(stored, key_size - _BASKET.size)[3]
            self._store(branch, entries, raw_size, stored[KEY.size : key_size], stored[key_size:])

    def finish(self) -> None:
        """Write the last baskets and the description of the tree."""
        for branch in self._branches:
            self._flush(branch)
        raw = _tree(self._name, self._branches)
        packed = uproot.compression.compress(raw, self._compression)
        self._directory.add_object(self._sink, "TTree", self._name, "", packed, len(raw), big=True)

    def _flush(self, branch: Branch) -> None:
        if not branch.waiting:
            return
        contents, counts = zip(*branch.waiting, strict=True)
        content = contents[0] if len(contents) == 1 else np.concatenate(contents)
        offsets, width = None, branch.width or 1
        if branch.counter is not None:
            offsets = np.cumsum(np.concatenate([[0], *counts]))
        entries = len(content) // width if offsets is None else len(offsets) - 1
        step = max(1, -(-entries // max(1, round(branch.waiting_bytes / BASKET_BYTES))))
        for start in range(0, entries, step):
            stop = min(start + step, entries)
            if offsets is None:
                self._write_basket(branch, stop - start, content[start * width : stop * width])
            else:
                own = offsets[start : stop + 1]
                self._write_basket(branch, stop - start, content[own[0] : own[-1]], own - own[0])
        branch.waiting, branch.waiting_bytes = [], 0

    def _write_basket(
        self, branch: Branch, entries: int, content: NDArray[Any], offsets: Any = None
    ) -> None:
        names = root_string("TBasket") + root_string(branch.name) + root_string(self._name)
        key_size = KEY.size + len(names) + _BASKET.size
        raw: Any = np.ascontiguousarray(content, branch.dtype).view(np.uint8).data
        end_of_content, entry_size = key_size + len(raw), len(raw) // entries
        if offsets is not None:
            starts = (key_size + offsets * branch.dtype.itemsize).astype(">i4")
            raw = b"".join((raw, struct.pack(">i", len(starts)), starts.data))
            entry_size = len(starts) + 1
        packed = uproot.compression.compress(raw, self._compression)
        basket = _BASKET.pack(3, 32000, entry_size, entries, end_of_content, 0)
        self._store(branch, entries, len(raw), names + basket, packed)

    def _store(self, branch: Branch, entries: int, raw_size: int, head: bytes, packed: Any) -> None:
        """Write a basket. `head` is the part of its key that does not depend on its position."""
        key_size = KEY.size + len(head)
        size = key_size + len(packed)
        position = self._directory.freesegments.allocate(size)
        key = KEY.pack(size, 1004, raw_size, 0, key_size, 0, position, self._directory.key.location)
        self._sink.write(position, key + head)
        self._sink.write(position + key_size, packed)
        branch.entries.append(branch.entries[-1] + entries)
        branch.positions.append(position)
        branch.sizes.append(size)
        branch.uncompressed += key_size + raw_size


def _tree(name: str, branches: Sequence[Branch]) -> bytes:
    """Serialise a TTree of class version 20, with ROOT's defaults for all but its content."""
    (entries,) = {branch.entries[-1] for branch in branches}
    totals = sum(one.uncompressed for one in branches), sum(sum(one.sizes) for one in branches)
    limits = (10**12, 10**12, 0, -300_000_000, -30_000_000, 1_000_000)
    head = b"".join(
        (
            _named(name, ""),
            versioned(2, struct.pack(">hhh", 602, 1, 1)),  # TAttLine
            versioned(2, struct.pack(">hh", 0, 1001)),  # TAttFill
            versioned(2, struct.pack(">hhf", 1, 1, 1.0)),  # TAttMarker
            struct.pack(">5qd4iI6q", entries, *totals, 0, 0, 1.0, 0, 25, 0, 1000, 0, *limits),
            bytes(2),  # No cluster ranges.
            _IO_FEATURES,
        )
    )
    # A leaf is referred to by its position, counted from two bytes before the tree's key.
    key_size = KEY.size + len(root_string("TTree") + root_string(name) + root_string(""))
    position = 2 + key_size + len(versioned(20, head + _array([])))
    leaves: dict[Branch | None, int] = {None: 0}
    parts = []
    for branch in branches:
        leaf = _leaf(branch, leaves[branch.counter])
        parts.append(_branch(branch, leaf))
        leaves[branch] = position + parts[-1].index(leaf)
        position += len(parts[-1])
    references = [struct.pack(">I", leaves[branch]) for branch in branches]
    # The tree has no aliases, index, friends or user information.
    return versioned(20, head + _array(parts) + _array(references) + bytes(28))


def _branch(branch: Branch, leaf: bytes) -> bytes:
    baskets, entries = len(branch.sizes), branch.entries[-1]
    room = max(10, baskets + 1)

    def padded(numbers: list[int], code: str) -> bytes:
        return struct.pack(f">B{room}{code}", 1, *numbers, *[0] * (room - len(numbers)))

    title = f"{_dimensioned(branch)}/{_LETTERS[branch.dtype.str[1:]]}"
    body = (
        _named(branch.name, title),
        versioned(2, struct.pack(">hh", 0, 1001)),  # TAttFill
        # With a compression level of 0, ROOT tells from each basket whether it is compressed.
        struct.pack(">4iq", 0, 32000, 1000 if branch.counter else 0, baskets, entries),
        _IO_FEATURES,
        struct.pack(">iIi4q", 0, room, 0, entries, 0, branch.uncompressed, sum(branch.sizes)),
        _array([]),  # Sub-branches.
        _array([leaf]),
        _array([]),  # Baskets stored with the tree.
        padded(branch.sizes, "i"),
        padded(branch.entries, "q"),
        padded(branch.positions, "q"),
        root_string(""),
    )
    return _with_class("TBranch", versioned(13, b"".join(body)))


def _leaf(branch: Branch, counter_position: int) -> bytes:
    dtype, is_counter = branch.dtype, branch.largest is not None
    numbers = branch.width or 1, dtype.itemsize, 0, is_counter, dtype.kind == "u", counter_position
    leaf = _named(branch.name, _dimensioned(branch)) + struct.pack(">iii??I", *numbers)
    extremes = np.array([0, branch.largest or 0], dtype).tobytes()
    kind = f"TLeaf{_LETTERS[dtype.str[1:]].upper()}"
    return _with_class(kind, versioned(1, versioned(2, leaf) + extremes))


def _dimensioned(branch: Branch) -> str:
    length = branch.counter.name if branch.counter else branch.width
    return branch.name if length is None else f"{branch.name}[{length}]"


def versioned(version: int, body: bytes) -> bytes:
    """Put the length and the class version in front of a serialised object."""
    return struct.pack(">IH", _BYTE_COUNT | (len(body) + 2), version) + body


def _with_class(name: str, body: bytes) -> bytes:
    tagged = b"\xff\xff\xff\xff" + name.encode() + b"\0" + body
    return struct.pack(">I", _BYTE_COUNT | len(tagged)) + tagged


def _named(name: str, title: str) -> bytes:
    return versioned(1, _TOBJECT + root_string(name) + root_string(title))


def _array(items: Sequence[bytes]) -> bytes:
    head = _TOBJECT + root_string("") + struct.pack(">ii", len(items), 0)
    return versioned(3, head + b"".join(items))


def root_string(text: str) -> bytes:
    """Serialise a text as a TString."""
    return bytes(uproot.serialization.string(text))
