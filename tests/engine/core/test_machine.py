"""Single behaviours of the driver's state machine, on the simulated site."""

from copy import deepcopy
from dataclasses import replace
from itertools import count as counting
from random import Random

import pytest

from FLAF.engine.core.graph import UnitId, barrier, closure
from FLAF.engine.core.jobs import Cause, JobState
from FLAF.engine.core.machine.state import Phase
from FLAF.engine.core.machine.submission import poll_gap
from FLAF.engine.core.policy import StepPolicy
from tests.simulation.driver import BACKEND, Disk, Driver, Killed
from tests.simulation.seeds import production, unit
from tests.simulation.site import Faults, Site

ONE_EACH = StepPolicy(BACKEND, batch=True, tasks_per_job=1)
PACKED = StepPolicy(BACKEND, batch=True, fill_wait=300)


class Scene:
    def __init__(self, targets, slow=None, broken=()):
        seconds = dict.fromkeys(closure(targets), 100.0) | (slow or {})
        self.targets, self.disk = targets, Disk()
        self.site = Site(Random(0), Faults(), seconds, broken)

    def driver(self, policy=ONE_EACH, cap=100, targets=None):
        return Driver(self.site, self.disk, targets or self.targets, lambda *_: policy, cap)

    def submit_only(self, policy=ONE_EACH, **options):
        return self.driver(replace(policy, poll=False), **options).run()

    def jobs_of(self, step):
        return [ended.job for ended in self.disk.history if ended.job.step == step]

    def faults(self, **faults):
        self.site.faults = Faults(**faults)


def files(count, era="A"):
    return [unit("tuple", era, "x", n) for n in range(count)]


def phases(state):
    return {work.phase for work in state.works.values()}


def test_a_unit_starts_when_its_own_inputs_are_there():
    scene = Scene(production({"A": {"x": 2, "y": 2}}, {}), {UnitId("tuple", "A", "y", "0"): 9000})
    scene.driver().run()
    started = {next(iter(job.units)).dataset: job.submitted_at for job in scene.jobs_of("merge")}
    assert started["x"] < 500 < 9000 < started["y"]


def test_ready_units_wait_a_bounded_time_to_fill_a_job():
    shape = {"A": {"x": 1, "y": 1, "z": 1}}
    scene = Scene(production(shape, {}), {UnitId("tuple", "A", "z", "0"): 9000})
    policies = {"tuple": ONE_EACH, "merge": PACKED, "sum": PACKED}
    Driver(scene.site, scene.disk, scene.targets, lambda step, _: policies[step], 9).run()
    first, second = scene.jobs_of("merge")
    assert [name.dataset for name in sorted(first.units)] == ["x", "y"]
    assert 400 < first.submitted_at < 700 and second.submitted_at > 9000


def test_a_unit_does_not_wait_to_share_a_job_with_one_that_needs_it():
    first = unit("limit", "A", "", 0)
    scene = Scene([unit("limit", "A", "", 1, [first])])
    scene.driver(PACKED).run()
    assert scene.jobs_of("limit")[0].submitted_at == 0


def test_a_failure_blocks_only_what_needs_it_and_is_named():
    bad = UnitId("tuple", "A", "x", "0")
    scene = Scene(production({"A": {"x": 2, "y": 1}}, {}), broken=[bad])
    works = scene.driver(PACKED).run().works
    assert {str(name): w.blocked_by for name, w in works.items() if w.phase is Phase.BLOCKED} == {
        "merge A x 0": bad,
        "sum A 0": bad,
    }
    assert works[UnitId("merge", "A", "y", "0")].phase is Phase.DONE
    assert len(scene.jobs_of("tuple")) == 1  # a fault of the analysis is not retried


def test_a_unit_that_only_comes_after_a_failed_one_still_runs():
    probe, file = unit("probe", "A", "x", 0), files(1)[0]
    file.after = [barrier(UnitId("gate", "A"), [probe])]
    assert Scene([file], broken=[probe.id]).driver().run().works[file.id].phase is Phase.DONE


def test_a_retry_takes_only_the_missing_units_with_more_runtime():
    units = [unit("tuple", "A", "x", n, guess=10.0) for n in range(3)]
    scene = Scene(units, {units[1].id: 450})
    state = scene.driver(replace(PACKED, max_runtime=400)).run()
    first, *retries = scene.jobs_of("tuple")
    assert (len(first.units), first.runtime) == (3, 400)
    assert sorted(name.key for job in retries for name in job.units) == ["1", "2"]
    assert next(job.runtime for job in retries if units[1].id in job.units) >= 600
    # The third never had its turn, so it paid nothing.
    assert [state.works[each.id].attempt.failures for each in units] == [0, 1, 0]


def test_a_job_that_exits_0_without_output_is_retried_and_then_fails():
    scene = Scene(files(1))
    scene.faults(silent_exit=1)
    (work,) = scene.driver(replace(ONE_EACH, retries=2)).run().works.values()
    assert (work.phase, work.failure.cause, len(scene.site.jobs)) == (
        Phase.FAILED,
        Cause.NO_OUTPUT,
        3,
    )


def test_attempts_are_counted_across_drivers_that_die_at_any_moment():
    policy = replace(PACKED, retries=2, retry_delay=100)
    for moment in counting(1):
        scene = Scene(files(1))
        scene.faults(silent_exit=1)
        first = scene.driver(policy)
        first.kill_after = moment
        try:
            first.run()
            break
        except Killed:
            if phases(first.state) == {Phase.FAILED}:
                continue
        scene.driver(policy).run()
        assert [job.runtime for job in scene.site.jobs.values()] == [3600, 5400, 8100], moment
    assert moment > 30
    # The run after the last attempt starts anew.
    scene.driver(policy).run()
    assert [job.runtime for job in scene.site.jobs.values()] == [3600, 5400, 8100] * 2


def test_outputs_that_are_listed_late_cause_no_retry():
    scene = Scene(files(20))
    scene.faults(lag=29)
    assert phases(scene.driver().run()) == {Phase.DONE}
    assert len(scene.site.jobs) == 20


def test_silent_storage_stops_the_run_after_30_minutes_and_resubmits_nothing():
    scene = Scene(files(2))
    driver = scene.driver()
    scene.faults(outage=1)
    assert "Storage has not answered for 3" in driver.run().stopped
    assert 1800 < scene.site.now < 2300 and len(scene.site.jobs) == 2


def test_a_failing_queue_query_fails_no_job():
    scene = Scene(files(2))
    scene.faults(failed_query=1)
    assert "has not answered for 3" in scene.driver().run().stopped
    scene.faults()
    assert not scene.driver().run().stopped
    assert len(scene.site.jobs) == 2 and len(scene.site.stored) == 2


def test_a_postponed_submission_is_tried_again_for_30_minutes_but_not_without_polling():
    scene = Scene(files(2))
    scene.faults(refusal=1)
    assert scene.submit_only().stopped == "unreadable" and scene.site.now == 0
    state = scene.driver().run()
    assert "No submission has worked for 3" in state.stopped
    assert phases(state) == {Phase.READY} and not any(scene.disk.job_files.values())


def test_a_held_job_shows_its_reason_and_is_gone_before_its_retry():
    scene = Scene(files(1))
    scene.submit_only()
    (job,) = scene.site.jobs.values()
    job.state, job.start, job.cause = JobState.HELD, job.start + 1, Cause.MEMORY
    driver = scene.driver(PACKED)
    assert phases(driver.run()) == {Phase.DONE}
    assert any("is held" in message for message in driver.said)
    _, retry = scene.jobs_of("tuple")
    assert retry.submitted_at > job.stopped_at and retry.memory_mb == 2500


@pytest.mark.parametrize(("lost", "stops"), [(1, False), (2, False), (3, True)])
def test_a_resume_stops_if_over_a_tenth_of_its_jobs_left_no_output(lost, stops):
    scene = Scene(files(20))
    scene.submit_only()
    for job in list(scene.site.jobs.values())[:lost]:
        scene.site._end(job, 0)
    scene.site.advance(1000)
    state = scene.driver().run()
    assert ("--ignore-submission" in state.stopped) == stops
    assert len(scene.site.jobs) == 20 + lost * (not stops)
    assert len(scene.disk.job_files["tuple", "A"]) == lost * stops


def test_the_grace_for_outputs_outlives_a_driver_that_does_not_poll():
    scene = Scene(files(1))
    scene.submit_only()
    scene.site._end(*scene.site.jobs.values(), 0)
    counts = []
    for wait in (5, 10, 25):
        scene.site.advance(wait)
        scene.submit_only()
        counts.append(len(scene.site.jobs))
    assert counts == [1, 1, 2]


def test_jobs_made_outdated_by_an_edit_are_removed_and_cost_no_retry():
    shape = {"A": {"x": 1, "y": 1}}
    scene = Scene(production(shape, {}), {UnitId("tuple", "A", "x", "0"): 5000})
    scene.submit_only()
    state = scene.driver(targets=production(shape, {("A", "x"): 2})).run()
    assert phases(state) == {Phase.DONE} and set(scene.site.successes.values()) == {1}
    assert len(scene.site.successes) == 5 and len(scene.jobs_of("tuple")) == 3
    assert not any(work.attempt.failures for work in state.works.values())


def test_there_is_one_query_per_poll_and_polls_back_off():
    scene = Scene(files(50) + files(50, "B"), {UnitId("tuple", "A", "x", "0"): 6000})
    driver = scene.driver()
    state = driver.run()
    assert [poll_gap(state, age) for age in (0, 100, 5000)] == [1, 10, 60]
    assert 100 < driver.queries < 150


def test_a_slow_listing_does_not_use_up_the_grace_for_outputs():
    scene = Scene(files(20))
    driver = scene.driver()
    scene.faults(lag=29)
    view = scene.site.view

    def slow_view():
        seen = deepcopy(view())
        scene.site.advance(45)
        return seen

    scene.site.view = slow_view
    assert phases(driver.run()) == {Phase.DONE}
    assert len(scene.site.jobs) == 20


def test_a_submission_that_outlives_its_driver_gets_its_grace_however_late_it_began():
    scene = Scene(files(1))
    driver = scene.driver()

    def pack_submit_and_die(jobs):
        scene.site.advance(600)
        scene.site.later(50, lambda: driver._deliver(jobs))
        raise Killed

    driver._submit = pack_submit_and_die
    with pytest.raises(Killed):
        driver.run()
    assert phases(scene.driver().run()) == {Phase.DONE}
    assert len(scene.site.jobs) == 1


def test_jobs_that_finished_with_no_driver_still_teach_their_cost_and_give_their_notes():
    units = files(2)
    scene = Scene(units)
    scene.submit_only()
    scene.site.advance(1000)
    outcomes = next(iter(scene.site.jobs.values())).outcomes
    outcomes[units[0].id] = replace(outcomes[units[0].id], notes=("3 values are NaN.",))
    driver = scene.driver()
    driver.run()
    assert scene.disk.costs.estimate(units[0], PACKED) == (pytest.approx(100), "measured")
    assert driver.said == ["tuple A x 0: 3 values are NaN."]


def test_the_unsubmitted_jobs_of_a_new_era_do_not_dilute_another_eras_loss():
    scene = Scene(files(4) + files(50, "B"))
    scene.submit_only(targets=files(4))
    for job in list(scene.site.jobs.values())[:2]:
        scene.site._end(job, 0)
    scene.site.advance(1000)
    assert "tuple A: the outputs of 2 of 4 jobs" in scene.driver().run().stopped
    assert sum(job.units[0].id.era == "A" for job in scene.site.jobs.values()) == 4


def test_a_restart_packs_only_the_files_that_are_missing():
    units = files(10)
    scene = Scene(units)
    scene.driver(PACKED, targets=units[::2]).run()
    scene.driver(PACKED).run()
    assert sorted(name.key for name in scene.jobs_of("tuple")[1].units) == list("13579")
    assert len(scene.site.jobs) == 2


def test_the_cap_on_jobs_is_one_for_all_eras():
    scene = Scene(files(3) + files(3, "B"))
    scene.submit_only(cap=4)
    assert len(scene.site.jobs) == 4


def test_a_units_cost_is_its_own_time_and_not_the_wait_for_storage():
    scene = Scene(files(1))
    scene.faults(lag=29)
    scene.driver().run()
    assert scene.disk.costs.estimate(files(1)[0], PACKED).seconds == pytest.approx(100)


def test_a_selection_waits_for_a_job_that_it_shares_and_the_whole_redoes_nothing():
    units = files(4)
    scene = Scene(units)
    scene.submit_only(PACKED)
    assert phases(scene.driver(PACKED, targets=units[:1]).run()) == {Phase.DONE}
    scene.driver(PACKED).run()
    assert len(scene.site.jobs) == 1 and len(scene.site.stored) == 4
