"""Bundle jobs on a real pool that hides the submit host's folders."""

import json
import sys
from pathlib import Path

import pytest

import FLAF
from FLAF.engine.backends.batch.staging import files_in_use
from FLAF.engine.backends.htcondor.backend import HTCondorBackend
from FLAF.engine.backends.htcondor.site import CondorSite
from FLAF.engine.bundles.flavours import Flavour
from FLAF.engine.bundles.packer import Packer
from FLAF.engine.core.graph import UnitId
from FLAF.engine.records.manifest import InputRef
from tests.engine.backends.batch.production import (
    AWKWARD,
    ERA,
    STEP,
    Production,
    small_environment,
    submit,
    wait_for,
)

CHECKOUT = Path(FLAF.__file__).resolve().parents[1]
FLAVOURS = {
    "core": Flavour(("FLAF", "config"), hashed=True),
    "soft": Flavour(("soft/flaf_env",), compression="zst"),
}
REPORT = """
import json
context.output().write_text(json.dumps({
    "environment": dict(os.environ),
    "prefix": sys.prefix,
    "note": pathlib.Path("note.txt").read_text(),
    "list": pathlib.Path(str(context.inputs[0].outputs[0])).read_text(),
    "config": pathlib.Path(os.environ["ANALYSIS_PATH"], "config/global.yaml").read_text(),
    "visible": [name for folder in %r if os.path.isdir(folder) for name in os.listdir(folder)],
}))
"""


@pytest.fixture
def setting(condor_folder, start_condor_pool, monkeypatch):
    home = condor_folder / "home"
    hidden = [str(home), sys.prefix, str(CHECKOUT)]
    home.mkdir()
    for name, value in start_condor_pool(hide=hidden).variables.items():
        monkeypatch.setenv(name, value)
    production = Production(home / AWKWARD, store=condor_folder / f"store {AWKWARD}")
    (production.workspace.root / "config").mkdir()
    (production.workspace.root / "config/global.yaml").write_text("a: 1")
    packer = Packer(production.workspace, small_environment(production.packages), print)
    backend = HTCondorBackend(
        production.workspace,
        CondorSite(),
        lambda step, era: packer.publish(FLAVOURS, era, production.store),
    )
    return production, backend, hidden


def file_list(production):
    folder = production.workspace.data_place.join("Lists", ERA)
    Path(str(folder)).mkdir(parents=True)
    for name in ("list.json", "receipt"):
        Path(str(folder.join(name))).write_text("from the list")
    return InputRef(UnitId("Lists", ERA), folder.join("receipt"), (folder.join("list.json"),))


def test_a_bundle_job_needs_nothing_from_the_submit_host(setting):
    production, backend, hidden = setting
    inputs, store = [file_list(production)], Path(str(production.store))
    requests = [
        production.request(REPORT % hidden, inputs=inputs, bundle=True, spool=spool)
        for spool in (True, False)
    ]
    plain = production.request()
    jobs = [submit(backend, request)[0] for request in (*requests, plain)]
    used = {Path(str(place)) for place in files_in_use(production.workspace)}
    assert used == {*store.glob("bundles/*/[!.]*"), *store.glob(f"worker_files/{ERA}/*/[!.]*")}
    assert sorted(path.name.split("_")[0] for path in used) == [
        *("core", "inputs.tar.gz", "manifest.pickle", "snapshot.tar.gz", "soft"),
    ]

    statuses = wait_for(backend, jobs)
    logs = [backend.collect(job) for job in jobs]
    assert [status.exit_code for status in statuses] == [0, 0, 61], logs
    assert "use --bundle" in logs[2].text
    for request, log in zip(requests, logs, strict=False):
        assert log.location == str(store / "logs" / STEP / ERA / request.job.log_name)
        seen = json.loads(Path(str(request.manifest.specs[0].outputs[0])).read_text())
        assert (seen["note"], seen["list"]) == ("from the snapshot", "from the list")
        assert (seen["config"], seen["visible"]) == ("a: 1", [])
        assert seen["prefix"].endswith("/bundle/soft/flaf_env")
        assert seen["environment"]["FLAF_NO_INSTALL"] == "1"
        assert "FLAF_PATH" not in seen["environment"]
    backend.release(jobs)
    assert not list(files_in_use(production.workspace))
    assert not list(store.rglob("manifest.pickle"))


def test_a_damaged_bundle_is_named_never_unpacked_and_built_again(setting):
    production, backend, _ = setting
    (bundle, _) = backend._staging.bundles(STEP, ERA)
    path = Path(str(bundle.place))
    whole = path.read_bytes()
    path.write_bytes(whole[:100] + bytes(100) + whole[200:])

    (job,) = submit(backend, production.request(bundle=True))
    assert wait_for(backend, [job])[0].exit_code == 61
    log = backend.collect(job)
    assert f"FLAF bootstrap failed: {path} is damaged" in Path(log.location).read_text()
    assert not list(Path(str(production.store)).glob("results/*/*"))

    jobs = submit(backend, production.request(bundle=True))
    assert path.read_bytes() == whole
    assert wait_for(backend, jobs)[0].exit_code == 0
