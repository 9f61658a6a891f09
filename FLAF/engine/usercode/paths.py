"""Guesses which files the analyst's code reads, as globs built from the strings in that code."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from glob import escape, iglob
from pathlib import Path

from FLAF.engine.usercode.source import ERA, Source, template_pattern

#: A glob, and the folder that it starts in.
Search = tuple[Path, str]

#: A name with an extension and at least one fixed character before it, or in a fixed folder.
_FILE_LIKE = re.compile(r"[^\n]*[^*/.\n][^\n]*\.\w+")
_ANY_NAME = re.compile(r"\*\.\w+")
_FIXED_START = re.compile(r"[./]*\w")
_OPEN_START = re.compile(r"^(\*/)+")
_GLOBS = frozenset({"glob", "iglob", "rglob"})
_LISTINGS = frozenset({"listdir", "scandir", "iterdir", "walk"})


def spelt_out(
    bases: set[Path], sources: Sequence[Source], era: str, values: Sequence[str]
) -> Iterator[Search]:
    """Yield a search for each file path that a single expression in the code builds."""
    folders = bases | _named_folders(bases, sources, values)
    for pattern in _patterns(sources, era, values):
        if _FILE_LIKE.fullmatch(rest := _OPEN_START.sub("", pattern)):
            yield from ((base, rest) for base in (bases if rest == pattern else folders))


def pieced_together(
    bases: set[Path], sources: Sequence[Source], era: str, values: Sequence[str]
) -> Iterator[Search]:
    """Yield searches for paths whose folder and name are separate strings, and for whole folders.

    If such a file were not copied, code that tests for it or lists it would silently miss it.
    """
    calls = frozenset().union(*(source.calls for source in sources))
    patterns = _patterns(sources, era, values)
    globs = {_unescaped(one) for one in patterns if "[" in one} if calls & _GLOBS else set()
    named = _named_folders(bases, sources, values)
    starts = {_OPEN_START.sub("", one) for one in (*patterns, *map(os.path.dirname, globs))}
    # A folder may be named below another, as in `CORRECTIONS / era`.
    named |= {
        base / name
        for base in bases | named
        for start in filter(_FIXED_START.match, starts)
        for name in iglob(f"{start}/", root_dir=base)
    }
    deep = "**/" if calls & {"rglob", "walk"} else ""
    for pattern in patterns | globs:
        rest = _OPEN_START.sub("", pattern)
        file_like = _FILE_LIKE.fullmatch(rest) or _ANY_NAME.fullmatch(rest)
        if pattern in globs and (file_like or ("/" in rest and _FIXED_START.match(rest))):
            yield from ((base, pattern.removeprefix("*/")) for base in bases)
        if file_like:
            tails = {deep + rest, pattern.removeprefix("*/")}
            yield from ((folder, tail) for folder in named for tail in tails)
    if calls & _LISTINGS or "*" in globs:
        yield from ((folder, f"{deep}*") for folder in named)


def _named_folders(
    bases: set[Path], sources: Sequence[Source], values: Collection[str]
) -> set[Path]:
    texts = {*values, *(text for source in sources for text in source.strings)}
    named = {base / text for base in bases for text in texts if text.strip("/.")}
    return set(filter(os.path.isdir, named))


def _patterns(sources: Sequence[Source], era: str, values: Collection[str]) -> set[str]:
    patterns = {*map(template_pattern, values)}.union(*(source.patterns for source in sources))
    return {re.sub(r"\*+", "*", one.replace(ERA, escape(era) or "*")) for one in patterns}


def _unescaped(pattern: str) -> str:
    return re.sub(r"\[([*?[])\]", r"\1", pattern)
