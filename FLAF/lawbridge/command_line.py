"""Makes `law run` work with no configuration, and answers a mistyped option with one line."""

import argparse
import logging
import sys
from functools import lru_cache
from typing import Any, NoReturn

import law
import luigi
from luigi.cmdline_parser import CmdlineParser
from luigi.task_register import Register

from FLAF.errors import UsageError, suggest
from FLAF.lawbridge.reporting import ending_command, is_worth_logging

_build_parser = CmdlineParser._build_parser
#: Each `sys.argv` whose options have been checked. One process may run several commands.
_checked_commands: list[list[str]] = []


def configure_luigi() -> None:
    """Sets only what law.cfg, luigi.cfg and the command line leave unset."""
    law.Config.instance()  # hands law.cfg's luigi sections to luigi
    config = luigi.configuration.get_config()
    central = ("scheduler_host", "scheduler_url", "default-scheduler-host", "default-scheduler-url")
    # FLAF's lease replaces luigi's lock, and also says who holds it.
    defaults = {"no_lock": "True", "log_level": "WARNING"}
    if not any(config.has_option("core", name) for name in central):
        defaults["local_scheduler"] = "True"
    for name, value in defaults.items():
        if not config.has_option("core", name):
            config.set("core", name, value)
    logging.getLogger("luigi-interface").addFilter(is_worth_logging)
    CmdlineParser._build_parser = staticmethod(_checked_parser)


def _checked_parser(root_task: str | None = None, help_all: bool = False) -> Any:
    """Stands in for luigi's function, and checks the command line before luigi prints its usage."""
    # law renames the program just before it hands over to luigi, with all tasks imported.
    if sys.argv[0].endswith(" run") and not any(seen is sys.argv for seen in _checked_commands):
        _checked_commands.append(sys.argv)
        task, *arguments = sys.argv[2:]
        module, _, name = task.rpartition(".")
        family = getattr(getattr(sys.modules.get(module), name, None), "task_family", task)
        if family in Register.task_names() and not any(a.startswith("--module") for a in arguments):
            with ending_command():
                refuse_bad_options(family, arguments)
    return _luigis_parser(root_task, bool(help_all), tuple(Register._reg))


@lru_cache(maxsize=4)
def _luigis_parser(root_task: str | None, help_all: bool, tasks: tuple[type, ...]) -> Any:
    """Returns luigi's parser for these task classes. One `law run` asks for it eleven times."""
    return _build_parser(root_task, help_all)


class _LawParser(argparse.ArgumentParser):
    """Raises UsageError where argparse would print the usage of every option."""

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


def refuse_bad_options(family: str, arguments: list[str]) -> None:
    """Raises UsageError for an unknown or malformed option of an imported task."""
    luigis = _luigis_parser(family, False, tuple(Register._reg))
    parser = _LawParser(prog=family, parents=[luigis], add_help=False)
    given, unknown = parser.parse_known_args([family, *arguments])
    if unknown:
        parser.refuse(unknown[0])
    for owner, is_global, name, parameter in Register.get_all_params():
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
