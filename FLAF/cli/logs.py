"""`flaf logs`: lists the attempts to make each unit, sums up failures, and shows a job's log."""

import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Mapping, Sequence
from textwrap import indent

from FLAF.cli.production import add_version_arguments, read_version
from FLAF.engine.core.graph import UnitId
from FLAF.engine.core.jobs import JobState
from FLAF.engine.records.branches import saved_numbers
from FLAF.errors import StorageError, UsageError, suggest
from FLAF.registry.options import split_names
from FLAF.registry.steps import EVERYTHING, STEPS
from FLAF.status.attempts import DONE, UnitAttempt, attempts_of, latest, read_text
from FLAF.status.queue import read_queue
from FLAF.status.versions import stages_of
from FLAF.text import counted, some, table

HELP = "list attempts, sum up failures by cause, and show a job's log"

_ROWS = 30
_MESSAGES_PER_CAUSE = 10
_IN_FLIGHT = (JobState.IDLE, JobState.RUNNING, JobState.HELD)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("task", nargs="?", metavar="TASK", help="list this task's attempts")
    add("--branch", type=int, metavar="N", help="show the last log of this branch of TASK")
    add("--job", metavar="ID", help="show the log of this job")
    add("--dataset", type=split_names, default=(), help="only these datasets")
    add("--failed", action="store_true", help="only failed attempts, and show the last one's log")
    add("--all", action="store_true", help="shorten no list")
    add_version_arguments(parser)


def run(args: Namespace) -> int:
    if args.branch is not None and not args.task:
        raise UsageError("Each task numbers its own branches: give one, as in `flaf logs TASK`.")
    workspace, eras = read_version(args)
    stages = _of_task(stages_of(workspace, eras), args.task)
    queue = read_queue(workspace, eras, time.time())
    everything = attempts_of(workspace, stages, queue.jobs)
    branches = saved_numbers(workspace, stages)
    attempts = _selected(everything, branches, args)
    for message in queue.unanswered:
        print(message)
    if not attempts:
        print(f"No {'failed ' * args.failed}attempt is recorded in version {workspace.prefix}.")
        return 0

    single = args.branch is not None or args.job
    if args.task or args.job or args.dataset:
        print(_listing(attempts, branches, args.all))
    else:
        print(_overview(attempts))
    if not single:
        failures = _failures(attempts, everything, args.all)
        print("", *failures or ["No attempt has failed."], sep="\n")
    if single or args.failed:
        _show_log(attempts[-1])
    return 0


def _of_task(stages: list[tuple[str, str]], task: str | None) -> list[tuple[str, str]]:
    if not task or task.rpartition(".")[2] == EVERYTHING:
        return stages
    known = {*STEPS, *(step for step, _ in stages)}
    name = task if task in known else task.rpartition(".")[2]
    if name not in known:
        raise UsageError(f"No task {task!r} has had jobs here.{suggest(name, known)}")
    return [stage for stage in stages if stage[0] == name]


def _selected(
    attempts: list[UnitAttempt], branches: Mapping[UnitId, int], args: Namespace
) -> list[UnitAttempt]:
    datasets = {attempt.unit.dataset for attempt in attempts}
    for name in set(args.dataset) - datasets:
        raise UsageError(f"The dataset {name!r} has had no attempt.{suggest(name, datasets)}")
    if args.dataset:
        attempts = [attempt for attempt in attempts if attempt.unit.dataset in args.dataset]
    if args.job:
        attempts = [a for a in attempts if args.job in (a.job, a.job.partition("@")[0])]
        if not attempts:
            raise UsageError(f"No job {args.job} is recorded. `flaf logs TASK` lists the jobs.")
    if args.branch is not None:
        attempts = [attempt for attempt in attempts if branches.get(attempt.unit) == args.branch]
        eras = sorted({attempt.unit.era for attempt in attempts})
        if not eras:
            raise UsageError(f"Branch {args.branch} of {args.task} has had no attempt.")
        # The stage of combined eras, A+B, is listed for A and for B. --era decides which is meant.
        eras = [era for era in eras if era == "+".join(sorted(args.era))] or eras
        if len(eras) > 1:
            raise UsageError(f"{some(eras)} each have a branch {args.branch}. Choose with --era.")
        attempts = [attempt for attempt in attempts if attempt.unit.era in eras]
    return [attempt for attempt in attempts if attempt.failed or not args.failed]


def _overview(attempts: Sequence[UnitAttempt]) -> str:
    counts: dict[tuple[str, str], Counter[str]] = {}
    for attempt in attempts:
        kind = "failed" if attempt.failed else "live" if attempt.result in _IN_FLIGHT else None
        counts.setdefault(attempt.unit[:2], Counter())[kind or attempt.result] += 1
    rows = ((*stage, n.total(), n[DONE], n["failed"], n["live"]) for stage, n in counts.items())
    return table(("task", "era", "attempts", "done", "failed", "in flight"), rows)


def _listing(attempts: Sequence[UnitAttempt], branches: Mapping[UnitId, int], in_full: bool) -> str:
    shown = attempts if in_full else attempts[-_ROWS:]
    rows = (
        (
            attempt.unit.era,
            "" if (number := branches.get(attempt.unit)) is None else str(number),
            " ".join(filter(None, attempt.unit[2:])),
            time.strftime("%m-%d %H:%M:%S", time.localtime(attempt.submitted_at)),
            attempt.job.partition("@")[0],
            "" if attempt.seconds is None else f"{attempt.seconds:.1f}",
            attempt.result,
        )
        for attempt in shown
    )
    text = table(("era", "branch", "unit", "submitted", "job", "seconds", "result"), rows)
    left_out = len(attempts) - len(shown)
    return text + f"\n--all adds {counted(left_out, 'earlier attempt')}." * bool(left_out)


def _failures(
    attempts: Sequence[UnitAttempt], everything: Sequence[UnitAttempt], in_full: bool
) -> list[str]:
    last = latest(everything)
    causes: dict[str, dict[str, list[UnitAttempt]]] = {}
    for attempt in attempts:
        if attempt.failed:
            causes.setdefault(attempt.result, {}).setdefault(attempt.message, []).append(attempt)
    lines = []
    for cause, messages in causes.items():
        units = {attempt.unit for alike in messages.values() for attempt in alike}
        made = sum(last[unit].result == DONE for unit in units)
        since = f", {made:,} made since" * bool(made)
        lines.append(f"Failed ({cause}): {counted(len(units), 'unit')}{since}")
        ranked = sorted(
            messages.items(),
            key=lambda item: (all(last[a.unit].result == DONE for a in item[1]), -len(item[1])),
        )
        for message, alike in ranked[: None if in_full else _MESSAGES_PER_CAUSE]:
            lines += [f"  {some(list(latest(alike)), 1)}:", indent(message, "    ")]
            lines += [f"    Log: {alike[-1].log}"] * bool(alike[-1].log)
        if not in_full and len(ranked) > _MESSAGES_PER_CAUSE:
            lines.append(f"  --all adds {counted(len(ranked) - _MESSAGES_PER_CAUSE, 'message')}.")
    return lines


def _show_log(attempt: UnitAttempt) -> None:
    if attempt.message and not attempt.failed:
        print(attempt.message)
    if not attempt.log:
        print(f"\nJob {attempt.job} left no log. {attempt.message}".rstrip())
        return
    try:
        text = read_text(attempt.log)
    except StorageError:
        if attempt.result not in _IN_FLIGHT:
            raise
        print(f"\nJob {attempt.job} is {attempt.result}. Its log will be {attempt.log}")
        return
    print(f"\n==> {attempt.log} <==\n{text.rstrip()}")
