"""Digests of plain values, the same on every machine and Python version."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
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
    for field in _counted_fields(settings):
        value = getattr(settings, field.name)
        if field.name == "config":
            parts |= {f"config key {key}": digest(item) for key, item in value.items()}
        elif dataclasses.is_dataclass(value):
            inner = field_digests(value).items()
            parts |= {f"{name} of {field.name}": part for name, part in inner}
        else:
            parts[f"setting {field.name}"] = digest(value)
    return parts


def _counted_fields(record: Any) -> list[dataclasses.Field[Any]]:
    """List the fields that enter a digest.

    One with `metadata={"since": release}` is left out while it has its default, so that adding it
    makes no stored result stale.
    """

    def default(field: dataclasses.Field[Any]) -> object:
        made = field.default_factory
        return field.default if made is dataclasses.MISSING else made()

    return [
        field
        for field in dataclasses.fields(record)
        if "since" not in field.metadata or getattr(record, field.name) != default(field)
    ]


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
        return {f.name: _plain(getattr(value, f.name)) for f in _counted_fields(value)}
    if isinstance(value, bytes) or hasattr(value, "isoformat"):  # YAML has binary and dates
        return repr(value)
    raise TypeError(f"cannot fingerprint a {type(value).__name__}")
