"""The shifted versions of the input, and how they are grouped into batches."""

from collections.abc import Iterable
from dataclasses import dataclass

from FLAF.physics.producer.api import Rule

#: What a trace holds for a function that asked which shift it runs under. Every shift changes it.
WHICH_SHIFT = "(shift)"


@dataclass(frozen=True)
class Variation:
    """One direction of a shift, or a weight variation that changes columns of the input tuple."""

    name: str
    # A function whose trace holds none of these gives the nominal result.
    changes: frozenset[str]
    # None for a shift that the input tuple already holds.
    shift: Rule | None = None
    sign: int = 0


def alike(variations: Iterable[Variation]) -> list[list[Variation]]:
    """Group the variations that change the same branches, and so rerun the same functions."""
    groups: dict[tuple[frozenset[str], bool], list[Variation]] = {}
    for variation in variations:
        groups.setdefault((variation.changes, variation.shift is None), []).append(variation)
    return list(groups.values())


def lengths_of(branch: str) -> str:
    """Return what a trace holds for a function that used only the lengths of a branch's lists."""
    return f"len({branch})"
