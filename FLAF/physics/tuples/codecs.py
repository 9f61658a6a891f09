"""Faster builds of the compression libraries that uproot uses. Every checksum is still verified.

Most of the time spent on NanoAOD is decompression, and liblzma 5.8 takes 60% of cramjam's time.
"""

import threading
from collections.abc import Callable
from typing import Any

import imagecodecs
import uproot
import zstandard

_STREAM_PADDING = bytes(64)


class Lzma(uproot.LZMA):  # type: ignore[misc]
    def decompress(self, data: Any, uncompressed_bytes: int) -> Any:
        # The decoder stops quietly when it runs out of input or of room. With some of both to
        # spare it has to go on to the checksum.
        padded = b"".join((data, _STREAM_PADDING))
        return imagecodecs.lzma_decode(padded, out=uncompressed_bytes + 1)


class Zlib(uproot.ZLIB):  # type: ignore[misc]
    def decompress(self, data: Any, uncompressed_bytes: int) -> Any:
        return imagecodecs.deflate_decode(data, out=uncompressed_bytes)


class Zstd(uproot.ZSTD):  # type: ignore[misc]
    """zstd with checksums. `effort` is its level, which can be negative for more speed."""

    def __init__(self, effort: int) -> None:
        super().__init__(max(effort, 1))
        # Repeated values in a column lie close together, so a small hash table finds them, faster.
        small = zstandard.ZstdCompressionParameters.from_level(
            effort, source_size=2**20, hash_log=9, write_checksum=True
        )
        self._compressor = zstandard.ZstdCompressor(compression_params=small)

    @property
    def code_pair(self) -> tuple[int, int]:
        return uproot.const.kZSTD, self.level

    def decompress(self, data: Any, uncompressed_bytes: int) -> Any:
        return imagecodecs.zstd_decode(data, out=uncompressed_bytes)

    def compress(self, data: bytes) -> bytes:
        """Compress with a checksum, which uproot and ROOT verify but do not write."""
        return self._compressor.compress(data)


_FAST = {"_decompress_LZMA": Lzma(1), "_decompress_ZLIB": Zlib(1), "_decompress_ZSTD": Zstd(1)}
_UPROOTS_OWN = {name: getattr(uproot.compression, name) for name in _FAST}
_users: set[object] = set()
_lock = threading.RLock()


def use_fast_decoders() -> Callable[[], None]:
    """Make uproot use these decoders, and return a function that undoes this.

    uproot cannot set them per file, so they apply to the process until every caller has undone it.
    """
    user = object()

    def release() -> None:
        with _lock:
            _users.discard(user)
            if not _users:
                vars(uproot.compression).update(_UPROOTS_OWN)

    with _lock:
        _users.add(user)
        vars(uproot.compression).update(_FAST)
    return release
