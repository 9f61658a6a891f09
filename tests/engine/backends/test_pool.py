"""What the process pool does beyond the common contract."""

import os

import pytest

from FLAF.engine.backends.pool import PoolBackend
from FLAF.engine.runner.worker import run_logged
from tests.engine.backends.batch.production import Production, submit, wait_for, wait_until
from tests.engine.backends.writers import DIE, REPORT, Writer, doomed_driver, output_of, process_of


@pytest.fixture
def production(tmp_path, monkeypatch):
    production = Production(tmp_path / "analysis")
    monkeypatch.syspath_prepend(production.packages)
    return production


@pytest.fixture
def make_pool(production, request):
    def make(**options):
        pool = PoolBackend(production.workspace, run_logged, lambda: None, **options)
        request.addfinalizer(pool.close)
        return pool

    return make


def run_one(pool, request):
    return wait_for(pool, submit(pool, request))[0]


@pytest.mark.parametrize(("reuse", "processes"), [(True, 1), (False, 2)])
def test_a_process_runs_one_job_after_another_unless_told_not_to(
    production, make_pool, reuse, processes
):
    pool = make_pool(reuse=reuse)
    requests = [production.request(f"print('job {word}'); {REPORT}") for word in ("one", "two")]
    for request in requests:
        run_one(pool, request)
    assert len({process_of(request) for request in requests}) == processes
    assert process_of(requests[0])[1] == os.getpid()
    assert ["job two" in pool.collect(r.job).text for r in requests] == [False, True]


def test_jobs_submitted_together_run_at_once(production, make_pool, tmp_path):
    pool, writers = make_pool(), [Writer(tmp_path, name) for name in "ab"]
    submit(pool, *(production.request(writer.code) for writer in writers))
    for writer in writers:
        writer.wait_for_start()
    assert all(writer.is_alive() for writer in writers)
    pool.close()
    for writer in writers:
        writer.wait_for_end()


def test_a_crash_is_named_and_the_next_job_gets_a_new_process(production, make_pool):
    pool = make_pool()
    assert run_one(pool, production.request(DIE)).reason == "Its process died: Killed."
    assert run_one(pool, production.request("os._exit(3)")).exit_code == 3
    assert run_one(pool, production.request()).exit_code == 0


def test_what_a_program_prints_reaches_the_log_and_it_reads_no_terminal(production, make_pool):
    pool = make_pool()
    request = production.request(f"os.system('echo from a program >&2; cat'); {REPORT}")
    assert run_one(pool, request).exit_code == 0
    assert "from a program" in pool.collect(request.job).text


def test_a_job_that_ignores_the_signal_is_killed(production, make_pool, tmp_path):
    pool, writer = make_pool(), Writer(tmp_path)
    request = production.request(f"import signal; signal.signal(15, signal.SIG_IGN)\n{writer.code}")
    jobs = submit(pool, request)
    writer.wait_for_start()
    pool.cancel(jobs)
    wait_for(pool, jobs)
    writer.wait_for_end()
    assert not output_of(request).exists()


def test_a_cancelled_job_leaves_no_scratch_folder(production, make_pool, tmp_path):
    pool, note = make_pool(), tmp_path / "scratch"
    code = f"pathlib.Path({str(note)!r}).write_text(str(context.output().parent)); time.sleep(300)"
    jobs = submit(pool, production.request(code))
    scratch = wait_until(lambda: note.exists() and note.read_text())
    assert os.path.isdir(scratch)
    pool.cancel(jobs)
    wait_for(pool, jobs)
    assert not os.path.exists(scratch)


def test_jobs_die_with_a_driver_that_is_killed(tmp_path):
    code = "from FLAF.engine.backends.pool import *\n"
    code += "backend = PoolBackend(workspace, run_logged, wake)"
    with doomed_driver(tmp_path, code) as writer:
        pass
    writer.wait_for_end()
