"""A receipt never describes the wrong file, wherever a job is cut short."""

import io
import os
import signal
import tempfile
import threading
from contextlib import suppress
from dataclasses import replace

import pytest

from FLAF.engine.core.freshness import Freshness
from FLAF.engine.core.graph import Place, Recipe, Unit, UnitId
from FLAF.engine.core.jobs import Cause
from FLAF.engine.interruption import interrupted_by
from FLAF.engine.records.listings import ListingCache
from FLAF.engine.records.manifest import InputRef, Manifest
from FLAF.engine.runner import publication
from FLAF.engine.runner.joblog import read_outcomes
from FLAF.engine.runner.shell import spec_of
from FLAF.engine.runner.worker import run_job
from FLAF.engine.storage.local import LocalStorage
from FLAF.errors import StorageError


def write(context, text):
    inputs = "".join(source.path().read_text() for source in context.inputs)
    if text != "nothing":
        context.output().write_text(inputs + text)


def fall_back(context, text):
    """Like an analyst's bare `except:`."""
    with suppress(BaseException):
        signal.raise_signal(signal.SIGUSR1)
        text = "the right value"
    context.output().write_text(text)


@pytest.fixture
def unit(tmp_path):
    def make(name, text, needs=()):
        output = Place((str(tmp_path),), f"{name}.txt")
        return Unit(
            UnitId("step", "A", "", name), Recipe(f"{__name__}:write", 1, text), (output,), needs
        )

    return make


def manifest(*units):
    return Manifest("/analysis", "/data", tuple(spec_of(each, ListingCache()) for each in units))


def run(job):
    log = io.StringIO()
    return run_job(job, log), list(read_outcomes(log.getvalue()).values())


def state(unit):
    return ListingCache().verdict(unit).state


def test_a_unit_that_fails_keeps_its_old_output_and_the_job_goes_on(unit):
    run(manifest(unit("a", "old")))
    code, outcomes = run(manifest(unit("a", "nothing"), unit("b", "new")))
    assert (code, [outcome.cause for outcome in outcomes]) == (60, [Cause.ANALYSIS, None])
    assert state(unit("a", "old")) is state(unit("b", "new")) is Freshness.FRESH


@pytest.mark.parametrize("step", ["remove", "publish", "write"])
def test_a_job_killed_while_publishing_leaves_nothing_mislabelled(
    unit, tmp_path, monkeypatch, step
):
    old, new = unit("a", "old"), unit("a", "new")  # of one size, so only the receipt can tell
    run(manifest(old))
    real = getattr(LocalStorage, step)

    def then_die(*arguments, **named):
        real(*arguments, **named)
        raise KeyboardInterrupt

    monkeypatch.setattr(LocalStorage, step, then_die)
    with pytest.raises(KeyboardInterrupt):
        run(manifest(new))
    fresh = [each.recipe.settings for each in (old, new) if state(each) is Freshness.FRESH]
    assert fresh == [(tmp_path / "a.txt").read_text()] * (step == "write")


def test_a_restarted_job_skips_what_it_finished_but_a_forced_one_does_not(unit):
    job = manifest(unit("a", "x"))
    assert [run(job)[1][0].skipped for _ in range(2)] == [False, True]
    assert not run(manifest(unit("a", "x")))[1][0].skipped


def test_a_job_whose_input_was_replaced_meanwhile_publishes_nothing(unit, tmp_path):
    old = unit("a", "old")
    run(manifest(old))
    queued = manifest(unit("b", "+", [old]))
    run(manifest(unit("a", "new")))
    assert run(queued)[1][0].cause is Cause.STORAGE
    assert not (tmp_path / "b.txt").exists()


@pytest.mark.parametrize("earlier", [[], ["old"]])
def test_a_job_of_another_analysis_withdraws_the_receipt_of_what_it_replaces(
    unit, tmp_path, earlier
):
    for text in earlier:
        run(manifest(unit("a", text)))
    mine, theirs = unit("a", "one"), unit("a", "two")
    their_job = manifest(theirs)
    run(manifest(mine))
    my_next_job = manifest(unit("b", "+", [mine]))
    run(their_job)
    assert run(my_next_job)[1][0].cause is Cause.STORAGE
    assert not (tmp_path / "b.txt").exists()
    assert (state(mine), state(theirs)) == (Freshness.STALE, Freshness.FRESH)


def test_a_job_lists_no_directory(unit, monkeypatch):
    first = unit("a", "1")
    run(manifest(first))
    job = manifest(unit("b", "2", [first]))
    monkeypatch.delattr(LocalStorage, "listing")
    assert run(job)[0] == 0


def test_a_damaged_receipt_of_an_input_is_named(unit, tmp_path):
    first = unit("a", "1")
    run(manifest(first))
    next(tmp_path.glob(".a.txt.*")).write_text("")
    (outcome,) = run(manifest(unit("b", "2", [first])))[1]
    assert outcome.cause is Cause.ANALYSIS and "is damaged" in outcome.message


def test_a_restart_does_not_hide_what_the_first_start_measured(unit):
    job, log = manifest(unit("a", "x")), io.StringIO()
    run_job(job, log)
    first = read_outcomes(log.getvalue())
    run_job(job, log)
    assert read_outcomes(log.getvalue()) == first


def test_the_receipts_of_many_inputs_on_a_server_are_asked_for_side_by_side(unit, monkeypatch):
    together = threading.Barrier(4, timeout=5)

    def size(place):
        together.wait()
        return None if place.name == "2" else 1

    monkeypatch.setattr(publication, "size_of", size)
    places = (Place(("root://localhost//store",), str(n)) for n in range(4))
    inputs = tuple(InputRef(UnitId("step", "A", "", p.name), p, ()) for p in places)
    with pytest.raises(StorageError, match="step A 2 was removed"):
        publication.verify_inputs(replace(spec_of(unit("a", "x"), ListingCache()), inputs=inputs))


def test_a_unit_that_catches_the_signal_to_stop_publishes_nothing(unit):
    caught = unit("a", "")
    caught.recipe = Recipe(f"{__name__}:fall_back", 1, "a fallback")
    with pytest.raises(KeyboardInterrupt), interrupted_by(signal.SIGUSR1):
        run(manifest(caught, unit("b", "next")))
    assert state(caught) is state(unit("b", "next")) is Freshness.MISSING


def write_large(context, how):
    """Leaves the inode of what it wrote in the output's first line."""
    output = context.output()
    written = context.scratch.parent / "kept" if how in ("symlink", "link") else output
    written.touch()
    written.write_text(f"{written.stat().st_ino}\n" + "x" * 2**21)
    if how == "private":
        output.chmod(0o600)
    elif how != "plain":
        getattr(os, how)(written, output)


@pytest.mark.parametrize("how", ["plain", "private", "symlink", "link"])
def test_a_large_output_is_moved_only_if_that_equals_a_copy(unit, tmp_path, monkeypatch, how):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    large = unit("a", "")
    large.recipe = Recipe(f"{__name__}:write_large", 1, how)
    run(manifest(large, unit("b", "small")))
    stored, usual = (tmp_path / "a.txt").lstat(), (tmp_path / "b.txt").lstat()
    inode, content = (tmp_path / "a.txt").read_text().split()
    assert (stored.st_mode, stored.st_nlink, len(content)) == (usual.st_mode, 1, 2**21)
    assert (stored.st_ino == int(inode)) == (how == "plain")
    assert state(large) is Freshness.FRESH
