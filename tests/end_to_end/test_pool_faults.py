"""What goes wrong on a real HTCondor pool. Each unit must still succeed exactly once."""

import json
import re
import shlex
import shutil
from collections import Counter

import pytest

from FLAF.engine.backends.htcondor.description import scope
from FLAF.engine.records.workspace import Workspace
from tests.end_to_end.conftest import ERA
from tests.services.analyses import wait_for

TASK = "AnaTupleFileTask"
ON_POOL = ("--workflow", "htcondor", "--poll-interval", "1s")
PAIRS = (*ON_POOL, "--tasks-per-job", "3")

# Changes no result. A file named <fault>-<dataset> in $FAULTS makes that dataset's unit misbehave.
FAULTS = """
import os, time, FLAF

@producer.column
@FLAF.untracked()
def misbehave(events):
    def marker(fault):
        return os.path.join(os.environ["FAULTS"], f"{fault}-{events.dataset}")

    def once(fault):
        return os.path.exists(marker(fault)) and not os.remove(marker(fault))

    if os.path.exists(marker("stall")):
        open(marker("stalled"), "w").close()
    while os.path.exists(marker("stall")):
        time.sleep(0.1)
    if once("hang"):
        time.sleep(1000)
    if once("vanish"):
        os._exit(0)
    if os.path.exists(marker("raise")):
        raise RuntimeError("as asked")
    return events.event * 0
"""


class Production:
    """The dimuon analysis, with its six tuples of one era made on the pool."""

    def __init__(self, analysis, pool):
        self.analysis, self.pool, self.root = analysis, pool, analysis.root
        self.faults = self.root / "faults"
        self.faults.mkdir()
        self.faults.chmod(0o777)
        analysis.append("AnaProd/anaTupleDef.py", FAULTS)
        analysis.be_impatient()
        site = {"environment": {"FAULTS": str(self.faults)}}
        analysis.append("config/user_custom.yaml", f"htcondor: {json.dumps(site)}")
        analysis.env = pool.variables | {"FAULTS": str(self.faults)}
        self.constraint = f'FlafScope == "{scope(Workspace(self.root, "v1"))}"'

    def run(self, *options, era=ERA, **more):
        return self.analysis.law(TASK, *options, era=era, **more)

    def start(self, *options):
        return self.analysis.start(*self.analysis.law_command(TASK, *options, era=ERA))

    def fault(self, name):
        (self.faults / name).touch()

    def stall(self):
        """Holds up the first of two jobs, at its third unit."""
        self.fault("stall-TT_v5")

    def wait_until_stalled(self):
        wait_for((self.faults / "stalled-TT_v5").exists)

    def go_on(self):
        (self.faults / "stall-TT_v5").unlink()

    def shim(self, command, script):
        """Puts a script in front of a command, which it can call as $real."""
        real = shutil.which(command, path=self.pool.variables["PATH"])
        self.analysis.write(
            f"shims/{command}", f"#!/bin/bash\nreal={shlex.quote(real)}\n{script}\n"
        )
        (self.root / "shims" / command).chmod(0o755)
        self.analysis.env["PATH"] = f"{self.root / 'shims'}:{self.pool.variables['PATH']}"

    def queue(self):
        return self.pool.queue(self.constraint)

    def alive(self):
        return [ad for ad in self.queue() if ad["JobStatus"] != 4]

    def jobs(self):
        """Every job that the pool itself has seen."""
        ads = self.queue() + self.pool.history(self.constraint)
        return dict(sorted({(ad["ClusterId"], ad["ProcId"]): ad for ad in ads}.items()))

    def job_file(self, era=ERA):
        return self.root / f"data/v1/{TASK}/{era}/htcondor_jobs.json"

    def logs(self, era=ERA):
        return sorted(self.job_file(era).parent.glob("stdall_*.txt"))

    def assert_made_once(self, jobs=None, units=6):
        successes = Counter(
            tuple(record["unit"])
            for log in self.logs()
            for line in re.findall(r"\[flaf\] (.*)", log.read_text())
            if (record := json.loads(line))["seconds"] is not None
            if "cause" not in record and "skipped" not in record
        )
        assert list(successes.values()) == [1] * units
        assert jobs is None or len(self.jobs()) == jobs
        wait_for(lambda: not self.queue(), 30)
        made = self.analysis.rewritten_by("HistMergerTask", era=ERA)
        assert not any("AnaTuples_split" in name for name in made)
        self.analysis.assert_expected_histograms(eras=ERA)


@pytest.fixture
def production(dimuon, condor):
    return Production(dimuon, condor)


def test_a_driver_killed_just_after_submitting_finds_its_jobs_again(production):
    production.shim("condor_submit", '"$real" "$@" >/dev/null; rm "$0"; kill -9 $PPID')
    production.stall()
    production.run(*PAIRS, fails=True)
    assert [job["job_id"] for job in json.loads(production.job_file().read_text())["jobs"]] == [
        "",
        "",
    ]
    resumed = production.start(*PAIRS)
    production.wait_until_stalled()
    production.go_on()
    assert resumed.wait(timeout=300) == 0
    production.assert_made_once(jobs=2)


def test_cancelling_leaves_no_orphan_and_spares_other_jobs(production):
    production.stall()
    production.run(*PAIRS, "--no-poll", "--branch", "2", version="other")
    production.shim("condor_submit", '"$real" "$@" >/dev/null; rm "$0"; kill -9 $PPID')
    production.run(*PAIRS, "--branches", "2", fails=True)
    assert len(production.pool.queue()) == 2
    assert "Removed 1 jobs" in production.run("--cancel-jobs")
    assert not production.queue() and len(production.pool.queue()) == 1
    production.analysis.flaf("cancel", "--era", ERA, "--version", "other")
    assert not production.pool.queue()


def test_a_driver_killed_while_it_writes_the_job_file_leaves_a_whole_one(production):
    # The driver dies in its second write of the job file, with half of the bytes on disk.
    production.analysis.write(
        "hooks/sitecustomize.py",
        "import os\nfsync, calls = os.fsync, []\n"
        "def die(fd):\n"
        "    if 'htcondor_jobs' in os.readlink(f'/proc/self/fd/{fd}'):\n"
        "        calls.append(fd)\n"
        "    if len(calls) == 2:\n"
        "        os.ftruncate(fd, os.fstat(fd).st_size // 2)\n"
        "        os.kill(os.getpid(), 9)\n"
        "    fsync(fd)\n"
        "os.fsync = die\n",
    )
    production.analysis.env["PYTHONPATH"] = str(production.root / "hooks")
    killed = production.start(*PAIRS)
    assert killed.wait(timeout=300) == -9
    del production.analysis.env["PYTHONPATH"]
    assert len(json.loads(production.job_file().read_text())["jobs"]) == 2
    production.run(*PAIRS)
    production.assert_made_once(jobs=2)


def test_a_second_driver_is_refused_and_ctrl_c_leaves_the_jobs_to_a_local_run(production):
    production.stall()
    first = production.start(*PAIRS)
    production.wait_until_stalled()
    assert f"process {first.pid} on" in production.run(*ON_POOL, "--tasks-per-job", "1", fails=True)
    first.send_signal(2)
    text = first.communicate(timeout=60)[0]
    assert "flaf cancel --era Run2_2018 --version v1" in text and "again to resume" in text
    assert production.alive()

    local = production.start()
    assert "running" in next(line for line in local.stdout if TASK in line)
    production.go_on()
    assert local.wait(timeout=300) == 0
    production.assert_made_once(jobs=2)


def test_a_suspended_job_is_alive_and_a_held_one_is_removed_before_its_retry(production):
    production.stall()
    driver = production.start(*PAIRS, "--htcondor-spool", "False")
    production.wait_until_stalled()
    stalled = "{}.{}".format(*next(iter(production.jobs())))
    production.pool.run("condor_suspend", stalled)
    wait_for(lambda: [ad["JobStatus"] for ad in production.queue()] == [7])
    wait_for(lambda: len(json.loads(production.job_file().read_text())["jobs"]) == 1)
    assert len(production.jobs()) == 2, [log.read_text() for log in production.logs()]

    production.pool.run("condor_continue", stalled)
    production.pool.run("condor_hold", "-reason", "out of coffee", stalled)
    wait_for(lambda: len(production.jobs()) == 3)
    assert all(ad["JobStatus"] != 5 for ad in production.queue())
    production.go_on()
    assert "is held: out of coffee" in driver.communicate(timeout=300)[0] and driver.returncode == 0
    assert len(production.logs()) == 3
    production.assert_made_once(jobs=3)


def test_spooling_jobs_and_a_failing_condor_q_are_not_failures(production):
    production.shim(
        "condor_q",
        'count=$(cat "$0.count" 2>/dev/null || echo 0); echo $((count + 1)) > "$0.count"\n'
        'if [ "$count" = 2 ] || [ "$count" = 3 ]; then echo "Failed to connect" >&2; exit 1; fi\n'
        'exec "$real" "$@"',
    )
    text = production.run(*PAIRS, "--htcondor-spool", "True", "--retries", "0")
    assert "did not answer" in text and "held" not in text
    assert [re.sub(r"\d+\.\d+", "ID", log.name) for log in production.logs()] == [
        "stdall_0To3_ID.txt",
        "stdall_3To6_ID.txt",
    ]
    production.assert_made_once(jobs=2)


def test_a_job_that_exits_0_without_its_output_is_not_believed(production):
    production.fault("vanish-TT_v5")
    assert "will be retried (no output on storage)" in production.run(*PAIRS)
    assert next(iter(production.jobs().values()))["ExitCode"] == 0
    assert production.logs()[1].name.startswith("stdall_2To3_")
    production.assert_made_once(jobs=3)


def test_a_resume_with_another_chunk_size_and_a_new_dataset_sends_only_what_is_new(production):
    production.stall()
    production.run(*PAIRS, "--no-poll", "--parallel-jobs", "1")
    production.wait_until_stalled()
    assert len(production.jobs()) == 1
    analysis = production.analysis
    # No event of this file is selected, so the expected histograms hold.
    analysis.append(
        f"config/{ERA}/datasets.yaml",
        "AAA: {crossSection: 1pb, files: ../nanoaod/nano_tt_v15.root}",
    )
    analysis.edit(f"config/{ERA}/processes.yaml", "[ DYto2L ]", "[ AAA, DYto2L ]")
    resumed = production.start(*ON_POOL, "--tasks-per-job", "2")
    wait_for(lambda: len(production.jobs()) == 3)
    production.go_on()
    assert resumed.wait(timeout=300) == 0
    production.assert_made_once(jobs=3, units=7)


def test_one_failing_unit_does_not_stop_the_rest_of_its_job(production):
    production.fault("raise-TT_v5")
    text = production.run(*ON_POOL, "--tasks-per-job", "6", fails=True)
    assert (
        "as asked" in text and "AnaProd/anaTupleDef.py" in text and "NanoAODv5_sample.root" in text
    )
    assert [ad["ExitCode"] for ad in production.jobs().values()] == [60]
    assert len(production.analysis.outputs()) == 5
    assert "as asked" in production.analysis.flaf(
        "logs", "--failed", "--era", ERA, "--version", "v1"
    )
    (production.faults / "raise-TT_v5").unlink()
    production.run(*ON_POOL, "--tasks-per-job", "6")
    production.assert_made_once(jobs=2)


def test_a_job_removed_for_its_runtime_is_repacked_with_more(production):
    scheduling = "{probe_enabled: false, overhead_sec: 0, default_sec_per_event: 1e-6}"
    production.analysis.append("config/user_custom.yaml", f"anaTuple_scheduling: {scheduling}")
    production.fault("hang-TT_v5")
    assert "will be retried (runtime limit)" in production.run(*ON_POOL, "--max-runtime", "20s")
    first, *retries = [ad["FlafRuntime"] for ad in production.jobs().values()]
    assert first == 20 and 30 <= max(retries) <= 60
    production.assert_made_once()


def test_eras_keep_their_own_jobs_in_every_sequence(production):
    other, whole = "Run3_2022", (*ON_POOL, "--tasks-per-job", "9")
    production.stall()
    production.run(*whole, "--no-poll")
    production.run(*whole, "--no-poll", era=f"{ERA},{other}")
    assert [ad["JobBatchName"].split()[1] for ad in production.jobs().values()] == [ERA, other]
    untouched = production.job_file().read_bytes()
    production.run(*whole, era=other)
    assert production.job_file().read_bytes() == untouched

    finished = production.job_file(other).stat().st_mtime_ns
    production.go_on()
    production.run(*whole, era=f"{other},{ERA}")
    assert production.job_file(other).stat().st_mtime_ns == finished
    production.assert_made_once(jobs=2)


def test_lost_outputs_stop_a_resume_until_the_submission_is_ignored(production):
    # Probes run first; the target is so short that every file gets its own job.
    production.analysis.append(
        "config/user_custom.yaml", "anaTuple_scheduling: {target_job_hours: 0.004}"
    )
    production.fault("raise-Signal")
    text = production.run(*ON_POOL, "--branches", "0:4", "--tolerance", "1", "--priority", "7")
    assert f"ProbeTask {ERA}: 2/3 done, 1 failed" in text and "3/4 done, 1 failed" in text
    assert [
        (ad["JobPrio"], ad["MaxRuntime"] > ad["FlafRuntime"]) for ad in production.jobs().values()
    ] == [(7, True)] * 4
    (production.faults / "raise-Signal").unlink()

    (production.root / "output").rename(production.root / "unmounted")
    assert "outputs of 3 of 3 jobs" in production.run(*PAIRS, fails=True)
    assert len(production.jobs()) == 4

    production.stall()
    production.run(*PAIRS, "--no-poll", "--ignore-submission")
    production.wait_until_stalled()
    assert "of an earlier run" in production.run(*PAIRS, "--no-poll", "--ignore-submission")
    assert list(production.jobs().values())[4]["JobStatus"] == 3
    production.go_on()
    production.run(*PAIRS)
    assert len(production.analysis.outputs()) == 6
