"""The suite's checks can fail, and its measurements are of the right process."""

import sys

import numpy as np
import pytest

from benchmarks import workload
from benchmarks.figures import Figure
from benchmarks.scripts.agreement import differing_rows, moved_share
from benchmarks.scripts.query_agreement import differing_share
from benchmarks.timing import BenchmarkError, Command, run


def rows(events):
    return {name: np.array(events, float) for name in workload.TUPLE_COLUMNS}


def test_a_lost_event_and_a_changed_value_each_count_as_a_differing_row():
    theirs = rows([1, 2, 3])
    assert differing_rows(rows([1, 2, 3]), theirs) == 0
    theirs["met__jesUp"][0] += 0.1
    assert differing_rows(rows([1, 2, 3, 4]), theirs) == 0.5


def test_histograms_are_compared_by_what_moved_and_by_their_totals():
    ours = np.array([[4.0, 6.0], [4.0, 6.0]])
    assert moved_share(ours, ours + np.array([1, -1])) == pytest.approx(0.1)
    assert moved_share(ours, ours * np.array([[1], [1.001]])) == np.inf


def test_a_figure_says_whether_it_meets_its_target():
    assert str(Figure("speed", 1.9, at_least=2)).endswith("MISSED")
    assert str(Figure("memory", 400, "MB", at_most=500)).endswith("met")


def test_a_command_gets_one_core_and_its_failure_is_no_timing(tmp_path):
    cores = "import os; print(len(os.sched_getaffinity(0)))"
    assert run(Command([sys.executable, "-c", cores], tmp_path)).output == "1\n"
    with pytest.raises(BenchmarkError, match="ended with 3"):
        run(Command([sys.executable, "-c", "exit(3)"], tmp_path))


def test_a_query_differs_in_the_events_that_are_lost_or_changed():
    theirs = {"event": np.array([1, 2, 3]), "top_pt": np.array([50.0, 60.0, 70.0])}
    assert differing_share(theirs, theirs) == 0
    ours = {"event": np.array([1, 2, 3, 4]), "top_pt": np.array([50.0, 61.0, 70.0, 80.0])}
    assert differing_share(ours, theirs) == 0.5
