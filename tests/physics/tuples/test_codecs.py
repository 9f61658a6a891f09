"""The decoders give the bytes that were written, or an error."""

import gc
import lzma
import zlib
from unittest.mock import patch

import numpy as np
import pytest
import uproot

from FLAF.physics.tuples.codecs import Lzma, Zlib, Zstd
from FLAF.physics.tuples.root_file import RootFile

DATA = np.random.default_rng(1).integers(0, 9, 500).tobytes()
PACKED = {
    Lzma: lzma.compress(DATA, check=lzma.CHECK_CRC32),
    Zlib: zlib.compress(DATA),
    Zstd: Zstd(1).compress(DATA),
}


def decoded(codec, packed):
    """None for what uproot refuses."""
    try:
        data = bytes(codec(1).decompress(np.frombuffer(packed, np.uint8), len(DATA)))
    except (RuntimeError, ValueError):
        return None
    return data if len(data) == len(DATA) else None


@pytest.mark.parametrize("codec", PACKED)
def test_no_damaged_byte_gives_other_data(codec):
    packed = PACKED[codec]
    assert decoded(codec, packed) == DATA
    for at in range(len(packed)):
        damaged = packed[:at] + bytes([packed[at] ^ 4]) + packed[at + 1 :]
        assert decoded(codec, damaged) in (None, DATA)


@pytest.mark.parametrize("codec", PACKED)
def test_a_block_that_breaks_off_before_its_checksum_is_refused(codec):
    assert not any(decoded(codec, PACKED[codec][:-lost]) for lost in range(1, 40))


def test_a_wrong_lzma_checksum_is_refused():
    checksum = zlib.crc32(DATA).to_bytes(4, "little")
    assert checksum in PACKED[Lzma]
    assert decoded(Lzma, PACKED[Lzma].replace(checksum, bytes(4))) is None


@pytest.mark.parametrize("codec", PACKED)
def test_uproot_reads_through_these_decoders(codec, tmp_path):
    values = np.arange(5000) % 7
    with uproot.recreate(tmp_path / "a.root", compression=codec.__base__(1)) as file:
        file.mktree("Events", {"x": values.dtype}).extend({"x": values})
    with (
        patch.object(codec, "decompress", autospec=True, side_effect=codec.decompress) as spy,
        RootFile(str(tmp_path / "a.root")) as file,
    ):
        assert file.root_directory["Events/x"].array(library="np").tolist() == values.tolist()
    assert spy.called


def test_uproot_has_its_own_decoders_again_once_the_last_file_is_closed(tmp_path):
    path = str(tmp_path / "a.root")
    with uproot.recreate(path, compression=uproot.LZMA(1)) as file:
        file.mktree("Events", {"x": int}).extend({"x": np.zeros(5000, int)})

    def uses_ours():
        with (
            patch.object(Lzma, "decompress", autospec=True, side_effect=Lzma.decompress) as spy,
            uproot.open(path) as file,
        ):
            file["Events/x"].array()
        return spy.called

    gc.collect()  # files that other tests left open
    with RootFile(path):
        RootFile(path).close()
        assert uses_ours()
    assert not uses_ours()
    with pytest.raises(FileNotFoundError):
        RootFile(str(tmp_path / "absent.root"))
    assert not uses_ours()
