"""What the options of a built-in task mean for the steps of its run."""

import luigi
import pytest

from FLAF.AnaProd.tasks import AnaTupleFileTask, AnaTupleMergeTask, InputFileTask
from FLAF.engine.runner.driver import Run
from FLAF.engine.runner.shell import Shell

ERA = "Run2_2018"


@pytest.fixture
def task(dimuon, monkeypatch):
    monkeypatch.setenv("ANALYSIS_PATH", str(dimuon.root))
    usual = {"era": (ERA,), "version": "v1", "workflow": "htcondor"}
    return lambda kind=AnaTupleMergeTask, **options: kind(**usual | options)


def test_no_poll_holds_for_the_task_named_and_the_runtime_for_all(task):
    assignment = task(no_poll=True, max_runtime=7200.0).assignment(read_only=True)
    steps = ("AnaTupleFileTask", "AnaTupleMergeTask")
    policies = [assignment.setup(step, ERA).policy for step in steps]
    assert [(p.poll, p.max_runtime) for p in policies] == [(True, 7200), (False, 7200)]
    assert assignment.options.parallel_jobs == 2000


@pytest.mark.parametrize(
    ("options", "probes"),
    [({}, 5), ({"test": 10}, 0), ({"tasks_per_job": 2}, 0), ({"workflow": "local"}, 0)],
)
def test_only_a_full_production_that_is_packed_by_cost_is_probed(task, options, probes):
    units = task(AnaTupleFileTask, **options).assignment(read_only=True).units
    assert sum(name.step == "AnaTupleCostProbeTask" for name in units) == probes


def test_two_tasks_of_one_command_take_turns_only_if_they_share_an_era(task):
    both, one, other = (
        task(era=eras).process_resources().keys()
        for eras in ((ERA, "Run3_2022"), (ERA,), ("Run3_2022",))
    )
    assert both & one and both & other and not one & other


@pytest.mark.parametrize("moment", [(Run, "_has_work"), (Shell, "dispatch")])
def test_ctrl_c_starts_no_further_task_of_the_command(task, monkeypatch, moment):
    started = []

    def interrupted(*_):
        started.append(None)
        raise KeyboardInterrupt

    monkeypatch.setattr(*moment, interrupted)
    tasks = [task(InputFileTask, era=(era,)) for era in (ERA, "Run3_2022")]
    assert not luigi.build(tasks, local_scheduler=True, log_level="CRITICAL")
    assert len(started) == 1
