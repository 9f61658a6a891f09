"""Reads an expression from the configuration, with `{placeholders}` from the global settings."""

import re
from collections.abc import Mapping
from typing import Any

from FLAF.config.validation import ConfigPlace
from FLAF.errors import ConfigError, suggest
from FLAF.expressions.syntax import MAX_LENGTH, parse
from FLAF.expressions.tree import Expression

MAX_PLACEHOLDERS = 1000

_PLACEHOLDER = re.compile(r"\{\s*([^{}]*?)\s*\}")


def read_expression(
    written: object, values: Mapping[str, Any], place: ConfigPlace, odd_names: tuple[str, ...] = ()
) -> Expression:
    """Parse a configured expression, with its placeholders filled in from `values`."""
    if written is None:
        raise place.error("expected an expression, found nothing.")
    if not isinstance(written, str | bool | int | float):
        raise place.error("expected an expression. If it starts with '{' or '[', put it in quotes.")
    try:
        return parse(_filled(str(written), values, (), [MAX_PLACEHOLDERS]), odd_names)
    except ConfigError as error:
        raise place.error(error) from None


def with_settings(text: str, values: Mapping[str, Any], place: ConfigPlace) -> str:
    """Return a name with its placeholders filled in."""
    try:
        return _PLACEHOLDER.sub(lambda match: _setting(match[1], values), text)
    except ConfigError as error:
        raise place.error(error) from None


def _filled(text: str, values: Mapping[str, Any], chain: tuple[str, ...], budget: list[int]) -> str:
    length = len(text)

    def fill(match: re.Match[str]) -> str:
        nonlocal length
        key = match[1]
        if key in chain:
            raise ConfigError(f"placeholders refer to each other: {' -> '.join((*chain, key))}.")
        value = _filled(_setting(key, values), values, (*chain, key), budget)
        budget[0] -= 1
        length += len(value)
        if budget[0] < 0 or length > MAX_LENGTH:
            raise ConfigError(f"over {MAX_PLACEHOLDERS} placeholders or {MAX_LENGTH} characters.")
        neighbours = text[: match.start()][-1:] + text[match.end() :][:1]
        return value if re.search(r"[\w{}]", neighbours) else _bracketed(value)

    if len(chain) > 20:
        raise ConfigError("placeholders refer to each other more than 20 deep.")
    return _PLACEHOLDER.sub(fill, text)


def _bracketed(value: str) -> str:
    """Put brackets round a value that is an expression, so `!{veto}` negates all of `a || b`."""
    try:
        return f"({value})" if parse(value).args else value
    except ConfigError:
        return value  # part of an expression, such as ">= 2"


def _setting(key: str, values: Mapping[str, Any]) -> str:
    value: Any = values
    for part in re.findall(r"""[^.\[\]'"]+""", key) or [key]:
        pairs = enumerate(value) if isinstance(value, list) else ()
        known = {str(k): v for k, v in (value.items() if isinstance(value, Mapping) else pairs)}
        if part not in known:
            advice = suggest(part, known) or f" Add the key `{key}` to config/global.yaml."
            raise ConfigError(f"no global setting fills in {{{key}}}.{advice}")
        value = known[part]
    if not isinstance(value, str | bool | int | float) or value in (float("inf"), float("-inf")):
        raise ConfigError(f"the setting for {{{key}}} must be a finite number or text.")
    return str(value)
