import json
import shutil

from tests.services.analyses import ERAS, Analysis, wait_for

ERA, OTHER = ERAS.split(",")
SUBMIT = ("AnaTupleFileTask", "--workflow", "htcondor", "--no-poll", "--tasks-per-job", 3)


def test_status_sees_the_queue_and_cancel_removes_exactly_one_versions_era(dimuon, condor, flaf):
    dimuon.be_impatient()
    dimuon.append("config/user_custom.yaml", "htcondor: { requirements: 'false' }")
    dimuon.law(*SUBMIT)
    dimuon.law(*SUBMIT, era=ERA, version="v2")

    def queued():
        return set(condor.run("condor_q", "-af:j", "JobStatus").split()[::2])

    def tuples(version):
        status = json.loads(flaf(dimuon, "status", "--version", version, "--json"))
        rows = (row for row in status["stages"] if row["task"] == "AnaTupleFileTask")
        return {row["era"]: (row["idle"], row["held"]) for row in rows}, status["held"]

    listed = flaf(dimuon, "logs", "AnaTupleFileTask", "--version", "v1", "--era", ERA)
    own = {line.split()[-2] for line in listed.splitlines() if line.endswith("idle")}
    before = queued()
    assert len(own) == 2
    assert len(before) == 6

    wait_for(lambda: not condor.queue("JobStatus == 5"))  # a job is held while it is spooled
    condor.run("condor_hold", min(own), "-reason", "quota <b>exceeded</b>")
    counts, (held,) = tuples("v1")
    assert counts == {ERA: (3, 3), OTHER: (5, 0)}
    assert held["jobs"] == [min(own)]
    assert "quota <b>exceeded</b>" in held["reason"]

    dimuon.write("config/global.yaml", "broken: [")
    dimuon.write("AnaProd/anaTupleDef.py", "broken (")
    assert flaf(dimuon, "cancel", "--version", "v1", "--era", ERA).startswith("Removed 2 jobs")
    assert queued() == before - own
    assert flaf(dimuon, "cancel", "--version", "v1", "--era", ERA).startswith("Removed 0 jobs")


def test_jobs_are_not_removed_from_a_copy_nor_doubled_when_their_records_are_gone(
    dimuon, condor, flaf
):
    dimuon.be_impatient()
    dimuon.append("config/user_custom.yaml", "htcondor: { requirements: 'false' }")
    dimuon.law(*SUBMIT, era=ERA)
    queued = {ad["FlafToken"] for ad in condor.queue("JobStatus != 3")}
    assert len(queued) == 2
    cancel = ("cancel", "--version", "v1", "--era", ERA)

    copy = Analysis(shutil.copytree(dimuon.root, dimuon.root.with_name("copy")))
    copy.edit("config/global.yaml", "muon_min_pt: 20", "muon_min_pt: 25")
    assert "belong to that production" in copy.law(*SUBMIT, era=ERA, fails=True)
    assert "belong to that production" in flaf(copy, *cancel, code=1)

    shutil.rmtree(dimuon.root / "data")
    assert "has 2 jobs of AnaTupleFileTask" in dimuon.law(*SUBMIT, era=ERA, fails=True)
    assert {ad["FlafToken"] for ad in condor.queue("JobStatus != 3")} == queued
    # With the original's records gone, the copy is where they have moved to.
    assert flaf(copy, *cancel).startswith("Removed 2 jobs")
