"""Reads a counting or template datacard into a model. No line is skipped silently."""

import re
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from math import inf
from pathlib import Path

import numpy as np

from FLAF.errors import suggest
from FLAF.physics.statistics.cards.grammar import (
    CardError,
    CardText,
    Column,
    Line,
    is_number,
    parse,
)
from FLAF.physics.statistics.cards.shape_files import ShapeFiles
from FLAF.physics.statistics.model import (
    SIGNAL_STRENGTH,
    AutoMCStats,
    Bins,
    Channel,
    Model,
    Parameter,
    Sample,
)

_PER_COLUMN = ("lnN", "lnU", "gmN", "shape", "shape?")
_TYPES = (*_PER_COLUMN, "rateParam", "param", "flatParam", "autoMCStats", "group")
_NO_EFFECT = re.compile(r"-+|0(\.0*)?")


def read_card(
    path: Path,
    blind: bool = False,
    mass: str | None = None,
    files: Mapping[str, Path] | None = None,
) -> Model:
    """Reads a datacard and its shape files.

    Args:
        path: The card.
        blind: Whether to leave the data unread. A card that FLAF wrote blind is always read so.
        mass: What replaces `$MASS`.
        files: Where the shape files are, by their names in the card, if not beside it.

    Raises:
        CardError: If the card is wrong or uses what FLAF does not implement. It names the line.
    """
    card = parse(path)
    with ShapeFiles(card, mass, files or {}) as shapes:
        return _Reader(card, shapes).model(blind or card.says_blind)


class _Reader:
    """Builds up the samples and parameters, line by line."""

    def __init__(self, card: CardText, files: ShapeFiles) -> None:
        self._card, self._files = card, files
        self._edges: dict[str, Bins] = {}
        self._notes: list[str] = []
        self._parameters: dict[str, Parameter] = {}
        self._groups: dict[str, tuple[str, ...]] = {}
        self._mc_statistics: dict[str, AutoMCStats] = {}
        #: The yield of one event, for each process with a gmN.
        self._weights: dict[Column, float] = {}
        self._samples = {column: self._nominal(column) for column in card.columns}

    def model(self, blind: bool) -> Model:
        card = self._card
        # A gmN can give a yield to a process of rate 0, which the other lines then vary.
        gammas = {"gmN": self._per_column}
        readers = {kind: self._per_column for kind in _PER_COLUMN if kind not in gammas} | {
            "rateParam": self._rate_parameter,
            "autoMCStats": self._auto_mc_stats,
        }
        # These refer to parameters, which may be defined further down.
        later = {"param": self._constraint, "flatParam": self._known, "group": self._group}
        for line in card.nuisances:
            kind = line.words[1] if len(line.words) > 1 else line.words[0]
            if kind not in _TYPES:
                name = " ".join(line.words[:3]) if kind == "edit" else kind
                line.refuse(
                    f"FLAF does not implement {name!r}. After the rates it reads "
                    f"{', '.join(_TYPES)}.{suggest(kind, _TYPES)}"
                )
        for stage in (gammas, readers, later):
            for line in card.nuisances:
                if line.words[1] in stage:
                    stage[line.words[1]](line)
        counted = [line for line in card.nuisances if line.words[1] in (*_PER_COLUMN, "param")]
        card.check_count("kmax", len(counted), "nuisances")
        channels = tuple(self._channel(name, blind) for name in card.channels)
        if not any(sample.is_signal for channel in channels for sample in channel.samples):
            card.header["rate"].refuse("no signal (a process numbered 0 or less) has a yield.")
        parameters = tuple(self._parameters.values())
        return Model(channels, blind, parameters, self._groups, tuple(self._notes))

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
            self._notes.append(f"{column.channel}: {column.process} left out: it is empty")
        elif integral <= 0:
            rates.refuse(f"the histogram of {where} sums to {integral:g}. Give it the rate 0.")
        elif column.rate != -1 and abs(integral - column.rate) > 0.01 * max(1, column.rate):
            rates.refuse(
                f"the rate of {where} is {column.rate:g}, but its histogram sums to "
                f"{integral:g}. Write that, or -1."
            )
        return Sample(column.process, column.is_signal, values, variances)

    def _channel(self, name: str, blind: bool) -> Channel:
        own = [(c, s) for c, s in self._samples.items() if c.channel == name and s.rate > 0]
        rule = self._mc_statistics.get(name)
        # Combine takes the yield from the rate line, except in a channel with autoMCStats.
        rates = {c: c.rate for c, _ in own if rule is None and c.rate > 0} | self._weights
        samples = tuple(_scaled(sample, rates.get(column, sample.rate)) for column, sample in own)
        if all(sample.is_signal for sample in samples):
            self._card.header["rate"].refuse(f"the channel {name} has no background.")
        if rule and not any(sample.variances.any() for sample in samples):
            self._notes.append(f"{name}: autoMCStats has no effect, since no bin has an error")
        edges = self._edges[name]
        if blind:
            starts = {name: one.start for name, one in self._parameters.items()}
            each = [
                np.maximum(sample.values, 0) * np.prod([starts[x] for x in sample.multipliers])
                for sample in samples
                if not sample.is_signal
            ]
            return Channel(name, edges, samples, np.sum(each, axis=0), rule)
        return Channel(name, edges, samples, self._data(name), rule)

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

    def _define(self, line: Line, parameter: Parameter) -> None:
        if parameter.name == SIGNAL_STRENGTH:
            line.refuse(f"{SIGNAL_STRENGTH} is the signal strength. Rename this parameter.")
        if self._parameters.setdefault(parameter.name, parameter) != parameter:
            line.refuse(f"an earlier line gives {parameter.name} another type, value or range.")

    def _per_column(self, line: Line) -> None:
        name, kind, *entries = line.words
        if "[" in name:
            line.refuse(f"FLAF does not implement the option in {name!r}.")
        parameter = Parameter(name, "none", range=(-1, 1)) if kind == "lnU" else Parameter(name)
        if kind == "gmN":
            events = line.value(entries.pop(0) if entries else "", "the number of events")
            if events < 0:
                line.refuse("the number of events is negative.")
            parameter = Parameter(name, "poisson", events, range=(0, inf))
        self._define(line, parameter)
        count = len(self._card.columns)
        # Words may follow the entries as a comment, but one more entry is a slip.
        extra = entries[count : count + 1]
        if len(entries) < count or any(is_number(w.split("/")[0]) or w == "-" for w in extra):
            line.refuse(
                f"{name} has {'more' if extra else 'fewer'} entries than the {count} of the rate "
                "line." + " Start a comment with #." * bool(extra)
            )
        for column, entry in zip(self._card.columns, entries, strict=False):
            if entry == "-" or _NO_EFFECT.fullmatch(entry):
                continue
            numbers = [line.value(part, "a number or -") for part in entry.split("/", 1)]
            if min(numbers) <= 0 or (len(numbers) == 2 and kind in ("gmN", "shape")):
                line.refuse(f"{entry} is not a possible entry for {kind}: give a positive number.")
            if kind == "gmN":
                self._gamma(line, column, parameter, numbers[0])
            elif self._samples[column].rate > 0 and not (
                kind.startswith("shape") and self._shape(line, column, numbers)
            ):
                factors = self._samples[column].factors
                if name in factors:
                    line.refuse(f"{name} is given twice for {column.process} in {column.channel}.")
                factors[name] = (numbers[0] if numbers[1:] else 1 / numbers[0], numbers[-1])

    def _shape(self, line: Line, column: Column, numbers: list[float]) -> bool:
        """Adds the templates. Returns False for a `shape?` without any, which is an lnN."""
        name, sample = line.words[0], self._samples[column]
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

    def _gamma(self, line: Line, column: Column, events: Parameter, weight: float) -> None:
        sample, where = self._samples[column], f"{column.process} in {column.channel}"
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
        self._samples[column] = replace(sample, multipliers=(*sample.multipliers, events.name))
        self._weights[column] = weight

    def _rate_parameter(self, line: Line) -> None:
        if len(line.words) < 5:
            line.refuse("expected `NAME rateParam CHANNEL PROCESS START [MIN,MAX]`.")
        name, _, channels, processes, start = line.words[:5]
        if not is_number(start):
            line.refuse(
                f"FLAF does not implement a rateParam given by {start!r}, only by a number."
            )
        # Only one of the lines of a parameter needs to give its range.
        earlier = self._parameters.get(name, Parameter(name))
        limits = _range(line, line.words[5:], float(start)) or earlier.range
        if earlier.constraint == "none" and earlier.range == (-inf, inf):
            self._parameters[name] = replace(earlier, range=limits)
        self._define(line, Parameter(name, "none", float(start), range=limits))
        matching = [
            column
            for column in self._samples
            if fnmatchcase(column.channel, channels) and fnmatchcase(column.process, processes)
        ]
        if not matching:
            line.refuse(f"no process {processes} is in a channel {channels}.")
        for column in matching:
            sample = self._samples[column]
            if name in sample.multipliers:
                line.refuse(f"{name} is given twice for {column.process} in {column.channel}.")
            self._samples[column] = replace(sample, multipliers=(*sample.multipliers, name))

    def _known(self, line: Line) -> Parameter:
        name, kind = line.words[:2]
        if not any(name in sample.multipliers for sample in self._samples.values()):
            line.refuse(f"FLAF implements {kind} only for a rateParam, and {name} is not one.")
        return self._parameters[name]

    def _constraint(self, line: Line) -> None:
        parameter = self._known(line)
        if len(line.words) < 4 or "/" in line.words[3] or parameter.constraint != "none":
            line.refuse("FLAF implements one `NAME param MEAN SIGMA [MIN,MAX]` per rateParam.")
        mean, width = map(line.value, line.words[2:4])
        if width <= 0:
            line.refuse("the width must be positive.")
        limits = _range(line, line.words[4:], mean) or (mean - 4 * width, mean + 4 * width)
        self._parameters[parameter.name] = Parameter(parameter.name, "normal", mean, width, limits)

    def _auto_mc_stats(self, line: Line) -> None:
        pattern, _, *arguments = line.words
        if not 1 <= len(arguments) <= 3:
            line.refuse("expected `CHANNEL autoMCStats THRESHOLD [INCLUDE_SIGNAL] [HIST_MODE]`.")
        threshold, *options = map(line.value, arguments)
        if options[1:] not in ([], [1]):
            line.refuse(f"FLAF does not implement the hist-mode {arguments[2]} of autoMCStats.")
        channels = [name for name in self._card.channels if fnmatchcase(name, pattern)]
        if not channels:
            line.refuse(f"there is no channel {pattern}.{suggest(pattern, self._card.channels)}")
        self._mc_statistics |= dict.fromkeys(channels, AutoMCStats(threshold, any(options[:1])))

    def _group(self, line: Line) -> None:
        name, _, *members = line.words
        if len(members) < 2 or members.pop(0) != ("+=" if name in self._groups else "="):
            line.refuse("expected `NAME group = NUISANCE ...` at first, and += after that.")
        for member in members:
            if member not in self._parameters:
                line.refuse(f"there is no nuisance {member}.{suggest(member, self._parameters)}")
        self._groups[name] = (*self._groups.get(name, ()), *members)


def _scaled(sample: Sample, rate: float) -> Sample:
    """Returns the sample with all its templates scaled so that the nominal sums to `rate`."""
    factor = rate / sample.rate
    if factor == 1:
        return sample
    shapes = {name: (down * factor, up * factor) for name, (down, up) in sample.shapes.items()}
    variances = sample.variances * factor**2
    return replace(sample, values=sample.values * factor, variances=variances, shapes=shapes)


def _range(line: Line, words: list[str], start: float) -> tuple[float, float] | None:
    """Returns the range in words such as `[0,` `5]`, or None if there are no words."""
    if not words:
        return None
    match = re.fullmatch(r"\[([^,]+),([^,]+)\]", "".join(words))
    if not match:
        line.refuse(f"expected a range such as [0,5], found {' '.join(words)!r}.")
    low, high = map(line.value, match.groups())
    if not low <= start <= high:
        line.refuse(f"the value {start:g} is outside the range {match[0]}.")
    return low, high
