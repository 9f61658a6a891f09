"""Full disks, damaged transfers, and servers that are slow, plain or not to be trusted."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from FLAF.engine.storage.locations import open_storage
from FLAF.errors import StorageError, StorageUnavailable, UsageError
from tests.services.xrootd import SCRIPT


def on_small_disk(folder):
    """A prefix for a command that is to find a disk of 256 kB at `folder`."""
    folder.mkdir(exist_ok=True)
    script = 'mount -t tmpfs -o size=256k,mode=777 none "$0" && exec "$@"'
    as_user = ["--map-current-user", "--keep-caps"] if os.getuid() else []
    return ["unshare", "--mount", *as_user, "sh", "-c", script, str(folder)]


def reply(start_response, status, *headers):
    start_response(status, [("Content-Length", "0"), *headers])
    return []


@contextmanager
def web_server(handler, folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield open_storage((f"http://127.0.0.1:{server.server_port}/",))
        finally:
            server.shutdown()


def files_in(folder):
    return [path.name for path in folder.rglob("*") if path.is_file()]


def test_a_full_xrootd_disk_keeps_the_old_file_and_nothing_else(xrootd):
    xrootd.stop()
    xrootd.start(wrapper=on_small_disk(xrootd.folder / "small"))
    storage = partial(open_storage, (xrootd.url + "small",))
    xrootd.call(lambda: storage().write("file", b"old"))
    with pytest.raises(StorageError, match=r"(?i)small/.*no space") as caught:
        xrootd.call(lambda: storage().write("file", bytes(1_000_000)))
    assert not isinstance(caught.value, StorageUnavailable)
    assert xrootd.call(lambda: storage().listing("")).sizes == {"file": 3}


def test_a_full_local_disk_keeps_the_old_file_and_leaves_no_download(webdav, tmp_path):
    (webdav.folder / "big").write_bytes(bytes(1_000_000))
    script = """
import sys
from pathlib import Path
from FLAF.errors import StorageError
from FLAF.engine.storage.locations import open_storage
disk, local, remote = Path(sys.argv[1]), open_storage((sys.argv[1],)), open_storage((sys.argv[2],))
local.write("file", b"old")
for attempt in (lambda: local.write("file", bytes(10**6)), lambda: remote.fetch("big", disk)):
    try:
        attempt()
    except StorageError as error:
        print(type(error).__name__, str(error).rpartition(": ")[2])
print([path.read_bytes() for path in disk.rglob("*") if path.is_file()])
"""
    command = [*on_small_disk(tmp_path), sys.executable, "-c", script, tmp_path, webdav.url]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.splitlines() == [*["StorageError No space left on device."] * 2, "[b'old']"]


def test_a_full_webdav_server_is_a_refusal(webdav):
    def full(app, environ, start_response):
        if environ["REQUEST_METHOD"] == "PUT":
            return reply(start_response, "507 Insufficient Storage")
        return app(environ, start_response)

    webdav.fault = full
    with pytest.raises(StorageError, match="disk or the quota is full"):
        open_storage((webdav.url,)).write("file", b"data")
    assert files_in(webdav.folder) == []


@pytest.mark.parametrize(("kept", "complaint"), [(b"da", "truncated"), (b"dada", "damaged")])
def test_an_upload_that_arrives_wrong_never_gets_its_name(webdav, kept, complaint):
    def lossy(app, environ, start_response):
        if environ["REQUEST_METHOD"] == "HEAD":
            return reply(start_response, "200 OK", ("Digest", "adler32=03e0018b"))
        answer = list(app(environ, start_response))
        if environ["REQUEST_METHOD"] == "PUT":
            (webdav.folder / environ["PATH_INFO"][1:]).write_bytes(kept)
        return answer

    webdav.fault = lossy
    with pytest.raises(StorageError, match=complaint):
        open_storage((webdav.url,)).write("file", b"data")
    assert files_in(webdav.folder) == []


def test_a_truncated_download_is_repeated_and_never_passed_on(no_credentials, tmp_path):
    (tmp_path / "file").write_bytes(b"0123456789")
    lengths = iter([4, 10])

    class CutShort(SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            output.write(source.read(next(lengths, 4)))

    with web_server(CutShort, tmp_path) as storage:
        assert storage.read("file") == b"0123456789"
        with pytest.raises(StorageError, match="truncated"):
            storage.fetch("file", tmp_path / "scratch")
        assert files_in(tmp_path / "scratch") == []
        with pytest.raises(StorageError, match="truncated"):
            storage.open("file").read(8)


def test_pauses_double_until_an_overloaded_server_answers(webdav, monkeypatch):
    pauses = []
    monkeypatch.setenv("FLAF_STORAGE_RETRIES", "3")
    monkeypatch.setenv("FLAF_STORAGE_BACKOFF", "10")
    monkeypatch.setattr("FLAF.engine.storage.remote.server.sleep", pauses.append)
    webdav.fault = lambda app, environ, start: (
        reply(start, "503 Busy") if len(pauses) < 3 else app(environ, start)
    )
    assert open_storage((webdav.url,)).size("file") is None
    assert [5 * 2**n <= pause <= 10 * 2**n for n, pause in enumerate(pauses)] == [True] * 3


def test_a_server_that_never_replies_is_given_up(no_credentials, monkeypatch):
    monkeypatch.setenv("FLAF_STORAGE_TIMEOUT", "0.1")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        storage = open_storage((f"http://127.0.0.1:{mute.getsockname()[1]}/",))
        with pytest.raises(StorageUnavailable, match="timed out"):
            storage.size("file")
        monkeypatch.setenv("FLAF_STORAGE_TIMEOUT", "1 min")
        with pytest.raises(UsageError, match="FLAF_STORAGE_TIMEOUT"):
            storage.size("file")


def test_an_xrootd_server_that_never_replies_is_given_up(xrootd):
    script = """
import socket
from FLAF.engine.storage.locations import open_storage
mute = socket.create_server(("127.0.0.1", 21095))
open_storage(("root://127.0.0.1:21095//",)).size("file")
"""
    hurried = os.environ | {"FLAF_STORAGE_TIMEOUT": "1", "FLAF_STORAGE_RETRIES": "0"}
    assert "StorageUnavailable" in xrootd.run([sys.executable, "-c", script], env=hurried).stderr


def test_an_open_xrootd_file_fails_while_its_server_is_down_and_then_goes_on(xrootd):
    url = xrootd.url

    def read():
        if not hasattr(sys, "held_file"):
            open_storage((url,)).write("held", b"0123456789")
            sys.held_file = open_storage((url,)).open("held")
        return sys.held_file.read(3)

    assert xrootd.call(read) == b"012"
    xrootd.stop()
    with pytest.raises(StorageUnavailable):
        xrootd.call(read)
    xrootd.start()
    assert xrootd.call(read) == b"345"


def test_a_certificate_of_an_unknown_authority_is_refused(webdav, tmp_path, monkeypatch):
    monkeypatch.setenv("X509_CERT_DIR", str(tmp_path))
    with pytest.raises(StorageUnavailable, match=r"not trusted.*X509_CERT_DIR"):
        open_storage((webdav.url,)).size("file")
    assert webdav.requests == []


def test_a_plain_web_server_without_ranges_can_be_read_but_not_listed(no_credentials, tmp_path):
    (tmp_path / "file").write_bytes(b"0123456789")
    with web_server(SimpleHTTPRequestHandler, tmp_path) as storage:
        assert (storage.size("file"), storage.size("other")) == (10, None)
        with storage.open("file") as file:
            assert file.read_ranges([(7, 9), (1, 3)]) == [b"78", b"12"]
        with pytest.raises(StorageError, match="Name each file"):
            storage.listing("")


@pytest.mark.parametrize(("module", "url"), [("XRootD", "root"), ("httpx", "davs")])
def test_a_missing_extra_gives_its_install_command(module, url):
    script = (
        f"import sys; sys.modules['{module}'] = None\n"
        "from FLAF.engine.storage.locations import open_storage\n"
        f"open_storage(('{url}://127.0.0.1:1/',)).size('file')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f"`pip install {module.lower()} " in done.stderr.splitlines()[-1]


def test_the_script_serves_one_command_which_writes_and_exits_cleanly(xrootd_session):
    top = xrootd_session.top / "own"
    script = f"""
from FLAF.engine.storage.locations import open_storage
for _ in range(20):
    open_storage(("{xrootd_session.url}",)).write("file", b"data")
raise SystemExit(3)
"""
    assert subprocess.run([SCRIPT, top, sys.executable, "-c", script]).returncode == 3
    assert (top / "store/file").read_bytes() == b"data"
