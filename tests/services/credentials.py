"""Proxies of a test authority, and a real Kerberos KDC on loopback."""

import os
import shutil
import socket
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest

_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
_CONFIG = """
[libdefaults]
default_realm = FLAF.TEST
dns_lookup_kdc = false
dns_lookup_realm = false
udp_preference_limit = 1
[kdcdefaults]
kdc_listen = 127.0.0.1:{port}
kdc_tcp_listen = 127.0.0.1:{port}
[realms]
FLAF.TEST = {{
  kdc = 127.0.0.1:{port}
  database_name = {folder}/principals
  key_stash_file = {folder}/stash
  max_life = 25h
  max_renewable_life = 5d
}}
"""


@pytest.fixture
def make_proxy(authority, tmp_path, monkeypatch, no_credentials):
    def make(hours):
        path, end = tmp_path / f"proxy{hours}", datetime.now(UTC) + timedelta(hours=hours)
        certificate = authority.issue_cert("analyst@example.org", not_after=end)
        certificate.private_key_and_cert_chain_pem.write_to_path(path)
        monkeypatch.setenv("X509_USER_PROXY", str(path))
        return path

    return make


class Kdc:
    def __init__(self, process):
        self._process = process

    def kinit(self, *options):
        """Gets a ticket, and waits for a server that is still starting."""
        command = ["kinit", *options, "analyst"]
        while (done := subprocess.run(command, input=b"test-only", capture_output=True)).returncode:
            assert b"Cannot contact" in done.stderr and self._process.poll() is None, done.stderr
            time.sleep(0.05)

    def stop(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture
def kdc(no_credentials, monkeypatch, tmp_path):
    """A realm with the user `analyst`, who has no ticket yet. The environment points at it."""
    for program in ("krb5kdc", "kdb5_util", "kadmin.local", "kinit"):
        if not shutil.which(program, path=_PATH):
            pytest.skip(
                f"{program} is not installed (Debian: krb5-kdc krb5-admin-server krb5-user)"
            )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "krb5.conf").write_text(_CONFIG.format(port=port, folder=tmp_path))
    for name in ("KRB5_CONFIG", "KRB5_KDC_PROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "krb5.conf"))
    monkeypatch.setenv("KRB5CCNAME", f"FILE:{tmp_path}/ticket")
    monkeypatch.setenv("PATH", _PATH)
    for command in (
        ["kdb5_util", "create", "-s", "-P", "test-only"],
        ["kadmin.local", "-p", "admin", "addprinc", "-pw", "test-only", "analyst"],
    ):
        subprocess.run(command, check=True, capture_output=True)
    server = Kdc(subprocess.Popen(["krb5kdc", "-n"], stderr=subprocess.DEVNULL))
    yield server
    server.stop()
