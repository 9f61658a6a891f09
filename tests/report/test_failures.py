import io

from FLAF.engine.core.graph import UnitId
from FLAF.engine.core.jobs import Outcome
from FLAF.engine.runner.joblog import write_outcome
from FLAF.report.failures import excerpt

FIRST, SECOND, THIRD = (UnitId("Step", "Era", "Data", key) for key in "abc")


def log_of(*turns):
    """Each turn is a unit, what it printed, and whether it came to an end."""
    log = io.StringIO()
    log.write("starting\n")
    for unit, printed, ended in turns:
        write_outcome(log, unit, Outcome(1.0))
        log.write(printed)
        if ended:
            write_outcome(log, unit, Outcome(1.0, 2.0, events=4711))
    return log.getvalue()


def test_an_excerpt_is_what_the_units_last_turn_printed():
    turns = [
        (FIRST, "evicted\n", False),
        (FIRST, "one\nunfinished", True),
        (SECOND, "two\n", False),
    ]
    assert excerpt(log_of(*turns), FIRST) == "one\nunfinished"
    assert excerpt(log_of(*turns) + "Killed\n", SECOND) == "two\nKilled"


def test_a_unit_that_had_no_turn_gets_the_jobs_last_lines_without_its_event_counts():
    assert excerpt(log_of((FIRST, "one\n", True)) + "Killed", THIRD) == "starting\none\nKilled"
