"""What every storage promises, on a folder, a real XRootD server and a real WebDAV server."""

import multiprocessing
import random
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from FLAF.engine.storage.locations import open_storage, resolve_roots
from FLAF.errors import StorageError, StorageUnavailable

DATA = random.Random(1).randbytes(5_000_000)


class Site:
    """A storage whose methods run where its server can be reached, and the folder behind it."""

    def __init__(self, roots, folder, server=None):
        self.roots, self.folder, self.server = resolve_roots(roots, Path("/")), folder, server

    def call(self, function):
        roots = self.roots

        def run():
            return function(open_storage(roots))

        return self.server.call(run) if self.server else run()

    def __getattr__(self, method):
        return lambda *args: self.call(lambda storage: getattr(storage, method)(*args))

    def files(self):
        return sorted(p.name for p in self.folder.rglob("*") if p.is_file())


def served(request):
    server = request.getfixturevalue(request.param)
    return Site([server.url + "top"], server.folder / "top", server)


@pytest.fixture(params=["local", "mirrors", "xrootd", "xrootd_webdav", "webdav"])
def site(request, tmp_path):
    if request.param in ("local", "mirrors"):
        names = ["first"] if request.param == "local" else ["first", "second"]
        return Site([str(tmp_path / name) for name in names], tmp_path / "first")
    return served(request)


@pytest.fixture(params=["xrootd", "webdav"])
def remote(request):
    return served(request)


def test_a_written_file_is_listed_sized_read_replaced_and_removed(site):
    site.write("a/b/file.txt", b"first")
    site.write("a/b/empty", b"")
    assert dict(site.listing("a/b").sizes) == {"file.txt": 5, "empty": 0}
    assert dict(site.listing("a").sizes) == {"b": 0}
    assert (site.size("a/b/file.txt"), site.size("a/b"), site.read("a/b/empty")) == (5, 0, b"")
    site.write("a/b/file.txt", b"two")
    assert site.read("a/b/file.txt") == (site.folder / "a/b/file.txt").read_bytes() == b"two"
    site.remove("a/b/file.txt")
    assert site.files() == ["empty"]


def test_an_absent_file_is_an_answer_and_not_an_outage(site, tmp_path):
    assert site.size("no/file") is None
    assert dict(site.listing("no").sizes) == {}
    site.remove("no/file")
    for attempt in (site.read, site.open, lambda path: site.fetch(path, tmp_path)):
        with pytest.raises(StorageError, match="no/file") as caught:
            attempt("no/file")
        assert not isinstance(caught.value, StorageUnavailable)


def test_a_listing_shows_what_another_writer_has_just_done(site):
    site.write("a/mine", b"1")
    assert set(site.listing("a").sizes) == {"mine"}
    (site.folder / "a/mine").rename(site.folder / "a/theirs")
    assert dict(site.listing("a").sizes) == {"theirs": 1}


@pytest.mark.parametrize("name", ["2022+2022EE", "a b, 'c' \"d\" $(e) #f %20 &g+é=h@i.root"])
def test_odd_names_stay_text(site, name):
    site.write(f"{name}/{name}", b"x")
    assert (site.folder / name / name).read_bytes() == site.read(f"{name}/{name}") == b"x"
    assert dict(site.listing(name).sizes) == {name: 1}


def test_a_large_file_goes_up_and_comes_back_whole_or_in_parts(site, tmp_path):
    (tmp_path / "source").write_bytes(DATA)
    site.publish(tmp_path / "source", "big.root")
    assert site.fetch("big.root", tmp_path, f"{zlib.adler32(DATA):08x}").read_bytes() == DATA

    def parts(storage):
        source = storage.open("big.root")
        with source.open("rb") if isinstance(source, Path) else source as file:
            file.seek(1000)
            return file.read(600_000), file.seek(-10, 2), file.read(99), file.read(1)

    assert site.call(parts) == (DATA[1000:601_000], len(DATA) - 10, DATA[-10:], b"")


def test_fetched_files_of_one_name_do_not_overwrite_each_other(site, tmp_path):
    site.write("a/tuple.root", b"a")
    site.write("b/tuple.root", b"b")
    copies = [site.fetch(f"{folder}/tuple.root", tmp_path / "scratch") for folder in "ab"]
    assert [copy.read_bytes() for copy in copies] == [b"a", b"b"]


def test_a_folder_is_never_removed_or_overwritten_as_if_it_were_a_file(site):
    site.write("a/keep", b"1")
    for attempt in (lambda: site.remove("a"), lambda: site.write("a", b"2")):
        with pytest.raises(StorageError):
            attempt()
    assert site.files() == ["keep"]


def test_threads_can_write_into_one_new_folder(site):
    def write(storage):
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda n: storage.write(f"x/y/z/{n}", b"." * n), range(12)))

    site.call(write)
    assert dict(site.listing("x/y/z").sizes) == {str(n): n for n in range(12)}


def test_forked_children_and_their_parent_all_keep_working(remote):
    def fork(storage):
        storage.write("parent", b"p")
        children = [
            multiprocessing.get_context("fork").Process(
                target=lambda n=n: storage.write(f"child{n}", storage.read("parent")), daemon=True
            )
            for n in range(3)
        ]
        for child in children:
            child.start()
        for child in children:
            child.join(30)
        return [child.exitcode for child in children], sorted(storage.listing("").sizes)

    assert remote.call(fork) == ([0, 0, 0], ["child0", "child1", "child2", "parent"])


def test_a_dead_server_is_an_outage_and_is_used_again_when_it_is_back(remote, tmp_path):
    remote.write("a/file", b"kept")
    remote.server.stop()
    for method, *args in [
        ("size", "a/file"),
        ("listing", "a"),
        ("read", "a/file"),
        ("open", "a/file"),
        ("fetch", "a/file", tmp_path),
        ("write", "a/other", b"x"),
        ("remove", "a/file"),
    ]:
        with pytest.raises(StorageUnavailable, match=r"127\.0\.0\.1"):
            getattr(remote, method)(*args)
    remote.server.start()
    assert remote.read("a/file") == b"kept"
    assert remote.files() == ["file"]


def test_a_download_with_another_checksum_leaves_no_file(remote, tmp_path):
    remote.write("file", b"other bytes")
    with pytest.raises(StorageError, match="damaged"):
        remote.fetch("file", tmp_path / "scratch", f"{zlib.adler32(b'wanted ones'):08x}")
    assert not [path for path in (tmp_path / "scratch").rglob("*") if path.is_file()]
