"""Fills every variable, category and variation in one pass over the tuples.

Variations that read the same columns differ only in their weight. For each such group, a value
is binned once and added once, with all the weights together, to the cell of its event.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from FLAF.errors import ConfigError, FormatError, MissingColumn
from FLAF.expressions.syntax import parse
from FLAF.physics.histograms import results
from FLAF.physics.histograms.binning import Binning
from FLAF.physics.histograms.cells import Cells, Mask, Weights, split_into_cells
from FLAF.physics.histograms.results import Counts, Histograms, Sums
from FLAF.physics.histograms.settings import FillSettings
from FLAF.physics.histograms.split_file import EVENTS
from FLAF.physics.histograms.values import Values, jagged_columns
from FLAF.physics.tuples.layout import NOMINAL, SELECTED, Layout, variations_of
from FLAF.physics.tuples.reader import CHUNK_ROWS, Source, Tuples, open_tuples
from FLAF.physics.tuples.required import require_columns

# These two bound the memory of a pass, however many variations and categories there are.
_WEIGHTS_AT_ONCE = 32
_SLOTS = 2**15
# The sums of this many stay in the processor's cache.
_VARIABLES_AT_ONCE = 5


def fill(
    settings: FillSettings, inputs: Iterable[Sequence[Source]], chunk_rows: int = CHUNK_ROWS
) -> dict[str, Histograms]:
    """Histograms by variable, for `write_split`. An input is a tuple followed by its friends."""
    filled: dict[str, Histograms] = {}
    for sources in inputs:
        with open_tuples(sources) as tuples:
            filler = _Filler(settings, tuples)
            for start in range(0, tuples.rows, chunk_rows):
                filler.add(Values(tuples, start, min(start + chunk_rows, tuples.rows)))
        for name, part in filler.histograms():
            filled[name] = results.add([filled[name], part]) if name in filled else part
    return filled


class _Filler:
    """The running sums for one tuple."""

    def __init__(self, settings: FillSettings, tuples: Tuples) -> None:
        if not tuples.layout.normalised:
            raise FormatError(f"{tuples.name} has no final weights: its HistTuple is missing.")
        self._settings = settings
        systematics = _systematics(settings, tuples.layout)
        self._variations = (NOMINAL, *variations_of(systematics.values()))
        self._names = (results.NOMINAL, *variations_of(systematics))
        self._groups = _groups(settings, tuples, self._variations)
        self._binnings = {name: Binning(axis.edges) for name, axis in settings.variables.items()}
        self._per_object = {
            name: bool(jagged_columns(tuples, parse(axis.expression)))
            for name, axis in settings.variables.items()
        }
        self._batches = _batches(self._per_object)
        shape = len(settings.categories), len(self._variations)
        self._bins = {n: np.zeros((*shape, b.size - 1, 2)) for n, b in self._binnings.items()}
        self._nans = {name: np.zeros(shape, np.int64) for name in self._binnings}
        self._yields = np.zeros((*shape, 2))
        self._shared = np.zeros((shape[0], shape[0]), np.int64)

    def add(self, values: Values) -> None:
        limit = max(2, _SLOTS // max(binning.size for binning in self._binnings.values()))
        for group in self._groups:
            values.vary(self._variations[group[0]])
            selected = values.selected()
            masks = [selected & values.cut(cut) for cut in self._settings.categories.values()]
            if group[0] == 0:
                self._shared += _pair_counts(masks)
            weights = Weights([values.weight(self._variations[row], selected) for row in group])
            for cells in split_into_cells(masks, limit):
                (sums,) = weights.add_up([cells.of_event], [cells.size])
                self._yields[cells.categories, group] += np.tensordot(cells.members, sums, 1)
                for names in self._batches:
                    self._add_variables(names, values, cells, weights, group)

    def _add_variables(
        self, names: list[str], values: Values, cells: Cells, weights: Weights, group: list[int]
    ) -> None:
        axes, widths = self._settings.variables, [self._binnings[name].size for name in names]
        binned = [values.binned(axes[name].expression, self._binnings[name]) for name in names]
        events = binned[0].events
        cell = cells.of_event if events is None else cells.of_event[events]
        first_slots = {width: cell * width for width in set(widths)}
        slots = [first_slots[width] + one.index for width, one in zip(widths, binned, strict=True)]
        totals = weights.add_up(slots, [cells.size * width for width in widths], events)
        for name, width, one, slot, sums in zip(names, widths, binned, slots, totals, strict=True):
            summed = cells.members @ sums.reshape(cells.size, -1)
            by_category = summed.reshape(-1, width, len(group), 2)[:, :-1]
            self._bins[name][cells.categories, group] += by_category.swapaxes(1, 2)
            if one.has_nan:
                nans = np.bincount(slot, minlength=len(sums))[width - 1 :: width]
                counts = (cells.members @ nans).astype(np.int64)
                self._nans[name][cells.categories, group] += counts[:, None]

    def histograms(self) -> Iterator[tuple[str, Histograms]]:
        categories = tuple(self._settings.categories)
        for name, binning in self._binnings.items():
            sums = Sums(self._names, self._bins[name], self._yields, self._shared, self._nans[name])
            per_object = self._per_object[name]
            yield name, Histograms(name, binning.edges, categories, {EVENTS: sums}, per_object)


def _systematics(settings: FillSettings, layout: Layout) -> dict[str, str]:
    """The shifts and weights to fill: their stored names, by their names in the histograms."""
    if layout.is_data or not settings.variations:
        return {}
    found: dict[str, str] = {}
    for stored in (*layout.shifts, *layout.weight_variations):
        name = settings.renamed.get(stored, stored)
        if stored not in settings.omitted and found.setdefault(name, stored) != stored:
            raise ConfigError(
                f"weights.yaml: '{found[name]}' and '{stored}' would both be named '{name}' in "
                "the histograms. Give one of them another name."
            )
    return found


def _groups(settings: FillSettings, tuples: Tuples, variations: Sequence[str]) -> list[list[int]]:
    """Positions of the variations that read the same columns; the nominal's group is first."""
    texts = {f"category '{name}'": cut for name, cut in settings.categories.items()} | {
        f"variable '{name}'": axis.expression for name, axis in settings.variables.items()
    }
    needed = {SELECTED}
    for what, text in texts.items():
        try:
            needed |= require_columns(tuples, text)
        except MissingColumn as error:
            raise MissingColumn(f"The {what} cannot be filled. {error}", error.column) from None
    groups: dict[frozenset[str], list[int]] = {}
    for row, variation in enumerate(variations):
        stored = frozenset(tuples.resolve(column, variation) for column in needed)
        groups.setdefault(stored, []).append(row)
    return [
        rows[first : first + _WEIGHTS_AT_ONCE]
        for rows in groups.values()
        for first in range(0, len(rows), _WEIGHTS_AT_ONCE)
    ]


def _batches(per_object: dict[str, bool]) -> list[list[str]]:
    """Variables that are added up together, which takes the same entries."""
    flat = [name for name, jagged in per_object.items() if not jagged]
    return [
        *(flat[at : at + _VARIABLES_AT_ONCE] for at in range(0, len(flat), _VARIABLES_AT_ONCE)),
        *([name] for name, jagged in per_object.items() if jagged),
    ]


def _pair_counts(masks: Sequence[Mask]) -> Counts:
    bits = np.array([np.packbits(mask) for mask in masks])
    return np.array([np.bitwise_count(bits & row).sum(axis=1) for row in bits], np.int64)
