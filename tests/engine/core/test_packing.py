from dataclasses import replace
from math import ceil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.campaign import PACKED, campaign, exact_costs, pack
from FLAF.engine.core.cost import Basis, CostEstimate, CostModel
from FLAF.engine.core.graph import UnitId
from FLAF.engine.core.jobs import Attempt, ProbeResult
from FLAF.engine.core.packing import ReadyUnits, memory_limit, runtime_limit
from FLAF.engine.core.policy import HOUR, StepPolicy
from tests.simulation.seeds import unit

POLICY = StepPolicy("batch", batch=True, target=100)


def files(*sizes, dataset="d", era="A", revision=1):
    return [unit("tuple", era, dataset, n, size=s, revision=revision) for n, s in enumerate(sizes)]


def one_second_each():
    costs = CostModel()
    costs.finished(files(10)[0], 10)
    return costs


def queue(units, policy=POLICY, costs=None):
    ready = ReadyUnits(policy, costs or one_second_each())
    for each in units:
        ready.add(each)
    return ready


def sizes(groups):
    return [[each.size for each in group] for group in groups]


def test_the_largest_go_first_and_an_oversized_file_goes_alone():
    groups = queue(files(10, 60, 250, 50, 40, 30)).take(9, partly_filled=True)
    assert sizes(groups) == [[250], [60, 40], [50, 30, 10]]


@given(st.lists(st.integers(1, 150), min_size=1, max_size=60), st.integers(1, 8))
def test_every_unit_is_packed_once_within_the_limits(values, most):
    units = files(*values)
    groups = queue(units, replace(POLICY, max_units=most)).take(99, partly_filled=True)
    assert sorted(u.id for group in groups for u in group) == sorted(u.id for u in units)
    assert all(len(g) <= most and (len(g) == 1 or sum(g) <= 100) for g in sizes(groups))


def test_exact_costs_come_within_five_percent_of_the_lower_bound():
    units, rates = campaign(2000)
    seconds = sum(PACKED.overhead + rates[u.id.dataset] * u.size for u in units)
    assert len(pack(units, exact_costs(units, rates))) <= 1.05 * ceil(seconds / PACKED.target)


def test_a_job_that_could_still_fill_is_held_back():
    ready = queue(files(60, 40, 30))
    assert sizes(ready.take(9, partly_filled=False)) == [[60, 40]]
    assert sizes(ready.take(9, partly_filled=True)) == [[30]]


def test_the_less_an_estimate_is_known_the_fewer_units_share_a_job():
    units = [unit("tuple", "A", "d", n, size=10, guess=1.0) for n in range(30)]
    probed = CostModel()
    probed.calibrate(UnitId("probe", "A", "d"), ProbeResult("tuple", units[0].recipe.digest, 1.0))
    first_job = [
        len(queue(units, costs=costs).take(1, partly_filled=True)[0])
        for costs in (one_second_each(), probed, CostModel())
    ]
    assert first_job == [10, 8, 3]


def test_what_is_left_is_packed_from_all_that_was_measured_so_far():
    costs, units = one_second_each(), files(*[10] * 30)
    ready = queue(units, costs=costs)
    assert len(ready.take(1, partly_filled=True)[0]) == 10
    costs.finished(units[0], 90)  # now 100 s for 20 events
    assert len(ready.take(1, partly_filled=True)[0]) == 2


def test_fixed_chunks_keep_the_order_and_ignore_cost():
    groups = queue(files(1, 500, 3, 4, 5), replace(POLICY, tasks_per_job=2)).take(
        9, partly_filled=True
    )
    assert sizes(groups) == [[1, 500], [3, 4], [5]]


def test_local_units_share_a_job_only_once_they_are_known_to_be_quick():
    local = StepPolicy("local", target=100)
    units = [unit("tuple", "A", "d", n, guess=1e-6) for n in range(8)]
    assert len(queue(units, local, CostModel()).take(9, partly_filled=True)) == 8
    assert len(queue(units, local).take(1, partly_filled=True, workers=2)[0]) == 4


def test_the_cost_is_overhead_plus_rate_times_events():
    costs = CostModel()
    costs.finished(files(1000)[0], 110)
    estimate = costs.estimate(files(5000)[0], replace(POLICY, overhead=10))
    assert estimate == (pytest.approx(510), Basis.MEASURED)


def test_a_measurement_holds_for_its_era_dataset_and_code_alone():
    costs = one_second_each()
    assert costs.estimate(files(7, era="B")[0], POLICY) == (700, Basis.GUESSED)
    assert costs.estimate(files(7, dataset="other")[0], POLICY) == (7, Basis.GUESSED)
    assert costs.estimate(files(7, revision=2)[0], POLICY) == (7, Basis.GUESSED)
    costs.finished(files(10, revision=2)[0], 50)
    assert costs.estimate(files(7, revision=2)[0], POLICY) == (35, Basis.MEASURED)


def test_a_unit_that_timed_out_gives_a_lower_bound_for_itself_and_its_dataset():
    costs, (slow, other) = CostModel(), files(10, 20)
    costs.timed_out(slow, 5000)
    assert costs.estimate(slow, POLICY) == (5000, Basis.AT_LEAST)
    assert costs.estimate(other, POLICY) == (10_000, Basis.GUESSED)


def runtime(seconds, basis=Basis.MEASURED, failures=0, first=0.0, **policy):
    attempt = Attempt("", failures, 0, first)
    return runtime_limit([(CostEstimate(seconds, basis), attempt)], replace(POLICY, **policy))


def test_a_job_gets_its_estimate_times_the_safety_factor_and_at_least_an_hour():
    assert [runtime(60), runtime(10 * HOUR)] == [HOUR, 25 * HOUR]


def test_max_runtime_is_passed_only_for_a_unit_known_to_need_more():
    assert runtime(10, max_runtime=100) == 100
    assert runtime(1000, Basis.GUESSED, max_runtime=100) == 100
    assert runtime(1000, max_runtime=100) == 2500


def test_retries_get_more_runtime_up_to_the_largest_factor():
    limits = [runtime(1, failures=n, first=100, max_runtime=100) for n in (1, 2, 3, 9)]
    assert limits == [150, 225, 300, 300]
    assert runtime(1e6, Basis.AT_LEAST, failures=1, first=100, max_runtime=100) == 300


def test_memory_grows_where_it_is_configured_or_was_the_cause():
    configured = replace(POLICY, memory_mb=1000)
    assert [memory_limit([Attempt("", n)], configured) for n in (0, 1, 99)] == [1000, 1250, 3000]
    assert memory_limit([Attempt("", 2, 0)], POLICY) is None
    assert memory_limit([Attempt("", 2, 1)], POLICY) == 2500
    assert [memory_limit([Attempt("", n, n)], POLICY, 8000) for n in (0, 1)] == [None, 10_000]


def test_fixed_chunks_do_not_escalate():
    assert runtime(1, failures=2, first=100, max_runtime=100, tasks_per_job=2) == 100
    assert memory_limit([Attempt("", 2, 2)], replace(POLICY, tasks_per_job=2)) is None


def test_an_unmeasured_step_is_guessed_from_the_step_that_it_follows():
    merge = unit("merge", "A", "d", 0, size=1000)
    merge.recipe = replace(merge.recipe, guess=0.001, share_of=("tuple", 0.4))
    costs = one_second_each()
    assert CostModel().estimate(merge, POLICY).seconds == pytest.approx(1)
    assert costs.estimate(merge, POLICY) == (pytest.approx(400), Basis.GUESSED)
    costs.finished(merge, 20)
    assert costs.estimate(merge, POLICY) == (pytest.approx(20), Basis.MEASURED)
