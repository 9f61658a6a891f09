import zlib

import pytest

from FLAF.engine.storage.locations import open_storage
from FLAF.errors import StorageError, StorageUnavailable


@pytest.fixture
def pair(start_webdav):
    first, second = start_webdav(), start_webdav()
    return first, second, open_storage((first.url, second.url))


def test_a_file_is_found_on_any_mirror_and_removed_from_all(pair):
    first, second, mirrors = pair
    (first.folder / "both").write_bytes(b"1")
    (second.folder / "both").write_bytes(b"22")
    (second.folder / "late").write_bytes(b"333")
    assert dict(mirrors.listing("").sizes) == {"both": 1, "late": 3}
    assert (mirrors.read("both"), mirrors.read("late")) == (b"1", b"333")
    mirrors.remove("both")
    assert mirrors.size("both") is None


def test_absence_is_not_claimed_while_a_mirror_is_silent(pair):
    first, second, mirrors = pair
    first.stop()
    mirrors.write("file", b"data")
    assert (second.folder / "file").read_bytes() == mirrors.read("file") == b"data"
    assert first.url in mirrors.listing("").outage
    for attempt in (mirrors.size, mirrors.read, mirrors.remove):
        with pytest.raises(StorageUnavailable):
            attempt("other")
    second.stop()
    with pytest.raises(StorageUnavailable):
        mirrors.listing("")


def test_a_mirror_that_comes_back_does_not_shadow_what_was_written_meanwhile(pair):
    first, second, mirrors = pair
    mirrors.write("a/file", b"old")
    for down, data in [(first, b"newer"), (second, b"newest"), (first, b"latest")]:
        down.stop()
        mirrors.write("a/file", data)
        down.start()
        assert mirrors.read("a/file") == mirrors.open("a/file").read() == data
        assert mirrors.listing("a").sizes["file"] == mirrors.size("a/file") == len(data)
    mirrors.write("a/file", b"last")
    assert mirrors.read("a/file") == b"last"
    assert list((second.folder / "a").iterdir()) == []


def test_an_old_copy_is_refused_while_the_mirror_with_the_new_one_is_silent(webdav, tmp_path):
    (tmp_path / "local").mkdir()
    (tmp_path / "local/file").write_bytes(b"old")
    (webdav.folder / "file").write_bytes(b"new")
    mirrors = open_storage((str(tmp_path / "local"), webdav.url))
    arguments = "file", tmp_path / "scratch", f"{zlib.adler32(b'new'):08x}"
    assert mirrors.fetch(*arguments).read_bytes() == b"new"
    webdav.stop()
    with pytest.raises(StorageError, match="older or damaged"):
        mirrors.fetch(*arguments)
    with pytest.raises(StorageUnavailable):
        mirrors.open("file")
