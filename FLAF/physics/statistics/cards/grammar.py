"""Splits the text of a datacard into its header and the lines that follow the rates."""

import re
from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path
from typing import Literal, NoReturn

from FLAF.errors import InputError, suggest

#: The comment by which a card says that its observation is not data.
BLIND_COMMENT = "# Blind: data_obs is the sum of the backgrounds."
#: Starts the comment `# Part of PROCESS: PART ...`. Results count the PARTs' yields as PROCESS.
PARTS_COMMENT = "# Part of "
#: The formulas of a rateParam that FLAF reads and writes, by their sign.
FORMULAS: dict[Literal[1, -1], str] = {1: "(@0-1)", -1: "(1-@0)"}

_KEYWORDS = ("imax", "jmax", "kmax", "shapes", "bin", "observation", "process", "rate")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


class CardError(InputError):
    """A datacard or its shape file is wrong, or uses something that FLAF does not implement."""


@dataclass(frozen=True)
class Line:
    """One line of a card, without its comment."""

    path: Path
    number: int
    words: list[str]

    def refuse(self, reason: str) -> NoReturn:
        """Raises a CardError that names this line."""
        raise CardError(f"{self.path}, line {self.number}: {reason}")

    def value(self, word: str, what: str = "a number") -> float:
        """Returns one of this line's words as a number."""
        if not is_number(word):
            self.refuse(f"expected {what}, found {word!r}.")
        return float(word)


@dataclass(frozen=True)
class Column:
    """One process in one channel."""

    channel: str
    process: str
    is_signal: bool
    #: -1 stands for the integral of the template.
    rate: float


@dataclass
class CardText:
    """A card's header, checked for consistency, and its other lines as they are."""

    path: Path
    says_blind: bool
    #: Maps each process named after a `# Part of` comment's colon to the one it is reported with.
    part_of: dict[str, str] = field(default_factory=dict)
    #: The last line of the header with each keyword.
    header: dict[str, Line] = field(default_factory=dict)
    #: The `shapes` lines, by channel and process.
    shapes: dict[tuple[str, str], Line] = field(default_factory=dict)
    channels: list[str] = field(default_factory=list)
    #: The observed count of each channel. It stays text, since a blind fit must not read it.
    observations: dict[str, str] = field(default_factory=dict)
    columns: list[Column] = field(default_factory=list)
    nuisances: list[Line] = field(default_factory=list)

    def check_count(self, keyword: str, found: int, what: str) -> None:
        """Raises CardError if the imax, jmax or kmax line declares another count than `found`."""
        line = self.header.get(keyword)
        if line and line.words[1] != "*" and line.value(line.words[1], "a count or *") != found:
            line.refuse(f"{keyword} is {line.words[1]}, but the card has {found} {what}.")


def is_number(word: str) -> bool:
    """Returns whether a word is a finite decimal number."""
    return bool(_NUMBER.fullmatch(word)) and isfinite(float(word))


def parse(path: Path) -> CardText:
    """Reads the card at `path`. Raises CardError if its header is wrong or incomplete."""
    try:
        rows = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    except OSError as error:
        raise CardError(f"Cannot read the datacard {path}: {error.strerror}.") from None
    if "\0" in rows[0]:
        raise CardError(f"{path} is not UTF-8 text. Give the datacard, saved as UTF-8.")
    card = CardText(path, BLIND_COMMENT in map(str.strip, rows))
    for row in (row for row in rows if row.startswith(PARTS_COMMENT)):
        process, _, parts = row.removeprefix(PARTS_COMMENT).partition(":")
        card.part_of |= dict.fromkeys(parts.split(), process)
    lines = (Line(path, n, row.partition("#")[0].split()) for n, row in enumerate(rows, 1))
    processes: list[Line] = []
    for line in lines:
        if not "".join(line.words).strip("-=") or line.words[0].startswith("---"):
            continue
        keyword = line.words[0].replace("Observation", "observation")
        if card.columns:
            card.nuisances.append(line)
        elif keyword in _KEYWORDS:
            _read_header_line(card, keyword, line, processes)
        # combineCards.py starts a card with a title that is not a comment.
        elif line.words[:2] != ["Combination", "of"]:
            line.refuse(
                f"{keyword!r} cannot stand before the rate line. Expected one of "
                f"{', '.join(_KEYWORDS)}, or # for a comment.{suggest(keyword, _KEYWORDS)}"
            )
    if not card.columns:
        raise CardError(f"{path} has no rate line, so it is not a datacard.")
    card.check_count("imax", len(card.channels), "channels")
    card.check_count("jmax", len({one.process for one in card.columns}) - 1, "processes, less one")
    return card


def _read_header_line(card: CardText, keyword: str, line: Line, processes: list[Line]) -> None:
    entries = line.words[1:]
    if not entries:
        line.refuse(f"nothing follows {keyword!r}.")
    if keyword == "shapes":
        if not (len(entries) >= 4 or entries[2:] == ["FAKE"]):
            line.refuse("expected `shapes PROCESS CHANNEL FILE HISTOGRAM [WITH_SYSTEMATIC]`.")
        if card.shapes.setdefault((entries[1], entries[0]), line) is not line:
            line.refuse(f"a second shapes line for {entries[0]} in {entries[1]}.")
    elif keyword == "bin":
        if "bin" in card.header and "observation" in card.header and not card.channels:
            card.header["bin"].refuse("this bin line must stand before the observation line.")
    elif keyword == "process":
        processes.append(line)
    elif keyword == "rate":
        _read_columns(card, line, processes)
    elif keyword == "observation":
        if keyword in card.header:
            line.refuse("a second observation line. Join cards with Combine's combineCards.py.")
        if "bin" in card.header:
            card.channels = card.header["bin"].words[1:]
    card.header[keyword] = line


def _read_columns(card: CardText, rates: Line, processes: list[Line]) -> None:
    if len(processes) != 2 or "bin" not in card.header:
        rates.refuse("a bin line and two process lines, of names and of numbers, must come first.")
    bins = card.header["bin"]
    names, numbers = processes[::-1] if is_number(processes[0].words[1]) else processes
    for line in (names, numbers, rates):
        if len(line.words) != len(bins.words):
            line.refuse(
                f"{len(line.words) - 1} entries, but the bin line {bins.number} has "
                f"{len(bins.words) - 1}."
            )
    is_signal: dict[str, bool] = {}
    columns: dict[tuple[str, str], Column] = {}
    for channel, process, number, rate in zip(
        *(line.words[1:] for line in (bins, names, numbers, rates)), strict=True
    ):
        column = Column(channel, process, numbers.value(number) <= 0, rates.value(rate))
        if is_signal.setdefault(process, column.is_signal) != column.is_signal:
            numbers.refuse(f"{process} is signal in one channel and background in another.")
        if column.rate < 0 and column.rate != -1:
            rates.refuse(f"the rate of {process} in {channel} is negative: {rate}.")
        if columns.setdefault((channel, process), column) is not column:
            names.refuse(f"{process} is listed twice in {channel}.")
    card.columns = list(columns.values())
    used = list(dict.fromkeys(bins.words[1:]))
    if card.channels and sorted(card.channels) != sorted(used):
        bins.refuse(
            f"the channels {', '.join(used)} are not those of the observation: "
            f"{', '.join(card.channels)}."
        )
    card.channels = card.channels or used
    if observation := card.header.get("observation"):
        if len(observation.words) - 1 != len(card.channels):
            observation.refuse(
                f"{len(observation.words) - 1} observations for {len(card.channels)} channels."
            )
        card.observations = dict(zip(card.channels, observation.words[1:], strict=True))
