"""How a tuple's columns are named, and the record that each tuple keeps about itself."""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from FLAF.errors import FormatError, check_version

# Version 1 had a branch for each variation of each column.
FORMAT_VERSION = 2
TREE = "Events"
RECORD = "FLAF_layout"

NOMINAL = "nominal"
SEPARATOR = "__"
# The branches beside a column: the lengths of its lists, its values under all variations that
# change it, and the length of each variation's list.
COUNTER_SUFFIX = f"{SEPARATOR}n"
VARIATIONS_SUFFIX = f"{SEPARATOR}variations"
LENGTHS_SUFFIX = f"{SEPARATOR}lengths"

SELECTED = "selected"
WEIGHT = "weight"
GEN_WEIGHT = "genWeight"
STITCH_BIN = "stitch_bin"
EVENT_IDS = ("run", "luminosityBlock", "event")
RESERVED = (SELECTED, WEIGHT, GEN_WEIGHT, STITCH_BIN, *EVENT_IDS)


#: How the members of a set give one uncertainty in each bin.
COMBINATIONS = ("hessian", "replicas", "envelope")
_MEMBER = re.compile(rf"(.+)\.({'|'.join(COMBINATIONS)})(\d+)\.\d+")


class MemberSet(NamedTuple):
    """Weight variations that have no Up and Down of their own, such as the members of a PDF."""

    systematic: str
    combine: str
    size: int

    @property
    def names(self) -> list[str]:
        """The members' names, such as `pdf.hessian100.7`. They say how they are combined."""
        return [f"{self.systematic}.{self.combine}{self.size}.{n + 1}" for n in range(self.size)]


def set_of(name: str) -> MemberSet | None:
    """Return the set that a variation is a member of, if any."""
    match = _MEMBER.fullmatch(name) if "." in name else None
    return MemberSet(match[1], match[2], int(match[3])) if match else None


def systematic_of(name: str) -> str:
    """Return the key in weights.yaml for a systematic: `pdf` for `pdf.hessian100.7`.

    A name that is not that of a set's member is returned as it is.
    """
    return members.systematic if (members := set_of(name)) else name


def variations_of(names: Iterable[str]) -> tuple[str, ...]:
    """Return `<name>Up` and `<name>Down` for each name. A `MemberSet` member stays as it is."""
    return tuple(
        name + end for name in names for end in (("",) if set_of(name) else ("Up", "Down"))
    )


def names_of(variations: Iterable[str]) -> tuple[str, ...]:
    """Return the names of systematics, given their variations: undo `variations_of`."""
    kept = (name for name in variations if name.endswith("Up") or set_of(name))
    return tuple(name.removesuffix("Up") for name in kept)


def varied_name(column: str, variation: str) -> str:
    """Return the name that expressions and the reader use for a column under a variation."""
    return column if variation == NOMINAL else f"{column}{SEPARATOR}{variation}"


def split_name(stored: str) -> tuple[str, str]:
    """Return the column and the variation of a name that `varied_name` made."""
    column, _, variation = stored.rpartition(SEPARATOR)
    if column and (variation.endswith(("Up", "Down")) or set_of(variation)):
        return column, variation
    return stored, NOMINAL


@dataclass(frozen=True)
class Layout:
    """Whether a tuple is data, and its shifts and weight variations, named without Up or Down."""

    is_data: bool
    shifts: tuple[str, ...] = ()
    weight_variations: tuple[str, ...] = ()
    # Whether `weight` is the final event weight, as in a HistTuple.
    normalised: bool = False

    @property
    def variations(self) -> tuple[str, ...]:
        """Every variation but the nominal, with Up or Down: shifts first."""
        return variations_of((*self.shifts, *self.weight_variations))


def combine(layouts: Iterable[Layout]) -> Layout:
    """Return the layout that has the variations of all, in order of first appearance."""
    layouts = list(layouts)
    return Layout(
        is_data=layouts[0].is_data,
        shifts=tuple(dict.fromkeys(name for one in layouts for name in one.shifts)),
        weight_variations=tuple(
            dict.fromkeys(name for one in layouts for name in one.weight_variations)
        ),
        normalised=any(one.normalised for one in layouts),
    )


@dataclass(frozen=True)
class TupleRecord:
    """What a tuple stores about itself, as JSON text beside the tree.

    A tuple and its friends have equal checksums of their event id columns.
    """

    layout: Layout
    id_checksums: dict[str, int] = field(default_factory=dict)
    #: For each column with a branch `<column>__variations`, the variations in it, in order.
    variations: dict[str, tuple[str, ...]] = field(default_factory=dict)
    version: int = FORMAT_VERSION

    def to_json(self) -> str:
        return json.dumps({"version": self.version, **vars(self), "layout": asdict(self.layout)})

    @classmethod
    def from_json(cls, text: str, where: str) -> "TupleRecord":
        try:
            stored = json.loads(text)
            check_version(stored["version"], FORMAT_VERSION, where)
            layout = stored["layout"]
            variations = stored["variations"] if stored["version"] > 1 else {}
            return cls(
                Layout(
                    layout["is_data"],
                    tuple(layout["shifts"]),
                    tuple(layout["weight_variations"]),
                    layout["normalised"],
                ),
                stored["id_checksums"],
                {column: tuple(names) for column, names in variations.items()},
                stored["version"],
            )
        except (ValueError, KeyError, TypeError) as error:
            raise FormatError(f"{where}: its {RECORD} record is damaged. Remove it.") from error
