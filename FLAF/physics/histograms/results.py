"""One variable's histograms in memory, and all that plots, tables and cards do to them.

    merged = read_merged(path)
    shown = merged.shown("on_z", View(rebin=(60, 90, 120), overflow="fold", blind=()))
    sumw, sumw2 = shown.bins("on_z", "DY", "pileupUp")

`read_merged` and `write_merged` are in `FLAF.physics.histograms.merged_file`, and the sum of
eras is in `FLAF.physics.histograms.eras`.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from FLAF.errors import ConfigError, UsageError, suggest
from FLAF.physics.histograms.members import combine, combined_names
from FLAF.physics.histograms.settings import EVERYTHING, Overflow, Ranges, View

if TYPE_CHECKING:
    import hist

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

NOMINAL = ""


@dataclass(frozen=True, eq=False)
class Sums:
    """The histograms and yields of one dataset or process, as arrays.

    In `bins` and `yields` the last axis is sumw, sumw2. Blinded numbers are NaN, so that they stay
    hidden in any sum they enter. The members of a PDF are variations like any other here, until
    `combined` makes an Up and a Down of them.
    """

    variations: tuple[str, ...]  # NOMINAL first, then such as "pileupUp"
    # category, variation, bin, 2. The underflow is first and the overflow last. In two dimensions
    # the bins are in ROOT's order: x runs fastest, and both axes have their flow bins.
    bins: Floats
    yields: Floats  # category, variation, 2: every event once, whatever the variable's value
    shared: Counts  # category, category: nominal events in both
    nans: Counts  # category, variation: values that are NaN and so in no bin
    is_data: bool = False

    def rows(self, variations: Iterable[str]) -> list[int]:
        """Return each variation's index in the arrays. An absent one gets 0, the nominal's."""
        return [self._row_of.get(name, 0) for name in variations]

    @cached_property
    def _row_of(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.variations)}

    @cached_property
    def combined(self) -> "Sums":
        """The sums with each PDF or scale set reduced to one Up and one Down.

        Add and rebin first, since the reduction is not linear.
        """
        names = combined_names(self.variations)
        if names == self.variations:
            return self
        bins, yields = (
            np.ascontiguousarray(combine(self.variations, one.swapaxes(0, 1)).swapaxes(0, 1))
            for one in (self.bins, self.yields)
        )
        nans = self.nans[:, self.rows(names)]
        return replace(self, variations=names, bins=bins, yields=yields, nans=nans)

    @property
    def has_systematics(self) -> bool:
        """Whether there is any Up and Down."""
        return len(combined_names(self.variations)) > 1

    def with_rows(self, variations: Sequence[str]) -> "Sums":
        """Return a copy with these variations. The nominal stands in for one that is absent."""
        rows = self.rows(variations)
        bins, yields, nans = self.bins[:, rows], self.yields[:, rows], self.nans[:, rows]
        return replace(self, variations=tuple(variations), bins=bins, yields=yields, nans=nans)

    def in_categories(self, at: list[int]) -> "Sums":
        """Return the sums of the categories at these positions."""
        return replace(
            self,
            bins=self.bins[at],
            yields=self.yields[at],
            shared=self.shared[np.ix_(at, at)],
            nans=self.nans[at],
        )

    def __add__(self, other: "Sums") -> "Sums":
        names = tuple(dict.fromkeys(self.variations + other.variations))
        mine, theirs = (
            slice(None) if one.variations == names else one.rows(names) for one in (self, other)
        )
        return Sums(
            names,
            self.bins[:, mine] + other.bins[:, theirs],
            self.yields[:, mine] + other.yields[:, theirs],
            self.shared + other.shared,
            self.nans[:, mine] + other.nans[:, theirs],
            self.is_data,
        )


@dataclass(frozen=True, eq=False)
class Histograms:
    """The histograms of one variable, by category, process and variation."""

    variable: str
    edges: Floats
    categories: tuple[str, ...]
    processes: dict[str, Sums]
    per_object: bool = False  # a jagged variable: an event can be in several bins
    notes: tuple[str, ...] = ()  # why this is not the whole result: a selection, a test run
    #: For pairs of processes that share simulated events: twice their covariance, as sumw2.
    crossed: tuple[tuple[frozenset[str], Sums], ...] = ()
    #: For two dimensions: the edges along y, and the names of the two variables.
    y_edges: Floats | None = None
    var_list: tuple[str, ...] = ()
    #: The variations of all processes in the merged file, also of those that were not loaded.
    stored_variations: tuple[str, ...] = ()

    @property
    def axes(self) -> tuple[Floats, ...]:
        """The edges along x and, in two dimensions, along y."""
        return (self.edges,) if self.y_edges is None else (self.edges, self.y_edges)

    @property
    def axis_names(self) -> tuple[str, str]:
        """The names of the variables along x and y. The second is empty in one dimension."""
        return (self.var_list[0], self.var_list[1]) if self.var_list else (self.variable, "")

    def known_variations(self) -> tuple[str, ...]:
        """Return the variations that any process has, loaded or not, without the nominal."""
        loaded = (name for sums in self.processes.values() for name in sums.variations)
        return combined_names(filter(None, dict.fromkeys((*self.stored_variations, *loaded))))

    def variations(self, process: str) -> tuple[str, ...]:
        """Return the variations that some dataset of the process has, without the nominal."""
        return self._sums(process).variations[1:]

    def bins(
        self, category: str, process: str, variation: str = NOMINAL, *, flow: bool = False
    ) -> tuple[Floats, Floats]:
        """Return the bin contents of one histogram.

        Args:
            category, process: The histogram's category and process.
            variation: Such as "pileupUp". One that only other processes have gives the nominal.
            flow: Whether to include the underflow and overflow bins.

        Returns:
            The arrays sumw and sumw2, indexed by x and then, in two dimensions, by y.
        """
        contents = self._sums(process).bins[self._at(category), self._row(process, variation)]
        sumw, sumw2 = contents.reshape(*self._grid, 2).T.copy()
        inner = (slice(None) if flow else slice(1, -1),) * sumw.ndim
        return sumw[inner], sumw2[inner]

    def event_yield(
        self, category: str, process: str, variation: str = NOMINAL
    ) -> tuple[float, float]:
        """Return a process's yield in a category, counting each event once whatever its value.

        Args:
            category, process, variation: As for `bins`.

        Returns:
            The sum of weights and the sum of squared weights. Both are NaN for blinded data.
        """
        sumw, sumw2 = self._sums(process).yields[self._at(category), self._row(process, variation)]
        return float(sumw), float(sumw2)

    def shared_events(self, first: str, second: str) -> int:
        """Return how many unweighted events of the loaded processes are in both categories."""
        at = self._at(first), self._at(second)
        return sum(int(sums.shared[at]) for sums in self.processes.values())

    def nan_counts(self) -> dict[str, int]:
        """Count the nominal values that are NaN, and so in no bin, for each category with some."""
        counts = np.sum([sums.nans[:, 0] for sums in self.processes.values()], axis=0)
        return {name: int(n) for name, n in zip(self.categories, counts, strict=True) if n}

    def only(self, categories: Sequence[str]) -> "Histograms":
        """Return the histograms of only these categories, in this order."""
        if tuple(categories) == self.categories:
            return self
        at = [self._at(name) for name in categories]
        narrowed = self._each(lambda sums: sums.in_categories(at))
        return replace(narrowed, categories=tuple(categories))

    def shown(self, category: str, view: View) -> "Histograms":
        """Return one category as plots, tables and datacards use it.

        Args:
            category: The category to keep.
            view: How to blind and rebin it, and what to do with the underflow and overflow.

        Returns:
            New histograms, with empty flow bins and with NaN where data is blinded.
        """
        result = self.only([category]).blinded_for(view)
        if view.rebin is not None:
            result = result.rebinned(view.rebin)
        if view.y_rebin is not None:
            result = result.rebinned(view.y_rebin, axis=1)
        return result.without_flow(view.overflow)

    def blinded_for(self, view: View) -> "Histograms":
        """Blind data as `view` says. The histograms must have one category, and all processes.

        Whether a range in `view.protecting` is empty is judged from simulation, never from data.
        """
        simulated = [sums for sums in self.processes.values() if not sums.is_data]
        for span in view.protecting:
            hidden = _overlapping(self.edges, (span,))
            if not any(sums.bins[:, 0, hidden, 1].any() for sums in simulated):
                return self.blinded(EVERYTHING)
        return self.blinded(view.blind, view.y_blind)

    def blinded(self, ranges: Ranges, y_ranges: Ranges = ()) -> "Histograms":
        """Set data to NaN in each bin that overlaps a range, and in the event yields.

        In two dimensions a bin is hidden if it overlaps a range along either axis.
        """
        if not ranges and not y_ranges:
            return self
        hidden = _overlapping(self.edges, ranges)
        if self.y_edges is not None:
            hidden = (_overlapping(self.y_edges, y_ranges)[:, None] | hidden).ravel()

        def hide(sums: Sums) -> Sums:
            if not sums.is_data:
                return sums
            bins = np.where(hidden[:, None], np.nan, sums.bins)
            return replace(sums, bins=bins, yields=np.full_like(sums.yields, np.nan))

        return self._each(hide)

    def rebinned(self, edges: Sequence[float], axis: int = 0) -> "Histograms":
        """Join bins along x, or y with `axis=1`. Bins outside the new edges join the flow bins.

        The new edges must be among the present ones.
        """
        wanted, present = np.asarray(edges, dtype=np.float64), self.axes[axis]
        if len(wanted) < 2 or not np.all(np.diff(wanted) > 0):
            raise ConfigError(f"x_rebin of '{self.variable}': expected two or more rising edges.")
        nearest = np.abs(present - wanted[:, None]).argmin(axis=1)
        off = np.abs(present[nearest] - wanted) > _tolerance(present)
        off[1:] |= np.diff(nearest) == 0
        if off.any():
            raise ConfigError(
                f"x_rebin of '{self.variable}': {wanted[off][0]:.10g} is not an edge of x_bins, so "
                f"a bin would have to be split. Use the nearest edge, "
                f"{present[nearest][off][0]:.10g}, or make x_bins finer."
            )
        if len(wanted) == len(present):
            return self
        starts = np.concatenate([[0], nearest + 1])
        coarse = self._on_grid(lambda grid: np.add.reduceat(grid, starts, axis=-2 - axis))
        kept = present[nearest]
        return replace(coarse, y_edges=kept) if axis else replace(coarse, edges=kept)

    def without_flow(self, policy: Overflow) -> "Histograms":
        """Empty the flow bins: fold their content into the first and last bin, or drop it."""

        def emptied(grid: Floats) -> Floats:
            grid = grid.copy()
            for axis in range(len(self.axes)):
                bins = np.moveaxis(grid, -2 - axis, 0)
                if policy == "fold":
                    bins[1] += bins[0]
                    bins[-2] += bins[-1]
                bins[0] = bins[-1] = 0
            return grid

        return self._on_grid(emptied)

    def unrolled(self) -> "Histograms":
        """Return two-dimensional histograms as one row of bins with the edges 0, 1, 2 and so on.

        x runs fastest. The flow bins are left out, so call `shown` first. Histograms of one
        dimension are returned as they are.
        """
        if self.y_edges is None:
            return self
        count = (len(self.edges) - 1) * (len(self.y_edges) - 1)

        def in_a_row(grid: Floats) -> Floats:
            inner = grid[:, :, 1:-1, 1:-1].reshape(*grid.shape[:2], count, 2)
            return np.pad(inner, [(0, 0), (0, 0), (1, 1), (0, 0)])

        edges = np.arange(count + 1.0)
        return replace(self._on_grid(in_a_row), edges=edges, y_edges=None, var_list=())

    def to_hist(self, category: str, process: str, variation: str = NOMINAL) -> "hist.Hist":  # type: ignore[type-arg]
        """Convert one histogram for the `hist` package.

        Args:
            category, process, variation: As for `bins`.

        Returns:
            A histogram with weight storage, flow bins, and the axis `x`, or the axes `x` and `y`.
        """
        import hist

        axes = zip(self.axes, "xy", self.axis_names, strict=False)
        made = (hist.axis.Variable(edges, name=name, label=label) for edges, name, label in axes)
        result = hist.Hist(*made, storage=hist.storage.Weight())
        result[...] = np.stack(self.bins(category, process, variation, flow=True), axis=-1)
        return result

    @cached_property
    def _grid(self) -> tuple[int, ...]:
        """The number of bins along y, if there is such an axis, and along x, with flow bins."""
        return tuple(len(edges) + 1 for edges in reversed(self.axes))

    def _on_grid(self, change: Callable[[Floats], Floats]) -> "Histograms":
        """Apply a function to arrays that are shaped (category, variation, [y,] x, 2)."""

        def changed(sums: Sums) -> Sums:
            outer = sums.bins.shape[:2]
            grid = change(sums.bins.reshape(*outer, *self._grid, 2))
            return replace(sums, bins=grid.reshape(*outer, -1, 2))

        return self._each(changed)

    def _each(self, change: Callable[[Sums], Sums]) -> "Histograms":
        return replace(
            self,
            processes={name: change(sums) for name, sums in self.processes.items()},
            crossed=tuple((pair, change(sums)) for pair, sums in self.crossed),
        )

    def _at(self, category: str) -> int:
        self._require("category", category, self.categories)
        return self.categories.index(category)

    def _sums(self, process: str) -> Sums:
        self._require("process", process, self.processes)
        return self.processes[process].combined

    def _row(self, process: str, variation: str) -> int:
        (row,) = self._sums(process).rows([variation])
        if variation and not row:
            self._require("variation", variation, self.known_variations())
        return row

    def _require(self, kind: str, name: str, known: Collection[str]) -> None:
        if name not in known:
            raise UsageError(
                f"The histograms of '{self.variable}' have no {kind} '{name}'."
                + suggest(name, known)
            )


def _tolerance(edges: Floats) -> float:
    """Return the distance below which two edges count as equal, since 0.3 and such are rounded."""
    return 1e-9 * float(np.diff(edges).min())


def _overlapping(edges: Floats, ranges: Ranges) -> NDArray[np.bool_]:
    """Return which bins, flow bins included, overlap any of the ranges."""
    bounds = np.concatenate([[-np.inf], edges, [np.inf]])
    starts, ends = bounds[:-1] + _tolerance(edges), bounds[1:] - _tolerance(edges)
    found = np.zeros(len(starts), bool)
    for low, high in ranges:
        found |= (starts < high) & (ends > low)
    return found


def add(parts: Iterable[Histograms]) -> Histograms:
    """Add up parts that share no event. They must have the same bins and categories.

    A part that lacks a process adds nothing to it. One that lacks a variation adds its nominal.
    """
    remaining = iter(parts)
    total = next(remaining)
    for part in remaining:
        if [one.tolist() for one in part.axes] != [one.tolist() for one in total.axes]:
            raise ConfigError(
                f"The histograms of '{total.variable}' have different bins and cannot be added. "
                "Give it the same x_bins, or the same x_rebin, in every era."
            )
        if odd := set(part.categories) ^ set(total.categories):
            raise ConfigError(
                f"The histograms of '{total.variable}' cannot be added: only some have the "
                f"category '{min(odd)}'. Define it in every era."
            )
        processes, ordered = dict(total.processes), part.only(total.categories)
        for name, sums in ordered.processes.items():
            if name in processes and processes[name].is_data != sums.is_data:
                raise ConfigError(f"The process '{name}' is data in one era but not in another.")
            processes[name] = processes[name] + sums if name in processes else sums
        total = replace(
            total,
            processes=processes,
            per_object=total.per_object or part.per_object,
            notes=tuple(dict.fromkeys(total.notes + part.notes)),
            crossed=total.crossed + ordered.crossed,
            stored_variations=tuple(
                dict.fromkeys(total.stored_variations + part.stored_variations)
            ),
        )
    return total
