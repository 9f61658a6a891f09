"""The yields, templates and data of the processes and channels that a datacard lists."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf

import numpy as np

from FLAF.physics.statistics.cards.diagnostics import bins_text
from FLAF.physics.statistics.cards.grammar import CardError, CardText, Column, Line
from FLAF.physics.statistics.cards.shape_files import ShapeFiles
from FLAF.physics.statistics.model import AutoMCStats, Bins, Channel, Parameter, Sample


class CardProcesses:
    """Holds a sample for each column of a card, to which its nuisances are then added."""

    def __init__(self, card: CardText, files: ShapeFiles) -> None:
        self._card, self._files = card, files
        self._edges: dict[str, Bins] = {}
        #: The yield of one event, for each process with a gmN.
        self._weights: dict[Column, float] = {}
        self.notes: list[str] = []
        self.samples = {column: self._nominal(column) for column in card.columns}

    def _nominal(self, column: Column) -> Sample:
        rates, where = self._card.header["rate"], f"{column.process} in {column.channel}"
        if column.rate == 0:
            return Sample(column.process, column.is_signal, np.zeros(1), np.zeros(1))
        line = self._files.line_of(column.channel, column.process)
        if line is None:
            if column.rate == -1:
                rates.refuse(f"the rate of {where} is -1, but it has no histogram.")
            edges, values, variances = np.arange(2.0), np.array([column.rate]), np.zeros(1)
        else:
            edges, values, variances = self._files.nominal(line, column.channel, column.process)
        if len(self._edges.setdefault(column.channel, edges)) != len(edges):
            (line or rates).refuse(f"{where} has other bins than the channel's first process.")
        integral = float(values.sum())
        if column.rate == -1 and not values.any():
            self.notes.append(f"{column.channel}: {column.process} left out: it is empty")
        elif integral <= 0:
            rates.refuse(f"the histogram of {where} sums to {integral:g}. Give it the rate 0.")
        elif column.rate != -1 and abs(integral - column.rate) > 0.01 * max(1, column.rate):
            rates.refuse(
                f"the rate of {where} is {column.rate:g}, but its histogram sums to "
                f"{integral:g}. Write that, or -1."
            )
        elif column.rate != -1 and abs(integral - column.rate) > 0.01 * integral + 1e-4:
            self.notes.append(
                f"the rate of {where} is {column.rate:g}, but its histogram sums to {integral:g}; "
                "the rate counts, except in a channel with autoMCStats"
            )
        if (values < 0).any():
            self.notes.append(f"{where} is negative in {bins_text(values < 0)}, which counts as 0")
        whole = self._card.part_of.get(column.process, "")
        return Sample(column.process, column.is_signal, values, variances, part_of=whole)

    def channel(
        self, name: str, rule: AutoMCStats | None, starts: Mapping[str, float], blind: bool
    ) -> Channel:
        """Returns a finished channel. `starts` are the pre-fit values of the parameters."""
        own = [(c, s) for c, s in self.samples.items() if c.channel == name and s.rate > 0]
        # Combine takes the yield from the rate line, except in a channel with autoMCStats.
        rates = {c: c.rate for c, _ in own if rule is None and c.rate > 0} | self._weights
        samples = tuple(_scaled(sample, rates.get(column, sample.rate)) for column, sample in own)
        if all(sample.is_signal for sample in samples):
            self._card.header["rate"].refuse(f"the channel {name} has no background.")
        if rule and not any(sample.variances.any() for sample in samples):
            self.notes.append(f"{name}: autoMCStats has no effect, since no bin has an error")
        edges = self._edges[name]
        if blind:
            each = [np.maximum(s.values, 0) * s.norm(starts) for s in samples if not s.is_signal]
            return Channel(name, edges, samples, np.sum(each, axis=0), rule)
        counts = self._data(name)
        if (extra := (counts > 0) & np.all([one.values <= 0 for one in samples], axis=0)).any():
            self.notes.append(
                f"{name} has data in {bins_text(extra)}, where nothing is expected; that spoils "
                "the goodness of fit"
            )
        return Channel(name, edges, samples, counts, rule)

    def _data(self, channel: str) -> Bins:
        stated = self._card.header.get("observation")
        total = stated.value(self._card.observations[channel]) if stated else -1.0
        line = self._files.line_of(channel, "data_obs")
        if line is None:
            if total < 0:
                raise CardError(
                    f"{self._card.path} has no observation for {channel}. Add one, or fit it "
                    "with --blind."
                )
            counts = np.array([total])
        else:
            counts = self._files.nominal(line, channel, "data_obs")[1]
        if len(counts) != len(self._edges[channel]) - 1 or (counts < 0).any():
            (line or self._card.header["rate"]).refuse(
                f"data_obs of {channel} has negative bins, or other bins than the processes."
            )
        if stated and total != -1 and abs(counts.sum() - total) > 0.005 + 1e-6 * total:
            stated.refuse(
                f"the observation of {channel} is {total:g}, but data_obs sums to "
                f"{counts.sum():g}. Write that, or -1."
            )
        return counts

    def add_shape(self, line: Line, column: Column, numbers: list[float]) -> bool:
        """Adds a nuisance's templates. Returns False if a `shape?` has none, and so is an lnN."""
        name, sample = line.words[0], self.samples[column]
        source = self._files.line_of(column.channel, column.process)
        pair: list[Bins] = []
        for way in ("Up", "Down"):
            template, where = None, f"in the counting channel {column.channel}"
            if source:
                template, where = self._files.variation(
                    source, column.channel, column.process, name + way
                )
            if template is None:
                if line.words[1] == "shape?" and not pair:
                    if numbers == [1]:
                        self.notes.append(
                            f"{name} has no effect on {column.process}: its entry is 1, and there "
                            f"is no histogram {where}"
                        )
                    return False
                line.refuse(f"there is no histogram {where}.")
            if len(template) != len(sample.values) or not 0 < template.sum() < inf:
                line.refuse(f"{where} needs the bins of its nominal, and a positive sum.")
            pair.append(template)
        if name in sample.shapes or len(numbers) > 1:
            line.refuse(f"{name} has two values for {column.process} in {column.channel}.")
        sample.shapes[name] = (pair[1], pair[0])
        if numbers[0] != 1:
            sample.shape_scales[name] = numbers[0]
        return True

    def add_gamma(self, line: Line, column: Column, events: Parameter, weight: float) -> None:
        """Applies a gmN: the process's yield becomes the parameter `events` times `weight`."""
        sample, where = self.samples[column], f"{column.process} in {column.channel}"
        if column in self._weights:
            line.refuse(f"{where} has a gmN already.")
        if abs(weight * events.start - sample.rate) > max(0.05 * max(sample.rate, 1), weight):
            line.refuse(
                f"{events.start:g} x {weight:g} is not the rate {sample.rate:g} of {where}."
            )
        if sample.rate == 0:
            has_shape = self._files.line_of(column.channel, column.process)
            unit = self._nominal(replace(column, rate=-1 if has_shape else weight))
            sample = replace(sample, values=unit.values, variances=unit.variances)
        self.samples[column] = replace(sample, multipliers=(*sample.multipliers, events.name))
        self._weights[column] = weight


def _scaled(sample: Sample, rate: float) -> Sample:
    """Returns the sample with all its templates scaled so that the nominal sums to `rate`."""
    factor = rate / sample.rate
    if factor == 1:
        return sample
    shapes = {name: (down * factor, up * factor) for name, (down, up) in sample.shapes.items()}
    variances = sample.variances * factor**2
    return replace(sample, values=sample.values * factor, variances=variances, shapes=shapes)
