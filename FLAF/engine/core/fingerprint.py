"""Digests of plain values, the same on every machine and Python version.

A field of a settings dataclass is left out while it has its default, so that adding one makes
nobody's outputs stale. Release 0.1.0 counted every field. A class names those of its fields that
had a default then in `always_fingerprinted`, which keeps that release's outputs fresh.
"""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any


def digest_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def digest(value: object) -> str:
    """A digest of nested dataclasses, mappings, sequences, sets and scalars."""
    return digest_text(json.dumps(_plain(value)))


def field_digests(settings: object) -> dict[str, str]:
    """One digest per field, and per key of a field named `config`, so that a change has a name."""
    if not dataclasses.is_dataclass(settings):
        return {} if settings is None else {"settings": digest(settings)}
    parts: dict[str, str] = {}
    for key, value in _fingerprinted_fields(settings):
        if key == "config":
            parts |= {f"config key {name}": digest(item) for name, item in value.items()}
        elif dataclasses.is_dataclass(value):
            inner = field_digests(value).items()
            parts |= {f"{name} of {key}": part for name, part in inner}
        else:
            parts[f"setting {key}"] = digest(value)
    return parts


def _fingerprinted_fields(record: Any) -> Iterator[tuple[str, Any]]:
    for name, default in _defaults(record.__class__).items():
        value = getattr(record, name)
        # Compared as JSON, since 1 == 1.0 == True and their effects may differ.
        if default is None or default != json.dumps(_plain(value)):
            yield name, value


@cache
def _defaults(kind: Any) -> dict[str, str | None]:
    """Return each field's default as JSON, or None for a field that always counts."""
    always = getattr(kind, "always_fingerprinted", "").split()
    defaults: dict[str, str | None] = {}
    for field in dataclasses.fields(kind):
        factory = field.default_factory
        default = field.default if factory is dataclasses.MISSING else factory()
        counts = default is dataclasses.MISSING or field.name in always
        defaults[field.name] = None if counts else json.dumps(_plain(default))
    return defaults


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        # Order counts: code may loop over a mapping, and categories or cuts follow it.
        return {"": [[_plain(key), _plain(item)] for key, item in value.items()]}
    if isinstance(value, set | frozenset):
        return sorted(json.dumps(_plain(item)) for item in value)
    if dataclasses.is_dataclass(value):
        return {key: _plain(item) for key, item in _fingerprinted_fields(value)}
    if isinstance(value, bytes) or hasattr(value, "isoformat"):  # YAML has binary and dates
        return repr(value)
    raise TypeError(f"cannot fingerprint a {type(value).__name__}")
