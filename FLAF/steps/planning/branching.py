"""law's branch numbers over one or several eras, and selections among them."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from FLAF.engine.core.graph import Unit
from FLAF.errors import UsageError
from FLAF.steps.planning.plan import Plan

T = TypeVar("T")

#: Over several eras, a branch is its era's own number plus this times the era's position.
ERA_STRIDE = 1_000_000

#: (n,) for one branch, or (start, end) with the end excluded and None for an open side.
Ranges = Sequence[tuple[int | None, ...]]


def numbered(plan: Plan, step: str) -> dict[int, Unit]:
    """A built-in step's selected units by branch number."""
    return with_numbers(plan, [plan.selected(step, era) for era in plan.scopes(step)])


def with_numbers(plan: Plan, by_era: Sequence[Sequence[Unit]]) -> dict[int, Unit]:
    branches = {}
    for position, units in enumerate(by_era):
        for unit in units:
            number = plan.records.branches.number(unit.id)
            if number >= ERA_STRIDE:
                step, era = unit.id[:2]
                raise UsageError(f"{step} {era} has over {ERA_STRIDE:,} branches, the limit.")
            branches[position * ERA_STRIDE + number] = unit
    return dict(sorted(branches.items()))


def select(branches: Mapping[int, T], ranges: Ranges, step: str) -> dict[int, T]:
    """Returns the branches within `ranges`, or all if there are none. No range is expanded."""
    if not ranges:
        return dict(branches)
    singles = {part[0] for part in ranges if len(part) == 1}
    spans = [(part[0] or 0, part[1]) for part in ranges if len(part) == 2]
    chosen = {
        number: value
        for number, value in branches.items()
        if number in singles
        or any(start <= number and (end is None or number < end) for start, end in spans)
    }
    unknown = sorted(number for number in singles if number is not None and number not in branches)
    if unknown or not chosen:
        lacking = f"has no branch {unknown[0]}" if unknown else "has no branch in that range"
        known = ",".join(":".join(map(str, part)) for part in as_ranges(list(branches))[:20])
        raise UsageError(f"{step} {lacking}. Its branches are {known or 'none'} (ends excluded).")
    return chosen


def as_ranges(numbers: Sequence[int]) -> tuple[tuple[int, ...], ...]:
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number:
            runs[-1][1] += 1
        else:
            runs.append([number, number + 1])
    return tuple((start,) if end == start + 1 else (start, end) for start, end in runs)
