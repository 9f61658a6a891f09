"""`flaf check --workflow`, on a real HTCondor pool and a real WebDAV server."""

import json

import pytest

from FLAF.status.versions import known_versions
from tests.services.tiny import Tiny

CHECK = ("check", "--events", "0", "--workflow", "htcondor")


@pytest.fixture
def tiny(condor, condor_folder, no_credentials):
    analysis = Tiny(condor_folder / "analysis")
    analysis.nano("a")
    analysis.configure(S=("a", {}))
    return analysis


def test_a_job_reports_what_its_worker_reaches_and_leaves_nothing_behind(flaf, tiny, start_webdav):
    server = start_webdav(tls=False)
    tiny.nano("b", first=50)
    url = server.put(tiny.root / "b.root", "b.root")
    tiny.configure(S=("a", {}), T=("", {"files": [url]}))
    tiny.write("config/user_custom.yaml", f"fs_default: {server.url}out")
    text = flaf(tiny, *CHECK, "--send-job")
    assert f"ok     On the worker: {server.url}out can be written, listed and read." in text
    assert f"ok     On the worker: {url} can be read." in text
    assert f"ok     On the worker: {tiny.root}/a.root can be read." in text
    assert [path.name for path in server.folder.rglob("*") if path.is_file()] == ["b.root"]
    assert list((tiny.root / "data").glob("flaf-check*")) == []


def test_every_fault_of_a_site_is_named_and_no_job_is_sent(flaf, tiny, webdav, condor):
    def read_only(app, environ, start_response):
        if environ["REQUEST_METHOD"] != "PUT":
            return app(environ, start_response)
        start_response("507 Insufficient Storage", [("Content-Length", "0")])
        return []

    webdav.fault = read_only
    settings = f"fs_default: {webdav.url}\nhtcondor: {{ send_credential: true }}"
    tiny.write("config/user_custom.yaml", settings)
    text = flaf(tiny, *CHECK, "--send-job", code=1)
    faults = [line for line in text.splitlines() if line.startswith("FAULT")]
    assert len(faults) == 3 and condor.queue() == []
    assert "Run `kinit`" in faults[0] and "quota is full" in faults[1] and "No job" in faults[2]


def test_a_host_without_htcondor_is_told_so(flaf, tiny, monkeypatch):
    monkeypatch.setenv("PATH", str(tiny.root))
    assert "FAULT  condor_q is not on the PATH" in flaf(tiny, *CHECK, code=1)


def test_a_job_that_fails_is_a_fault_and_no_production(flaf, tiny, webdav):
    """The worker is not given the certificate authority that the server's certificate needs."""
    settings = f"fs_default: {webdav.url}\nhtcondor: {{ environment: {{ X509_CERT_DIR: /none }} }}"
    tiny.write("config/user_custom.yaml", settings)
    text = flaf(tiny, *CHECK, "--send-job", code=1)
    assert "FAULT  The test job did not succeed" in text and "certificate is not trusted" in text
    assert known_versions(tiny.root) == []


def test_crab_needs_remote_storage_and_a_myproxy_credential(
    flaf, tmp_path, webdav, start_crab, monkeypatch
):
    crab, tiny = start_crab(), Tiny(tmp_path / "analysis")
    monkeypatch.setenv("X509_USER_PROXY", crab.variables["X509_USER_PROXY"])
    tiny.nano("a")
    tiny.configure(S=("a", {}))
    tiny.write("config/user_custom.yaml", f"crab: {json.dumps(crab.settings)}\n")
    check = (*CHECK[:-1], "crab")
    assert "FAULT  CRAB jobs cannot reach" in flaf(tiny, *check, code=1)
    tiny.append("config/user_custom.yaml", f"fs_default: {webdav.url}")
    assert "No fault for --workflow crab." in flaf(tiny, *check)
    crab.set_myproxy_hours(24)
    assert "crab createmyproxy" in flaf(tiny, *check, code=1)
    assert crab.tasks() == []


def test_slurm_is_asked_for_its_queue(flaf, tmp_path, slurm, no_credentials, monkeypatch):
    tiny = Tiny(tmp_path / "analysis")
    tiny.nano("a")
    tiny.configure(S=("a", {}))
    text = flaf(tiny, *CHECK[:-1], "slurm")
    proxy, ticket, cluster, storage = (line for line in text.splitlines() if line.startswith("ok"))
    assert "proxy" in proxy and "Kerberos" in ticket and "can be written" in storage
    assert "The Slurm cluster" in cluster and "No fault for --workflow slurm." in text
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tiny.root))
        assert "FAULT  squeue is not on the PATH" in flaf(tiny, *CHECK[:-1], "slurm", code=1)
