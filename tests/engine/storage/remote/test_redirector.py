"""A real XRootD redirector whose servers have separate disks, and old copies of a file."""

import zlib

import pytest

from FLAF.engine.core.freshness import ReceiptName
from FLAF.engine.core.graph import Place, UnitId
from FLAF.engine.records.manifest import InputRef
from FLAF.engine.records.receipts import PublishedFile, Receipt, write_receipt
from FLAF.engine.runner.context import Input
from FLAF.engine.storage.catalogue.patterns import glob_search, matches_below
from FLAF.engine.storage.locations import open_storage
from FLAF.engine.storage.remote.storage import _connect
from FLAF.errors import StorageError


def with_receipt(root, content, scratch):
    """The input `out.root` of a unit, whose receipt says that it holds `content`."""
    name, place = UnitId("Step", "era"), Place((root,), "out.root")
    output = PublishedFile(place, len(content), f"{zlib.adler32(content):08x}")
    write_receipt(Receipt(name, "abc", {}, (output,), 0, 0, None), place)
    receipt = place.folder.join(str(ReceiptName("out.root", "abc", len(content))))
    return Input(InputRef(name, receipt, (place,)), scratch)


def streamed(source):
    with source.source() as stream:
        return stream.read()


@pytest.mark.parametrize("protocol", ["url", "dav_url"])
def test_writing_and_removing_leave_no_old_copy_on_any_disk(cluster, protocol):
    root = getattr(cluster, protocol) + protocol
    for disk in (0, 1):
        cluster.put(disk, f"{protocol}/written", b"old")
        cluster.put(disk, f"{protocol}/removed", b"old")
    for content in (b"new", b"NEW"):
        cluster.call(lambda content=content: open_storage((root,)).write("written", content))
        assert cluster.copies(f"{protocol}/written") == [content]
    cluster.call(lambda: open_storage((root,)).remove("removed"))
    assert cluster.copies(f"{protocol}/removed") == []


@pytest.mark.parametrize("protocol", ["url", "dav_url"])
@pytest.mark.parametrize("old", [b"old copy", b"old"])
def test_of_two_copies_the_one_that_matches_the_receipt_is_read(cluster, tmp_path, protocol, old):
    folder = f"two_{protocol}_{len(old)}"
    cluster.put(0, f"{folder}/out.root", old)
    cluster.put(1, f"{folder}/out.root", b"NEW FILE")
    root = getattr(cluster, protocol) + folder

    def read():
        source = with_receipt(root, b"NEW FILE", tmp_path / "in")
        with source.source() as stream:
            in_parts = b"".join(stream.read(1) for _ in range(8))
        whole = [source.path().read_bytes() for _ in range(3)]
        return [in_parts, *whole, *(streamed(source) for _ in range(3))]

    assert cluster.call(read) == [b"NEW FILE"] * 7
    (cluster.disks[1] / folder / "out.root").write_bytes(b"DAMAGED")
    with pytest.raises(StorageError, match=r"/out\.root is damaged or an older copy"):
        cluster.call(read)


def test_a_server_without_checksums_is_held_to_the_size_in_the_receipt(webdav, tmp_path):
    (webdav.folder / "out.root").write_bytes(b"older")
    assert streamed(with_receipt(webdav.url, b"older", tmp_path)) == b"older"
    with pytest.raises(StorageError, match="it has 5 bytes, and its receipt has 3"):
        streamed(with_receipt(webdav.url, b"new", tmp_path))


def test_a_rename_that_goes_astray_is_an_error(webdav):
    def misplace(app, environ, start_response):
        if environ["REQUEST_METHOD"] == "MOVE":
            environ["HTTP_DESTINATION"] += ".elsewhere"
        return app(environ, start_response)

    webdav.fault = misplace
    with pytest.raises(StorageError, match="is not there after the server said"):
        open_storage((webdav.url,)).write("file", b"x")


def test_a_folder_on_two_disks_is_listed_whole_or_not_at_all(cluster):
    cluster.put(0, "spread/a.root", b"a")
    cluster.put(1, "spread/b.root", b"bb")

    def listed(root):
        return cluster.call(lambda: dict(open_storage((root,)).listing("spread").sizes))

    assert listed(cluster.url) == {"a.root": 1, "b.root": 2}
    with pytest.raises(StorageError, match="Use the root:// address"):
        listed(cluster.dav_url)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [("overlap", "ab", "bc"), ("one_empty", "", "a"), ("one_server", None, "a")],
)
def test_a_glob_over_webdav_is_refused_unless_two_servers_agree(cluster, name, first, second):
    for disk, stems in enumerate((first, second)):
        for file in () if stems is None else (".hidden", *(f"{stem}.root" for stem in stems)):
            cluster.put(disk, f"{name}/{file}", b"x")
        cluster.put(disk, f"{name}_same/a.root", b"x")

    def matches(folder, url=cluster.dav_url):
        _connect.cache_clear()  # a connection remembers that two servers have agreed
        try:
            return matches_below(url + folder, glob_search("*.root").levels, {})
        finally:
            _connect.cache_clear()

    # In this order, since the redirector avoids for a while a server that it has used more.
    assert cluster.call(lambda: matches(f"{name}_same")) == ["a.root"]
    with pytest.raises(StorageError, match="Use the root:// address"):
        cluster.call(lambda: matches(name))
