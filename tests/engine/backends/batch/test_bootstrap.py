"""bootstrap.sh by itself, against real storage servers."""

import hashlib
import io
import os
import subprocess
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from FLAF.engine.backends.batch.staging import BOOTSTRAP, OUTPUT, Staging
from FLAF.engine.bundles.bundle_store import ChecksummedFile
from FLAF.engine.bundles.flavours import Flavour
from FLAF.engine.bundles.packer import Packer
from FLAF.engine.core.graph import Place
from tests.engine.backends.batch.production import ERA, STEP, Production, small_environment

FLAVOURS = {"all": Flavour(("FLAF", "soft/flaf_env"), compression="gz")}
NAME = 'it\'s a "b", $(c) #1 100%'


@pytest.fixture
def production(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return Production(tmp_path / "analysis")


def publish(production, store):
    packer = Packer(production.workspace, small_environment(production.packages), print)
    return packer.publish(FLAVOURS, ERA, store)


def start(staging, request, prefix=(), **variables):
    """Runs a staged job as a batch system would, and returns its exit code and output."""
    request.job.job_id = "12.3"
    command = [*prefix, "bash", staging.folder(request.job) / BOOTSTRAP, "12.3"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("service", ["xrootd", "webdav"])
def test_a_job_fetches_from_remote_storage_and_leaves_the_log_of_each_start(
    production, request, service
):
    server = request.getfixturevalue(service)
    store = Place((server.url + NAME,), "v1")
    job = replace(production.request(bundle=True, spool=False), store=store)
    staging = Staging(production.workspace)

    server.call(
        lambda: Staging(production.workspace, lambda *_: publish(production, store)).stage(
            [job], {}
        )
    )

    for _ in range(2):
        code, output = start(staging, job, getattr(server, "prefix", ()))
        assert code == 0, output
    log = server.folder / NAME / "v1/logs" / STEP / ERA / "stdall_0To1_12.3.txt"
    assert log.read_text().count("FLAF job ended with exit code 0.") == 2
    assert Path(str(job.manifest.specs[0].outputs[0])).read_text() == "made"


def test_a_token_goes_to_the_users_storage_and_in_no_log(production, webdav, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("s3cret\n")
    monkeypatch.setenv("BEARER_TOKEN_FILE", str(tmp_path / "token"))
    request = replace(production.request(), store=Place((webdav.url + "store",), "v1"))
    staging = Staging(production.workspace)
    monkeypatch.setenv("PYTHONPATH", str(production.packages))
    staging.stage([request], {}, token_file=str(tmp_path / "token"))
    code, output = start(staging, request, BEARER_TOKEN_FILE="")
    assert code == 0, output
    assert {r.get("HTTP_AUTHORIZATION") for r in webdav.requests} == {"Bearer s3cret"}
    written = [path.read_bytes() for path in staging.folder(request.job).iterdir()]
    assert not any(b"s3cret" in text for text in (*written, output.encode()))
    assert staging.collect(request.job).text == output


def test_a_log_that_storage_will_not_take_is_kept_on_the_submit_host(production, webdav):
    request = replace(production.request(), store=Place((webdav.url + "store",), "v1"))
    staging = Staging(production.workspace)
    staging.stage([request], {})
    webdav.stop()
    _, output = start(staging, request)
    (staging.folder(request.job) / OUTPUT).write_text(output)
    kept = production.workspace.job_folder(STEP, ERA) / "stdall_0To1_12.3.txt"
    assert staging.collect(request.job) == (str(kept), output)
    assert kept.read_text() == output


def test_a_truncated_copy_is_passed_over_for_the_next_mirror(production, tmp_path):
    (good,) = publish(production, production.store)
    bad = tmp_path / "mirror" / good.place.path
    bad.parent.mkdir(parents=True)
    bad.write_bytes(Path(str(good.place)).read_bytes()[:1000])
    mirrors = Place((str(tmp_path / "mirror"), *good.place.roots), good.place.path)
    staging = Staging(production.workspace, lambda *_: [good._replace(place=mirrors)])
    request = production.request(bundle=True)
    staging.stage([request], {})
    code, output = start(staging, request)
    assert code == 0, output
    assert f"{bad} is damaged: 1000 bytes arrived instead of {good.size}" in output


def test_an_archive_cannot_write_outside_its_folder(production, tmp_path):
    path = tmp_path / "odd.tar.gz"
    with tarfile.open(path, "w:gz") as tar:
        tar.addfile(tarfile.TarInfo("../../escaped"), io.BytesIO())
    data = path.read_bytes()
    odd = ChecksummedFile(
        Place((str(tmp_path),), path.name), hashlib.sha256(data).hexdigest(), len(data)
    )
    staging, request = (
        Staging(production.workspace, lambda *_: [odd]),
        production.request(bundle=True),
    )
    staging.stage([request], {})
    code, output = start(staging, request)
    assert (code, f"cannot unpack {path}" in output) == (61, True)
    assert not list(tmp_path.rglob("escaped"))
