"""`flaf clean`: lists, and on confirmation removes, the files that nothing uses any more."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence

from rich.filesize import decimal

from FLAF.cli.production import add_plan_arguments, read_plan
from FLAF.engine.records.lease import Lease
from FLAF.errors import StorageError
from FLAF.status.leftovers import Leftover, LeftoverKind, find_leftovers, remove
from FLAF.status.versions import eras_with_work
from FLAF.text import counted

HELP = "list, and on confirmation remove, what FLAF wrote and nothing uses any more"

_SHOWN = 5
_FLAGS = {LeftoverKind.STALE: "--stale", LeftoverKind.OTHERS: "--others"}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-y", "--yes", action="store_true", help="remove without asking")
    add("--stale", action="store_true", help="also outputs that the next run would remake")
    add("--others", action="store_true", help="also those of other models, selections and configs")
    add("--all", action="store_true", help="name every item")
    add_plan_arguments(parser, guess=False, select=False)


def run(args: Namespace) -> int:
    plan = read_plan(args)
    workspace = plan.workspace
    if not (worked := eras_with_work(workspace)):
        return 0
    # Snapshots and folders are shared by all eras, so none of them may be running.
    with Lease(workspace, {*worked, *plan.eras}) as lease:
        try:
            found = find_leftovers(plan)
        except StorageError as error:
            raise StorageError(
                f"Nothing was removed, since storage did not answer. {error}"
            ) from None
        kinds = {LeftoverKind.UNUSED} | {
            kind for kind, flag in _FLAGS.items() if getattr(args, flag[2:])
        }
        unwanted = [leftover for leftover in found if leftover.kind in kinds]
        kept = [leftover for leftover in found if leftover.kind not in kinds]
        for heading, some in (("Kept:", kept), ("To remove:", unwanted)):
            if some:
                print(heading, *_lines(some, args.all, some is kept), "", sep="\n")
        if not unwanted:
            print(f"Nothing to remove in version {workspace.prefix}.")
        elif args.yes or _confirmed(f"Remove {_amount(unwanted)} of version {workspace.prefix}?"):
            lease.verify()
            remove(workspace, unwanted)
            print(f"Removed {_amount(unwanted)}.")
        else:
            print(f"Nothing was removed. --yes removes {_amount(unwanted)}.")
    return 0


def _lines(leftovers: Sequence[Leftover], in_full: bool, are_kept: bool) -> Iterator[str]:
    groups: dict[tuple[LeftoverKind, str], list[Leftover]] = {}
    for leftover in leftovers:
        groups.setdefault((leftover.kind, leftover.why), []).append(leftover)
    for (kind, why), group in groups.items():
        advice = f". {_FLAGS[kind]} removes them." if are_kept and kind in _FLAGS else ""
        yield f"  {why} ({_amount(group)}){advice}"
        names = sorted(str(leftover.place) for leftover in group)
        shown = names if in_full else names[:_SHOWN]
        yield from (f"    {name}" for name in shown)
        if len(shown) < len(names):
            yield f"    and {len(names) - len(shown):,} more (--all)"


def _amount(leftovers: Sequence[Leftover]) -> str:
    return f"{counted(len(leftovers), 'item')}, {decimal(sum(one.size for one in leftovers))}"


def _confirmed(question: str) -> bool:
    if not sys.stdin.isatty():
        return False
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
