"""Hashes plain values, with the same result on every machine and Python version.

A field of a settings dataclass is left out while it has its default, so that adding a field makes
no output stale. Release 0.1.0 hashed every field. To keep that release's outputs fresh, a class
lists in `always_fingerprinted` the fields that already had a default in 0.1.0.
"""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from functools import cache
from typing import Any

_NUMBERS = {int, float, bool, type(None)}


def digest_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def digest(value: object) -> str:
    """A digest of nested dataclasses, mappings, sequences, sets and scalars."""
    return digest_text(json.dumps(canonical(value)))


def field_digests(settings: object) -> dict[str, str]:
    """Hashes each field and each key of `config` apart, so `flaf why` can name what changed."""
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
        if default is None or default != json.dumps(canonical(value)):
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
        defaults[field.name] = None if counts else json.dumps(canonical(default))
    return defaults


def _refuse(value: object) -> None:
    raise TypeError(f"cannot fingerprint a {type(value).__name__}")


def canonical(
    value: Any, texts: list[str] | None = None, other: Callable[[Any], Any] = _refuse
) -> Any:
    """Converts a value to JSON data for hashing. Values that differ give data that differ.

    For the user's own data, pass a list as `texts`: the strings and paths are appended to it, and
    no dataclass field is left out. `other` converts a value of an unknown type to a known type.
    """
    if type(value) in _NUMBERS or (type(value) is str and texts is None):
        return value
    if type(value) in (list, tuple) and _NUMBERS.issuperset(map(type, value)):
        return value
    if isinstance(value, Enum):
        return [value.name, canonical(value.value, texts, other)]
    if isinstance(value, int | float):
        return value
    if isinstance(value, str) or hasattr(value, "__fspath__"):
        text = value if isinstance(value, str) else value.__fspath__()
        if texts is not None:
            texts.append(text)
        return text
    if isinstance(value, list | tuple | range):
        return [canonical(item, texts, other) for item in value]
    if isinstance(value, Mapping):
        # Order counts: code may loop over a mapping, and categories or cuts follow it.
        keys = (canonical(key, None if texts is None else [], other) for key in value)
        items = (canonical(item, texts, other) for item in value.values())
        return {"": list(map(list, zip(keys, items, strict=True)))}
    if isinstance(value, set | frozenset):
        return sorted(digest(canonical(item, texts, other)) for item in value)
    if dataclasses.is_dataclass(value):
        every = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
        fields = _fingerprinted_fields(value) if texts is None else every
        return {key: canonical(item, texts, other) for key, item in fields}
    if isinstance(value, bytes) or hasattr(value, "isoformat"):  # YAML has binary and dates
        return repr(value)
    return canonical(other(value), texts, other)
