"""Joins the bins of a card's channels, so that each has enough simulated background."""

from collections.abc import Mapping, Sequence

import numpy as np

from FLAF.physics.histograms.eras import Eras
from FLAF.physics.histograms.results import Histograms
from FLAF.physics.statistics.cards.samples import variances_of
from FLAF.physics.statistics.model import (
    Bins,
    common_edges,
    nearest,
)
from FLAF.physics.statistics.settings import CardSettings


def binned(settings: CardSettings, inputs: Mapping[str, Eras]) -> list[tuple[Eras, list[str]]]:
    """Returns the histograms of each channel in their final bins, and notes on joined bins."""
    wanted = settings.channels
    shown = [
        inputs[c.variable].only(c.eras).shown(c.category, c.view).each(Histograms.unrolled)
        for c in wanted
    ]
    notes: list[list[str]] = [[] for _ in wanted]

    def background(n: int) -> tuple[Bins, Bins, Bins]:
        """Returns the edges, contents and variances of the backgrounds that the card will have."""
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

    for category, events in settings.min_effective_events.items():
        numbers = [n for n, channel in enumerate(wanted) if channel.category == category]
        edges = populated_edges([background(n) for n in numbers], events)
        for n in numbers:
            rebin(n, edges)
            notes[n].append(f"edges for {events:g} effective events per bin: {_listed(edges)}")
    for n in range(len(wanted)):
        edges, values, _ = background(n)
        kept = edges[[*supported_bins(values), -1]] if values.any() else edges
        if removed := _listed(np.setdiff1d(edges, kept)):
            rebin(n, kept)
            notes[n].append(
                f"bins without background joined their neighbours; edges removed: {removed}"
            )
    return list(zip(shown, notes, strict=True))


def _listed(edges: Bins) -> str:
    return ", ".join(f"{edge:g}" for edge in edges)


def supported_bins(background: Bins) -> list[int]:
    """Returns the first bin of each group, such that every group expects some background.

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


def populated_edges(backgrounds: Sequence[tuple[Bins, Bins, Bins]], events: float) -> Bins:
    """Joins bins, from the highest down, until each has enough simulated background.

    Args:
        backgrounds: The edges, contents and variances of the background in each channel. All
            channels get the same edges. One without any background does not count.
        events: The least number of effective events, (sum of weights)^2 / sum of weights^2.
    """
    edges = common_edges([own for own, _, _ in backgrounds])
    sums = np.array(
        [
            np.add.reduceat([values, variances], nearest(own, edges[:-1]), axis=1)
            for own, values, variances in backgrounds
            if values.any()
        ]
    ).reshape(-1, 2, len(edges) - 1)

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
