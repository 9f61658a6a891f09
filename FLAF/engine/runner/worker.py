"""Runs the units of one job in one process, and goes on after one of them fails."""

import errno
import os
import signal
import sys
import time
import traceback
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import TextIO

from FLAF.engine.backends.contract import FAILED_EXIT_CODE
from FLAF.engine.core.graph import Place
from FLAF.engine.core.jobs import Cause, Outcome
from FLAF.engine.interruption import interrupted_by, raise_if_interrupted
from FLAF.engine.records.manifest import SNAPSHOTS, InputRef, Manifest, UnitSpec
from FLAF.engine.records.receipts import Receipt, write_receipt
from FLAF.engine.runner import publication
from FLAF.engine.runner.context import Context, Scratch
from FLAF.engine.runner.isolation import isolated
from FLAF.engine.runner.joblog import write_outcome
from FLAF.engine.runner.process import tuned_for_units
from FLAF.engine.storage.locations import remove_file
from FLAF.engine.usercode.observer import UnknownRead
from FLAF.engine.usercode.packages import versions
from FLAF.errors import FlafError

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def run_job(manifest: Manifest, log: TextIO) -> int:
    """Runs a job's units, logs each one's start and end, and returns the exit code."""
    _limit_threads(manifest.threads)
    exit_code = 0
    with tuned_for_units(), closing(Scratch()) as scratch:
        for spec in manifest.specs:
            started = Outcome(time.time())
            write_outcome(log, spec.id, started)
            try:
                outcome = run_unit(spec, manifest, started, scratch)
            except (Exception, SystemExit) as error:
                raise_if_interrupted()
                outcome = _failure(error, started, log)
                exit_code = FAILED_EXIT_CODE
            seconds = time.time() - started.started_at
            write_outcome(log, spec.id, replace(outcome, seconds=seconds))
    return exit_code


def run_logged(manifest: Manifest, log: Path) -> int:
    """Runs a job and appends its log to a file, for back ends that are no batch system."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a", errors="backslashreplace") as file:
        return run_job(manifest, file)


def run_unit(spec: UnitSpec, manifest: Manifest, started: Outcome, scratch: Scratch) -> Outcome:
    """Runs one unit, publishes its outputs and writes its receipt. Exceptions are passed on."""
    if publication.is_published(spec):
        return replace(started, skipped=True)
    snapshot = _snapshot(manifest.data, spec.snapshot) if spec.snapshot else None
    action = resolve_name(spec.action)
    with scratch.for_unit() as folder:
        context = Context(spec, folder.resolve(), snapshot, manifest.threads)
        if spec.in_place:
            publication.withdraw(spec, keeping={})
        with isolated(context, manifest):
            facts = action(context, spec.settings)
        raise_if_interrupted()
        publication.verify_inputs(spec)
        if spec.in_place:
            outputs = publication.found_in_place(context.outputs)
        else:
            outputs = publication.publish(spec, context.outputs)
    now = time.time()
    seconds = now - started.started_at
    software, reads = versions(manifest.dependencies), spec.reads.key if spec.reads else ""
    receipt = Receipt(
        spec.id, spec.fingerprint, spec.parts, outputs, seconds, now, facts, software, reads
    )
    write_receipt(receipt, spec.receipt_base)
    for place in context.obsolete:
        remove_file(place)
    return replace(
        started, notes=tuple(context.notes), calibration=context.calibration, events=context.events
    )


@cache
def _snapshot(data: str, name: str) -> Path:
    """Return a snapshot's folder with links resolved, so that it equals `os.getcwd()` there."""
    return Path(data, SNAPSHOTS, name).resolve()


def _failure(error: BaseException, started: Outcome, log: TextIO) -> Outcome:
    if isinstance(error, UnknownRead):
        print(error, file=log)
        return replace(started, cause=Cause.UNKNOWN_READ, message=str(error))
    if isinstance(error, FlafError):
        cause, message = Cause.STORAGE if error.transient else Cause.ANALYSIS, str(error)
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        cause, message = Cause.STORAGE, f"The disk is full: {error}"
    else:
        cause = Cause.MEMORY if isinstance(error, MemoryError) else Cause.EXCEPTION
        message = "".join(traceback.format_exception_only(error)).strip()
        traceback.print_exception(error, file=log)
    print(f"FAILED: {message}", file=log)
    return replace(started, cause=cause, message=message)


def _limit_threads(threads: int) -> None:
    if all(os.environ.get(name) == str(threads) for name in _THREAD_LIMITS):
        return
    os.environ.update(dict.fromkeys(_THREAD_LIMITS, str(threads)))
    if "numpy" in sys.modules:  # too late for the environment to count
        from threadpoolctl import threadpool_limits

        threadpool_limits(threads)


def _with_data_at(manifest: Manifest, data: str) -> Manifest:
    """Redirect paths in `data/` to the copies that a bundle job was given."""

    def moved(place: Place) -> Place:
        return Place((data,), place.path) if place.roots == (manifest.data,) else place

    def inputs(spec: UnitSpec) -> tuple[InputRef, ...]:
        return tuple(
            InputRef(ref.id, moved(ref.receipt), tuple(map(moved, ref.outputs)))
            for ref in spec.inputs
        )

    specs = tuple(replace(spec, inputs=inputs(spec)) for spec in manifest.specs)
    return replace(manifest, data=data, specs=specs, is_copied=True)


def main() -> int:
    manifest = Manifest.load(Path(sys.argv[1]))
    if data := os.environ.get("FLAF_DATA"):
        manifest = _with_data_at(manifest, os.path.realpath(data))
    try:
        with interrupted_by(signal.SIGTERM):
            return run_job(manifest, sys.stdout)
    except KeyboardInterrupt:
        return 128 + signal.SIGTERM


if __name__ == "__main__":
    sys.exit(main())
