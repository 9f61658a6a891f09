from collections import Counter

import pytest

from FLAF.Analysis.tasks import AnalysisTask
from FLAF.errors import UsageError
from tests.services.demo import ERAS


@pytest.fixture
def task(demo, monkeypatch):
    monkeypatch.setenv("ANALYSIS_PATH", str(demo.root))
    return lambda **options: AnalysisTask(era=ERAS, version="demo", **options)


def steps(task):
    return Counter(unit.id.step for unit in task.units(task.plan).values())


def test_it_stands_for_plots_tables_limits_and_declared_steps(task):
    assert steps(task()) == {
        "HistPlotTask": 12,
        "YieldTableTask": 3,
        "LimitTask": 2,
        "FitTask": 2,
        "significance": 2,
    }


@pytest.mark.parametrize("options", [{"process": ("DY",)}, {"customisations": "statistics={}"}])
def test_it_has_no_limit_without_a_whole_statistical_model(task, options):
    assert set(steps(task(**options))) == {"HistPlotTask", "YieldTableTask", "significance"}


def test_options_of_the_requested_task_reach_its_last_steps_only(task):
    asked = task(workflow="htcondor", tasks_per_job=5)
    for step, chunk in {"LimitTask": 5, "significance": 5, "AnaTupleFileTask": None}.items():
        options = asked.options_of(asked.plan, step)
        assert (options.workflow, options.tasks_per_job) == ("htcondor", chunk)


def test_branch_numbers_are_refused(task):
    with pytest.raises(UsageError, match="one of HistPlotTask"):
        steps(task(branches=((0, 2),)))
