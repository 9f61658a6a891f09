"""A real XRootD server, in a network namespace that holds only loopback.

The test process is outside that namespace. Whatever talks to the server goes through `run`,
`prefix` or `call`; the served files are in plain sight under `folder`.
"""

import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import cloudpickle
import pytest

from tests.services.webdav import IMPATIENT

CHECKOUT = Path(__file__).parents[2]
SCRIPT = CHECKOUT / "run_tools" / "with_xrootd.sh"

_AGENT = """
import os, pickle, sys
requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
while requests.peek(1):
    try:
        reply = pickle.load(requests)(), None
    except Exception as error:
        reply = None, error
    pickle.dump(reply, replies)
    replies.flush()
"""

_MEMBER = """
all.role {role}
all.manager 127.0.0.1:21213
all.export / r/w
all.adminpath {admin}
all.pidpath {admin}
oss.localroot {disk}
xrd.network nodnr
xrootd.chksum adler32
cms.delay startup 1 servers 2 lookup 1 qdl 1
cms.space min 1m 2m
if exec xrootd
  xrd.port {port}
  xrd.protocol http:{port} libXrdHttp.so
fi
"""


class XRootDServer:
    #: The top folder. Append a relative path.
    url = "root://127.0.0.1:21094//"
    #: Lines of configuration for further protocols.
    protocols = ""

    def __init__(self, top, prefix):
        self.top = top
        #: What `url` serves. The server runs as nobody if the tests run as root.
        self.folder = top / "store"
        #: Put before a command to run it in the namespace, as the same user and in the same folder.
        self.prefix = prefix
        self._server = self._agent = None

    def run(self, command, **options):
        """subprocess.run in the namespace, by default with the output captured as text."""
        options = {"capture_output": True, "text": True} | options
        return subprocess.run([*self.prefix, *map(str, command)], **options)

    def call(self, function):
        """The result of function() in a long-lived, impatient Python process in the namespace."""
        if self._agent is None:
            self._agent = subprocess.Popen(
                [*self.prefix, sys.executable, "-c", _AGENT],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=CHECKOUT,
                env=os.environ | IMPATIENT,
            )
        cloudpickle.dump(function, self._agent.stdin)
        self._agent.stdin.flush()
        result, error = pickle.load(self._agent.stdout)
        if error:
            raise error
        return result

    def put(self, source, path):
        """Copies a file to the server and returns its URL."""
        target = self.folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
        for made in (target, *target.parents[: path.count("/")]):
            shutil.chown(made, self.folder.stat().st_uid)
        return self.url + path

    def start(self, config="", wrapper=()):
        """`config` is added to the server's configuration; `wrapper` goes before its command."""
        assert self._server is None, "the server is running"
        (self.top / "extra.cfg").write_text(f"{config}\n{self.protocols}\n")
        log = self.top / "log"
        with log.open("w") as output:
            command = [*self.prefix, *wrapper, "bash", SCRIPT, "--serve", self.top]
            self._server = subprocess.Popen(command, stdout=output, stderr=output, umask=0o022)
        while not re.search("xrootd .* initialization completed", log.read_text()):
            assert self._server.poll() is None, log.read_text()
            time.sleep(0.01)

    def stop(self):
        """Kills the server without warning."""
        if self._server:
            self._server.kill()
            self._server.wait()
            self._server = None

    def close(self):
        self.stop()
        if self._agent:
            self._agent.kill()
            self._agent.communicate()


class Cluster:
    """A redirector and two data servers with separate disks. All speak XRootD and WebDAV."""

    url = "root://127.0.0.1:21100//"
    dav_url = "dav://127.0.0.1:21100/"

    def __init__(self, namespace):
        self._call, self._prefix, self._top = namespace.call, namespace.prefix, namespace.top
        self.disks = [self._top / "disk1", self._top / "disk2"]
        self._processes = []

    def call(self, function):
        """Tries again as FLAF does by default: the redirector learns late where a file has gone."""

        def patiently():
            with patch.dict(os.environ, FLAF_STORAGE_RETRIES="4", FLAF_STORAGE_BACKOFF="0.1"):
                return function()

        return self._call(patiently)

    def start(self):
        admin, user = self._top / "cluster", []
        if os.getuid() == 0:
            user = ["--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        for port, folder in enumerate([admin, *self.disks], 21100):
            folder.mkdir()
            folder.chmod(0o777)
            role, config = "manager" if folder is admin else "server", admin / f"{port}.cfg"
            config.write_text(_MEMBER.format(role=role, port=port, admin=admin, disk=folder))
            config.chmod(0o644)
            # One after the other: a daemon that misses its peer waits ten seconds to try again.
            for program in ("cmsd", "xrootd"):
                command = ["setpriv", *user, "--pdeathsig", "KILL", program, "-I", "v4"]
                command = [*self._prefix, *command, "-n", folder.name, "-c", config]
                with (log := admin / f"{program}{port}.log").open("w") as output:
                    self._processes.append(
                        subprocess.Popen(
                            command, stdout=output, stderr=output, umask=0o022, cwd=admin
                        )
                    )
                self._await(log, f"{program} .* initialization completed")
            self._await(admin / f"cmsd{port}.log", "logged in")
        self._await(admin / "cmsd21100.log", "(?s)(Primary server.*){2}")
        self._await(admin / "xrootd21100.log", "resumed|Connected to localhost")

    def _await(self, log, pattern):
        deadline = time.monotonic() + 120
        while not re.search(pattern, log.read_text()):
            is_alive = all(process.poll() is None for process in self._processes)
            assert is_alive and time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)

    def put(self, disk, path, data):
        """Puts a file on one server's disk, behind the redirector's back."""
        target = self.disks[disk] / path
        target.parent.mkdir(exist_ok=True)
        target.parent.chmod(0o777)
        target.write_bytes(data)
        target.chmod(0o666)

    def copies(self, path):
        return [(disk / path).read_bytes() for disk in self.disks if (disk / path).exists()]

    def stop(self):
        for process in self._processes:
            process.kill()
            process.wait()


@contextmanager
def loopback_namespace():
    """Yields the prefix for commands that are to run in it."""
    root = os.getuid() == 0
    create = ["--net"] if root else ["--net", "--map-current-user", "--keep-caps"]
    enter = ["--net"] if root else ["--net", "--user", "--preserve-credentials"]
    hold = "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && echo ready && exec cat"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(["unshare", *create, "sh", "-c", hold], text=True, **pipes) as holder:
        try:
            if holder.stdout.readline() != "ready\n":
                pytest.skip(f"cannot make a network namespace: {holder.stderr.read()}")
            yield ("nsenter", f"--target={holder.pid}", *enter, "--")
        finally:
            holder.kill()


@pytest.fixture(scope="session")
def xrootd_session():
    """One namespace for all tests. Most want `xrootd`."""
    for program in (os.environ.get("XROOTD", "xrootd"), "unshare", "nsenter", "setpriv"):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed (Debian: xrootd-server, util-linux)")
    pytest.importorskip("XRootD", reason="the xrootd extra is not installed")
    # Not under pytest's own folder, which the server's user cannot enter.
    with tempfile.TemporaryDirectory(prefix="flaf-xrootd-") as top, loopback_namespace() as prefix:
        os.chmod(top, 0o755)
        server = XRootDServer(Path(top).resolve(), prefix)
        try:
            yield server
        finally:
            server.close()


@pytest.fixture
def xrootd(xrootd_session):
    """A running server with no files."""
    xrootd_session.start()
    yield xrootd_session
    xrootd_session.stop()
    shutil.rmtree(xrootd_session.folder)


@pytest.fixture
def xrootd_webdav(xrootd_session, request, monkeypatch):
    """The same server, addressed by its WebDAV."""
    monkeypatch.setattr(xrootd_session, "protocols", "xrd.protocol http:21094 libXrdHttp.so")
    monkeypatch.setattr(xrootd_session, "url", "dav://127.0.0.1:21094/")
    return request.getfixturevalue("xrootd")


@pytest.fixture(scope="session")
def cluster(xrootd_session):
    """A running cluster. Tests share it, so each uses a folder of its own."""
    servers = Cluster(xrootd_session)
    try:
        servers.start()
        yield servers
    finally:
        servers.stop()
