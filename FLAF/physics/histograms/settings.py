"""The settings of filling and merging. It imports no physics library, so the driver can use it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from math import inf, prod
from typing import Annotated, Any, Literal

from FLAF.composition import Alternative, DataDriven, EventFactor, Subsample, Symmetry

Overflow = Literal["fold", "drop"]
Ranges = tuple[tuple[float, float], ...]

EVERYTHING: Ranges = ((-inf, inf),)


@dataclass(frozen=True)
class View:
    """How one variable is presented in one category, the same in plots, tables and cards.

    Args:
        rebin, y_rebin: Coarser edges along x and y, chosen from the present ones. None keeps all.
        overflow: "fold" adds the flow bins to the first and last bin, and "drop" discards them.
        blind, y_blind: Ranges (low, high) along x and y. Data is hidden in bins that overlap one.
        protecting: Blinded ranges that keep the category's total, and so the blinded count of
            another variable, unknown. If one has no simulated events, all data is hidden.
    """

    rebin: tuple[float, ...] | None = None
    overflow: Overflow = "fold"
    blind: Ranges = ()
    y_rebin: tuple[float, ...] | None = None
    y_blind: Ranges = ()
    protecting: Ranges = ()

    always_fingerprinted = "rebin overflow blind"


@dataclass(frozen=True)
class Axis:
    """What is filled for one variable: an expression over tuple columns, and its bin edges."""

    expression: str
    edges: tuple[float, ...]
    #: For two dimensions: the second axis, and the names of the two variables.
    y: "Axis | None" = None
    var_list: tuple[str, ...] = ()
    #: The categories to fill it in; None for all.
    categories: tuple[str, ...] | None = None
    #: Whether to fill its systematic variations.
    variations: bool = True

    @property
    def dimensions(self) -> tuple["Axis", ...]:
        """This axis and, in two dimensions, the second."""
        return (self,) if self.y is None else (self, self.y)

    @property
    def bins(self) -> int:
        """The number of bins of one histogram, with the flow bins."""
        return prod(len(axis.edges) + 1 for axis in self.dimensions)

    def filled_in(self, categories: Iterable[str]) -> tuple[str, ...]:
        """Return those of the categories that this variable is filled in."""
        return tuple(name for name in categories if not self.categories or name in self.categories)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Axis":
        """Rebuild an axis from the result of `dataclasses.asdict` that was stored as JSON."""
        fields: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()
        }
        return replace(cls(**fields), y=cls.from_dict(stored["y"]) if stored["y"] else None)


@dataclass(frozen=True)
class FillSettings:
    """What to fill. `categories` maps each name to a cut that refers only to tuple columns."""

    variables: Annotated[
        dict[str, Axis], "`variables`, or x_bins or expression in plot/histograms.yaml"
    ]
    categories: Annotated[dict[str, str], "`categories`, `category_definition` or `custom_regions`"]
    variations: Annotated[bool, "`compute_unc_histograms`"] = True
    #: Maps a systematic's name in the tuples, without Up or Down, to its name in the histograms.
    renamed: Annotated[dict[str, str], "a `name` in weights.yaml, or `compute_unc_histograms`"] = (
        field(default_factory=dict)
    )
    #: Shifts and weights that do not apply to these events.
    omitted: Annotated[
        tuple[str, ...], "`processes` in weights.yaml, or `compute_unc_histograms`"
    ] = ()
    #: The cuts that divide the dataset among processes. Each has histograms of its own.
    selections: Annotated[tuple[str, ...], "a `selection` in processes.yaml"] = ()
    #: For each background from data with a `weight`, that factor. It gets histograms of its own.
    factors: Annotated[
        dict[str, EventFactor], "the `weight`, `regions` or `systematics` of a `from_data`"
    ] = field(default_factory=dict)

    always_fingerprinted = "variations renamed omitted"


@dataclass(frozen=True)
class MergeSettings:
    """What to merge. `notes` mark a partial result, such as a selection or a test run."""

    variable: Annotated[str, "`variables`"]
    data: Annotated[tuple[str, ...], "the model's processes or their datasets"] = ()
    notes: Annotated[tuple[str, ...], "the selection, `to_plot` or `simulated_toys`"] = ()

    always_fingerprinted = "data notes"


@dataclass(frozen=True)
class Composition:
    """What each process of a merged file is made of. The first two fields are by process."""

    subsamples: Annotated[
        dict[str, tuple[Subsample, ...]], "the datasets or the `selection` of a process"
    ] = field(default_factory=dict)
    alternatives: Annotated[
        dict[str, tuple[Alternative, ...]], "the `systematics` of a process in processes.yaml"
    ] = field(default_factory=dict)
    #: For each systematic, the subsamples whose split files have it although it does not apply.
    unvaried: Annotated[dict[str, tuple[Subsample, ...]], "`processes` in weights.yaml"] = field(
        default_factory=dict
    )
    symmetries: Annotated[dict[str, Symmetry], "`symmetrize` in weights.yaml"] = field(
        default_factory=dict
    )
    estimates: Annotated[dict[str, DataDriven], "`from_data` in processes.yaml"] = field(
        default_factory=dict
    )
    #: The categories to keep, if others were filled only for an estimate.
    categories: Annotated[tuple[str, ...] | None, "`categories` in plot/histograms.yaml"] = None
    is_test: Annotated[bool, "--test"] = False
    #: Whether the file has datasets in place of processes. A background from data then has only
    #: the errors of the simulation that it subtracts, and is named by `Part.subtracted_in`.
    by_dataset: Annotated[bool, "`from_data` in processes.yaml"] = False


@dataclass(frozen=True)
class Part:
    """A process in one era, or one of its datasets."""

    era: str
    process: str
    #: Empty for the whole process.
    dataset: str = ""
    #: Whether the process has only those of the dataset's events that pass a selection.
    is_split: bool = False

    always_fingerprinted = "dataset"

    @classmethod
    def subtracted_in(cls, era: str, estimate: str) -> "Part":
        """Return the part that stands for all simulation subtracted in a background from data."""
        return cls(era, estimate, "simulation", is_split=True)

    @property
    def name(self) -> str:
        """Its name in the merged file by process or, for a dataset, in the file by dataset."""
        return (
            f"{self.dataset} in {self.process}" if self.is_split else self.dataset or self.process
        )

    @property
    def whole(self) -> "Part":
        return Part(self.era, self.process)


@dataclass(frozen=True)
class Overlap:
    """Parts of two eras that hold the same simulated events."""

    first: Part
    second: Part
    #: Of their statistical errors: 1 if all their events are the same.
    correlation: float = 1.0

    always_fingerprinted = "correlation"


def linked(eras: Iterable[str], overlaps: Iterable[Overlap]) -> tuple[tuple[str, ...], ...]:
    """Divide eras into groups, such that no two groups share simulated events."""
    groups = {era: frozenset([era]) for era in eras}
    for overlap in overlaps:
        joined = groups[overlap.first.era] | groups[overlap.second.era]
        groups |= dict.fromkeys(joined, joined)
    return tuple(tuple(sorted(group)) for group in dict.fromkeys(groups.values()))
