"""The catalogues: a real Rucio server, and a stand-in for DBS written from its documented API."""

import itertools
import json
import os
import socket
import subprocess
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.services.xrootd import CHECKOUT, loopback_namespace


def pytest_configure():
    """Keeps every test, and all that it starts, from the real Rucio, DBS, redirector and KDC."""
    for name in ("RUCIO_HOME", "RUCIO_ACCOUNT", "RUCIO_AUTH_TYPE"):
        os.environ.pop(name, None)
    os.environ.update(
        RUCIO_CONFIG=os.devnull,
        FLAF_DBS_URL="none",
        FLAF_REDIRECTOR="none",
        KRB5_CONFIG=os.devnull,
        KRB5CCNAME=f"FILE:{os.devnull}/none",
    )


class RucioServer:
    """All tests share one server, so each takes its names from `unique`."""

    def __init__(self, process, log, url):
        self._process, self._log, self.url = process, log, url
        self._numbers = itertools.count()

    def unique(self, name):
        return name.format(next(self._numbers))

    def add_site(self, *urls, tape=False):
        """Returns the name of a new site. The first of its URL prefixes is preferred."""
        site = self.unique("T2_XX_Site{}")
        self._change("add_site", site, urls, tape)
        return site

    def add_file(self, dataset, name, content, *sites):
        """Gives a file replicas at these sites, and adds it to `dataset` unless that is None."""
        file = {"name": name, "bytes": len(content), "adler32": f"{zlib.adler32(content):08x}"}
        for site in sites:
            self._change("add_replica", site, file)
        if dataset:
            self._change("attach", dataset, file)

    def _change(self, method, *arguments):
        print(json.dumps([method, arguments]), file=self._process.stdin, flush=True)
        while (line := self._process.stdout.readline()) != "done\n":
            assert line, self._log.read_text()


@pytest.fixture(scope="session")
def rucio_session(tmp_path_factory):
    python = os.environ.get("FLAF_RUCIO_PYTHON")
    if not python:
        pytest.skip("set FLAF_RUCIO_PYTHON to a Python that has the package rucio")
    folder = tmp_path_factory.mktemp("rucio")
    log = folder / "log"
    # The server can reach nothing from its namespace, and is handed a socket on our loopback.
    with loopback_namespace() as prefix, log.open("w") as errors:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url, handle = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
            process = subprocess.Popen(
                [*prefix, python, CHECKOUT / "run_tools/rucio_server.py", folder, str(handle)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                pass_fds=[handle],
                text=True,
            )
        with process:
            yield RucioServer(process, log, url)
            process.kill()


@pytest.fixture
def configure_rucio(no_credentials, monkeypatch, tmp_path):
    """Points the client at a server, or with None leaves it without a configuration."""
    config = pytest.importorskip("rucio.common.config", reason="the rucio extra is not installed")

    def configure(url, password="test-only"):
        (tmp_path / "rucio.cfg").write_text(
            f"[client]\nrucio_host = {url}\nauth_host = {url}\naccount = root\n"
            f"auth_type = userpass\nusername = tester\npassword = {password}\n"
            f"auth_token_file_path = {tmp_path}/token-{password}\n" * bool(url)
        )
        monkeypatch.setenv("RUCIO_CONFIG", str(tmp_path / "rucio.cfg"))
        config.clean_cached_config()

    yield configure
    config.clean_cached_config()


@pytest.fixture
def rucio(rucio_session, configure_rucio):
    """The running server, with the environment pointing at it."""
    configure_rucio(rucio_session.url)
    return rucio_session


class DbsServer(ThreadingHTTPServer):
    """Answers `<instance>/DBSReader/files?dataset=...&detail=1`, and `filesummaries`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _DbsHandler)
        #: The records of files, by instance and dataset.
        self.files = {}
        #: If set, the body of every answer.
        self.failure = None
        #: If set, a list of files ends after this many, and is valid JSON all the same.
        self.most = None

    def add_file(self, dataset, name, content, events, instance="global", **changes):
        record = {"logical_file_name": name, "file_size": len(content), "event_count": events}
        record |= {"adler32": f"{zlib.adler32(content):08x}", "is_file_valid": 1}
        self.files.setdefault((instance, dataset), []).append(record | changes)


class _DbsHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query, route = dict(parse_qsl(url.query)), url.path.split("/")
        is_known = route[5:] in (["files"], ["filesummaries"])
        if route[:3] + route[4:5] != ["", "dbs", "prod", "DBSReader"] or not is_known:
            return self.send_error(404)
        dataset = query.get("dataset") or query["block_name"].removesuffix("#1")
        files = self.server.files.get((route[3], dataset), [])
        if route[5] == "filesummaries":
            files = [{"num_file": len(files)}] if files else []
        elif query.get("detail") == "1":
            files = files[: self.server.most]
        else:
            files = [{"logical_file_name": file["logical_file_name"]} for file in files]
        self.send_response(200)
        self.end_headers()
        return self.wfile.write((self.server.failure or json.dumps(files)).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def dbs(no_credentials, monkeypatch):
    """An empty DBS, with the environment pointing at it."""
    with DbsServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("FLAF_DBS_URL", f"http://127.0.0.1:{server.server_port}/dbs/prod")
        yield server
        server.shutdown()
