from FLAF.engine.core.graph import UnitId
from FLAF.engine.records.history import JobRecord, UnitRecord
from FLAF.report.timing import Bar, accuracies, timeline

STAGE = ("Step", "Era")
DAY = 86400


def job(submitted, ended, *units, estimate=1.0):
    """Each unit is (start, seconds, result)."""
    records = {
        UnitId(*STAGE, key=str(n)): UnitRecord("f", result, "", start, seconds)
        for n, (start, seconds, result) in enumerate(units)
    }
    return JobRecord("t", "local", "1", estimate, 9, None, submitted, ended, 0, "", records)


def test_a_lane_tells_waiting_from_running_and_marks_failures():
    jobs = [job(0, 200, (100, 100, "done")), job(0, 300, (150, 150, "exception"))]
    (lane,) = timeline({STAGE: jobs}).lanes
    assert lane.in_jobs == [Bar(0, 200, 2), Bar(200, 99, 1)]
    assert lane.running == [Bar(100, 50, 1), Bar(150, 50, 2), Bar(200, 99, 1)]
    assert (lane.failed, lane.seconds) == ([Bar(299, 1, 1)], 300)


def test_a_week_without_jobs_does_not_squeeze_the_work():
    found = timeline({STAGE: [job(0, 98), job(7 * DAY, 7 * DAY + 196)]})
    assert found.periods == [(0, 98, 0, 98), (7 * DAY, 7 * DAY + 196, 104, 196)]
    assert found.lanes[0].in_jobs == [Bar(0, 98, 1), Bar(104, 195, 1)]


def test_a_job_of_no_length_on_a_clock_that_is_behind_is_still_drawn():
    (lane,) = timeline({STAGE: [job(50, 40, (30, 0, "done"))]}).lanes
    assert lane.in_jobs == lane.running == [Bar(0, 1, 1)]


def test_only_jobs_that_made_all_their_units_are_compared_with_their_prediction():
    jobs = [
        job(0, 999, (0, 4, "done"), (4, 6, "done"), estimate=1),
        job(0, 999, (0, 100, "done"), estimate=50),
        job(0, 999, (0, 1, "done"), estimate=1),
        job(0, 999, (0, 7, "done"), (7, 1, "exception")),
        job(0, 999, (None, None, "done")),
    ]
    (found,) = accuracies({STAGE: jobs})
    assert (found.jobs, found.predicted, found.actual, found.median_ratio) == (3, 52, 111, 2)
    assert (found.decades, found.cells) == ((0, 2), {(0, 20): 1, (34, 40): 1, (0, 0): 1})
