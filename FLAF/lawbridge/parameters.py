"""Parameters that may be left unset, and one-line answers to a mistake in a `law run` command."""

import argparse
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NoReturn

import law
import luigi
from luigi.cmdline_parser import CmdlineParser

from FLAF.errors import UsageError, suggest
from FLAF.lawbridge.defaults import ending_command
from FLAF.registry.options import RunOption, split_names

_read: list[list[str]] = []


class Option(law.Parameter):
    """A luigi parameter. `read` turns text into its value, and `write` turns that back."""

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


class Flag(Option):
    """A parameter that is set by its name alone, or followed by True or False."""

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


class _LawParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("ambiguous option: "):
            self.refuse(message.split()[2])
        # argparse takes the -1,1 of `--print-status -1,1` for an option.
        hint = " Join a negative value to it with '='." * message.endswith("expected one argument")
        raise UsageError(f"{self.prog}: {message}.{hint}")

    def refuse(self, word: str) -> NoReturn:
        if not word.startswith("-"):
            raise UsageError(f"Did not expect {word!r}. A list takes commas and no spaces.")
        option = word.partition("=")[0]
        # The options for other tasks are many, and would crowd out the one that was meant.
        for_a_task = option[2:3].isupper()
        known = [name for name in self._option_string_actions if name[2].isupper() == for_a_task]
        hint = suggest(option, known) or " --help lists the options."
        raise UsageError(f"{self.prog} has no option {option}.{hint}")


def refuse_bad_options() -> None:
    """Raises UsageError for an unknown or malformed option. Does nothing outside `law run`."""
    # law renames the program just before it hands over to luigi, with all tasks imported.
    if not sys.argv[0].endswith(" run") or any(seen is sys.argv for seen in _read):
        return
    _read.append(sys.argv)
    (task, *arguments), register = sys.argv[2:], luigi.task_register.Register
    module, _, name = task.rpartition(".")
    family = getattr(getattr(sys.modules.get(module), name, None), "task_family", task)
    if family in register.task_names() and not any(a.startswith("--module") for a in arguments):
        refuse_bad_options_of(family, arguments)


def refuse_bad_options_of(family: str, arguments: list[str]) -> None:
    """Raises UsageError for an unknown or malformed option of an imported task."""
    register = luigi.task_register.Register
    luigis = _luigis_parser(family, False, tuple(register._reg))
    parser = _LawParser(prog=family, parents=[luigis], add_help=False)
    given, unknown = parser.parse_known_args([family, *arguments])
    if unknown:
        parser.refuse(unknown[0])
    for owner, is_global, name, parameter in register.get_all_params():
        spellings = {f"{owner}_{name}": name if is_global else f"{owner}_{name}"}
        for stored, typed in (spellings | ({name: name} if owner == family else {})).items():
            if isinstance(value := getattr(given, stored, None), str) and value:
                try:
                    parameter.parse(value)
                except Exception as error:  # law raises plain Exceptions
                    option = typed.replace("_", "-")
                    raise UsageError(f"--{option} cannot be {value!r}: {error}") from None
    if int(given.core_workers or 1) < 1:  # luigi would run nothing, and not say so
        raise UsageError("--workers must be at least 1.")


_build_parser = CmdlineParser._build_parser


@lru_cache(maxsize=4)
def _luigis_parser(root_task: str | None, help_all: bool, tasks: tuple[type, ...]) -> Any:
    """Returns luigi's parser for these task classes. One `law run` asks for it eleven times."""
    return _build_parser(root_task, help_all)


def _checked_parser(root_task: str | None = None, help_all: bool = False) -> Any:
    """Stands in for luigi's function, and checks the command line before luigi prints its usage."""
    with ending_command():
        refuse_bad_options()
    return _luigis_parser(root_task, bool(help_all), tuple(luigi.task_register.Register._reg))


CmdlineParser._build_parser = staticmethod(_checked_parser)
