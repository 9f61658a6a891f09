"""Parameters that may be left unset, and that answer a bad value with one line."""

from collections.abc import Callable
from functools import partial
from typing import Any

import law

from FLAF.errors import UsageError
from FLAF.lawbridge.command_line import refuse_bad_options
from FLAF.lawbridge.defaults import ending_command
from FLAF.registry.options import RunOption, split_names


class Option(law.Parameter):
    """`read` turns text into the value, and `write` turns it back."""

    def __init__(
        self,
        description: str,
        read: Callable[[str], Any] = str,
        expected: str = "text",
        *,
        default: Any = None,
        significant: bool = False,
        write: Callable[[Any], str] = str,
    ) -> None:
        super().__init__(default=default, significant=significant, description=description)
        self._read, self._write, self._expected = read, write, expected

    def parse(self, text: Any) -> Any:
        if text in ("", law.NO_STR):
            return self._default
        with ending_command():
            try:
                return self._read(text)
            except Exception:  # law raises plain Exceptions for what it cannot parse
                raise UsageError(
                    f"Cannot read the option value {text!r} as {self._expected}."
                ) from None

    def serialize(self, value: Any) -> str:
        return "" if value is None else self._write(value)

    def _parser_kwargs(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """luigi asks this as it builds its parser, the last moment before it would complain."""
        with ending_command():
            refuse_bad_options()
        return dict(super()._parser_kwargs(*args, **kwargs))


class Flag(Option):
    """Set by its name alone, or followed by True or False."""

    def __init__(self, description: str, *, default: bool = False) -> None:
        read = law.OptionalBoolParameter().parse
        super().__init__(description, read, "True or False", default=default)

    def _parser_kwargs(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {**super()._parser_kwargs(*args, **kwargs), "nargs": "?", "const": "True"}


def parameter(spec: RunOption, significant: bool = False) -> Option:
    """Returns the luigi parameter for a declared option."""
    if spec.kind == "flag":
        return Flag(spec.help + "; default: True" * spec.default, default=spec.default)
    read, expected, write = _KINDS[spec.kind]
    return Option(
        spec.help, read, expected, default=spec.default, significant=significant, write=write
    )


def _seconds(bare_unit: str, text: str) -> float:
    return float(law.util.parse_duration(text, input_unit=bare_unit, unit="s"))


#: For each kind of option: how it is read, what to call it in a message, and how it is written.
_KINDS: dict[str, tuple[Callable[[str], Any], str, Callable[[Any], str]]] = {
    "text": (str, "text", str),
    "names": (split_names, "text", ",".join),
    "integer": (int, "a whole number", str),
    "number": (float, "a number", str),
    "hours": (partial(_seconds, "h"), "a duration such as 30s, 5m or 2h", "{}s".format),
    "minutes": (partial(_seconds, "m"), "a duration such as 30s, 5m or 2h", "{}s".format),
}


def branch_ranges(description: str) -> Option:
    ranges = law.MultiRangeParameter(require_start=False, require_end=False, single_value=True)
    expected = "branches such as 0:100 or 0,2"
    return Option(
        description, ranges.parse, expected, default=(), significant=True, write=ranges.serialize
    )
