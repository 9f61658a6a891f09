"""What `flaf check` has found, with each cause stated once however many datasets it hits."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from FLAF.errors import FlafError

#: Each message, with the eras or datasets that it holds for.
Messages = dict[str, list[str]]

#: More messages than this that differ only in names, paths and numbers have one cause.
_FEW = 5
_DETAILS = re.compile(r" Did you mean.*|'[^']*'|\S*/\S*|(?<!line )\b\d[\d,.]*")


@dataclass
class CheckResult:
    """The messages of one check of an analysis."""

    faults: Messages = field(default_factory=dict)
    #: Errors in a trial that may not occur with all events.
    warnings: Messages = field(default_factory=dict)
    #: Settings that have no effect.
    notes: Messages = field(default_factory=dict)
    #: The number of datasets that were tried.
    tried: int = 0

    @contextmanager
    def collecting(self, where: str) -> Iterator[None]:
        """Record a FlafError as a fault of `where`, and go on."""
        try:
            yield
        except FlafError as error:
            add_message(self.faults, str(error), where)


def add_message(messages: Messages, message: str, where: str) -> None:
    """Record that `message` holds for the era or dataset `where`."""
    if where not in messages.setdefault(message, []):
        messages[message].append(where)


def by_cause(messages: Messages, samples: Collection[str]) -> Messages:
    """Let the first of many similar messages stand for them all.

    `samples` are the names of the datasets and processes. Messages are similar if they differ only
    in those, and in quoted names, paths and numbers. A few similar messages all stay.
    """
    names = "|".join(map(re.escape, sorted(samples, key=len, reverse=True))) or "(?!)"
    sample = re.compile(rf"(?<![\w/-])(?:{names})(?![\w-])")
    groups: dict[str, list[str]] = {}
    for message in messages:
        groups.setdefault(_DETAILS.sub("", sample.sub("", message)), []).append(message)
    found: Messages = {}
    for similar in groups.values():
        if len(similar) <= _FEW:
            found |= {message: messages[message] for message in similar}
            continue
        places = (
            f"{match[0]} {where}" if match and match[0] not in where.split() else where
            for message in similar
            for match in [sample.search(message)]
            for where in messages[message]
        )
        text = f"{similar[0]}\nThere are {len(similar) - 1:,} more like this."
        found[text] = list(dict.fromkeys(places))
    return found
