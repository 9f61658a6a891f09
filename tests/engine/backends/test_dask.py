"""The Dask back end on real clusters, beyond the common contract."""

import json
import os
import re
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import psutil
import pytest

from FLAF.config.era import load_era
from FLAF.engine.backends.contract import BackendUnavailable, SubmissionPostponed
from FLAF.engine.backends.dask.backend import DaskBackend
from FLAF.engine.backends.dask.clusters import DaskSite, NamedCluster, open_client
from FLAF.engine.backends.slurm.site import SlurmSite
from FLAF.engine.core.jobs import Cause, JobState
from FLAF.engine.runner.worker import run_logged
from FLAF.errors import ConfigError, UsageError
from tests.engine.backends.batch.production import WRITE, Production, submit, wait_for, wait_until
from tests.engine.backends.writers import (
    CHECKOUT,
    REPORT,
    Writer,
    doomed_driver,
    output_of,
    process_of,
)

dask = pytest.importorskip("dask", reason="the dask extra is not installed")
distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")

LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
DRIVER = """
from FLAF.engine.backends.dask.backend import DaskBackend
from FLAF.engine.backends.dask.clusters import open_client
from FLAF.engine.backends.dask.clusters import DaskSite
connect = partial(open_client, DaskSite(scheduler={!r}), 1)
backend = DaskBackend(workspace, run_logged, wake, connect)
"""


@pytest.fixture(scope="module")
def cluster():
    """As a site would run one: a worker process with two threads, restarted if it dies."""
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, scheduler_kwargs={"dashboard": False}, **LOOPBACK
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster.scheduler_address, set_as_default=False) as client:
        yield client


@pytest.fixture
def production(tmp_path, monkeypatch):
    production = Production(tmp_path / "analysis")
    monkeypatch.syspath_prepend(production.packages)
    return production


@pytest.fixture
def backend_on(production, request):
    """Takes a client or a `dask:` section."""

    def make(where, workers=1, **options):
        connect = partial(nullcontext, where)
        if isinstance(where, DaskSite):
            connect = partial(open_client, where, workers)
        backend = DaskBackend(production.workspace, run_logged, lambda: None, connect, **options)
        request.addfinalizer(backend.close)
        return backend

    return make


def test_two_runs_on_one_client_share_no_result_and_no_process(
    client, production, backend_on, tmp_path
):
    count = tmp_path / "count"
    code = f"print(os.getpid(), file=open({str(count)!r}, 'a'), flush=True); 1 / 0"
    request = production.request(code)
    first, second = backend_on(client), backend_on(client)
    # The first run has not fetched its result, so the scheduler still holds it.
    submit(first, request)
    wait_until(lambda: any(client.who_has().values()))
    assert wait_for(second, submit(second, request))[0].exit_code == 60
    assert len(set(count.read_text().split())) == 2


def test_jobs_whose_names_sanitise_alike_all_run(client, production, backend_on):
    backend, requests = backend_on(client), []
    for name in ("fit a", "fit_a", "fit-a", "fit.a"):
        request = production.request(f"context.output().write_text({name!r})")
        requests.append(replace(request, job=replace(request.job, step=name, token=name)))
    wait_for(backend, submit(backend, *requests))
    assert [output_of(r).read_text() for r in requests] == ["fit a", "fit_a", "fit-a", "fit.a"]


def test_jobs_at_once_have_a_process_each_and_later_ones_reuse_them(
    client, production, backend_on, tmp_path
):
    backend, meeting = backend_on(client), tmp_path / "meeting"
    meeting.mkdir()
    meet = f"""
pathlib.Path({str(meeting)!r}, str(os.getpid())).touch()
while len(os.listdir({str(meeting)!r})) < 2:
    time.sleep(0.02)
{REPORT}
"""
    requests = [production.request(meet) for _ in range(5)]
    wait_for(backend, submit(backend, *requests))
    [worker] = client.run(os.getpid).values()
    processes = {process_of(request) for request in requests}
    assert [parent for _, parent in processes] == [worker, worker]
    backend.close()
    assert not any(psutil.pid_exists(pid) for pid, _ in processes)


def test_each_job_can_have_a_new_process(client, production, backend_on):
    backend = backend_on(client, reuse=False)
    requests = [production.request(REPORT) for _ in range(2)]
    for request in requests:
        wait_for(backend, submit(backend, request))
    assert process_of(requests[0]) != process_of(requests[1])


@pytest.mark.parametrize("sent", [False, True])
def test_a_failed_submit_ends_that_job_alone(client, production, backend_on, monkeypatch, sent):
    backend, real, calls = backend_on(client), client.submit, []

    def failing_once(*arguments, **options):
        calls.append(options["key"])
        if len(calls) != 2:
            return real(*arguments, **options)
        if sent:
            real(*arguments, **options)
        raise OSError("stream is closed")

    monkeypatch.setattr(client, "submit", failing_once)
    requests = [production.request(code) for code in (WRITE, f"time.sleep(300); {WRITE}", WRITE)]
    jobs = submit(backend, *requests)
    statuses = wait_for(backend, jobs)
    assert [status.exit_code for status in statuses] == [0, None, 0]
    assert statuses[1].reason == "Dask did not take the job: OSError: stream is closed"
    wait_until(
        lambda: not any(client.run(lambda dask_worker: len(dask_worker.active_keys)).values())
    )
    assert wait_for(backend, jobs) == statuses


def test_a_failed_gather_ends_the_job_once_and_for_all(
    cluster, client, production, backend_on, monkeypatch
):
    backend = backend_on(client)

    def broken(*_, **__):
        raise OSError("stream is closed")

    with monkeypatch.context() as patch:
        patch.setattr(distributed.Future, "result", broken)
        jobs = submit(backend, production.request(), production.request())
        statuses = wait_for(backend, jobs)
    assert {(s.exit_code, s.reason) for s in statuses} == {
        (None, "Dask lost the job: OSError: stream is closed")
    }
    assert wait_for(backend, jobs) == statuses
    wait_until(lambda: not cluster.scheduler.tasks)


def test_a_job_is_not_ended_while_it_cannot_be_stopped(
    client, production, backend_on, monkeypatch, tmp_path
):
    backend, writer = backend_on(client), Writer(tmp_path)
    [job] = submit(backend, production.request(writer.code))
    writer.wait_for_start()

    def broken(*_, **__):
        raise OSError("stream is closed")

    with monkeypatch.context() as patch:
        patch.setattr(client, "run", broken)
        for ask in (backend.cancel, backend.query):
            with pytest.raises(BackendUnavailable, match="did not stop the jobs"):
                ask([job])
    wait_for(backend, [job])
    assert not writer.is_alive()


def test_an_abandoned_run_releases_its_futures_and_no_others(
    cluster, client, production, backend_on, tmp_path
):
    own = client.submit(abs, -3)
    backend, writers = backend_on(client), [Writer(tmp_path, name) for name in "abc"]
    submit(backend, production.request())
    wait_until(lambda: sum(map(bool, client.who_has().values())) == 2)
    jobs = submit(backend, *(production.request(writer.code) for writer in writers))
    wait_until(lambda: sum(bool(writer.starts()) for writer in writers) == 2)

    def states():
        return sorted(status.state for status in backend.query(jobs).values())

    wait_until(lambda: states() == [JobState.IDLE, JobState.RUNNING, JobState.RUNNING])
    backend.close()

    assert [writer.is_alive() for writer in writers if writer.starts()] == [False, False]
    wait_until(lambda: set(cluster.scheduler.tasks) == set(client.futures) == {own.key})
    assert own.result() == 3
    assert sum(bool(writer.starts()) for writer in writers) == 2


def test_a_killed_worker_takes_its_job_along_and_the_next_one_runs_it(
    client, production, backend_on, tmp_path
):
    backend, writer, second_time = backend_on(client), Writer(tmp_path), tmp_path / "again"
    code = f"if not os.path.exists({str(second_time)!r}): exec({writer.code!r})\n{WRITE}"
    request = production.request(code)
    jobs = submit(backend, request)
    writer.wait_for_start()
    second_time.touch()
    [worker] = client.run(os.getpid).values()
    os.kill(worker, 9)
    assert wait_for(backend, jobs)[0].exit_code == 0
    assert output_of(request).read_text() == "made"
    writer.wait_for_end()


@pytest.mark.parametrize("local", [True, False], ids=["own cluster", "running scheduler"])
def test_jobs_die_with_a_driver_that_is_killed(cluster, tmp_path, local):
    with doomed_driver(tmp_path, DRIVER.format(None if local else cluster.scheduler_address)) as w:
        pass
    w.wait_for_end()
    assert len(w.starts()) == 1


def test_a_lost_scheduler_ends_its_jobs_and_is_waited_for(production, backend_on, tmp_path):
    writer = Writer(tmp_path)
    small = partial(distributed.LocalCluster, n_workers=1, processes=False, **LOOPBACK)
    with dask.config.set({"distributed.comm.timeouts.connect": "2s"}):
        with small(scheduler_kwargs={"dashboard": False}) as first:
            address, port = first.scheduler_address, first.scheduler.port
            backend = backend_on(DaskSite(scheduler=address))
            jobs = submit(backend, production.request(writer.code))
            writer.wait_for_start()
        assert wait_for(backend, jobs)[0].exit_code is None
        writer.wait_for_end()
        with pytest.raises(SubmissionPostponed, match="cannot reach"):
            backend.submit([production.request()])
        # With no sign that it ever ran, the address is more likely wrong.
        with pytest.raises(ConfigError, match=rf"dask\.scheduler: cannot reach {address}"):
            backend_on(DaskSite(scheduler=address)).submit([production.request()])
        with small(scheduler_port=port, scheduler_kwargs={"dashboard": False}):
            assert wait_for(backend, submit(backend, production.request()))[0].exit_code == 0
            backend.close()


@pytest.mark.parametrize(("worker_wait", "cause"), [(0, Cause.REFUSED), (3600, None)])
def test_a_job_on_a_cluster_without_workers_says_so_and_runs_when_one_comes(
    production, backend_on, monkeypatch, worker_wait, cause
):
    monkeypatch.setattr("FLAF.engine.backends.dask.backend.WORKER_CHECK_SECONDS", 0)
    options = {"processes": False} | LOOPBACK
    with distributed.LocalCluster(n_workers=0, **options) as empty, empty.get_client() as client:
        backend = backend_on(client, worker_wait=worker_wait)
        jobs = submit(backend, production.request())
        [status] = backend.query(jobs).values()
        assert (status.state, status.cause) == (JobState.IDLE, cause)
        assert "has no workers" in status.reason
        empty.scale(1)
        assert wait_for(backend, jobs)[0].exit_code == 0
        backend.close()


def test_the_default_cluster_is_on_loopback_and_closed_to_other_users():
    def listening():
        found = psutil.Process().net_connections("tcp")
        return {socket.laddr for socket in found if socket.status == psutil.CONN_LISTEN}

    before = listening()
    with open_client(DaskSite(), 3) as client:
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
        assert list(client.nthreads().values()) == [3]
        assert client.cluster.scheduler.http_application.applications == []
        with pytest.raises(OSError):
            plain = client.scheduler.address.replace("tls://", "tcp://")
            distributed.Client(plain, timeout=0.5, set_as_default=False)
    assert listening() == before


def test_a_missing_extra_gives_its_install_command(production, backend_on, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UsageError, match=r'needs the package distributed.*install ".\[dask\]"'):
        backend_on(DaskSite()).submit([production.request()])


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"scheduler": "tcp://127.0.0.1:1", "cluster": "farm"}, "not both"),
        ({"cluster": "farn"}, "Did you mean 'farm'"),
    ],
)
def test_an_unclear_section_is_refused(section, message):
    with pytest.raises(ValueError, match=message):
        DaskSite(**section, clusters={"farm": NamedCluster("slurm")})


def test_the_back_end_is_imported_without_dask_or_numpy():
    code = (
        "import sys; from FLAF.engine.backends.dask import backend, clusters; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"dask", "distributed", "numpy"} & set(modules)


def on_slurm(dimuon, slurm, **options):
    options = {"cores": 1, "memory": "2GB", "scheduler_options": {"host": "127.0.0.1"}, **options}
    section = {"cluster": "farm", "clusters": {"farm": {"type": "slurm", "options": options}}}
    dimuon.append("config/user_custom.yaml", f"dask: {json.dumps(section)}")
    dimuon.prefix, dimuon.env = slurm.prefix, {"HOME": str(dimuon.root.parent)}


def test_dimuon_gives_the_expected_histograms(dimuon):
    dimuon.law("HistMergerTask", "--workflow", "dask", "--workers", "2")
    dimuon.assert_expected_histograms()
    assert list(dimuon.root.glob("data/v1/HistMergerTask/*/dask_jobs.json"))


def test_a_named_cluster_runs_jobs_on_the_batch_system_and_ends_with_the_driver(dimuon, slurm):
    on_slurm(dimuon, slurm, job_name="named-farm", worker_extra_args=["--host", "127.0.0.1"])
    dimuon.law("AnaTupleFileTask", "--workflow", "dask", "--branches", "0", era="Run2_2018")
    assert len(list(dimuon.root.glob("output/v1/AnaTuples_split/*/*/*.root"))) == 1
    assert "named-farm" in slurm.run("squeue", "--states=all", "--format=%j")
    wait_until(lambda: not slurm.queue())


def test_a_named_cluster_that_the_batch_system_refuses_stops_the_run(dimuon, slurm):
    on_slurm(dimuon, slurm, queue="nowhere")
    output = dimuon.law("AnaTupleFileTask", "--workflow", "dask", era="Run2_2018", fails=True)
    assert "dask.clusters.farm cannot start" in output
    assert "Invalid partition" in output


def test_the_manuals_examples_are_valid_sections(dimuon):
    page = "".join((CHECKOUT / "docs" / name).read_text() for name in ("slurm.md", "dask.md"))
    sections = []
    for example in re.findall(r"```yaml\n(.*?)```", page, re.S):
        dimuon.write("config/user_custom.yaml", example)
        key = example.partition(":")[0]
        schema = {"dask": DaskSite, "slurm": SlurmSite}[key]
        sections.append(load_era(dimuon.root, "Run2_2018").section(key, schema))
    slurm, running, named = sections
    assert (slurm.max_hours, slurm.options["no-requeue"]) == (12, True)
    assert running.scheduler == "tls://dask.example.org:8786"
    assert named.clusters[named.cluster].options["walltime"] == "08:00:00"
