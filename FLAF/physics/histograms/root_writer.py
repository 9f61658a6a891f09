"""Writes many histograms to a ROOT file, over ten times faster than uproot does.

uproot builds and serialises a tree of objects for each histogram, and rewrites the directory after
each. Here uproot serialises one histogram for each binning, and the others are copies of its bytes
with their own name and numbers. The records around them follow ROOT's description of its file
format (io/doc/TFile), always with 64-bit positions, so a file can be larger than 2 GB.
"""

import struct
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import uproot
from uproot.writing.identify import to_TAxis, to_TH1x, to_TH2x, to_TObjString

from FLAF.physics.histograms.results import Floats
from FLAF.physics.tuples.codecs import Zstd
from FLAF.physics.tuples.tree_writer import KEY, root_string, versioned

#: The file header takes this many bytes, and the top directory follows it.
HEADER_BYTES = 100

_HEADER = struct.Struct(">4siiqqiiiBiqi")
_DIRECTORY = struct.Struct(">hIIiiqqq")
_DIRECTORY_BYTES = _DIRECTORY.size + 18  # with its UUID
# Version 1 of TObject, without an identifier, and marked as not deleted.
_TOBJECT = struct.pack(">hII", 1, 0, 0x02000000)


@dataclass
class _RootDirectory:
    classname: str
    name: str
    position: int
    parent: int
    #: The bytes of key and name between `position` and the directory's header (ROOT's fNbytesName).
    name_bytes: int
    keys: dict[str, bytes] = field(default_factory=dict)


class HistogramWriter:
    """A new ROOT file of TH1D and TH2D in one level of directories. Use it as a context manager."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb", buffering=2**18)
        # Level 1 takes three times as long on objects this small, and saves 2%.
        self._codec = Zstd(-1)
        now = datetime.now()
        date = (now.year - 1995) << 26 | now.month << 22 | now.day << 17
        self._time = date | now.hour << 12 | now.minute << 6 | now.second
        self._templates: dict[tuple[Any, ...], _Template] = {}
        self._streamers: dict[str, bytes] = {}
        self._end = self._file.write(bytes(HEADER_BYTES))
        title = root_string(path.name) + root_string("")
        key = self._record("TFile", path.name, 0, title + bytes(_DIRECTORY_BYTES))
        self._top = _RootDirectory("TFile", path.name, HEADER_BYTES, 0, len(key) + len(title))
        self._directories = {"": self._top}

    def add(
        self,
        directory: str,
        names: Sequence[str],
        cells: Floats,
        edges: Floats,
        y_edges: Floats | None = None,
        *,
        titles: tuple[str, str] = ("", ""),
        attached: str | None = None,
    ) -> None:
        """Write histograms that have the same bins. One replaces an earlier one of its name.

        Args:
            directory: Their directory, which is made if need be; "" is the top of the file.
            names: The name of each histogram.
            cells: Shaped (histogram, bin, 2), with sumw and sumw2. The bins include the flow bins,
                and in two dimensions x runs fastest.
            edges, y_edges: The bin edges along x and, for a TH2D, along y.
            titles: The titles of the x and y axes.
            attached: A text to put in each histogram's list of functions, as a TObjString.
        """
        axes = (edges,) if y_edges is None else (edges, y_edges)
        binning = (*(np.asarray(one, np.float64).tobytes() for one in axes), titles, attached)
        if binning not in self._templates:
            self._templates[binning] = _Template(axes, titles, attached)
            self._streamers |= self._templates[binning].streamers
        template, home = self._templates[binning], self._directory(directory)
        for name, body in zip(names, template.bodies(cells), strict=True):
            content = template.head(name) + body.data
            home.keys[name] = self._record(template.classname, name, home.position, content, True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._file:
            if kind is None:
                self._finish()

    def _directory(self, name: str) -> _RootDirectory:
        if name not in self._directories:
            position = self._end
            key = self._record("TDirectory", name, HEADER_BYTES, bytes(_DIRECTORY_BYTES))
            self._top.keys[name] = key
            made = _RootDirectory("TDirectory", name, position, HEADER_BYTES, len(key))
            self._directories[name] = made
        return self._directories[name]

    def _record(
        self, classname: str, name: str, parent: int, content: bytes, compress: bool = False
    ) -> bytes:
        """Append a key and its content, and return the key."""
        stored = uproot.compression.compress(content, self._codec) if compress else content
        strings = _key_strings(classname, name)
        length = KEY.size + len(strings)
        size, place = length + len(stored), (self._end, parent)
        key: bytes = KEY.pack(size, 1004, len(content), self._time, length, 1, *place) + strings
        self._end += self._file.write(key + stored)
        return key

    def _finish(self) -> None:
        """Write the lists of keys, streamers and free space, then the headers that point there."""
        headers = {}
        for one in self._directories.values():
            start, keys = self._end, struct.pack(">i", len(one.keys)) + b"".join(one.keys.values())
            self._record(one.classname, one.name, one.position, keys)
            sizes, places = (self._end - start, one.name_bytes), (one.position, one.parent, start)
            header = _DIRECTORY.pack(1005, self._time, self._time, *sizes, *places)
            headers[one.position + one.name_bytes] = header + _new_uuid()

        info = self._end
        listed = _TOBJECT + root_string("") + struct.pack(">i", len(self._streamers))
        listed += b"".join(self._streamers.values())
        self._record("TList", "StreamerInfo", HEADER_BYTES, versioned(5, listed))

        free, segment = self._end, struct.Struct(">hqq")
        self._record("TFile", self._top.name, HEADER_BYTES, bytes(segment.size))
        end = self._end
        headers[end - segment.size] = segment.pack(1001, end, end + 2_000_000_000)
        fields = (HEADER_BYTES, end, free, end - free, 1, self._top.name_bytes, 8, 501)
        headers[0] = _HEADER.pack(b"root", 1062400, *fields, info, free - info) + _new_uuid()
        for position, header in headers.items():
            self._file.seek(position)
            self._file.write(header)


class _Template:
    """One serialised histogram of a binning, whose name and numbers are replaced in each copy."""

    def __init__(self, axes: Sequence[Floats], titles: Sequence[str], attached: str | None) -> None:
        edges = [np.asarray(one, np.float64) for one in axes]
        inner = np.pad(np.ones([len(one) - 1 for one in reversed(edges)], bool), 1)
        #: The bins that are not flow bins.
        self._inner = np.flatnonzero(inner)
        centres = np.meshgrid(*((one[:-1] + one[1:]) / 2 for one in edges))
        x, y = centres[0].ravel(), centres[-1].ravel()
        # The weighted sums of these are ROOT's statistics fTsumwx, fTsumwx2, fTsumwy and so on.
        self._moments = np.stack([x, x * x] if len(edges) == 1 else [x, x * x, y, y * y, x * y], 1)

        # Each number gets a unique random value, so that its offset can be found in the bytes.
        cells, statistics = inner.size, 3 + self._moments.shape[1]
        marks = np.random.default_rng(0).random(2 * cells + statistics).astype(">f8")
        sumw, sumw2, totals = np.split(marks, [cells, 2 * cells])
        made = [
            to_TAxis(name, title, len(one) - 1, one[0], one[-1], one)
            for name, title, one in zip(("xaxis", "yaxis"), titles, edges, strict=False)
        ]
        made += [to_TAxis(name, "", 1, 0.0, 1.0) for name in ("yaxis", "zaxis")[len(made) - 1 :]]
        functions = [] if attached is None else [to_TObjString(attached)]
        build = to_TH1x if len(edges) == 1 else to_TH2x
        model = build(None, "", sumw, *totals, sumw2, *made, fFunctions=functions)
        serialised: bytes = model.serialize(name="")

        self.classname: str = model.classname
        self.streamers = {s[2]: s[1] for one in (model, *functions) for s in one.class_rawstreamers}
        # Each class from TH1D or TH2D down to TNamed starts with its length. Then comes the name.
        self._classes = struct.Struct(">" + "Ih" * (len(edges) + 2))
        self._lengths_and_versions = self._classes.unpack_from(serialised)
        self._heads: dict[str, bytes] = {}
        name_at = self._classes.size + len(_TOBJECT)
        self._object = serialised[self._classes.size : name_at]
        body = serialised[name_at + 1 :]
        self._body = np.frombuffer(body, np.uint8)
        pieces = (sumw, sumw2, *np.split(totals, statistics))
        self._starts = [body.index(piece.tobytes()) for piece in pieces]

    def head(self, name: str) -> bytes:
        """Return the bytes up to and including a histogram's name."""
        if name not in self._heads:
            encoded, fields = root_string(name), list(self._lengths_and_versions)
            fields[::2] = [length + len(encoded) - 1 for length in fields[::2]]
            self._heads[name] = self._classes.pack(*fields) + self._object + encoded
        return self._heads[name]

    def bodies(self, cells: Floats) -> np.ndarray[Any, np.dtype[np.uint8]]:
        """Return the bytes that follow the name, with a row for each histogram."""
        count = len(cells)
        values, squares = np.ascontiguousarray(np.moveaxis(cells, 2, 0))
        inner, inner_squares = values[:, self._inner], squares[:, self._inner]
        sumw, sumw2 = values.sum(axis=1), squares.sum(axis=1)
        # The effective number of entries, which for data is the count.
        entries = np.divide(sumw**2, sumw2, out=np.zeros(count), where=sumw2 != 0)
        sums = inner.sum(axis=1), inner_squares.sum(axis=1), inner @ self._moments
        pieces = (values, squares, *np.column_stack([entries, *sums]).T[..., None])
        bodies = np.tile(self._body, (count, 1))
        for start, piece in zip(self._starts, pieces, strict=True):
            raw = np.ascontiguousarray(piece, ">f8").view(np.uint8)
            bodies[:, start : start + raw.shape[1]] = raw
        return bodies


@lru_cache(4096)
def _key_strings(classname: str, name: str) -> bytes:
    """Return the class, the name and the empty title that end a key."""
    return root_string(classname) + root_string(name) + root_string("")


def _new_uuid() -> bytes:
    return b"\x00\x01" + uuid.uuid4().bytes
