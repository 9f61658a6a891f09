"""Reads YAML into plain values.

libyaml parses. We build the values from its events, because its loader cannot carry anchors from
one file to the next, keeps the last of two equal keys, and reads `1e3` as text and `010` as 8.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from FLAF.errors import ConfigError, suggest
from FLAF.text import one_line

MAX_BYTES = 8 * 2**20
MAX_VALUES = 1_000_000  # with aliases expanded
MAX_EXPANDED_BYTES = 64 * MAX_VALUES
MAX_NESTING = 50

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_INTEGER = re.compile(
    r"[-+]?(0|[1-9][0-9]{0,30}|[1-9][0-9]{0,2}(_[0-9]{3}){1,9}|0x[0-9a-fA-F]{1,16})"
)
_FLOAT = re.compile(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)")
_WORDS: dict[str, Any] = {
    spelling: value
    for words, value in (
        (("true", "yes", "on"), True),
        (("false", "no", "off"), False),
        (("null", "~", ""), None),
        ((".inf", "+.inf"), float("inf")),
        (("-.inf",), float("-inf")),
        ((".nan",), float("nan")),
    )
    for word in words
    for spelling in (word, word.title(), word.upper())
}
# The control characters that \bar, \ell or $\tau$ turn into inside double quotes.
_MANGLED = re.compile(
    r"[\0\a\x08\v\f\x1b]|\$[^$\n]*(\t(au|imes|heta|ext|ilde|o\b)|\r(ho|ight|m)|\nu\b|\nu_)"
)
_NO_KEY, _MERGE = object(), object()

#: Each YAML anchor by name: its value, and that value's size and depth with aliases expanded.
Anchors = dict[str, tuple[Any, int, int]]


def plain_value(text: str) -> Any:
    """Return the number, boolean, None or string that unquoted text stands for."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in "0123456789+-.":
        if _INTEGER.fullmatch(text):
            return int(text, 0)
        if _FLOAT.fullmatch(text):
            return float(text)
    return text


def read_yaml(
    path: Path,
    shown: str | None = None,
    anchors: Anchors | None = None,
    faults: dict[str, ConfigError] | None = None,
) -> dict[str, Any]:
    """Return a file's top-level mapping, without the keys that start with a dot.

    Messages call the file `shown`. `anchors` is read and added to. If `faults` is given, a key
    repeated within a top-level entry is recorded there under that entry's name, and not raised.
    """
    shown = shown or str(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{shown}: cannot read it: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{shown}: larger than the limit of {MAX_BYTES // 2**20} MB.")
    value = parse_yaml(content, shown, anchors, faults)
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ConfigError(f"{shown}: expected 'key: value' lines, with a space after the colon.")
    return {key: item for key, item in value.items() if not key.startswith(".")}


def parse_yaml(
    content: bytes,
    shown: str,
    anchors: Anchors | None = None,
    faults: dict[str, ConfigError] | None = None,
) -> Any:
    """Parse any YAML value. The keys of the outermost mapping are always text."""
    builder = _Builder(shown, {} if anchors is None else anchors, faults)
    # Text pasted from a web page has no-break spaces, which as indentation would become part of a
    # top-level key.
    content = content.replace("\N{NO-BREAK SPACE}".encode(), b" ")
    try:
        for event in yaml.parse(content, _LOADER):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        mark = error.context_mark
        began = f" {error.context} from line {mark.line + 1}" if mark else ""
        raise ConfigError(
            f"{shown}{line}: not valid YAML: {error.problem}{began}. "
            "Indent with spaces, and put cuts and titles in single quotes."
        ) from None
    except yaml.YAMLError as error:
        cause = one_line(error).partition(' in "')[0]
        raise ConfigError(f"{shown}: not UTF-8 text ({cause}). Save it as UTF-8.") from None
    return builder.result


@dataclass(slots=True)
class _OpenContainer:
    """A list or mapping that is still being parsed."""

    value: Any
    anchor: str | None
    size_before: int
    depth: int = 1
    key: Any = _NO_KEY
    lines: dict[Any, int] = field(default_factory=dict)
    merged: dict[Any, Any] = field(default_factory=dict)


class _Builder:
    def __init__(self, shown: str, anchors: Anchors, faults: dict[str, ConfigError] | None) -> None:
        self.result: Any = None
        self._shown = shown
        self._anchors = anchors
        self._faults = faults
        self._open: list[_OpenContainer] = []
        self._size = 0  # in bytes; each value counts as its length, but as at least 64

    def take(self, event: Any) -> None:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            self._scalar(event)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            self._check_tag(event)
            if len(self._open) >= MAX_NESTING:
                raise self._error(event, f"nested more than {MAX_NESTING} deep.")
            empty: Any = {} if kind is yaml.MappingStartEvent else []
            self._open.append(_OpenContainer(empty, event.anchor, self._size))
            self._size += 64
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            done = self._open.pop()
            value = {**done.merged, **done.value} if done.merged else done.value
            if done.anchor:
                self._anchors[done.anchor] = (value, self._size - done.size_before, done.depth)
            self._add(value, done.depth, event)
        elif kind is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                near = suggest(event.anchor, self._anchors)
                raise self._error(
                    event, f"no anchor &{event.anchor} is complete before here.{near}"
                )
            value, size, depth = self._anchors[event.anchor]
            if len(self._open) + depth > MAX_NESTING:
                raise self._error(event, f"nested more than {MAX_NESTING} deep.")
            self._size += size
            self._add(value, depth, event)

    def _error(self, event: Any, message: str) -> ConfigError:
        return ConfigError(f"{self._shown}, line {event.start_mark.line + 1}: {message}")

    def _check_tag(self, event: Any) -> None:
        # YAML would read the cut `! on_z` as `on_z`.
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._error(event, "an unquoted '!' starts a YAML tag. Put the value in quotes.")

    def _scalar(self, event: Any) -> None:
        self._check_tag(event)
        value = text = event.value
        if event.style == '"' and _MANGLED.search(text):
            raise self._error(event, "double quotes make a backslash an escape. Use single quotes.")
        if not event.style and event.tag is None:
            value = plain_value(text)
            top = self._open[-1] if self._open else None
            if top and top.key is _NO_KEY and type(top.value) is dict:
                if text == "<<":
                    value = _MERGE
                elif len(self._open) == 1 or text.lower() in ("on", "off", "yes", "no"):
                    value = text
        size = max(64, len(text))
        self._size += size
        if event.anchor:
            self._anchors[event.anchor] = (value, size, 0)
        self._add(value, 0, event)

    def _add(self, value: Any, depth: int, event: Any) -> None:
        if self._size > MAX_EXPANDED_BYTES:
            raise self._error(event, f"over {MAX_VALUES:,} values once aliases are expanded.")
        if not self._open:
            if value is not None and self.result is not None:
                raise self._error(event, "a second YAML document ends here. Remove the '---'.")
            self.result = self.result if value is None else value
            return
        top = self._open[-1]
        if depth >= top.depth:
            top.depth = depth + 1
        if type(top.value) is list:
            top.value.append(value)
        elif top.key is _NO_KEY:
            self._start_entry(top, value, event)
        elif top.key is _MERGE:
            for mapping in value if isinstance(value, list) else [value]:
                if not isinstance(mapping, dict):
                    raise self._error(event, "'<<' takes a mapping or a list of mappings.")
                for key, item in mapping.items():
                    top.merged.setdefault(str(key) if len(self._open) == 1 else key, item)
            top.key = _NO_KEY
        else:
            top.value[top.key] = value
            top.key = _NO_KEY

    def _start_entry(self, top: _OpenContainer, key: Any, event: Any) -> None:
        if isinstance(key, list | dict):
            raise self._error(event, "a key must be a name. If this is a value, put it in quotes.")
        top.key = key = str(key) if len(self._open) == 1 and key is not _MERGE else key
        if key in top.lines:
            name = "<<" if key is _MERGE else key
            error = self._error(
                event, f"the key {name!r} is also on line {top.lines[key]}. Keep one of them."
            )
            entry = self._open[0].key
            # Other entries may use a value with an anchor, so its error cannot be deferred.
            shared = any(part.anchor for part in self._open) or not isinstance(entry, str)
            if self._faults is None or shared:
                raise error
            self._faults[entry] = error
        top.lines[key] = event.start_mark.line + 1
