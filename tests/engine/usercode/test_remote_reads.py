"""A job that sees nothing of the submit host is sent what the analyst's code reads."""

import os
import tarfile
from pathlib import Path

import pytest

from FLAF.engine.bundles.worker_files import WorkerFiles
from FLAF.engine.core.graph import Place
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.runner import worker
from FLAF.engine.usercode import variables
from FLAF.errors import RunStopped

CODE = """
sys.path.append(os.environ['MY_TOOLS'])
import my_tool
def factor(e):
    names = [*glob.glob('xua'[::-1] + '/*'), os.path.expanduser('~/s' + 'f')]
    assert not os.path.exists(f'absent/{e.dataset}')
    return my_tool.SF * float(np.prod([np.loadtxt(name) for name in names]))
"""


@pytest.fixture
def manifests(weighted, monkeypatch, tmp_path):
    """Runs each job with code as a bundle job does: with archives, and none of our variables."""
    run_job, sent = worker.run_job, []

    def run_elsewhere(manifest, log):
        if not manifest.specs[0].snapshot:
            return run_job(manifest, log)
        sent.append(manifest.dumps())
        job = tmp_path / f"job{len(sent)}"
        files = WorkerFiles(Workspace(weighted.root, "v1"))
        for archive in files.ship_host_files([manifest], Place((str(tmp_path),), "store"))[0]:
            with tarfile.open(str(archive.place)) as tar:
                for member in tar:
                    target = job / "data" / member.name
                    (target if member.isdir() else target.parent).mkdir(parents=True, exist_ok=True)
                    if member.isfile():
                        target.write_bytes(tar.extractfile(member).read())
        hidden = {
            path: Path(f"{path}-hidden") for path in (weighted.outside, weighted.root / "aux")
        }
        with monkeypatch.context() as patch:
            patch.setattr(variables, "KEY", "of another process")
            patch.setenv("ANALYSIS_PATH", str(job / "bundle"))
            patch.setenv("HOME", str(job / "home"))
            patch.delenv("MY_TOOLS")
            try:
                for path, away in hidden.items():
                    path.rename(away)
                return run_job(worker._with_data_at(manifest, str(job / "data")), log)
            finally:
                for path, away in hidden.items():
                    away.rename(path)

    monkeypatch.setattr(worker, "run_job", run_elsewhere)
    monkeypatch.setenv("MY_TOOLS", str(weighted.outside / "tools-7731"))
    monkeypatch.setenv("HOME", str(weighted.outside))
    monkeypatch.delenv(variables.KEY_VARIABLE, raising=False)
    weighted.define(CODE)
    weighted.write("../outside/tools-7731/my_tool.py", "SF = 2")
    weighted.write("../outside/sf", "3")
    weighted.write("aux/first", "5")
    return sent


def test_a_bundle_job_is_sent_the_variables_modules_and_files_that_it_reads(weighted, manifests):
    weighted.run()
    assert (weighted.yields(), weighted.why()) == ([3000, 3000], [])
    weighted.write("aux/second", "7")
    weighted.write("../outside/tools-7731/my_tool.py", "SF = 1")
    weighted.run()
    assert weighted.yields() == [10500, 10500]
    assert not [manifest for manifest in manifests if b"tools-7731" in manifest]


def test_a_private_file_is_not_shipped_and_the_job_says_what_to_add(weighted, manifests):
    os.chmod(weighted.outside / "sf", 0o600)
    with pytest.raises(RunStopped, match=r"(?s)\$HOME/sf.*`patterns` under `bundles`"):
        weighted.run()


def test_a_variable_that_only_the_job_has_stops_it_with_the_line_to_add(weighted, monkeypatch):
    run_job = worker.run_job

    def run_at_a_site(manifest, log):
        with monkeypatch.context() as patch:
            patch.setattr(variables, "KEY", "of another process")
            patch.setenv("MY_SF", "2")
            return run_job(manifest, log)

    monkeypatch.setattr(worker, "run_job", run_at_a_site)
    weighted.define("factor = lambda e: float(os.getenv('MY_SF', 1))")
    with pytest.raises(RunStopped, match="export MY_SF="):
        weighted.run()
