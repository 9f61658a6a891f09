"""Reads a counting or template datacard into a model. No line is skipped silently."""

import re
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from math import inf
from pathlib import Path

from FLAF.errors import suggest
from FLAF.physics.statistics.cards.grammar import FORMULAS, CardText, Column, Line, is_number, parse
from FLAF.physics.statistics.cards.processes import CardProcesses
from FLAF.physics.statistics.cards.shape_files import ShapeFiles
from FLAF.physics.statistics.model import SIGNAL_STRENGTH, AutoMCStats, Formula, Model, Parameter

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
        return _CardReader(card, shapes).model(blind or card.says_blind)


class _CardReader:
    """Reads the lines that follow the rates."""

    def __init__(self, card: CardText, files: ShapeFiles) -> None:
        self._card, self._processes = card, CardProcesses(card, files)
        self._parameters: dict[str, Parameter] = {}
        self._groups: dict[str, tuple[str, ...]] = {}
        self._mc_statistics: dict[str, AutoMCStats] = {}
        self._formulas: dict[str, Formula] = {}
        self._samples = self._processes.samples

    def model(self, blind: bool) -> Model:
        card = self._card
        # A gmN can give a yield to a process of rate 0, which the other lines then vary.
        gammas = {"gmN": self._per_column}
        readers = {kind: self._per_column for kind in _PER_COLUMN if kind not in gammas} | {
            "rateParam": self._rate_parameter,
            "autoMCStats": self._auto_mc_stats,
        }
        # These refer to parameters, which may be defined further down.
        later = {
            "param": self._constraint,
            "flatParam": self._rate_parameter_of,
            "group": self._group,
            "rateParam": self._formula,
        }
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
        model = Model((), blind, tuple(self._parameters.values()), self._groups)
        starts = model.starts
        channels = tuple(
            self._processes.channel(name, self._mc_statistics.get(name), starts, blind)
            for name in card.channels
        )
        if not any(sample.is_signal for channel in channels for sample in channel.samples):
            card.header["rate"].refuse("no signal (a process numbered 0 or less) has a yield.")
        notes = (*_unused_shapes(card), *self._processes.notes)
        return replace(model, channels=channels, notes=notes)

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
        # Words may follow the entries as a comment, but one more entry is a mistake.
        extra = entries[count : count + 1]
        if len(entries) < count or any(is_number(w.split("/")[0]) or w == "-" for w in extra):
            line.refuse(
                f"{name} has {'more' if extra else 'fewer'} entries than the {count} of the rate "
                "line." + " Start a comment with #." * bool(extra)
            )
        for column, entry in zip(self._card.columns, entries, strict=False):
            if entry == "-" or _NO_EFFECT.fullmatch(entry):  # the first test is for speed
                continue
            numbers = [line.value(part, "a number or -") for part in entry.split("/", 1)]
            if min(numbers) <= 0 or (len(numbers) == 2 and kind in ("gmN", "shape")):
                line.refuse(f"{entry} is not a possible entry for {kind}: give a positive number.")
            if kind == "gmN":
                self._processes.add_gamma(line, column, parameter, numbers[0])
            elif self._samples[column].rate > 0 and not (
                kind.startswith("shape") and self._processes.add_shape(line, column, numbers)
            ):
                factors = self._samples[column].factors
                if name in factors:
                    line.refuse(f"{name} is given twice for {column.process} in {column.channel}.")
                factors[name] = (numbers[0] if numbers[1:] else 1 / numbers[0], numbers[-1])

    def _rate_parameter(self, line: Line) -> None:
        if len(line.words) < 5:
            line.refuse("expected `NAME rateParam CHANNEL PROCESS START [MIN,MAX]`.")
        name, start = line.words[0], line.words[4]
        if not is_number(start):
            if start not in FORMULAS.values():
                line.refuse(
                    f"FLAF does not implement a rateParam given by {start!r}, only by a number, "
                    f"{' or '.join(FORMULAS.values())}."
                )
            return
        # Only one of the lines of a parameter needs to give its range.
        earlier = self._parameters.get(name, Parameter(name))
        limits = _range(line, line.words[5:], float(start)) or earlier.range
        if earlier.constraint == "none" and earlier.range == (-inf, inf):
            self._parameters[name] = replace(earlier, range=limits)
        self._define(line, Parameter(name, "none", float(start), range=limits))
        for column in self._matching(line):
            sample = self._samples[column]
            if name in sample.multipliers:
                line.refuse(f"{name} is given twice for {column.process} in {column.channel}.")
            self._samples[column] = replace(sample, multipliers=(*sample.multipliers, name))

    def _formula(self, line: Line) -> None:
        name, _, _, _, text, *arguments = line.words
        for sign in (sign for sign, known in FORMULAS.items() if known == text):
            if len(arguments) != 1 or arguments[0] not in (SIGNAL_STRENGTH, *self._parameters):
                line.refuse(f"expected one parameter of this card after {text}.")
            formula = Formula(arguments[0], sign)
            if name in self._parameters or self._formulas.setdefault(name, formula) != formula:
                line.refuse(f"another line gives {name} another type or formula.")
            for column in self._matching(line):
                sample = self._samples[column]
                self._samples[column] = replace(sample, formulas=(*sample.formulas, formula))

    def _matching(self, line: Line) -> list[Column]:
        channels, processes = line.words[2:4]
        matching = [
            column
            for column in self._samples
            if fnmatchcase(column.channel, channels) and fnmatchcase(column.process, processes)
        ]
        if not matching:
            line.refuse(f"no process {processes} is in a channel {channels}.")
        return matching

    def _rate_parameter_of(self, line: Line) -> Parameter:
        name, kind = line.words[:2]
        if not any(name in sample.multipliers for sample in self._samples.values()):
            line.refuse(f"FLAF implements {kind} only for a rateParam, and {name} is not one.")
        return self._parameters[name]

    def _constraint(self, line: Line) -> None:
        parameter = self._rate_parameter_of(line)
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


def _unused_shapes(card: CardText) -> list[str]:
    """Returns a note for each `shapes` line that fits no column, which may be a misspelling."""
    listed = {(column.channel, column.process) for column in card.columns}
    listed |= {(channel, "data_obs") for channel in card.channels}
    return [
        f"line {line.number} has no effect: there is no process {process} in a channel {channel}"
        for (channel, process), line in card.shapes.items()
        if not any(channel in ("*", c) and process in ("*", p) for c, p in listed)
    ]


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
