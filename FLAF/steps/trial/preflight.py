"""Runs a trial before jobs are sent, so that a misspelt column is found at once.

It runs in a child process: the driver imports no physics library and none of the analyst's code.
"""

import math
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from FLAF.engine.core.graph import Unit
from FLAF.engine.records.workspace import decoded, encode
from FLAF.engine.runner.assignment import StepSetup
from FLAF.engine.storage.local import write_atomically
from FLAF.errors import FormatError, RunStopped
from FLAF.registry.backends import BACKENDS
from FLAF.registry.steps import HIST_TUPLES, PAYLOADS, SPLIT_HISTOGRAMS, TRAINING, TUPLES
from FLAF.steps.inputs import input_files, largest_file
from FLAF.steps.planning.plan import Plan, Request
from FLAF.steps.planning.scheduling import sections
from FLAF.steps.trial.running import Fault, TrialInput, TrialResult, Trials

_FORMAT = 1
#: A run gets a trial only if it has work in one of these steps.
_STEPS = (TUPLES, PAYLOADS, HIST_TUPLES, SPLIT_HISTOGRAMS)
#: A local run of fewer events than this gets no trial, as it would fail almost as soon itself.
_LONG_LOCAL_RUN = 5_000_000
#: At most this many datasets of data, and of simulation, are tried until one passes.
_CANDIDATES = 3


class _TrialRequest(NamedTuple):
    root: Path
    request: Request
    #: The samples of each group are tried in turn, until one passes.
    groups: list[list[TrialInput]]
    seconds: int


def sample_of(plan: Plan, era: str, dataset: str) -> TrialInput:
    if plan.request.ana_tuple_version:
        return TrialInput(era, dataset, None)
    own = plan.config(era).datasets[dataset]
    is_whole = len(input_files(plan, era, own)) == 1
    return TrialInput(era, dataset, largest_file(plan, era, own), is_whole)


def try_before_submitting(
    plan: Plan,
    setup: Callable[[str, str], StepSetup],
    todo: Sequence[Unit],
    say: Callable[[str], None],
) -> None:
    """Raise RunStopped for a fault that would fail this run's jobs.

    An input that cannot be read here, or a trial that takes too long, stops nothing.
    """
    units = [unit for unit in todo if unit.recipe and unit.id.step in _STEPS]
    stages = {unit.id[:2] for unit in units}
    is_local = all(BACKENDS[setup(*stage).policy.backend].local for stage in stages)
    if is_local and sum(u.size for u in units if u.id.step == TUPLES) < _LONG_LOCAL_RUN:
        return
    passed = _passed(plan)
    units = [unit for unit in units if unit.recipe and unit.recipe.digest not in passed]
    eras = list(dict.fromkeys(unit.id.era for unit in units))
    seconds = math.ceil(sum(sections(plan.config(era))[1].trial_limit_sec for era in eras))
    if not seconds:
        return
    groups = [group for era in eras for group in _groups(plan, era, units)]
    results = _in_a_child(_TrialRequest(plan.workspace.root, plan.request, groups, seconds))
    if results is None:
        say(f"The trial on a few events crashed or took over {seconds} s. The run goes on.")
        return

    # Tell the first jobs which files and environment variables the code reads, to avoid reruns.
    for reads, names in (one for group in results for trial in group for one in trial.reads):
        plan.records.reads.expect(reads, names)
    # Tuples kept by --accept-stale may have other columns than the trial's, so then only warn.
    fatal_steps = set() if plan.records.accepted.applied else {step for step, _ in stages}
    fatal_steps |= {PAYLOADS for unit in todo if unit.id.step == TRAINING}
    faults = list(dict.fromkeys(fault for group in results for fault in _faults(group)))
    if fatal := [fault.message for fault in faults if fault.step in fatal_steps]:
        raise RunStopped(
            "\n".join(fatal) + "\nA trial on a few events found this, and no job was sent. If "
            "only this host is at fault, skip it with --customisations driver.trial_limit_sec=0."
        )
    for fault in faults:
        say(f"{fault.step} will fail, by a trial on a few events. {fault.message}")
    unsure = [last for *_, last in results if last.failure and not last.analysis_failed]
    for trial in unsure:
        assert trial.failure is not None
        name = f"{trial.sample.dataset} {trial.sample.era}"
        say(f"{name} could not be tried here, and the run goes on. {trial.failure.message}")
    if not unsure and not faults:
        recipes = sorted(passed | {unit.recipe.digest for unit in units if unit.recipe})
        write_atomically(_record(plan), encode(_FORMAT, {"recipes": recipes}))


def _groups(plan: Plan, era: str, units: Sequence[Unit]) -> Iterator[list[TrialInput]]:
    """Yield the samples to try: a list for simulation, and one for data.

    Each list has one dataset of every process before it has a second of any.
    """
    datasets = plan.config(era).datasets
    names = {unit.id.dataset for unit in units if unit.id.era == era}
    for is_data in (False, True):
        processes: dict[str, list[str]] = {}
        for name, dataset in datasets.items():
            if name in names and dataset.is_data == is_data:
                processes.setdefault(dataset.process, []).append(name)
        mixed = list(filter(None, chain(*zip_longest(*processes.values()))))
        if mixed:
            yield [sample_of(plan, era, name) for name in mixed[:_CANDIDATES]]


def _faults(group: Sequence[TrialResult]) -> Iterator[Fault]:
    """Yield a group's errors. Code that fails for only some datasets is left to their jobs."""
    yield from (fault for trial in group for fault in trial.expressions)
    if all(trial.analysis_failed for trial in group) and group[0].failure:
        yield group[0].failure


def _record(plan: Plan) -> Path:
    return plan.workspace.data / "tried.json"


def _passed(plan: Plan) -> set[str]:
    """Return the recipes that have passed a trial, so that a resumed run needs none."""
    path = _record(plan)
    with (
        suppress(FileNotFoundError, FormatError),
        decoded(path.read_bytes(), _FORMAT, path, "") as document,
    ):
        return set(document["recipes"])
    return set()


def _in_a_child(spec: _TrialRequest) -> list[list[TrialResult]] | None:
    with TemporaryDirectory(prefix="flaf-trial-", ignore_cleanup_errors=True) as folder:
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()", folder],
                input=pickle.dumps(spec),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"TMPDIR": folder},
                timeout=spec.seconds,
                check=False,
            )
        answer = Path(folder, "answer.pickle")
        return pickle.loads(answer.read_bytes()) if answer.exists() else None


def serve() -> None:
    """Run the trials, as the main function of the child process."""
    folder = Path(sys.argv[1])
    spec: _TrialRequest = pickle.load(sys.stdin.buffer)
    signal.alarm(spec.seconds + 1)  # it must end even if the driver has been killed
    trials = Trials(spec.root, spec.request, folder)
    results: list[list[TrialResult]] = []
    for group in spec.groups:
        results.append([])
        for sample in group:
            results[-1].append(trials.run(sample))
            if results[-1][-1].failure is None:
                break
    write_atomically(folder / "answer.pickle", pickle.dumps(results))
