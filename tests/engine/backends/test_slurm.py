"""The Slurm back end on real clusters, with and without accounting, beyond the common contract."""

import json
import os
import re
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from FLAF.engine.backends.contract import BackendUnavailable, SubmissionPostponed
from FLAF.engine.backends.slurm import backend as backend_module
from FLAF.engine.backends.slurm import cluster
from FLAF.engine.backends.slurm.backend import SlurmBackend
from FLAF.engine.backends.slurm.site import SlurmSite
from FLAF.engine.backends.slurm.status import SlurmRow, job_status, limit_status
from FLAF.engine.bundles.flavours import Flavour
from FLAF.engine.bundles.packer import Packer
from FLAF.engine.core.jobs import Cause, JobState
from FLAF.engine.records.history import read_history
from FLAF.engine.records.jobfiles import read_jobs, write_jobs
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.credentials import JobCredentials
from FLAF.errors import RunStopped, UsageError
from tests.engine.backends.batch.production import (
    AWKWARD,
    ERA,
    STEP,
    Production,
    small_environment,
    submit,
    wait_for,
    wait_until,
)
from tests.engine.backends.writers import Writer, output_of
from tests.services.slurm import running_cluster

#: Jobs that stay in the queue, and so cost no time.
LATER = SlurmSite(options={"begin": "now+1hour"})
GREEDY = "data = b'x' * 300_000_000; time.sleep(300)"
FAILING = """
import FLAF

class Failing(FLAF.Workflow):
    def create_branch_map(self):
        return [0]

    def output(self):
        return self.store_target("never.json")

    def run(self):
        raise MemoryError
"""


@pytest.fixture
def production(slurm, tmp_path, monkeypatch):
    production = Production(tmp_path / "100%j done")
    monkeypatch.setenv("PYTHONPATH", str(production.packages))
    return production


@pytest.fixture
def replace_command(tmp_path, monkeypatch):
    """In the script, $REAL is the command that it replaces."""
    path = os.environ["PATH"]
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{path}")

    def write(name, script='exec "$REAL" "$@"'):
        file = tmp_path / "bin" / name
        file.write_text(f"#!/bin/bash\nREAL={shutil.which(name, path=path)}\n{script}\n")
        file.chmod(0o755)

    return write


def backend_of(production, site=LATER):
    return SlurmBackend(production.workspace, site)


def number(job):
    return job.job_id.partition("@")[0]


def states(backend, *jobs):
    return [status.state for status in backend.query(jobs).values()]


def staged(production):
    return list(production.workspace.data.glob("*/*/staged/*"))


def test_site_settings_and_limits_reach_slurm_as_text(production, slurm):
    options = {"comment": AWKWARD, "hold": True, "exclusive": False}
    site = SlurmSite("short", account=4711, qos="normal", memory_mb=500, options=options)
    requests = [
        production.request(runtime=121, memory_mb=700, n_cpus=2, priority=-5),
        production.request(runtime=60, memory_mb=100),
    ]
    jobs = submit(backend_of(production, site), *requests)
    jobs += submit(
        backend_of(production, replace(site, max_hours=0.1)), production.request(runtime=9000)
    )
    assert sorted(slurm.queue("%j %P %a %l %m %C %y %k")) == sorted(
        f"SomeTask.{job.token} short 4711 {limits} {AWKWARD}"
        for job, limits in zip(
            jobs, ["5:00 700M 2 5", "3:00 500M 1 0", "6:00 500M 1 0"], strict=True
        )
    )


def test_no_job_is_sent_while_one_whose_records_were_deleted_is_alive(production, slurm):
    workspace = production.workspace
    production.token_prefix = workspace.token_prefix(STEP, "another era")
    submit(backend_of(production), production.request())
    production.token_prefix = workspace.token_prefix(STEP, ERA)
    jobs = submit(backend_of(production), production.request())
    write_jobs(workspace, STEP, ERA, "slurm", jobs, sync=False)
    jobs += submit(backend_of(production), production.request())
    shutil.rmtree(workspace.job_folder(STEP, ERA))

    with pytest.raises(RunStopped, match=f"2 jobs of {STEP} {ERA} from this folder") as error:
        backend_of(production).submit([production.request()])
    removal = str(error.value).split("`")[-2].split()
    assert removal == ["scancel", *sorted(map(number, jobs))] and len(slurm.queue()) == 3
    slurm.run(*removal)
    submit(backend_of(production), production.request())
    assert len(slurm.queue()) == 2


def test_jobs_get_the_environment_and_credentials_and_limits_are_named(
    production, tmp_path, monkeypatch
):
    proxy = Path(f"/dev/shm/flaf-test-proxy-{os.getpid()}")
    proxy.write_text("secret")
    monkeypatch.setattr(backend_module, "credentials_for", lambda _: JobCredentials(proxy))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("BEARER_TOKEN", "secret")
    backend = backend_of(production, SlurmSite(environment={"NOTE": AWKWARD}))
    requests = [
        production.request("import json; context.output().write_text(json.dumps({**os.environ}))"),
        production.request("time.sleep(300)", runtime=1),
        production.request(GREEDY, memory_mb=100),
    ]
    try:
        jobs = submit(backend, *requests)
    finally:
        proxy.unlink()
    statuses = wait_for(backend, jobs)

    assert [status.cause for status in statuses] == [None, Cause.RUNTIME, Cause.MEMORY]
    assert all(status.stopped_at >= jobs[0].submitted_at - 1 for status in statuses)
    assert "Exceeded job memory limit" in backend.collect(jobs[2]).text
    seen = json.loads(output_of(requests[0]).read_text())
    assert seen["NOTE"] == AWKWARD
    assert "secret" not in seen.values()
    copy = Path(seen["X509_USER_PROXY"])
    assert copy.parent == tmp_path / ".flaf"
    assert (copy.read_text(), copy.stat().st_mode & 0o777) == ("secret", 0o600)


def test_a_bundle_job_runs_on_the_software_of_its_bundle(production):
    flavours = {"core": Flavour(("FLAF",), hashed=True), "soft": Flavour(("soft/flaf_env",))}
    packer = Packer(production.workspace, small_environment(production.packages), print)
    backend = SlurmBackend(
        production.workspace,
        SlurmSite(),
        lambda step, era: packer.publish(flavours, era, production.store),
    )
    code = "import FLAF; context.output().write_text(f'{sys.prefix} {FLAF.__file__}')"
    request = production.request(code, bundle=True)
    [job] = submit(backend, request)
    assert wait_for(backend, [job])[0].exit_code == 0
    where = r"(\S+)/bundle/soft/flaf_env \1/framework/FLAF/__init__\.py"
    assert re.fullmatch(where, output_of(request).read_text())
    assert backend.collect(job).location.startswith(str(production.store.join("logs")))


def test_a_completing_requeued_or_suspended_job_has_not_ended(production, slurm, tmp_path):
    backend, writer = backend_of(production, SlurmSite()), Writer(tmp_path)
    slow_to_stop = "import signal; signal.signal(15, lambda *_: (time.sleep(2), os._exit(1)))"
    [job] = submit(backend, production.request(f"{slow_to_stop}\n{writer.code}"))
    writer.wait_for_start()

    slurm.run("scontrol", "requeuehold", number(job))
    assert (states(backend, job), slurm.queue("%T")) == ([JobState.RUNNING], ["COMPLETING"])
    wait_for(backend, [job], JobState.HELD)
    assert not writer.is_alive()

    slurm.run("scontrol", "release", number(job))
    assert states(backend, job) == [JobState.IDLE]
    slurm.run("scontrol", "update", f"JobId={number(job)}", "StartTime=now+1")
    writer.wait_for_start(times=2)
    log = backend.collect(job).text
    assert (log.count("writing"), log.count("The batch system stopped the job")) == (2, 1)

    slurm.run("scontrol", "suspend", number(job))
    assert (slurm.queue("%T"), states(backend, job)) == (["SUSPENDED"], [JobState.RUNNING])


def test_a_job_that_can_never_start_counts_as_refused(production):
    backend = backend_of(production, SlurmSite("short"))
    [job] = submit(backend, production.request(runtime=3600))
    [status] = wait_for(backend, [job], JobState.HELD)
    assert re.search(r"Partition(TimeLimit|Config).*slurm\.max_hours", status.reason)
    assert status.cause is Cause.REFUSED
    backend.cancel([job])
    assert wait_for(backend, [job])[0].reason == "It was cancelled."


def test_a_poll_is_one_squeue_whatever_the_users_defaults(
    production, replace_command, tmp_path, monkeypatch
):
    backend = backend_of(production)
    jobs = submit(backend, *(production.request() for _ in range(5)))
    calls = tmp_path / "calls"
    for name in ("squeue", "sacct", "scontrol"):
        replace_command(name, f'echo {name} >> {calls}; exec "$REAL" "$@"')
    defaults = {"SQUEUE_PARTITION": "short", "SQUEUE_NAMES": "x", "SLURM_TIME_FORMAT": "relative"}
    for name, value in defaults.items():
        monkeypatch.setenv(name, value)
    assert states(backend, *jobs) == [JobState.IDLE] * 5
    assert calls.read_text() == "squeue\n"
    monkeypatch.setenv("SCANCEL_PARTITION", "short")
    backend.cancel(jobs)
    assert all(status.stopped_at for status in wait_for(backend, jobs))


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo 'slurm_load_jobs error: Socket timed out' >&2; exit 1", "Socket timed out"),
        ("sleep 300", "squeue did not answer"),
    ],
)
def test_a_failed_or_slow_squeue_says_nothing_of_a_job(
    production, replace_command, monkeypatch, script, message
):
    backend = backend_of(production)
    [job] = submit(backend, production.request())
    monkeypatch.setenv("SQUEUE_SORT", "i")
    replace_command("squeue", script)
    with monkeypatch.context() as patch:
        patch.setattr(cluster, "COMMAND_SECONDS", 1)
        for ask in (backend.query, backend.cancel):
            with pytest.raises(BackendUnavailable, match=message):
                ask([job])
    replace_command("squeue")
    assert states(backend, job) == [JobState.IDLE]


def test_a_refusal_names_its_cause_and_leaves_nothing(production, slurm, replace_command):
    with pytest.raises(UsageError, match=r"Invalid partition.*under `slurm` in global\.yaml"):
        backend_of(production, SlurmSite("nowhere")).submit([production.request()])
    with pytest.raises(UsageError, match="Memory specification can not be satisfied"):
        backend_of(production).submit([production.request(memory_mb=10**8)])
    replace_command("sbatch", "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1")
    with pytest.raises(SubmissionPostponed, match="no more jobs for now"):
        backend_of(production).submit([production.request()])
    assert slurm.queue() == staged(production) == []


def test_jobs_of_a_submission_that_broke_off_are_found(production, slurm, replace_command):
    backend = backend_of(production)
    requests = [production.request(memory_mb=size) for size in (100, 10**8, 100)]
    with pytest.raises(BackendUnavailable, match="Memory specification"):
        backend.submit(requests)
    replace_command("sbatch", '"$REAL" "$@" > /dev/null; echo "wrapper broke" >&2; exit 1')
    with pytest.raises(BackendUnavailable, match="wrapper broke"):
        backend.submit([unanswered := production.request()])

    jobs = [request.job for request in (*requests, unanswered)]
    idle = JobState.IDLE
    assert states(backend_of(production), *jobs) == [idle, JobState.ENDED, JobState.ABSENT, idle]
    backend.release(jobs)
    assert slurm.queue() == staged(production) == []


def test_a_number_that_slurm_gave_to_another_job_is_left_alone(production, slurm):
    backend = backend_of(production)
    [other] = submit(backend, production.request())
    old = replace(production.request().job, job_id=other.job_id)
    assert states(backend, old) == [JobState.ABSENT]
    backend.cancel([old])
    assert slurm.queue() == [number(other)]


def test_a_colleagues_jobs_are_seen(production, slurm, replace_command):
    replace_command("sbatch", 'exec "$REAL" --uid=nobody "$@"')
    [job] = submit(backend_of(production), production.request())
    assert slurm.queue("%u") == ["nobody"]
    shutil.chown(*staged(production), "nobody")
    assert states(backend_of(production), job) == [JobState.IDLE]


def test_without_slurm_the_message_says_so(production, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(production.packages))
        with pytest.raises(UsageError, match="squeue is not on the PATH"):
            backend_of(production).submit([production.request()])


def test_jobs_that_squeue_has_forgotten_are_known_from_the_accounts_or_their_logs(
    tmp_path, monkeypatch
):
    with ExitStack() as stack:
        runs = {}
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
        for name in ("accounts", "plain"):
            slurm = stack.enter_context(running_cluster(name, name == "accounts", min_job_age=2))
            monkeypatch.setenv("PATH", slurm.variables["PATH"])
            production = Production(tmp_path / name)
            requests = [production.request("1 / 0"), production.request(GREEDY, memory_mb=100)]
            jobs = submit(backend_of(production, SlurmSite()), *requests)
            jobs += submit(backend_of(production), production.request())
            slurm.run("scancel", number(jobs[2]))
            runs[name] = slurm, production, jobs

        def status_on(name, **changes):
            slurm, production, jobs = runs[name]
            monkeypatch.setenv("PATH", slurm.variables["PATH"])
            wait_until(lambda: not slurm.run("squeue", "--noheader", "--states=all"))
            found = backend_of(production).query([replace(job, **changes) for job in jobs])
            return [(s.state, s.job_id, s.exit_code, s.cause) for s in found.values()]

        ended = JobState.ENDED
        assert status_on("accounts", job_id="") == [
            (ended, "1@accounts", 60, None),
            (ended, "2@accounts", None, Cause.MEMORY),
            (JobState.ABSENT, "", None, None),
        ]
        assert status_on("plain") == [
            (ended, "1@plain", 60, None),
            (ended, "2@plain", None, Cause.MEMORY),
            (JobState.ABSENT, "", None, None),
        ]
        # Both clusters see the folder, and a job on the other one might still be running.
        _, production, jobs = runs["accounts"]
        for job in (jobs[0], replace(jobs[0], job_id="")):
            with pytest.raises(UsageError, match="Run this on a submit host of accounts"):
                backend_of(production).query([job])


@pytest.mark.parametrize(
    ("state", "exit", "reason", "expected"),
    [
        ("PENDING", "0", "Priority", (JobState.IDLE, None, None)),
        ("PENDING", "0", "QOSMaxJobsPerUserLimit", (JobState.IDLE, None, None)),
        ("PENDING", "0", "ReqNodeNotAvail, UnavailableNodes:holder1", (JobState.IDLE, None, None)),
        ("PENDING", "0", "QOSMaxWallDurationPerJobLimit", (JobState.HELD, None, Cause.REFUSED)),
        ("PENDING", "0", "launch failed requeued held", (JobState.HELD, None, None)),
        ("SPECIAL_EXIT", "256", "None", (JobState.HELD, None, None)),
        ("STAGE_OUT", "0", "None", (JobState.RUNNING, None, None)),
        ("SOMETHING_NEW", "0", "None", (JobState.RUNNING, None, None)),
        ("FAILED", "15360", "NonZeroExitCode", (JobState.ENDED, 60, None)),
        ("FAILED", "60:0", "NonZeroExitCode", (JobState.ENDED, 60, None)),
        ("FAILED", "4021", "JobLaunchFailure", (JobState.ENDED, None, None)),
        ("TIMEOUT", "15", "TimeLimit", (JobState.ENDED, None, Cause.RUNTIME)),
        ("OUT_OF_MEMORY", "0:125", "None", (JobState.ENDED, None, Cause.MEMORY)),
        ("NODE_FAIL", "0:0", "NodeDown", (JobState.ENDED, None, None)),
        ("CANCELLED by 0", "0:0", "None", (JobState.ENDED, None, None)),
    ],
)
def test_states_that_one_machine_cannot_quickly_show(state, exit, reason, expected):
    status = job_status(SlurmRow("7", state, exit, "Unknown", "name", reason), "site")
    assert (status.state, status.exit_code, status.cause) == expected


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 12:17 DUE TO TIME LIMIT ***", "runtime"),
        ("slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.batch.", "memory"),
        ("slurmstepd: error: Exceeded job memory limit", "memory"),
        ("slurmstepd: error: StepId=7.batch exceeded memory limit (3 > 1), being killed", "memory"),
        ("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 12:17 ***\nmemory limit", None),
    ],
)
def test_a_limit_is_read_from_what_slurm_wrote_in_the_output(output, cause):
    status = limit_status("7@site", output, None)
    assert (status and status.cause) == (cause and f"{cause} limit")


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"options": {"job-name": "x"}}, "relies on --job-name"),
        ({"options": {"arr": "1-3"}}, "relies on --array"),
        ({"options": {"mem": "4G"}}, "Use slurm.memory_mb"),
        ({"options": {"--gres": "gpu:1"}}, "without its dashes"),
        ({"environment": {"A B": 1}}, "not the name of a variable"),
        ({"max_hours": 0}, "above 0"),
    ],
)
def test_settings_that_would_break_the_bookkeeping_are_refused(section, message):
    with pytest.raises(ValueError, match=message):
        SlurmSite(**section)


def test_dimuon_gives_the_expected_histograms(dimuon, slurm):
    dimuon.be_impatient(fill_wait_sec=60)
    dimuon.append("config/user_custom.yaml", "slurm: {partition: main, options: {comment: dimuon}}")
    dimuon.law("HistMergerTask", "--workflow", "slurm", "--poll-interval", "1s")
    dimuon.assert_expected_histograms()
    listed = slurm.run("squeue", "--states=all", "--format=%k %T %j")
    ran = set(re.findall(r"^dimuon COMPLETED (\w+)", listed, re.M))
    assert {"AnaTupleFileTask", "HistMergerTask"} <= ran


def test_a_new_driver_knows_how_often_a_unit_has_failed(dimuon, slurm):
    dimuon.write("flow.py", FAILING)
    dimuon.be_impatient(retry_delay_sec=500)
    options = ("flow.Failing", "--workflow", "slurm", "--poll-interval", "1s", "--retries", "1")
    workspace = Workspace(dimuon.root, "v1")

    def history():
        return read_history(workspace, "Failing", "Run2_2018")

    driver = dimuon.start(*dimuon.law_command(*options, era="Run2_2018"))
    wait_until(lambda: history().jobs and not read_jobs(workspace))
    driver.kill()
    driver.communicate()
    dimuon.law(*options, era="Run2_2018", fails=True)
    assert (len(history().jobs), history().retries) == (2, {})
