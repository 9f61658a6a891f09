"""Groups of jobs, limits on submissions, and jobs that cannot run, on the simulated site."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from FLAF.engine.core.graph import closure
from FLAF.engine.core.jobs import JobState
from FLAF.engine.core.machine.state import Phase
from tests.engine.core.test_machine import ONE_EACH, PACKED, Scene, files, phases
from tests.simulation.groups import GroupedSite
from tests.simulation.seeds import production, unit
from tests.simulation.site import Faults


def grouped(targets, slow=None, **faults):
    scene = Scene(targets)
    seconds = dict.fromkeys(closure(targets), 100.0) | (slow or {})
    scene.site = GroupedSite(Random(0), Faults(**faults), seconds)
    return scene


def test_the_jobs_of_a_group_all_get_the_longest_runtime():
    units = [unit("tuple", "A", name, 0, guess=guess) for name, guess in (("x", 1e4), ("y", 1e5))]
    scene = grouped(units)
    scene.driver(PACKED).run()
    # A guess counts three times, and runtime_safety is 2.5.
    assert [job.runtime for job in scene.jobs_of("tuple")] == [750_000, 750_000]


def test_a_full_queue_is_refilled_only_when_a_fifth_of_it_is_free():
    units = files(40)
    scene = grouped(units, {one.id: 300.0 * (1 + n) for n, one in enumerate(units)})
    scene.driver(cap=20).run()
    waves = list(Counter(job.submitted_at for job in scene.jobs_of("tuple")).values())
    assert waves == [20, 4, 4, 4, 4, 4]


def test_units_that_become_ready_one_by_one_share_a_wave():
    targets = production({"A": dict.fromkeys("wxyz", 1)}, {})
    tuples = [name for name in closure(targets) if name.step == "tuple"]
    scene = grouped(targets, dict(zip(tuples, (100, 250, 400, 9000), strict=True)))
    scene.driver().run()
    assert list(Counter(job.group for job in scene.jobs_of("merge")).values()) == [3, 1]


def test_an_outdated_job_is_not_removed_while_its_group_has_a_wanted_one():
    old, kept = unit("tuple", "A", "x", 0), unit("tuple", "A", "y", 0)
    scene = grouped([old, kept], {old.id: 20_000, kept.id: 3000})
    scene.submit_only()
    scene.driver(targets=[unit("tuple", "A", "x", 0, revision=2), kept]).run()
    outdated, wanted, _ = scene.site.jobs.values()
    assert wanted.exit_code == 0 and outdated.exit_code is None
    assert wanted.stopped_at < outdated.stopped_at < 4000


def test_an_outdated_job_is_not_removed_while_its_group_has_one_of_another_selection():
    old, theirs = unit("tuple", "A", "x", 0), unit("tuple", "A", "y", 0)
    scene = grouped([old, theirs], {old.id: 2000, theirs.id: 8000})
    scene.submit_only()
    scene.driver(targets=[unit("tuple", "A", "x", 0, revision=2)]).run()
    outdated, other, _ = scene.site.jobs.values()
    assert (outdated.exit_code, other.state) == (0, JobState.RUNNING)
    assert [job.token for job in scene.disk.job_files["tuple", "A"]] == [other.token]


def test_a_late_refusal_stops_the_run_with_its_reason_and_costs_no_attempt():
    scene = grouped(files(3), late_refusal=1.0, status_delay=420)
    state = scene.driver().run()
    assert state.stopped == "Jobs of tuple A cannot run. It was refused."
    assert len(scene.site.groups) == 1 and not state.jobs
    assert {work.attempt.failures for work in state.works.values()} == {0}
    scene.faults()
    assert phases(scene.driver().run()) == {Phase.DONE}


def test_a_driver_that_does_not_poll_reports_the_refusal_of_an_earlier_one():
    scene = grouped(files(3), late_refusal=1.0)
    scene.submit_only()
    scene.site.advance(1000)
    assert "It was refused." in scene.submit_only().stopped and len(scene.site.groups) == 1


def test_a_job_that_no_machine_fits_is_explained_once_and_then_stops_the_run():
    scene = Scene(files(3))
    scene.faults(no_match=1.0)
    driver = scene.driver()
    assert driver.run().stopped == "Jobs of tuple A cannot run. No machine fits."
    assert driver.said == ["Jobs of tuple A do not start. No machine fits."]
    assert 300 < scene.site.now < 600 and len(scene.site.jobs) == 3 and not scene.site.live


def test_new_site_settings_replace_idle_jobs_free_of_charge_and_leave_running_ones():
    scene = Scene(units := files(2), dict.fromkeys((one.id for one in units), 2000))
    scene.submit_only(targets=units[:1])
    scene.site.advance(200)
    scene.faults(no_match=1.0)
    scene.submit_only()
    running, idle = scene.site.jobs.values()
    assert (running.state, idle.state) == (JobState.RUNNING, JobState.IDLE)
    scene.faults()
    scene.disk.settings = "fixed"
    assert phases(scene.driver(replace(ONE_EACH, retries=0)).run()) == {Phase.DONE}
    assert (running.exit_code, len(scene.site.jobs)) == (0, 3) and idle.stopped_at < 300


@pytest.mark.parametrize("poll", [True, False])
def test_all_jobs_go_at_once_in_submissions_that_fit(poll):
    scene = Scene(files(450))
    scene.site.max_submission = 100
    state = scene.driver(replace(ONE_EACH, poll=poll), cap=2000).run(check=False)
    assert not state.stopped and len(scene.site.jobs) == 450
    assert max(job.started_at for job in scene.site.jobs.values()) < 200


def test_a_queue_that_is_full_of_the_runs_own_jobs_is_kept_full_for_hours():
    scene = Scene(units := files(1200), dict.fromkeys((one.id for one in units), 7200))
    scene.site.max_submission, scene.site.max_queued = 100, 500
    driver = scene.driver(cap=2000)
    assert phases(driver.run(check=False)) == {Phase.DONE}
    assert scene.site.now < 3.2 * 7200
    assert driver.said == ["Further jobs are sent as others end. too many"]
