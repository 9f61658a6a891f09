"""Turns YAML values into dataclasses, with errors that name the file and the key.

Containers are walked here, to give clear messages and to accept one value in place of a list.
pydantic converts single values, and is imported only if one has the wrong type.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from FLAF.config.analysis import check_name
from FLAF.config.records import Note
from FLAF.config.yaml_file import read_yaml
from FLAF.errors import ConfigError, suggest

T = TypeVar("T")

MAX_CHAIN = 50

_WANTED = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


@dataclasses.dataclass(frozen=True)
class ConfigPlace:
    """A file and the keys that lead to a value in it; `place / key` goes one deeper."""

    file: str
    keys: tuple[object, ...] = ()

    def __truediv__(self, key: object) -> "ConfigPlace":
        return ConfigPlace(self.file, (*self.keys, key))

    def __str__(self) -> str:
        return f"{self.file}: {'.'.join(map(str, self.keys))}" if self.keys else self.file

    def error(self, message: object) -> ConfigError:
        return ConfigError(f"{self}: {message}")

    def note(self, message: str, important: bool = False) -> Note:
        return Note(f"{self}: {message}", important)

    def name(self, kind: str, name: str) -> str:
        """Return `name` if it is valid for its `kind`, or raise an error that names this place."""
        try:
            return check_name(kind, name)
        except ConfigError as error:
            raise self.error(error) from None


def load_file(path: Path, schema: type[T], shown: str | None = None) -> T:
    """Read a whole YAML file into `schema`. Messages call the file `shown`."""
    return validate(read_yaml(path, shown), schema, ConfigPlace(shown or str(path)))


def validate(value: object, schema: type[T], place: ConfigPlace) -> T:
    """Convert `value` to `schema`: a dataclass, a plain type, or a container or union of those.

    A key with nothing after it counts as absent, unless the field can be None.
    """
    return cast(T, convert(value, schema, place))


def validate_known(
    value: object, schema: type[T], place: ConfigPlace, notes: list[Note] | None = None
) -> tuple[T, dict[str, Any]]:
    """Validate a mapping, and return its unknown keys too. One that looks misspelt is an error.

    `notes` gets a note for each unknown key.
    """
    mapping, known = _mapping({} if value is None else value, place), _fields(cast(Any, schema))
    others = {key: item for key, item in mapping.items() if key not in known}
    for key in others:
        if meant := misspelling_of(key, tuple(known)):
            raise (place / key).error(f"unknown key. Did you mean {meant!r}?")
        if notes is not None:
            notes.append((place / key).note(f"FLAF does not act on it.{suggest(key, known)}", True))
    own = {key: item for key, item in mapping.items() if key in known}
    return validate(own, schema, place), others


def check_references(name: str, chain: tuple[str, ...], kind: str, place: ConfigPlace) -> None:
    """Refuse circular or too deep definitions. `chain` has the definitions that led to `name`."""
    if name in chain:
        cycle = " -> ".join((*chain[chain.index(name) :], name))
        raise place.error(f"these {kind} are defined by each other: {cycle}.")
    if len(chain) >= MAX_CHAIN:
        raise place.error(f"{kind} refer to each other more than {MAX_CHAIN} deep.")


@cache
def misspelling_of(key: str, known: tuple[str, ...]) -> str | None:
    """Return the known key of which `key` is very likely a typo. It is stricter than `suggest`."""

    def bare(word: str) -> str:
        word = "".join(filter(str.isalnum, word.lower()))
        return word[:-3] + "y" if word.endswith("ies") else word

    def likeness(name: str) -> float:
        forms = ((bare(key), bare(name)), (key.lower(), name.lower()))
        return max(
            SequenceMatcher(None, a, b).ratio() if abs(len(a) - len(b)) <= 2 else 0.0
            for a, b in forms
        )

    best = max(known, key=likeness, default=None)
    return best if best is not None and likeness(best) >= 0.8 else None


def convert(value: Any, schema: Any, place: ConfigPlace) -> Any:
    """Convert `value` like `validate`, but accept any type as schema, such as `float | None`."""
    if schema in _WANTED:
        return _single(value, schema, place)
    if schema is Any or schema is object:
        return value
    if isinstance(schema, type) and dataclasses.is_dataclass(schema):
        return _record(value, schema, place)
    origin, args = get_origin(schema) or schema, get_args(schema)
    if origin in (Union, UnionType):
        return _union(value, args, place)
    if origin in (dict, Mapping):
        key_type, item_type = args or (str, Any)
        return {
            convert(key, key_type, place): convert(item, item_type, place / key)
            for key, item in _mapping(value, place).items()
        }
    if origin in (tuple, list, Sequence, frozenset):
        items = value if isinstance(value, list) else [value]
        fixed = origin is tuple and args and args[-1] is not Ellipsis
        if fixed and len(items) != len(args):
            raise place.error(f"expected a list of {len(args)}, found {_shown(value)}.")
        types = args if fixed else [args[0] if args else Any] * len(items)
        pairs = zip(items, types, strict=True)
        converted = [convert(item, item_type, place) for item, item_type in pairs]
        return (tuple if origin is Sequence else origin)(converted)
    if origin is Literal:
        if value in args:
            return args[args.index(value)]
        options = [str(option) for option in args]
        near = suggest(str(value), options)
        raise place.error(f"expected {' or '.join(options)}, found {_shown(value)}.{near}")
    return _single(value, schema, place)


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return "a mapping"
    return "nothing" if value is None else repr(value)[:60]


def _mapping(value: object, place: ConfigPlace) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise place.error(f"expected 'key: value' entries, found {_shown(value)}.")
    mapping = {str(key): item for key, item in value.items()}
    if len(mapping) != len(value):
        raise place.error("a key is there twice, with and without quotes. Keep one of them.")
    return mapping


@cache
def _fields(schema: type) -> dict[str, tuple[Any, bool]]:
    """Return the type of each field, and whether it is required."""
    hints, missing = get_type_hints(schema, include_extras=True), dataclasses.MISSING
    return {
        field.name: (hints[field.name], field.default is field.default_factory is missing)
        for field in dataclasses.fields(schema)
        if field.init
    }


def _record(value: object, schema: type, place: ConfigPlace) -> Any:
    fields, arguments = _fields(schema), {}
    for key, item in _mapping({} if value is None else value, place).items():
        if key not in fields:
            near = suggest(key, fields) or f" The keys are: {', '.join(fields)}."
            raise (place / key).error(f"unknown key.{near}")
        if item is not None or NoneType in get_args(fields[key][0]):
            arguments[key] = convert(item, fields[key][0], place / key)
    for key, (_, required) in fields.items():
        if required and key not in arguments:
            raise place.error(f"the key {key!r} is missing.")
    try:
        return schema(**arguments)
    except (ValueError, ConfigError) as error:
        raise place.error(error) from None


def _union(value: Any, options: tuple[Any, ...], place: ConfigPlace) -> Any:
    if value is None and NoneType in options:
        return None

    def misfit(option: Any) -> int:
        origin = get_origin(option) or option
        if origin is Literal:
            return 0 if value in get_args(option) else 2
        is_list = origin in (tuple, list, Sequence, frozenset)
        is_mapping = origin in (dict, Mapping) or dataclasses.is_dataclass(origin)
        if (is_list, is_mapping) != (isinstance(value, list), isinstance(value, dict)):
            return 3
        # A number is read as text only if no other type fits.
        return 0 if origin is type(value) else 2 if origin is str else 1

    errors = []
    for option in sorted((option for option in options if option is not NoneType), key=misfit):
        try:
            return convert(value, option, place)
        except ConfigError as error:
            errors.append(error)
    raise errors[0]


def _single(value: Any, schema: Any, place: ConfigPlace) -> Any:
    if type(value) is int and schema in (str, float):
        return schema(value)
    if schema is str and isinstance(value, bool | float):
        raise place.error(f"expected text, but YAML reads this as {value}. Put it in quotes.")
    result = value
    if type(value) is not schema:
        from pydantic import ValidationError

        try:
            if schema is int and isinstance(value, str) and "e" in value.lower():
                value = _adapter(float).validate_python(value)
            result = _adapter(schema).validate_python(value)
        except ValidationError as error:
            problem = (
                f"expected {_WANTED[schema]}" if schema in _WANTED else error.errors()[0]["msg"]
            )
            raise place.error(f"{problem}, found {_shown(value)}.") from None
    if schema in (int, float) and (isinstance(value, bool) or math.isnan(result)):
        raise place.error(f"expected {_WANTED[schema]}, found {_shown(value)}.")
    return result


@cache
def _adapter(schema: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(schema)
