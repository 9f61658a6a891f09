"""A real pool with limits on submissions, and jobs that none of its machines can take."""

import json
import time

import pytest

from FLAF.engine.backends.htcondor import matching
from FLAF.engine.backends.htcondor.backend import HTCondorBackend
from FLAF.engine.backends.htcondor.site import CondorSite
from FLAF.engine.core.jobs import Cause, JobState
from FLAF.status.status import status_of
from FLAF.steps.planning.plan import Request
from tests.engine.backends.batch.production import Production, submit, wait_for, wait_until
from tests.services.condor import running_pool

#: One machine of two cores and 4096 MB, which is divided among jobs as a real pool's are.
LIMITS = """
MAX_JOBS_PER_SUBMISSION = 2
MAX_JOBS_PER_OWNER = 3
NUM_CPUS = 2
MEMORY = 4096
SLOT_TYPE_1 = 100%
SLOT_TYPE_1_PARTITIONABLE = true
START = TARGET.RequestMemory <= Memory
"""
FLOW = """
class Numbers(FLAF.Workflow):
    def create_branch_map(self):
        return list(range({count}))

    def output(self):
        return self.store_target(f"{{self.branch}}.json")

    def run(self):
        self.output().dump(self.branch)
"""
WAITING = "JobStatus == 1 || JobStatus == 5"  # a job is held while it is spooled
ON_POOL = ("--workflow", "htcondor", "--poll-interval", "1s", "--retries", "0")


@pytest.fixture(scope="module")
def limited_pool():
    with running_pool(slots=1, config=LIMITS) as pool:
        yield pool


@pytest.fixture
def pool(limited_pool, monkeypatch):
    for name, value in limited_pool.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(matching, "IDLE_SECONDS", 0)
    yield limited_pool
    limited_pool.run("condor_rm", "-all", check=False)


@pytest.fixture
def run(dimuon, pool):
    """Runs a workflow of some jobs with these site settings, and returns what it printed."""
    dimuon.be_impatient(match_grace_sec=0, output_grace_sec=0)
    dimuon.env = pool.variables

    def run(count, *options, fails=False, **site):
        dimuon.write("flow.py", "import FLAF\n" + FLOW.format(count=count))
        dimuon.write("site.yaml", f"htcondor: {json.dumps(site)}")
        options = (*ON_POOL, "--user-custom", "site.yaml", *options)
        return dimuon.law("flow.Numbers", *options, era="Run2_2018", fails=fails)

    return run


def test_more_jobs_than_the_schedd_allows_all_run_once(run, dimuon, pool):
    before = len(pool.history())
    text = run(5)
    assert text.count("Further jobs are sent as others end") == 1
    assert len([name for name in dimuon.outputs() if name.endswith(".json")]) == 5
    assert len(pool.history()) - before + len(pool.queue()) == 5


def test_a_job_that_never_matches_stops_the_run_and_is_replaced_once_mended(run, dimuon, pool):
    text = run(1, fails=True, requirements='OpSys == "LINUS"')
    assert 'cannot run. No machine in the pool, busy or free, meets `OpSys == "LINUS"`.' in text
    assert not pool.queue(WAITING)

    run(1, "--no-poll", requirements='OpSys == "LINUS"')
    [ad] = wait_until(lambda: pool.queue("JobStatus == 1"))
    status = status_of(dimuon.root, Request((), "v1"), ["Run2_2018"], time.time())
    [(reason, jobs)] = status.not_starting.items()
    assert "LINUS" in reason and jobs == [f"{ad['ClusterId']}.0"]
    assert "the site settings have changed" in run(1, requirements='OpSys == "LINUX"')
    assert len(dimuon.outputs()) == 1


def test_a_job_that_only_waits_for_a_busy_machine_is_told_from_one_that_is_too_large(
    pool, condor_folder, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(condor_folder / "site-packages"))
    production = Production(condor_folder / "analysis")
    backend = HTCondorBackend(production.workspace, CondorSite())
    busy = submit(backend, production.request("time.sleep(100)", memory_mb=4000, spool=False))
    wait_for(backend, busy, JobState.RUNNING)
    requests = (production.request(memory_mb=size, spool=False) for size in (4000, 5000))
    fits, too_large = backend.query(submit(backend, *requests)).values()
    assert (fits.state, fits.cause, fits.reason) == (JobState.IDLE, None, "")
    assert too_large.cause is Cause.REFUSED
    assert "`TARGET.Memory >= RequestMemory` with RequestMemory = 5000" in too_large.reason


def test_a_job_that_every_machines_policy_refuses_says_so_and_waits(
    start_condor_pool, condor_folder, monkeypatch
):
    policy = "IsSmall = RequestMemory < 200\nSTARTD_ATTRS = $(STARTD_ATTRS) IsSmall\n"
    pool = start_condor_pool(slots=2, config=policy + "START = !IsSmall")
    for name, value in pool.variables.items():
        monkeypatch.setenv(name, value)
    production = Production(condor_folder / "analysis")
    backend = HTCondorBackend(production.workspace, CondorSite())
    jobs = submit(backend, production.request(memory_mb=150, spool=False))
    monkeypatch.setattr(matching, "IDLE_SECONDS", 0)
    [status] = backend.query(jobs).values()
    assert (status.state, status.cause) == (JobState.IDLE, None)
    assert "refuses them by its own policy, such as `START = !IsSmall`" in status.reason
    # The policy names the job's attribute without TARGET, and takes a larger job.
    assert matching._why_idle({"requestmemory": "300"}) == (None, "")


@pytest.mark.parametrize(
    ("expression", "parts"),
    [
        ('((a =?= "x && (") && f(b && c)) && (d || e)', ['a =?= "x && ("', "f(b && c)", "d || e"]),
        ("a && b || c", ["a && b || c"]),
        ("(a) == (b)", ["(a) == (b)"]),
    ],
)
def test_requirements_are_split_only_where_all_parts_must_hold(expression, parts):
    assert matching.clauses(expression) == parts
