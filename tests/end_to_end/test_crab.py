"""The dimuon analysis through the stand-in for CRAB, with nothing but XRootD in the jobs' sight."""

import json
import shutil
import sys
from collections import Counter
from pathlib import Path

from FLAF.engine.records.history import read_history
from FLAF.engine.records.jobfiles import read_jobs, recorded_stages
from FLAF.engine.records.workspace import Workspace
from tests.end_to_end.conftest import ERA
from tests.end_to_end.test_installed import on_xrootd
from tests.services.analyses import wait_for
from tests.services.installs import CHECKOUT

OTHER_ERA, TUPLES = "Run3_2022", "AnaTupleFileTask"
ON_CRAB = ("--workflow", "crab", "--poll-interval", "1s")
BUNDLES = {"soft": {"patterns": ["soft/flaf_env", "FLAF"], "compression": "zst"}}


def jobs_of(workspace, era):
    """The ended jobs by step, without those that ran on the submit host."""
    steps = [step for step, own in recorded_stages(workspace) if own == era]
    jobs = {step: read_history(workspace, step, era).jobs for step in steps}
    return {step: own for step, own in jobs.items() if own and own[0].backend != "local"}


def test_dimuon_survives_a_killed_submission_and_crab_feeds_htcondor(
    dimuon, wheel_bin, xrootd, start_crab, start_condor_pool
):
    dimuon.bin = wheel_bin
    on_xrootd(dimuon, xrootd)
    crab = start_crab(hide=[dimuon.root.parent, wheel_bin.parent, CHECKOUT, Path(sys.prefix)])
    dimuon.env = crab.variables
    dimuon.be_impatient()
    dimuon.append("config/user_custom.yaml", f"bundles: {json.dumps(BUNDLES)}")
    dimuon.append("config/user_custom.yaml", "anaTuple_scheduling: { probe_enabled: false }")
    dimuon.append("config/user_custom.yaml", f"crab: {json.dumps(crab.settings)}")
    workspace, store = Workspace(dimuon.root, "v1"), xrootd.folder / "out/v1"

    # The driver dies while its client makes two tasks, and before it has heard of either.
    crab.fault("slow_client", "lost_reply", "no_slots")
    driver = dimuon.start(*dimuon.law_command("HistMergerTask", *ON_CRAB, era=ERA))
    wait_for(lambda: len(crab.tasks()) == 2 or driver.poll() is not None, 400)
    driver.kill()
    assert len(crab.tasks()) == 2, driver.communicate()[0]
    driver.communicate()
    [job] = read_jobs(workspace, [(TUPLES, ERA)])
    assert not job.job_id

    driver = dimuon.start(*dimuon.law_command("HistMergerTask", *ON_CRAB, era=ERA))
    assert any(line.strip().endswith("6 idle") for line in driver.stdout)
    crab.mend("slow_client")
    wait_for(lambda: crab.states() == ["SUBMITTED", "KILLED"])
    crab.fault("lost_report")  # CRAB runs the first job twice
    crab.mend("no_slots")
    text = driver.communicate(timeout=800)[0]
    assert driver.returncode == 0, text
    dimuon.assert_expected_histograms(store, ERA)
    jobs = jobs_of(workspace, ERA)
    assert {job.backend for own in jobs.values() for job in own} == {"crab"} and len(jobs) >= 4
    [ended] = jobs[TUPLES]
    assert ended.token == job.token
    assert Counter(unit.result for unit in ended.units.values()) == {"done": 6}
    [log] = store.glob(f"logs/{TUPLES}/{ERA}/stdall_*.txt")
    assert log.read_text().count("FLAF job ended with exit code 0.") == 2
    assert not list(store.rglob("manifest.pickle"))

    # The other era has the same bundle, which need not be packed again.
    shutil.copytree(store / "bundles" / ERA, store / "bundles" / OTHER_ERA)
    dimuon.env |= start_condor_pool(prefix=xrootd.prefix, slots=2).variables
    mixed = ("--workflow", "htcondor", f"--{TUPLES}-workflow", "crab", "--poll-interval", "1s")
    dimuon.law("HistMergerTask", *mixed, era=OTHER_ERA)
    dimuon.assert_expected_histograms(store, OTHER_ERA)
    backends = {step: own[0].backend for step, own in jobs_of(workspace, OTHER_ERA).items()}
    assert backends.pop(TUPLES) == "crab" and set(backends.values()) == {"htcondor"}
