"""What the driver relies on, asked of every back end on its real service."""

import os
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from FLAF.engine.backends.dask.backend import DaskBackend
from FLAF.engine.backends.dask.clusters import DaskSite, open_client
from FLAF.engine.backends.htcondor.backend import HTCondorBackend
from FLAF.engine.backends.htcondor.site import CondorSite
from FLAF.engine.backends.local import SequentialBackend
from FLAF.engine.backends.pool import PoolBackend
from FLAF.engine.backends.slurm.backend import SlurmBackend
from FLAF.engine.backends.slurm.site import SlurmSite
from FLAF.engine.core.jobs import Cause, JobState
from FLAF.engine.runner.joblog import read_outcomes
from FLAF.engine.runner.worker import run_logged
from tests.engine.backends.batch.production import AWKWARD, WRITE, Production, submit, wait_for
from tests.engine.backends.writers import DIE, Writer, output_of
from tests.services.condor import open_folder

# Each list starts the next, so that pytest sets a back end up once for all its tests.
BATCH = ["htcondor", "slurm"]
IN_PROCESSES = [*BATCH, "dask", "pool"]
ALL = [*IN_PROCESSES, "sequential"]

SERVICES = {"htcondor": "condor_pool", "slurm": "slurm_cluster"}
BACKENDS = {
    "htcondor": lambda workspace, wake: HTCondorBackend(workspace, CondorSite()),
    "slurm": lambda workspace, wake: SlurmBackend(workspace, SlurmSite()),
    "dask": lambda workspace, wake: DaskBackend(
        workspace, run_logged, wake, partial(open_client, DaskSite(), 3)
    ),
    "pool": lambda workspace, wake: PoolBackend(workspace, run_logged, wake),
    "sequential": lambda workspace, wake: SequentialBackend(workspace, run_logged, wake),
}


def on(names):
    return pytest.mark.parametrize("run", names, indirect=True)


def one_job(*requests):
    """The units of several jobs as one."""
    first, specs = requests[0], tuple(request.manifest.specs[0] for request in requests)
    units = {name: attempt for r in requests for name, attempt in r.job.units.items()}
    return replace(
        first, job=replace(first.job, units=units), manifest=replace(first.manifest, specs=specs)
    )


@pytest.fixture(scope="module")
def run(request):
    """One submission, from a folder with an awkward name. Only its writers are still running."""
    name = request.param
    if name == "dask":
        pytest.importorskip("distributed", reason="the dask extra is not installed")
    service = request.getfixturevalue(SERVICES[name]) if name in SERVICES else None
    with open_folder() as folder, pytest.MonkeyPatch.context() as patch:
        request.addfinalizer(partial(os.umask, os.umask(0)))
        production = Production(folder / AWKWARD)
        patch.syspath_prepend(production.packages)
        variables = {
            "PYTHONPATH": str(production.packages),
            **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")},
            **(service.variables if service else {}),
        }
        for variable, value in variables.items():
            patch.setenv(variable, value)

        make = partial(production.request, runtime=600)
        note = "context.output().write_text(open('note.txt').read())"
        requests = {
            "good": make(f"print('said ü'); print('warned', file=sys.stderr); {note}"),
            "released": make(f"print('kept'); {WRITE}"),
            "mixed": one_job(make(WRITE), make("1 / 0"), make(WRITE)),
        }
        writers = {}
        if name in IN_PROCESSES:
            writers = {key: Writer(folder, key) for key in ("unwanted", "bystander")}
            requests["dying"] = one_job(make(WRITE), make(DIE), make(WRITE))
        ending = list(requests)
        requests |= {key: make(writer.code) for key, writer in writers.items()}

        woken = threading.Event()
        new_backend = partial(BACKENDS[name], production.workspace, woken.set)
        backend = new_backend()
        jobs = dict(zip(requests, submit(backend, *requests.values()), strict=True))
        try:
            statuses = wait_for(backend, [jobs[key] for key in ending])
            for writer in writers.values():
                writer.wait_for_start()
            yield SimpleNamespace(
                production=production,
                backend=backend,
                new_backend=new_backend,
                requests=requests,
                jobs=jobs,
                writers=writers,
                woken=woken,
                statuses=dict(zip(ending, statuses, strict=True)),
            )
        finally:
            backend.release(list(jobs.values()))
            backend.close()


def outcomes_of(run, key):
    logged = read_outcomes(run.backend.collect(run.jobs[key]).text)
    return [logged.get(spec.id) for spec in run.requests[key].manifest.specs]


@on(ALL)
def test_a_job_runs_in_its_snapshot_and_ends_with_exit_code_0(run):
    status = run.statuses["good"]
    assert (status.exit_code, status.cause, status.job_id) == (0, None, run.jobs["good"].job_id)
    assert output_of(run.requests["good"]).read_text() == "from the snapshot"
    assert len({job.job_id for job in run.jobs.values()}) == len(run.jobs)


@on(ALL)
def test_a_failing_unit_gives_exit_code_60_and_later_units_still_run(run):
    assert run.statuses["mixed"].exit_code == 60
    assert [output_of(run.requests["mixed"], i).exists() for i in range(3)] == [True, False, True]
    outcomes = outcomes_of(run, "mixed")
    assert [outcome.cause for outcome in outcomes] == [None, Cause.EXCEPTION, None]
    assert outcomes[1].message == "ZeroDivisionError: division by zero"


@on(ALL)
def test_each_job_has_its_own_log_with_all_that_it_printed(run):
    log = run.backend.collect(run.jobs["good"])
    assert log.text.count("said ü\n") == log.text.count("warned\n") == 1
    assert "ZeroDivisionError" not in log.text
    assert Path(log.location).read_text() == log.text
    assert run.backend.collect(run.jobs["good"]) == log


@on(ALL)
def test_a_job_that_was_never_submitted_is_absent_and_harmless(run):
    unknown, good = run.production.request().job, run.jobs["good"]
    run.backend.cancel([unknown])
    statuses = run.backend.query([unknown, good])
    assert statuses[unknown.token].state is JobState.ABSENT
    assert statuses[good.token] == run.statuses["good"]
    assert run.backend.collect(unknown) == ("", "")
    run.backend.release([unknown])


@on(ALL)
def test_a_folder_name_stays_text(run):
    root = run.production.workspace.root
    assert output_of(run.requests["good"]).is_relative_to(root)
    assert [path for path in root.parent.iterdir() if path.name.startswith("my")] == [root]
    assert not [*root.parent.rglob("pwned"), *Path().glob("pwned")]


@on(ALL)
def test_a_back_end_that_is_not_polled_in_intervals_wakes_the_driver(run, request):
    assert run.woken.is_set() == (request.node.callspec.params["run"] not in BATCH)


@on(IN_PROCESSES)
def test_a_dying_worker_ends_its_job_and_the_log_shows_the_unit(run):
    status = run.statuses["dying"]
    assert status.exit_code not in (0, 60)
    assert status.cause is None
    before, during, after = outcomes_of(run, "dying")
    assert (before.seconds is not None, during.seconds, after) == (True, None, None)
    assert "last words" in run.backend.collect(run.jobs["dying"]).text


@on(BATCH)
def test_a_new_driver_finds_jobs_by_their_tokens_alone(run):
    run.backend.close()
    ended, running = run.jobs["mixed"], run.jobs["bystander"]
    found = run.new_backend().query([replace(job, job_id="") for job in (ended, running)])
    assert [
        (s.state, s.job_id, s.exit_code) for s in (found[ended.token], found[running.token])
    ] == [
        (JobState.ENDED, ended.job_id, 60),
        (JobState.RUNNING, running.job_id, None),
    ]


@on(IN_PROCESSES)
def test_a_cancelled_job_writes_no_more_once_ended_and_others_go_on(run):
    unwanted, bystander = run.jobs["unwanted"], run.jobs["bystander"]
    wait_for(run.backend, [unwanted, bystander], JobState.RUNNING)
    run.backend.cancel([unwanted, run.jobs["good"]])
    [status] = wait_for(run.backend, [unwanted])

    assert not run.writers["unwanted"].is_alive()
    run.writers["unwanted"].wait_for_end()
    assert status.exit_code != 0
    assert "writing" in run.backend.collect(unwanted).text
    assert run.writers["bystander"].is_alive()
    assert run.backend.query([bystander])[bystander.token].state is JobState.RUNNING


@on(ALL)
def test_a_released_job_keeps_its_log(run):
    log = run.backend.collect(run.jobs["released"])
    run.backend.release([run.jobs["released"]])
    assert "kept" in Path(log.location).read_text()
    assert not list(run.production.workspace.data.rglob(run.jobs["released"].token))
