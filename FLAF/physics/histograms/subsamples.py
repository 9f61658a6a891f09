"""Fills the histograms of one dataset: for each `selection` of a process, and each fake factor.

The selections are filled in one pass, as further categories. The `weight` of each `from_data` takes
a pass of its own, over only the categories in which it applies.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from FLAF.composition import EventFactor
from FLAF.errors import ConfigError
from FLAF.physics.histograms.fill import fill_pass
from FLAF.physics.histograms.results import Histograms
from FLAF.physics.histograms.settings import Axis, FillSettings
from FLAF.physics.histograms.split_file import EVENTS, entry_name
from FLAF.physics.tuples.reader import Source

# A variable with one bin, which counts the events of each selection and of any of them.
_COUNTS = ".selections"
_ANY = "any selection"

#: The number of events, their sum of weights, and their sum of squared weights.
Totals = tuple[int, float, float]


@dataclass
class DatasetFill:
    """Fills the histograms of some tuples of one dataset.

    `inputs` opens each tuple with its friends, and is called again for each pass. If the sums of
    all variables need more memory than `max_bytes`, they are filled in several passes.
    """

    dataset: str
    settings: FillSettings
    inputs: Callable[[], Iterable[Sequence[Source]]]
    max_bytes: float = np.inf
    #: Set while filling: the totals of each selection, and under "" those of all selected events.
    totals: dict[str, Totals] = field(default_factory=dict)

    def histograms(self) -> Iterator[tuple[Axis, Histograms]]:
        """Yield each entry of the split file, with `entry_name` as the name of its variable."""
        yield from self._filled(self.settings, "", None)
        for name, factor in self.settings.factors.items():
            if (own := _in_categories(self.settings, factor.categories)).variables:
                yield from self._filled(own, name, factor)

    def _filled(
        self, settings: FillSettings, estimate: str, factor: EventFactor | None
    ) -> Iterator[tuple[Axis, Histograms]]:
        divided = (
            _by_selection(settings, counted=factor is None) if settings.selections else settings
        )
        waiting = dict(divided.variables)
        while waiting:
            left = replace(divided, variables=dict(waiting))
            filled = fill_pass(left, self.inputs(), max_bytes=self.max_bytes, factor=factor)
            self.totals.setdefault("", (filled.count, filled.sumw, filled.sumw2))
            while filled.histograms:
                name, histograms = filled.histograms.popitem()
                del waiting[name]
                if name == _COUNTS:
                    self._count(histograms)
                    continue
                axis = settings.variables[name]
                own = axis.filled_in(settings.categories)
                for selection in settings.selections or ("",):
                    part = histograms.only([_where(category, selection) for category in own])
                    entry = entry_name(name, selection, estimate)
                    yield axis, replace(part, variable=entry, categories=own)

    def _count(self, counts: Histograms) -> None:
        """Note the totals of each selection, and refuse an event that passes two."""
        selections, sums = self.settings.selections, counts.processes[EVENTS]
        for at, selection in enumerate(selections):
            sumw, sumw2 = sums.yields[at, 0].tolist()
            self.totals[selection] = int(sums.shared[at, at]), sumw, sumw2
        shared = [
            f"both `{selections[one]}` and `{selections[other]}`"
            for one, other in combinations(range(len(selections)), 2)
            if sums.shared[one, other]
        ]
        # Shared events are counted for the nominal only. Under a shift, an overlap shows as the
        # selections' sumw2 adding up to more than the sumw2 of their union.
        twice = sums.yields[:-1, :, 1].sum(axis=0) > (1 + 1e-10) * sums.yields[-1, :, 1]
        shifted = [f"two of them under {sums.variations[row]}" for row in np.flatnonzero(twice)]
        for fault in (*shared, *shifted):
            raise ConfigError(
                f"processes.yaml: selections divide {self.dataset} among processes, but some "
                f"events pass {fault}, and would count twice. Make them exclude each other."
            )


def _where(category: str, selection: str) -> str:
    return f"{category} where {selection}" if selection else category


def _in_categories(settings: FillSettings, categories: Sequence[str]) -> FillSettings:
    """Keep these categories, and the variables that are filled in any of them."""
    variables = {
        name: replace(axis, categories=own)
        for name, axis in settings.variables.items()
        if (own := axis.filled_in(categories))
    }
    cuts = {name: settings.categories[name] for name in categories}
    return replace(settings, variables=variables, categories=cuts)


def _by_selection(settings: FillSettings, counted: bool) -> FillSettings:
    """Replace each category by one per selection. With `counted`, add the variable `_COUNTS`."""
    selections = settings.selections
    cuts = {
        _where(name, selection): f"({cut}) && ({selection})"
        for selection in selections
        for name, cut in settings.categories.items()
    }
    variables = {}
    for name, axis in settings.variables.items():
        own = axis.categories or tuple(settings.categories)
        each = tuple(_where(category, selection) for selection in selections for category in own)
        variables[name] = replace(axis, categories=each)
    if counted:
        whole = {_where("all", selection): selection for selection in selections}
        whole[_ANY] = " || ".join(f"({selection})" for selection in selections)
        varies = any(axis.variations for axis in variables.values())
        counts = Axis("0", (0.0, 1.0), categories=tuple(whole), variations=varies)
        cuts, variables = cuts | whole, {_COUNTS: counts} | variables
    return replace(settings, variables=variables, categories=cuts)
