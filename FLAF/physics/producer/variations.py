"""The versions of the input that the analyst's functions are run on."""

from dataclasses import dataclass

from FLAF.physics.producer.api import Rule
from FLAF.physics.tuples.layout import NOMINAL


@dataclass(frozen=True)
class Variation:
    """The input with its corrections, and perhaps one shift on top."""

    name: str = NOMINAL
    # A function whose trace holds none of these gives the nominal result.
    changes: frozenset[str] = frozenset()
    # None for the nominal, and for a shift that the input tuple already holds.
    shift: Rule | None = None
    sign: int = 0
    # How many of the corrections apply; None for all.
    corrections: int | None = None


CORRECTED = Variation()
UNCORRECTED = Variation(corrections=0)


def lengths_of(branch: str) -> str:
    """What a trace holds for a function that used only the lengths of a branch's lists."""
    return f"len({branch})"
