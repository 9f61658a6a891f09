"""The back end against the stand-in for CRAB, with storage on a real WebDAV server."""

import json
import os
import re
import shutil
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

from FLAF.config.era import load_era
from FLAF.engine.backends.contract import BackendUnavailable
from FLAF.engine.backends.crab.backend import CrabBackend
from FLAF.engine.backends.crab.client import CrabClient
from FLAF.engine.backends.crab.site import CrabSite
from FLAF.engine.backends.crab.status import CrabTaskStatus
from FLAF.engine.bundles.flavours import Flavour
from FLAF.engine.bundles.packer import Packer
from FLAF.engine.core.graph import Place
from FLAF.engine.core.jobs import Cause, JobState
from FLAF.engine.core.policy import HOUR, StepPolicy
from FLAF.engine.records.jobfiles import read_jobs, write_jobs
from FLAF.engine.records.manifest import Manifest, SubmitHost
from FLAF.engine.runner.cancellation import cancel_jobs
from FLAF.engine.usercode import variables
from FLAF.errors import ConfigError, FlafError, RunStopped
from FLAF.registry.options import JobOptions
from tests.engine.backends.batch.production import (
    AWKWARD,
    ERA,
    STEP,
    WRITE,
    Production,
    small_environment,
    submit,
    wait_for,
    wait_until,
)
from tests.services.installs import CHECKOUT

FLAVOURS = {
    "core": Flavour(("FLAF",), compression="gz"),
    "soft": Flavour(("soft/flaf_env",), compression="gz"),
}


class Grid:
    def __init__(self, crab, server, production):
        self.crab, self.server, self.production = crab, server, production
        self.backends = []

    def backend(self, bundles=lambda *_: [], **settings):
        site = CrabSite(**self.crab.settings | settings)
        self.backends.append(CrabBackend(self.production.workspace, site, bundles))
        return self.backends[-1]

    def real_bundles(self, _, era):
        environment = small_environment(self.production.packages)
        packer = Packer(self.production.workspace, environment, print)
        return packer.publish(FLAVOURS, era, self.production.store)

    def group(self, *codes, **options):
        requests = [self.production.request(c, bundle=True, spool=False, **options) for c in codes]
        for request in requests:
            request.job.group, request.job.backend = requests[0].job.token, "crab"
        return requests

    def manifests(self):
        return list(self.server.folder.rglob("manifest.pickle"))


@pytest.fixture
def grid(start_crab, start_webdav, tmp_path, monkeypatch):
    crab, server = start_crab(), start_webdav(tls=False)
    monkeypatch.setenv("X509_USER_PROXY", crab.variables["X509_USER_PROXY"])
    grid = Grid(crab, server, Production(tmp_path / AWKWARD, store=server.url))
    yield grid
    for backend in grid.backends:
        backend.close()


def states(backend, jobs):
    return [status.state for status in backend.query(jobs).values()]


def test_exit_codes_limits_and_logs_come_through(grid):
    # The small environment has no WebDAV client, so a few lines take the worker's place.
    worker = """
import os, pickle, sys, time
exec(pickle.loads(open(sys.argv[1], "rb").read()).specs[0].settings)
"""
    (grid.production.packages / "plain_worker.py").write_text(worker)
    codes = (
        "os.write(1, b'\\xff\\n'); print(sorted(os.environ), os.environ['LD_LIBRARY_PATH'] + '.')",
        "sys.exit(60)",
        "print('greedy'); time.sleep(100)",
    )
    grid.crab.fault("memory")
    backend = grid.backend(grid.real_bundles)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("FLAF.engine.backends.batch.script.WORKER", "plain_worker")
        jobs = submit(backend, *grid.group(*codes))
    statuses = wait_for(backend, jobs)
    logs = [backend.collect(job) for job in jobs]
    found = [(status.exit_code, status.cause) for status in statuses]
    assert found == [(0, None), (60, None), (None, Cause.MEMORY)], logs
    assert "'CRAB_Id'" in logs[0].text and "BEARER_TOKEN_FILE" not in logs[0].text
    assert "'] .\n" in logs[0].text
    assert "\ngreedy\n" in logs[2].text and grid.crab.calls("getlog") == 1
    assert all((grid.server.folder / f"v1/logs/{STEP}/{ERA}" / j.log_name).exists() for j in jobs)
    backend.release(jobs)
    assert not grid.manifests()


def test_a_task_asks_for_no_more_than_the_server_gives(grid):
    grid.crab.fault("no_slots")
    backend = grid.backend(memory_mb=2500, whitelist=("T2_*",))
    submit(backend, *grid.group(WRITE, runtime=100 * HOUR, memory_mb=3125))
    submit(backend, *grid.group(WRITE, WRITE, n_cpus=3))
    keys = ("totalUnits", "numCores", "maxMemoryMB", "maxJobRuntimeMin", "whitelist")
    assert sorted([config[key] for key in keys] for config in grid.crab.configs()) == [
        [1, 1, 3000, 2750, ["T2_*"]],
        [2, 4, 2500, 60, ["T2_*"]],
    ]
    scripts = grid.production.workspace.data.rglob("job.sh")
    assert {path.read_text().split()[0] for path in scripts} == {"runtime=60", "runtime=164100"}


def test_a_refusal_that_comes_later_gives_the_servers_reason(grid):
    backend = grid.backend(whitelist=("T2_XX_Nowhere",))
    [status] = wait_for(backend, submit(backend, *grid.group(WRITE)))
    assert status.cause is Cause.REFUSED and "T2_XX_Nowhere is not a known site." in status.reason


def test_a_new_driver_finds_a_task_that_was_made_twice_and_kills_one(grid):
    grid.crab.fault("lost_reply", "busy_server", "no_slots")
    requests = grid.group(WRITE, WRITE)
    ids, jobs = grid.backend().submit(requests), [request.job for request in requests]
    backend = grid.backend()
    assert {token: status.job_id for token, status in backend.query(jobs).items()} == ids
    assert grid.crab.calls("kill") == 0
    grid.crab.mend("busy_server")
    wait_until(lambda: backend.query(jobs) and grid.crab.states() == ["SUBMITTED", "KILLED"])
    assert states(backend, jobs) == [JobState.IDLE] * 2 and grid.crab.calls("kill") == 1


def test_cancelling_takes_a_whole_task_or_nothing_and_sends_one_kill(grid):
    grid.crab.fault("no_slots")
    workspace, jobs = grid.production.workspace, submit(grid.backend(), *grid.group(WRITE, WRITE))
    write_jobs(workspace, STEP, ERA, "crab", jobs, sync=False)
    with pytest.raises(RunStopped, match="only together with 1 others"):
        cancel_jobs(workspace, jobs[:1], lambda *_: grid.backend())
    assert cancel_jobs(workspace, jobs, lambda *_: grid.backend()) == 2
    assert (grid.crab.states(), grid.crab.calls("kill")) == (["KILLED"], 1)
    assert not read_jobs(workspace) and not grid.manifests()


def test_no_task_is_sent_while_one_whose_records_were_deleted_is_alive(grid):
    grid.crab.fault("no_slots")
    workspace = grid.production.workspace
    grid.production.token_prefix = workspace.token_prefix(STEP, "another era")
    submit(grid.backend(), *grid.group(WRITE))
    grid.production.token_prefix = workspace.token_prefix(STEP, ERA)
    jobs = submit(grid.backend(), *grid.group(WRITE, WRITE))
    # The task is known by any of its jobs, not only the first, which it is named after.
    write_jobs(workspace, STEP, ERA, "crab", jobs[1:], sync=False)
    submit(grid.backend(), *grid.group(WRITE))
    shutil.rmtree(workspace.job_folder(STEP, ERA))

    with pytest.raises(RunStopped, match=f"2 CRAB tasks of {STEP} {ERA} from this folder") as error:
        grid.backend().submit(grid.group(WRITE))
    assert len(grid.crab.tasks()) == 3
    wait_until(lambda: grid.crab.states() == ["SUBMITTED"] * 3)
    with_proxy = 'crab() { command crab "$@" --proxy "$X509_USER_PROXY"; }'
    script = [grid.crab.settings["setup"], with_proxy, str(error.value).split("`")[-2]]
    subprocess.run(["bash", "-ec", "\n".join(script)], check=True)
    wait_until(lambda: sorted(grid.crab.states()) == ["KILLED", "KILLED", "SUBMITTED"])

    asked = grid.crab.calls("status")
    write_jobs(workspace, STEP, ERA, "crab", submit(grid.backend(), *grid.group(WRITE)), sync=False)
    submit(grid.backend(), *grid.group(WRITE))
    assert (len(grid.crab.tasks()), grid.crab.calls("status") - asked) == (5, 2)


@pytest.mark.parametrize(
    ("server", "job_states", "has_ended"),
    [
        ("SUBMITTED", [], False),
        ("SUBMITTED", ["finished", "cooloff"], False),
        ("SUBMITTED", ["finished", "failed"], True),
        ("SUBMITREFUSED", [], True),
    ],
)
def test_a_task_has_ended_when_all_of_its_jobs_have(server, job_states, has_ended):
    jobs = {str(number): {"State": state} for number, state in enumerate(job_states, start=1)}
    assert CrabTaskStatus(server, "", "", jobs).has_ended is has_ended


def test_answers_are_kept_between_polls_and_no_answer_is_not_an_absent_job(grid):
    grid.crab.fault("no_slots")
    backend = grid.backend(status_minutes=5)
    jobs = submit(backend, *grid.group(WRITE))
    assert [states(backend, jobs) for _ in range(3)] == [[JobState.IDLE]] * 3
    # The first listing looked for unrecorded tasks.
    assert (grid.crab.calls("tasks"), grid.crab.calls("status")) == (2, 1)
    with pytest.raises(BackendUnavailable, match="is the proxy theirs"):
        backend.query([replace(jobs[0], token="other", group="of-a-colleague")])
    grid.crab.fault("outage")
    with pytest.raises(BackendUnavailable, match="Error contacting the server"):
        grid.backend().query(jobs)
    with pytest.raises(BackendUnavailable):
        backend.submit(lost := grid.group(WRITE))
    grid.crab.mend("outage")
    assert states(backend, [lost[0].job]) == [JobState.ABSENT]


@pytest.mark.parametrize(
    ("settings", "policy", "n_cpus", "words"),
    [
        ({"storage_site": None}, {}, 1, "crab.storage_site is missing"),
        ({"memory_mb": 3001}, {}, 1, "CRAB allows 3000 MB"),
        ({}, {"memory_mb": 5001}, 2, "request_memory_mb is 5001.*CRAB allows 5000 MB"),
        ({}, {}, 9, "at most 8 cores"),
        ({}, {"max_runtime": 46 * HOUR}, 1, "may run for 45 hours"),
        ({"setup": "echo no such release >&2"}, {}, 1, "crab.setup must give.*no such release"),
    ],
)
def test_what_the_server_would_refuse_is_refused_first(grid, settings, policy, n_cpus, words):
    stage = (StepPolicy("crab", **policy), JobOptions(n_cpus), grid.production.store)
    with pytest.raises(FlafError, match=words):
        grid.backend(**settings).check(*stage)


def test_an_interpreter_that_bundles_leave_out_is_refused(grid, monkeypatch):
    monkeypatch.setattr("sys.base_prefix", "/usr")
    with pytest.raises(FlafError, match="grid workers may lack"):
        backend = grid.backend(allow_system_python=False)
        backend.check(StepPolicy("crab"), JobOptions(), grid.production.store)


def test_files_on_the_submit_host_are_refused(grid, tmp_path):
    with pytest.raises(ConfigError, match="set fs_default"):
        grid.backend().check(StepPolicy("crab"), JobOptions(), Place((str(tmp_path),), "v1"))
    (tmp_path / "nano.root").touch()
    with pytest.raises(ConfigError, match=r"cannot reach .*nano\.root"):
        grid.backend().submit([changed(grid, item={"urls": [str(tmp_path / "nano.root")]})])
    assert not grid.crab.tasks()


def test_a_myproxy_credential_must_last_six_days(grid):
    client = CrabClient(CrabSite(**grid.crab.settings))
    grid.backends.append(client)
    for hours, words in ((0, "you have none"), (132, "yours has 5.5 left")):
        grid.crab.set_myproxy_hours(hours)
        with pytest.raises(FlafError, match=f"{words}. Run `crab createmyproxy"):
            client.check()
    grid.crab.set_myproxy_hours(144)
    client.check()


def test_a_setup_that_fails_in_the_middle_of_a_run_is_waited_for(grid):
    grid.crab.fault("no_slots")
    backend = grid.backend()
    jobs = submit(backend, *grid.group(WRITE))
    (grid.crab.folder / "bin").rename(grid.crab.folder / "away")
    with pytest.raises(BackendUnavailable, match=r"crab\.setup has failed"):
        backend.query(jobs)
    (grid.crab.folder / "away").rename(grid.crab.folder / "bin")
    assert states(backend, jobs) == [JobState.IDLE]


def test_a_task_whose_scheduler_has_died_is_killed_and_its_jobs_end(grid):
    grid.crab.fault("no_slots", "dead_scheduler", "lost_kill_reply")
    backend = grid.backend()
    [status] = wait_for(backend, submit(backend, *grid.group(WRITE)))
    assert (status.reason, grid.crab.calls("kill")) == ("Its CRAB task is KILLED.", 1)


def test_a_kill_that_the_server_refuses_is_no_error(grid):
    grid.crab.fault("no_slots", "lost_kill_reply")
    workspace, jobs = grid.production.workspace, submit(grid.backend(), *grid.group(WRITE))
    assert cancel_jobs(workspace, jobs, lambda *_: grid.backend()) == 1


def test_a_task_that_never_reports_is_named_after_hours_and_over_after_a_month(grid):
    grid.crab.fault("busy_server")
    backend = grid.backend()
    [job] = submit(backend, *grid.group(WRITE))

    def after(hours):
        return backend.query([replace(job, submitted_at=time.time() - hours * HOUR)])[job.token]

    assert (after(1).state, after(1).reason) == (JobState.IDLE, "")
    assert "has reported no job" in after(3).reason
    assert after(33 * 24).state is JobState.ENDED


def test_a_proxy_whose_path_a_shell_would_split_is_refused(grid, tmp_path, monkeypatch):
    (tmp_path / "my proxy").touch()
    monkeypatch.setenv("X509_USER_PROXY", str(tmp_path / "my proxy"))
    with pytest.raises(FlafError, match="Set X509_USER_PROXY to a path of letters"):
        grid.backend().submit(grid.group(WRITE))


def changed(grid, **fields):
    [request] = grid.group(WRITE)
    specs = (replace(request.manifest.specs[0], **fields),)
    return replace(request, manifest=replace(request.manifest, specs=specs))


def test_only_variables_declared_public_are_sent_and_never_the_drivers_key(grid, monkeypatch):
    monkeypatch.setenv(variables.KEY_VARIABLE, "")
    grid.crab.fault("no_slots")
    expected = SubmitHost("", "", "", {}, frozenset(), variables.encrypt({"MY_CUT": "25"}))
    with pytest.raises(ConfigError, match=r"MY_CUT.*crab\.public_variables"):
        grid.backend().submit([changed(grid, expected=expected)])
    assert not grid.manifests()

    grid.backend(public_variables=("MY_CUT",)).submit([changed(grid, expected=expected)])
    sandbox = (grid.crab.tasks()[0] / "sandbox.tar").read_bytes()
    assert variables.KEY.encode() not in sandbox
    key = re.search(rb"export FLAF_VARIABLES_KEY=(\w+)", sandbox)[1]
    os.environ[variables.KEY_VARIABLE] = key.decode()
    [spec] = Manifest.load(*grid.manifests()).specs
    assert variables.decrypt(spec.expected.values) == {"MY_CUT": "25"}


@pytest.mark.parametrize(
    ("server", "scheduler", "record", "expected"),
    [
        ("QUEUED on command SUBMIT", "", None, (JobState.IDLE, None, None)),
        ("SUBMITTED", "RUNNING", {"State": "held"}, (JobState.IDLE, None, None)),
        ("SUBMITTED", "RUNNING", {"State": "cooloff", "Error": [1]}, (JobState.IDLE, None, None)),
        ("SUBMITTED", "RUNNING", {"State": "transferring"}, (JobState.RUNNING, None, None)),
        ("SUBMITTED", "RUNNING", {"State": "killed"}, (JobState.RUNNING, None, None)),
        ("NEW on command KILL", "RUNNING", {"State": "killed"}, (JobState.RUNNING, None, None)),
        ("KILLED", "RUNNING", {"State": "running"}, (JobState.ENDED, None, None)),
        ("KILLFAILED", "RUNNING", {"State": "killed"}, (JobState.RUNNING, None, None)),
        ("KILLFAILED", "FAILED", {"State": "killed"}, (JobState.ENDED, None, None)),
        ("KILLFAILED", "ERROR", {"State": "running"}, (JobState.ENDED, None, None)),
        ("SUBMITTED", "ERROR", {"State": "running"}, (JobState.RUNNING, None, None)),
        ("SUBMITTED", "ERROR", {"State": "unsubmitted"}, (JobState.ENDED, None, None)),
        ("SUBMITTED", "", {"State": "finished", "Error": [8021]}, (JobState.ENDED, 0, None)),
        (
            "SUBMITTED",
            "",
            {"State": "failed", "Error": [62]},
            (JobState.ENDED, None, Cause.RUNTIME),
        ),
        ("SUBMITTED", "", {"State": "failed"}, (JobState.ENDED, None, None)),
        ("SUBMITFAILED", "", None, (JobState.ENDED, None, Cause.REFUSED)),
    ],
)
def test_a_job_has_ended_only_if_crab_will_not_start_it_again(server, scheduler, record, expected):
    text = f"Status on the CRAB server:\t{server}\nStatus on the scheduler:\t{scheduler}\n"
    text += json.dumps({"7": record}) if record else ""
    status = CrabTaskStatus.parse(text).job_status("request.7")
    assert (status.state, status.exit_code, status.cause) == expected


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"storage_site": "CERNBOX"}, "no CMS site name"),
        ({"whitelist": ("T2_CH_CERN, T2_DE_DESY",)}, "neither a CMS site name"),
        ({"whitelist": ("T2_*",), "blacklist": ("T2_US_MIT",)}, "in both lists"),
        ({"whitelist": ("T2_*",), "blacklist": ("*_US_*",)}, "in both lists"),
        ({"whitelist": ("T*_DE_*",), "blacklist": ("T3_*",)}, "in both lists"),
        ({"whitelist": ("T1_US_FNAL", "T1_DE_*")}, "only Tier-1 sites"),
    ],
)
def test_a_section_that_would_not_do_what_it_says_is_refused(settings, words):
    with pytest.raises(ValueError, match=words):
        CrabSite(**settings)


def test_lists_that_share_no_site_are_taken():
    site = CrabSite(whitelist=("T2_DE_*", "T2_CH_CERN"), blacklist=("*_US_*", "T3_*"))
    assert site.blacklist == ("*_US_*", "T3_*")


def test_the_manuals_example_is_a_valid_section(dimuon):
    page = Path(CHECKOUT, "docs/crab.md").read_text()
    dimuon.write("config/user_custom.yaml", re.search(r"```yaml\n(.*?)```", page, re.S)[1])
    site = load_era(dimuon.root, "Run2_2018").section("crab", CrabSite)
    assert site.storage_site == "T3_CH_CERNBOX" and "crab-setup.sh" in site.setup
