import json
import os
import time
import zlib
from functools import partial

import pytest

from FLAF.engine.storage.catalogue import on_servers
from FLAF.engine.storage.catalogue.discovery import GONE, NOT_ASKED, discover
from FLAF.engine.storage.catalogue.on_servers import ServerStatus
from FLAF.engine.storage.catalogue.opening import open_input
from FLAF.engine.storage.catalogue.records import InputFolder, InputSource
from FLAF.errors import InputError, StorageUnavailable


def finder(top, source, refresh=False):
    memory = top / "memory.json"
    return partial(
        discover, source, analysis=top, memory=memory, refresh=refresh, save=True, what="TT"
    )


def watched(top, source, save=True, later=0):
    """The files, the reasons for using earlier answers, and the files that had to be identified."""
    servers, identified, identity = ServerStatus(), [], on_servers._identity
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(on_servers, "_SETTLED_SECONDS", 60 - later)
        patch.setattr(on_servers, "_identity", lambda *a: identified.append(a[0]) or identity(*a))
        files = finder(top, source)(servers=servers, save=save)
    return files, list(servers.remembered), sorted(url.rpartition("/")[2] for url in identified)


def content(file):
    with open_input(file) as stream:
        return stream.read()


def put(server, tmp_path, path, data):
    (tmp_path / "upload").write_bytes(data)
    return server.put(tmp_path / "upload", path)


@pytest.fixture(params=["xrootd", "webdav"])
def server(request):
    return request.getfixturevalue(request.param)


def test_urls_globs_and_folders_are_found_and_outlast_a_server_that_is_down(server, tmp_path):
    for path in ("one.root", "crab/0000/a.root", "crab/0001/b.root", "TT/nano_1.root", "TT/log"):
        put(server, tmp_path, path, path.encode())
    source = InputSource(
        files=((server.url + "one.root",), (server.url + "crab/**/*.root",)),
        directories=(InputFolder((server.url,), "TT", r".*\.root"),),
    )
    files = server.call(finder(tmp_path, source))
    assert [(f.key, f.size) for f in files] == [("a", 16), ("b", 16), ("nano_1", 14), ("one", 8)]
    assert server.call(partial(content, files[1])) == b"crab/0001/b.root"

    put(server, tmp_path, "crab/0001/c.root", b"new")
    server.stop()
    found, (reason,), _ = server.call(partial(watched, tmp_path, source))
    assert found == files
    assert reason.endswith("did not answer.")
    with pytest.raises(StorageUnavailable, match="TT: "):
        server.call(finder(tmp_path, source, refresh=True))
    with pytest.raises(StorageUnavailable, match=r"input file .*a\.root"):
        server.call(partial(content, files[0]))
    server.start()
    refreshed = server.call(finder(tmp_path, source))
    assert [file for file in refreshed if file.key != "c"] == files
    assert len(refreshed) == 5


def replace(server, tmp_path, name, data):
    put(server, tmp_path, "part", data)
    (server.folder / "part").replace(server.folder / name)


@pytest.mark.parametrize("entry", ["*.root", "a.root"])
def test_a_file_replaced_at_once_by_one_of_its_size_is_followed(server, tmp_path, entry):
    find = finder(tmp_path, InputSource(((server.url + entry,),)))
    put(server, tmp_path, "a.root", b"first")
    (first,) = server.call(find)
    replace(server, tmp_path, "a.root", b"other")
    (other,) = server.call(find)
    assert other.identity != first.identity
    assert server.call(partial(content, other)) == b"other"


def test_only_new_and_replaced_files_cost_more_than_the_listing(server, tmp_path):
    look = partial(watched, tmp_path, InputSource(((server.url + "*.root",),)), later=120)
    for name in ("a.root", "b.root"):
        put(server, tmp_path, name, name.encode())
    time.sleep(1)  # so that whatever the server notes on a file falls in another second
    before, reasons, identified = server.call(look)
    assert (reasons, identified) == ([], ["a.root", "b.root"])
    written = (tmp_path / "memory.json").stat().st_mtime_ns
    assert server.call(look) == (before, [], [])
    assert (tmp_path / "memory.json").stat().st_mtime_ns == written

    replace(server, tmp_path, "b.root", b"B.root")
    put(server, tmp_path, "c.root", b"c.root")
    after, _, identified = server.call(look)
    assert identified == ["b.root", "c.root"]
    assert [file in before for file in after] == [True, False, False]


def test_the_first_run_after_an_upgrade_checks_every_file_and_status_does_not(webdav, tmp_path):
    source = InputSource(((webdav.url + "*.root",),))
    put(webdav, tmp_path, "a.root", b"events")
    os.utime(webdav.folder / "a.root", (1e9, 1e9))
    files = finder(tmp_path, source)()
    stored = json.loads((tmp_path / "memory.json").read_text())
    old = {key: stored[key] for key in ("version", "local", "remote")}
    (tmp_path / "memory.json").write_text(json.dumps(old))
    assert watched(tmp_path, source, save=False) == (files, [], [])
    assert watched(tmp_path, source) == (files, [], ["a.root"])


def test_files_that_vanish_from_a_folder_are_an_error_unless_all_do(server, tmp_path):
    source = InputSource(((server.url + "*.root",),))
    for name in ("a.root", "b.root"):
        put(server, tmp_path, name, name.encode())
    files = server.call(finder(tmp_path, source))
    (server.folder / "b.root").unlink()
    with pytest.raises(InputError, match=r"1 of its input files vanished.*b\.root"):
        server.call(finder(tmp_path, source))
    (server.folder / "a.root").unlink()
    assert server.call(partial(watched, tmp_path, source))[:2] == (files, [GONE])


def test_status_says_that_it_did_not_ask_for_many_named_files(webdav, tmp_path):
    source = InputSource(
        tuple((put(webdav, tmp_path, f"{n}.root", bytes(n + 1)),) for n in range(21))
    )
    files = finder(tmp_path, source)()
    assert watched(tmp_path, source, save=False) == (files, [NOT_ASKED], [])
    assert watched(tmp_path, source)[:2] == (files, [])


def test_an_absent_url_is_asked_for_again_and_a_replaced_file_is_refused(server, tmp_path):
    find = finder(tmp_path, InputSource(((server.url + "a.root",),)))
    with pytest.raises(InputError, match="does not exist"):
        server.call(partial(content, server.call(find)[0]))
    put(server, tmp_path, "a.root", b"first")
    (file,) = server.call(find)
    assert server.call(partial(content, file)) == b"first"
    (server.folder / "a.root").unlink()
    put(server, tmp_path, "a.root", b"other")
    with pytest.raises(InputError, match=r"has changed.*--refresh-inputs"):
        server.call(partial(content, file))


def test_a_local_and_a_remote_mirror_give_one_identity(server, tmp_path):
    url = put(server, tmp_path, "a.root", b"events")
    (tmp_path / "a.root").write_bytes(b"events")
    find = finder(tmp_path, InputSource((("a.root", url),)), refresh=True)
    (local,) = server.call(find)
    (tmp_path / "a.root").unlink()
    assert server.call(find) == [local]
    assert server.call(partial(content, local)) == b"events"


def test_a_server_checksum_is_the_identity_and_a_local_copy_is_not_counted_again(xrootd, tmp_path):
    url = put(xrootd, tmp_path, "a.root", b"events")
    (tmp_path / "a.root").write_bytes(b"events")
    (file,) = xrootd.call(finder(tmp_path, InputSource(((url,), ("a.root",)))))
    assert file.identity == f"6:adler32:{zlib.adler32(b'events'):08x}"


def test_a_named_file_outlives_a_dead_mirror_but_a_glob_does_not_guess(start_webdav, tmp_path):
    dead, alive = start_webdav(), start_webdav()
    dead.stop()
    put(alive, tmp_path, "a.root", b"events")
    (file,) = finder(tmp_path, InputSource(((dead.url + "a.root", alive.url + "a.root"),)))()
    assert content(file) == b"events"
    with pytest.raises(StorageUnavailable):
        finder(tmp_path, InputSource(((dead.url + "*.root", alive.url + "*.root"),)))()


def test_reading_goes_on_from_the_next_replica_when_a_server_dies(start_webdav, tmp_path):
    servers = start_webdav(), start_webdav()
    urls = tuple(put(server, tmp_path, "a.root", b"0123456789") for server in servers)
    (file,) = finder(tmp_path, InputSource((urls,)))()
    with open_input(file) as stream:
        assert stream.read(3) == b"012"
        servers[0].stop()
        assert stream.read(3) == b"345"
        servers[1].stop()
        with pytest.raises(StorageUnavailable):
            stream.read(3)
