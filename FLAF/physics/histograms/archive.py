"""A zip of compressed arrays and a JSON index, from which each array can be read on its own.

An array is a `.npy` file compressed with Zstandard, which is several times faster than the zip's
own deflate. The plain `.npy` members that release 0.1 wrote are read too.
"""

import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from FLAF.errors import FormatError

#: What reading a damaged archive can raise.
DAMAGE = (zipfile.BadZipFile, zlib.error, zstandard.ZstdError, KeyError, ValueError, EOFError)

_INDEX = "index.json"


class ArrayArchive(zipfile.ZipFile):
    """A `ZipFile` of arrays. Like any zip, it may be appended to the end of another file."""

    def __init__(self, file: Path | str | IO[bytes], writing: bool = False) -> None:
        # zipfile reads a member in three pieces, each of which would be a request to a server.
        self._buffered = io.BufferedReader(file, 2**16) if isinstance(file, io.RawIOBase) else None
        try:
            super().__init__(self._buffered or file, "w" if writing else "r")
        except BaseException:
            self.close()
            raise
        self._compressor = zstandard.ZstdCompressor(1)
        self._decompressor = zstandard.ZstdDecompressor()

    def close(self) -> None:
        """Finish the archive. A file that was passed in stays open."""
        super().close()
        if self._buffered is not None:
            self._buffered.detach()
            self._buffered = None

    def write_array(self, name: str, array: NDArray[Any]) -> None:
        self.writestr(f"{name}.npy.zst", self._compressor.compress(as_npy(array)))

    def read_array(self, name: str) -> NDArray[Any]:
        if f"{name}.npy" in self.NameToInfo:
            content = self.read(f"{name}.npy")
        else:
            content = self._decompressor.decompress(self.read(f"{name}.npy.zst"))
        array: NDArray[Any] = np.load(io.BytesIO(content))
        return array

    def write_index(self, index: dict[str, Any]) -> None:
        self.writestr(_INDEX, json.dumps(index), zipfile.ZIP_DEFLATED, 1)

    def read_index(self) -> dict[str, Any]:
        index: dict[str, Any] = json.loads(self.read(_INDEX))
        return index


def as_npy(array: NDArray[Any]) -> memoryview:
    """Return the content of a `.npy` file that holds the array."""
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getbuffer()


def require_format(found: int, known: int, source: object) -> None:
    """Raise a FormatError if a histogram file has a newer format than this release reads."""
    if found > known:
        raise FormatError(
            f"{source} has histogram format {found}, and this release reads up to {known}. "
            "Update FLAF."
        )
