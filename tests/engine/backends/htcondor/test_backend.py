"""The back end on a real pool."""

import json
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest

import FLAF
from FLAF.engine.backends.contract import BackendUnavailable, SubmissionPostponed
from FLAF.engine.backends.htcondor import schedd
from FLAF.engine.backends.htcondor.backend import HTCondorBackend
from FLAF.engine.backends.htcondor.site import CondorSite
from FLAF.engine.core.jobs import Cause, JobState
from FLAF.engine.runner.joblog import read_outcomes
from FLAF.engine.storage.credentials import JobCredentials
from FLAF.errors import UsageError
from tests.engine.backends.batch.production import (
    AWKWARD,
    ERA,
    STEP,
    WRITE,
    Production,
    submit,
    wait_for,
    wait_until,
)

SLEEP = "print('asleep'); time.sleep(100)"
NEVER = CondorSite(requirements="TARGET.Memory < 0")


def backend_of(production, site=None):
    return HTCondorBackend(production.workspace, site or CondorSite())


def output_of(request):
    return Path(str(request.manifest.specs[0].outputs[0]))


def log_path(production, job):
    return production.workspace.job_folder(STEP, ERA) / job.log_name


def wait_for_log(production, job, word, times=1):
    path = log_path(production, job)
    wait_until(lambda: path.exists() and path.read_text().count(word) >= times)


def replace_command(monkeypatch, folder, name, script):
    (folder / "bin").mkdir(exist_ok=True)
    (folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}:{os.environ['PATH']}")


def test_jobs_run_in_a_folder_of_any_name_spooled_or_not(awkward, condor):
    site = CondorSite(
        classads={"Note": AWKWARD, "Path": 'a\\"b', "Share": 3}, environment={"NOTE": AWKWARD}
    )
    backend = backend_of(awkward, site)
    report = "import json; context.output().write_text(json.dumps(dict(os.environ)))"
    requests, jobs = [], []
    for spool in (True, False):
        good = awkward.request(report, memory_mb=300, runtime=70, spool=spool, priority=4)
        bad = awkward.request("1 / 0", spool=spool, priority=4)
        requests.append(good)
        jobs += submit(backend, good, bad)
    statuses = wait_for(backend, jobs)

    assert [status.exit_code for status in statuses] == [0, 60, 0, 60]
    assert [status.job_id for status in statuses] == [job.job_id for job in jobs]
    for request in requests:
        seen = json.loads(output_of(request).read_text())
        assert seen["NOTE"] == AWKWARD
        assert seen["ANALYSIS_PATH"] == str(awkward.workspace.root)
        assert seen["FLAF_PATH"] == str(Path(FLAF.__file__).resolve().parent)
        assert seen["NUMEXPR_NUM_THREADS"] == "1"
    for job, status in zip(jobs, statuses, strict=True):
        log = backend.collect(job)
        name = f"stdall_0To1_{job.job_id.split('@')[0]}.txt"
        assert log.location == str(awkward.workspace.job_folder(STEP, ERA) / name)
        assert Path(log.location).read_text() == log.text
        assert ("ZeroDivisionError" in log.text) == (status.exit_code == 60)
        assert list(read_outcomes(log.text)) == list(job.units)

    backend.release(jobs)
    wait_until(lambda: not condor.queue())
    assert not list(awkward.workspace.data.glob("*/*/staged/*"))
    assert not list(awkward.workspace.root.parent.rglob("pwned"))
    assert "ZeroDivisionError" in backend.collect(jobs[1]).text
    # A driver that was killed before it saved the job file hears the same again.
    assert [s.exit_code for s in wait_for(backend_of(awkward), jobs)] == [0, 60, 0, 60]
    mine = f'FlafToken == "{jobs[0].token}"'
    values = ["Note", "Path", "Share", "RequestMemory", "MaxRuntime", "JobPrio"]
    shown = condor.run("condor_history", "-constraint", mine, "-af:n", *values)
    assert [line.strip() for line in shown.splitlines()[:6]] == [
        AWKWARD,
        'a\\"b',
        "3",
        "300",
        "370",
        "4",
    ]
    assert condor.history(f'FlafToken == "{jobs[1].token}"')[0]["RequestMemory"] != 300


def test_a_job_over_its_runtime_is_ended_and_keeps_its_log(production):
    backend = backend_of(production)
    started = time.time()
    jobs = submit(backend, production.request(SLEEP, runtime=4))
    (status,) = wait_for(backend, jobs)
    assert (status.cause, status.exit_code) == (Cause.RUNTIME, None)
    assert started + 3 <= status.stopped_at <= time.time() + 1
    (outcome,) = read_outcomes(backend.collect(jobs[0]).text).values()
    assert outcome.seconds is None


def test_the_pool_removes_a_job_that_its_own_limit_did_not_end(production, monkeypatch):
    monkeypatch.setattr("FLAF.engine.backends.htcondor.description.GRACE_SECONDS", -57)
    backend = backend_of(production)
    (job,) = submit(backend, production.request(SLEEP, runtime=60))
    (status,) = wait_for(backend, [job])
    assert status.cause is Cause.RUNTIME
    assert status.stopped_at > job.submitted_at
    assert "The batch system stopped the job" in backend.collect(job).text


def test_an_evicted_job_keeps_both_starts_in_one_log_and_a_hold_gives_its_reason(
    production, condor
):
    backend = backend_of(production)
    (job,) = submit(backend, production.request(SLEEP))
    number = job.job_id.split("@")[0]
    wait_for_log(production, job, "asleep")
    condor.run("condor_suspend", number)
    assert backend.query([job])[job.token].state is JobState.RUNNING
    condor.run("condor_continue", number)
    condor.run("condor_vacate_job", number)
    wait_for_log(production, job, "asleep", times=2)

    condor.run("condor_hold", "-reason", "over the memory limit", number)
    (status,) = wait_for(backend, [job], JobState.HELD)
    assert status.cause is Cause.MEMORY
    assert "over the memory limit" in status.reason
    backend.cancel([job])
    wait_until(lambda: backend.query([job])[job.token].state is JobState.ENDED)
    assert backend.collect(job).text.count("asleep") == 2


@pytest.mark.parametrize("spool", [True, False])
def test_a_log_that_the_job_could_not_write_comes_through_htcondor(awkward, spool):
    backend = backend_of(awkward)
    request = awkward.request(spool=spool)
    request.job.label = "missing/0To1"
    jobs = submit(backend, request)
    wait_for(backend, jobs)
    log = backend.collect(jobs[0])
    assert "No such file or directory" in log.text
    assert read_outcomes(log.text)[next(iter(jobs[0].units))].seconds is not None
    assert Path(log.location).read_text() == log.text


def test_without_transfer_logs_the_log_is_read_and_not_kept(production):
    backend = backend_of(production)
    jobs = submit(backend, production.request(transfer_logs=False))
    wait_for(backend, jobs)
    log = backend.collect(jobs[0])
    assert (log.location, len(read_outcomes(log.text))) == ("", 1)
    backend.release(jobs)
    assert not list(production.workspace.data.rglob("stdall*"))


def test_a_job_is_found_by_its_token_alone_and_cancelled_alone(production, condor):
    requests = [production.request() for _ in range(3)]
    ids = backend_of(production, NEVER).submit(requests[:2])
    first, second, never_sent = (request.job for request in requests)

    resumed = backend_of(production)
    statuses = resumed.query([first, never_sent])
    assert (statuses[first.token].state, statuses[first.token].job_id) == (
        JobState.IDLE,
        ids[first.token],
    )
    assert statuses[never_sent.token].state is JobState.ABSENT
    resumed.cancel([first, never_sent])
    resumed.cancel([never_sent])
    wait_for(resumed, [first])
    assert [ad["FlafToken"] for ad in condor.queue()] == [second.token]
    resumed.release([second])
    wait_until(lambda: not condor.queue())


def test_a_driver_with_another_default_schedd_asks_the_one_that_has_the_jobs(
    production, work, monkeypatch
):
    backend = backend_of(production, NEVER)
    (named,) = submit(backend, production.request())
    nameless = production.request()
    backend.submit([nameless])
    real = shutil.which("condor_q")
    script = f"""case "$*" in
      -name*) exec {real} "$@" ;;
      -totals*) echo "-- Schedd: other.example.org : <127.0.0.1:1?... @ today" ;;
    esac"""
    replace_command(monkeypatch, work, "condor_q", script)
    statuses = backend_of(production).query([named, nameless.job])
    assert [status.state for status in statuses.values()] == [JobState.IDLE] * 2


def test_many_jobs_take_one_submission_and_one_query(production, work, monkeypatch):
    backend = backend_of(production, NEVER)
    submit(backend, production.request())  # a step's first also looks for unrecorded jobs
    for name in ("condor_submit", "condor_q", "condor_history"):
        script = f'echo {name} >> {work}/calls; exec {shutil.which(name)} "$@"'
        replace_command(monkeypatch, work, name, script)
    requests = [production.request(runtime=100 + n, spool=False) for n in range(50)]
    jobs = submit(backend, *requests)
    assert {status.state for status in backend.query(jobs).values()} == {JobState.IDLE}
    assert (work / "calls").read_text().split() == ["condor_submit", "condor_q"]


@pytest.mark.parametrize("script", ["exit 1", "sleep 60", "echo '[ {'"])
def test_a_failed_slow_or_cut_answer_is_not_an_absent_job(production, work, monkeypatch, script):
    job = replace(production.request().job, job_id="1.0@somewhere")
    monkeypatch.setattr(schedd, "QUERY_SECONDS", 0.3)
    replace_command(monkeypatch, work, "condor_q", script)
    with pytest.raises(BackendUnavailable):
        backend_of(production).query([job])


def test_a_submission_whose_reply_is_lost_may_be_queued(production, work, monkeypatch):
    script = f'{shutil.which("condor_submit")} "$@" > /dev/null; exit 1'
    replace_command(monkeypatch, work, "condor_submit", script)
    backend, request = backend_of(production, NEVER), production.request()
    with pytest.raises(BackendUnavailable):
        backend.submit([request])
    assert backend.query([request.job])[request.job.token].state is JobState.IDLE


def test_a_refused_submit_file_is_a_plain_error_with_htcondors_words(production, condor):
    backend = backend_of(production, CondorSite(requirements="Memory >"))
    with pytest.raises(UsageError, match=r"Parse error.*refused_submit\.txt"):
        backend.submit([production.request()])
    assert not list(production.workspace.data.glob("*/*/staged/*"))


def test_an_unreadable_software_tree_postpones_the_round(production, condor, monkeypatch):
    monkeypatch.setattr("FLAF.engine.backends.batch.staging.FRAMEWORK", Path("/nonexistent/FLAF"))
    request = production.request()
    with pytest.raises(SubmissionPostponed, match=r"/nonexistent/FLAF/.*errno 2.*klist -f"):
        backend_of(production).submit([request])
    assert not condor.queue(f'FlafToken == "{request.job.token}"')


def test_jobs_can_write_in_folders_that_the_driver_made_with_a_usual_umask(work):
    (work / "analysis").mkdir()
    os.umask(0o022)
    production = Production(work / "analysis")
    request = production.request(WRITE, spool=False)
    output_of(request).parent.mkdir(parents=True)
    output_of(request).write_text("stale")
    backend = backend_of(production)
    (status,) = wait_for(backend, submit(backend, request))
    assert (status.exit_code, output_of(request).read_text()) == (0, "made")


@pytest.mark.parametrize("spool", [True, False])
def test_a_proxy_and_a_token_reach_the_job_and_no_file_of_the_analysis(
    production, work, authority, monkeypatch, spool
):
    proxy, token = work / "my proxy", work / "token, $(mine)"
    issued = authority.issue_cert("me.example.org")
    proxy.write_bytes(issued.cert_chain_pems[0].bytes() + issued.private_key_pem.bytes())
    token.write_text("s3cret")
    found = JobCredentials(proxy, token)
    monkeypatch.setattr("FLAF.engine.backends.batch.backend.job_credentials", lambda *_: found)
    code = """
paths = [pathlib.Path(os.environ[name]) for name in ("X509_USER_PROXY", "BEARER_TOKEN_FILE")]
context.output().write_text(str([(p.stat().st_size, "execute" in p.parts) for p in paths]))"""
    backend, request = backend_of(production), production.request(code, spool=spool)
    wait_for(backend, submit(backend, request))
    assert output_of(request).read_text() == str([(proxy.stat().st_size, True), (6, True)])
    paths = production.workspace.root.rglob("*")
    files = [path.read_bytes() for path in paths if path.is_file() and not path.is_symlink()]
    assert not [text for text in files if b"s3cret" in text or b"PRIVATE KEY" in text]
