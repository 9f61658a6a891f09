"""Joins the bins of a card's channels, so that each has enough simulated background."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from FLAF.physics.histograms.eras import Eras
from FLAF.physics.histograms.results import Histograms
from FLAF.physics.statistics.cards.samples import variances_of
from FLAF.physics.statistics.model import Bins, Grid, common_edges, nearest, summed
from FLAF.physics.statistics.settings import CardSettings

#: The edges, contents and variances of a channel's backgrounds.
Background = tuple[Bins, Bins, Bins]


@dataclass(frozen=True)
class RebinnedChannel:
    """The histograms of a channel in their final bins."""

    eras: Eras
    #: Notes for the user on which bins were joined.
    notes: list[str]
    grid: Grid | None


def binned(settings: CardSettings, inputs: Mapping[str, Eras]) -> list[RebinnedChannel]:
    """Returns the histograms of each channel in their final bins."""
    wanted = settings.channels
    shown = [inputs[c.variable].only(c.eras).shown(c.category, c.view) for c in wanted]
    firsts = [next(iter(one.merged.values())) for one in shown]
    # The number of bins along x, for a variable of two dimensions.
    widths = [0 if one.y_edges is None else len(one.edges) - 1 for one in firsts]
    shown = [one.each(Histograms.unrolled) for one in shown]
    notes: list[list[str]] = [[] for _ in wanted]

    def background(n: int) -> Background:
        """Returns the sum of channel n's backgrounds, without those of no positive yield."""
        total, channel = shown[n].total(), wanted[n]
        each = [
            (values, variances_of(channel, total, process))
            for process in channel.backgrounds
            if (values := total.bins(channel.category, process)[0]).sum() > 0
        ]
        values, variances = np.sum(each, axis=0) if each else np.zeros((2, len(total.edges) - 1))
        return total.edges, values, variances

    def rebin(n: int, edges: Bins) -> None:
        shown[n] = shown[n].each(lambda one: one.rebinned(edges.tolist()))

    cells = {n: background(n)[1] for n, width in enumerate(widths) if width}
    for category, events in settings.min_effective_events.items():
        numbers = [n for n, channel in enumerate(wanted) if channel.category == category]
        join = partial(populated_edges, events=events)
        backgrounds = {n: background(n) for n in numbers}
        edges = _by_rows(join, list(backgrounds.values()), widths[numbers[0]])
        for n, (before, _, _) in backgrounds.items():
            # An era with a narrower range keeps its own outer edges.
            rebin(n, kept := before[nearest(before, edges)])
            notes[n].append(f"edges for {events:g} effective events per bin: {_listed(kept)}")
    for n in range(len(wanted)):
        edges, *_ = own = background(n)
        kept = _by_rows(_supported_edges, [own], widths[n])
        if removed := _listed(np.setdiff1d(edges, kept)):
            rebin(n, kept)
            notes[n].append(
                f"bins without background joined their neighbours; edges removed: {removed}"
            )
    grids = {n: _grid(own, widths[n], background(n)[0]) for n, own in cells.items()}
    return [RebinnedChannel(shown[n], notes[n], grids.get(n)) for n in range(len(wanted))]


def _by_rows(
    join: Callable[[Sequence[Background]], Bins], backgrounds: Sequence[Background], width: int
) -> Bins:
    """Returns the edges that `join` keeps. In two dimensions it is applied to each row.

    The last bin of a row is no neighbour of the first of the next, so only a row that has too
    little background as a whole is joined with another.
    """
    if not width:
        return join(backgrounds)

    def at(edges: Bins) -> list[Background]:
        return [(edges, summed(v, own, edges), summed(e, own, edges)) for own, v, e in backgrounds]

    every = backgrounds[0][0]
    rows = join(at(every[every % width == 0]))
    kept = [join(at(every[(low <= every) & (every <= high)])) for low, high in pairwise(rows)]
    return np.unique(np.concatenate(kept))


def _supported_edges(backgrounds: Sequence[Background]) -> Bins:
    ((edges, values, _),) = backgrounds
    return edges[[*supported_bins(values), -1]] if values.any() else edges


def _grid(cells: Bins, width: int, edges: Bins) -> Grid:
    """Returns the map from a 2D histogram's cells to the final bins.

    A bin's number is put in its cell with the most background. Its other cells hold -1.
    """
    grid = np.full(len(cells), -1)
    for number, (low, high) in enumerate(pairwise(edges.astype(int))):
        grid[low + cells[low:high].argmax()] = number
    return grid.reshape(-1, width)


def _listed(edges: Bins) -> str:
    return ", ".join(f"{edge:g}" for edge in edges)


def supported_bins(background: Bins) -> list[int]:
    """Groups bins so that each group expects some background, and returns each one's first bin.

    A bin without background would pass for a perfectly clean one, when it only lacks simulated
    events. Such a bin joins the next, and those at the end join the last group. The sum of all
    bins must be positive.
    """
    starts, pending = [0], 0.0
    for index, value in enumerate(background):
        pending += value
        if pending > 0:
            starts.append(index + 1)
            pending = 0.0
    starts.pop()
    while len(starts) > 1 and background[starts[-1] :].sum() <= 0:
        starts.pop()
    return starts


def populated_edges(backgrounds: Sequence[Background], events: float) -> Bins:
    """Joins bins, from the highest down, until each has enough simulated background.

    Args:
        backgrounds: The edges, contents and variances of the background in each channel. All
            channels get the same inner edges. One without any background does not count.
        events: The least number of effective events, (sum of weights)^2 / sum of weights^2.
    """
    edges = common_edges([own for own, _, _ in backgrounds])
    each = [summed(np.array(sums), own, edges) for own, *sums in backgrounds if sums[0].any()]
    sums = np.reshape(each, (-1, 2, len(edges) - 1))

    def is_enough(first: int, end: int) -> bool:
        values, variances = sums[:, :, first:end].sum(axis=2).T
        return bool(((values > 0) & (values**2 >= events * variances * (1 - 1e-9))).all())

    kept = [len(edges) - 1]
    for first in reversed(range(1, len(edges) - 1)):
        if is_enough(first, kept[-1]):
            kept.append(first)
    # What is left at the low end joins the bins above it.
    while len(kept) > 1 and not is_enough(0, kept[-1]):
        kept.pop()
    return edges[[0, *reversed(kept)]]
