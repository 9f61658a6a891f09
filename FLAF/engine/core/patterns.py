"""Matches globs over relative paths, and tests exactly whether two of them share a file.

`*`, `?` and `[a-z]` stay within a name, and a whole `**` stands for any number of folders. No name
is empty or starts with a dot: hidden files are FLAF's own, and nothing matches them.
"""

import re
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

MAX_PATTERN_LENGTH = 500

_WILDCARD = re.compile(r"[*?\[]")
_TOKEN = re.compile(r"\*+|\[!?[^\]]+\]|.", re.DOTALL)
_RANGE = re.compile(r"(.)(?:-(.))?", re.DOTALL)


class _Characters(NamedTuple):
    """The characters within some ranges, or outside all of them."""

    ranges: tuple[tuple[str, str], ...]
    outside: bool = False

    def allows(self, character: str) -> bool:
        return any(low <= character <= high for low, high in self.ranges) != self.outside


class _Piece(NamedTuple, Generic[T]):
    """A piece of a pattern. It matches one character or one name, or any number if `repeats`."""

    what: T
    repeats: bool = False


_ANY = _Characters((), outside=True)
_Name = tuple[_Piece[_Characters], ...]


def fault_in(pattern: str) -> str | None:
    """Says why a text is not a valid pattern. The other functions here assume valid ones."""
    if len(pattern) > MAX_PATTERN_LENGTH:
        return f"is over {MAX_PATTERN_LENGTH} characters long"
    names = pattern.split("/")
    if pattern.startswith(("/", "~")) or ".." in names or "://" in pattern:
        return "leaves the store. Give a path below it, without '..'"
    if not pattern.isprintable() or "\\" in pattern:
        return "has a backslash or a control character. Separate folders with '/'"
    for name in names:
        if not name:
            return "names no file. For all files of a folder, write 'folder/*' or 'folder/**'"
        if name.startswith("."):
            return "has a name that starts with a dot. Hidden files are FLAF's own"
        if "**" in name and name != "**":
            return "has '**' within a name. Use '*', or '/**/' for any number of folders"
        if "[" in _TOKEN.findall(name):
            return "has a '[' that is not closed. For the character itself, write '[[]'"
    return None if shared_file(pattern, pattern) else "can match no file"


def matches(pattern: str, path: str) -> bool:
    if not _WILDCARD.search(pattern):
        return pattern == path
    return _regex(pattern).fullmatch(path) is not None


def shared_file(first: str, second: str) -> str | None:
    """A path that both patterns match, or None if there is none."""
    for literal, other in ((first, second), (second, first)):
        if not _WILDCARD.search(literal):
            return literal if matches(other, literal) else None
    # Patterns of many units differ only in their fixed folders, so the rest is worked out once.
    folder = min(fixed_start(first), fixed_start(second), key=len)
    folder = folder[: folder.rfind("/") + 1]
    if not (first.startswith(folder) and second.startswith(folder)):
        return None
    rest = _shared_path(first.removeprefix(folder), second.removeprefix(folder))
    return rest and folder + rest


@lru_cache(maxsize=1 << 16)
def _shared_path(first: str, second: str) -> str | None:
    ends = sorted((re.split(r"[*?\]]", one)[-1].lstrip("/") for one in (first, second)), key=len)
    if not ends[1].endswith(ends[0]):
        return None
    names = _common(_path(first), _path(second), lambda a, b, _: _shared_name(a, b))
    return "/".join(names) if names else None


class PatternIndex(Generic[T]):
    """Finds the patterns that share a file with another, without trying them all."""

    def __init__(self, entries: Iterable[tuple[str, T]]) -> None:
        self._by_start: dict[str, list[tuple[str, T]]] = {}
        for entry in entries:
            self._by_start.setdefault(fixed_start(entry[0]), []).append(entry)
        self._starts = sorted(self._by_start)
        self._lengths = sorted(set(map(len, self._starts)))

    def overlapping(self, pattern: str) -> Iterator[tuple[T, str]]:
        """Yields the value of each pattern that overlaps this one, with a file that both match."""
        start = fixed_start(pattern)
        starts = [start[:length] for length in self._lengths if length < len(start)]
        position = bisect_left(self._starts, start)
        while position < len(self._starts) and self._starts[position].startswith(start):
            starts.append(self._starts[position])
            position += 1
        for one in starts:
            for other, value in self._by_start.get(one, ()):
                if file := shared_file(pattern, other):
                    yield value, file


def fixed_start(pattern: str) -> str:
    """The text before the first wildcard."""
    return _WILDCARD.split(pattern, maxsplit=1)[0]


@lru_cache(maxsize=1 << 16)
def _path(pattern: str) -> tuple[_Piece[_Name], ...]:
    names = pattern.split("/")
    if names[-1] == "**":
        names.append("*")
    return tuple(_Piece(tuple(map(_piece, _TOKEN.findall(name))), name == "**") for name in names)


def _piece(token: str) -> _Piece[_Characters]:
    if token[0] in "*?":
        return _Piece(_ANY, token != "?")
    if len(token) == 1:
        return _Piece(_Characters(((token, token),)))
    outside = token[1] == "!" and len(token) > 3
    spans = _RANGE.findall(token[1 + outside : -1])
    return _Piece(_Characters(tuple((low, high or low) for low, high in spans), outside))


@lru_cache(maxsize=1 << 16)
def _regex(pattern: str) -> re.Pattern[str]:
    def characters(piece: _Piece[_Characters]) -> str:
        ranges, outside = piece.what
        spans = "".join(f"{re.escape(a)}-{re.escape(b)}" for a, b in ranges if a <= b)
        one = f"[^/{spans}]" if outside else f"(?!/)[{spans}]" if spans else "(?!)"
        return one + "*" * piece.repeats

    visible = "(?=[^./])"
    folders = (
        f"(?:{visible}[^/]+/)*" if repeats else f"{visible}{''.join(map(characters, name))}/"
        for name, repeats in _path(pattern)
    )
    return re.compile("".join(folders).removesuffix("/"))


@lru_cache(maxsize=1 << 16)
def _shared_name(first: _Name, second: _Name) -> str | None:
    return "".join(_common(first, second, _shared_character) or ()) or None


def _shared_character(first: _Characters, second: _Characters, leading: bool) -> str | None:
    # It is enough to try the ranges' ends, their neighbours, and the neighbours of "." and "/".
    ends = [end for span in first.ranges + second.ranges for end in span]
    beside = [chr(ord(end) + step) for end in ends for step in (1, -1)]
    for character in ("x", *ends, *beside, "-", "0"):
        usable = character != "/" and not (leading and character == ".")
        if usable and first.allows(character) and second.allows(character):
            return character
    return None


def _common(
    first: Sequence[_Piece[T]],
    second: Sequence[_Piece[T]],
    meet: Callable[[T, T, bool], str | None],
) -> tuple[str, ...] | None:
    """Finds a non-empty sequence that both patterns match. `meet` finds an item for two pieces."""
    queue: deque[tuple[int, int, tuple[str, ...]]] = deque([(0, 0, ())])
    seen = set()
    while queue:
        i, j, spelt = queue.popleft()
        if (i, j, not spelt) in seen:
            continue
        seen.add((i, j, not spelt))
        a = first[i] if i < len(first) else None
        b = second[j] if j < len(second) else None
        if a is None and b is None and spelt:
            return spelt
        if a and a.repeats:
            queue.appendleft((i + 1, j, spelt))
        if b and b.repeats:
            queue.appendleft((i, j + 1, spelt))
        if a and b and (item := meet(a.what, b.what, not spelt)):
            queue.append((i + (not a.repeats), j + (not b.repeats), (*spelt, item)))
    return None
