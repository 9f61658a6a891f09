"""Whole runs of the real driver, on a few text files in this process."""

from contextlib import nullcontext
from pathlib import Path

import pytest

from FLAF.engine.backends.local import SequentialBackend
from FLAF.engine.core.graph import Place, Recipe, Unit, UnitId
from FLAF.engine.core.jobs import Attempt, Job
from FLAF.engine.core.machine.state import Phase
from FLAF.engine.core.policy import StepPolicy, Timeouts
from FLAF.engine.records.jobfiles import read_jobs, write_jobs
from FLAF.engine.records.lease import Lease
from FLAF.engine.records.listings import ListingCache
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.runner import shell
from FLAF.engine.runner.assignment import Assignment, RunOptions, RunRecords, StepSetup
from FLAF.engine.runner.display import Display
from FLAF.engine.runner.driver import Run
from FLAF.engine.runner.summaries import conclude
from FLAF.engine.runner.worker import run_logged
from FLAF.engine.storage.local import LocalStorage
from FLAF.errors import InputError, RunStopped, StorageUnavailable
from FLAF.registry.options import JobOptions


def write(context, settings):
    if Path(context.item).exists():
        raise InputError("It is broken.")
    read = [source.fetch(out).read_text() for source in context.inputs for out in source.outputs]
    context.output().write_text("".join(read) + context.unit.step)


class Bench:
    def __init__(self, root):
        self.root, self.store = root, Place((str(root),), "out")

    def unit(self, step, needs=(), key=""):
        output = self.store.join(f"{step}{key}.txt")
        name, flag = UnitId(step, "A", "", key), str(self.root / f"{step}{key}.broken")
        return Unit(name, Recipe(f"{__name__}:write", 1), (output,), needs, flag, str(name))

    def merged_part(self):
        """An intermediate, and the unit that uses it up."""
        part = self.unit("part")
        merge = self.unit("merge", [part])
        part.intermediates, part.consumers = part.outputs, lambda: [merge]
        return part, merge

    def sabotage(self, unit):
        Path(unit.item).touch()

    def run(self, *targets, backend="local", **options):
        workspace = Workspace(self.root, "v1")
        policy = StepPolicy(backend, batch=backend != "local", tasks_per_job=1)
        setup = StepSetup(policy, JobOptions(), self.store)
        assignment = Assignment(
            RunRecords(workspace),
            targets,
            lambda *_: setup,
            lambda _, wake: SequentialBackend(workspace, run_logged, wake),
            RunOptions(**options),
        )
        run = Run(lambda: assignment, Display)
        list(run)
        return run

    def files(self):
        return sorted(path.stem for path in (self.root / "out").glob("*.txt"))


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_a_deleted_intermediate_that_cannot_be_remade_blocks_its_reader(bench):
    part, merge = bench.merged_part()
    bench.run(merge, dispose=frozenset({"part"}))
    bench.sabotage(part)
    run = bench.run(bench.unit("reader", [part]))
    assert [work.phase for work in run.works.values()] == [Phase.FAILED, Phase.BLOCKED]
    assert bench.files() == ["merge"]


def test_storage_that_will_not_delete_an_intermediate_stops_nothing(bench, monkeypatch, capsys):
    def silent(*_):
        raise StorageUnavailable("No answer.")

    _, merge = bench.merged_part()
    last = bench.unit("last", [merge])
    with monkeypatch.context() as patch:
        patch.setattr(LocalStorage, "remove", silent)
        bench.run(last, dispose=frozenset({"part"}))
    assert bench.files() == ["last", "merge", "part"] and "No answer." in capsys.readouterr().out
    bench.run(last, dispose=frozenset({"part"}))
    assert bench.files() == ["last", "merge"]


def test_a_run_that_a_failure_cut_short_is_no_success(bench):
    probe, first, second = bench.unit("probe"), bench.unit("file", key="1"), bench.unit("file")
    first.after = [probe]
    bench.sabotage(probe)
    with pytest.raises(RunStopped, match="It is broken"):
        conclude(bench.run(first, second, keep_going=False))
    assert bench.files() == []
    assert "Done: 2 units" in conclude(bench.run(first, second))


@pytest.mark.parametrize("limit", [1800, 0])
def test_a_batch_run_waits_for_an_analysis_folder_that_is_out_of_reach(bench, monkeypatch, limit):
    refusals = [StorageUnavailable("Permission denied.")] * 2

    def after_a_while(*arguments, **options):
        if refusals:
            raise refusals.pop()
        write_jobs(*arguments, **options)

    monkeypatch.setattr(shell, "write_jobs", after_a_while)
    timeouts = Timeouts(first_poll=0, poll_interval=0, outage_limit=limit)
    with nullcontext() if limit else pytest.raises(StorageUnavailable):
        bench.run(bench.unit("file"), backend="htcondor", timeouts=timeouts)
    assert bench.files() == ["file"] * bool(limit)


def test_an_output_that_appears_while_the_run_starts_is_not_made_again(bench, monkeypatch):
    unit, take = bench.unit("file"), Lease.__enter__

    def after_another_driver(lease):
        monkeypatch.undo()
        bench.run(unit)
        return take(lease)

    monkeypatch.setattr(Lease, "__enter__", after_another_driver)
    assert not bench.run(unit).works and bench.files() == ["file"]


def test_the_jobs_of_another_selection_stay_in_the_job_file(bench):
    theirs, workspace = bench.unit("file", key="1"), Workspace(bench.root, "v1")
    job = Job("t", "htcondor", "file", "A", {theirs.id: Attempt("f")}, "0To1", 1, 1, None, 0, "7.0")
    write_jobs(workspace, "file", "A", "htcondor", [job], sync=False)
    bench.run(bench.unit("file"), backend="htcondor", timeouts=Timeouts(0, 0))
    assert [vars(kept) for kept in read_jobs(workspace)] == [vars(job)]


@pytest.mark.parametrize(
    ("limits", "passes"),
    [
        ({"tolerance": 0.25}, True),
        ({"tolerance": 0.2}, False),
        ({"acceptance": 3}, True),
        ({"acceptance": 0.8}, False),
    ],
)
def test_one_failure_in_four_is_excused_as_a_share_or_a_number(bench, limits, passes):
    units = [bench.unit("file", key=str(n)) for n in range(4)]
    bench.sabotage(units[0])
    run = bench.run(*units)
    with nullcontext() if passes else pytest.raises(RunStopped):
        assert "tolerated" in conclude(run, **limits)


def test_a_store_that_cannot_be_written_stops_the_run_before_any_job(bench):
    (bench.root / "out").touch()
    with pytest.raises(RunStopped, match="out is not a folder"):
        bench.run(bench.unit("file"))
    assert not list(bench.root.rglob("stdall_*"))


def test_all_that_a_failure_blocks_takes_one_line(bench):
    files = [bench.unit("file", key=key) for key in "12"]
    merges = [bench.unit("merge", [file], file.id.key) for file in files]
    for file in files:
        bench.sabotage(file)
    with pytest.raises(RunStopped) as stop:
        conclude(bench.run(bench.unit("plot", merges)))
    (line,) = (line for line in str(stop.value).splitlines() if line.startswith("Blocked"))
    assert line == "Blocked: merge A 1 and 2 more, by file A 1 and 1 more"


def test_outputs_that_another_folder_made_are_replaced_only_on_request(tmp_path):
    theirs, mine = Bench(tmp_path / "theirs"), Bench(tmp_path / "mine")
    mine.store = theirs.store
    theirs.run(made := theirs.unit("tuple"))
    other = mine.unit("tuple")
    other.fingerprint = "0" * 16
    with pytest.raises(RunStopped, match="may be someone else's"):
        mine.run(other)
    assert ListingCache().verdict(made).done
    mine.run(other, redo_stale=True)
    assert ListingCache().verdict(other).done


def test_accepting_is_not_advised_where_it_would_be_refused(bench):
    bench.run(bench.unit("merge", [bench.unit("part")]))
    part = bench.unit("part")
    part.fingerprint = "0" * 16
    bench.run(part)
    with pytest.raises(RunStopped, match="They cannot be accepted"):
        bench.run(bench.unit("merge", [part]), stale_limit_hours=-1)
