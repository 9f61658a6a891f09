"""The `flaf` command. Each subcommand is a module here, imported only when it is called.

A module has `HELP`, `add_arguments(parser)` and `run(args) -> int`, and may raise FlafError.
"""

import argparse
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from FLAF.engine.runner.process import (
    drop_closed_output,
    escape_what_cannot_be_shown,
    tune_for_planning,
)
from FLAF.errors import FlafError, UsageError, suggest

COMMANDS = (
    *("demo", "init", "check", "run", "list", "status"),
    *("why", "logs", "cancel", "clean", "report", "fit"),
)


def main(arguments: Sequence[str] | None = None) -> int:
    escape_what_cannot_be_shown()
    tune_for_planning()
    try:
        code = _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
        return code
    except FlafError as error:
        sys.stdout.flush()
        print(error, file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        if not drop_closed_output():
            raise
        return 128 + signal.SIGPIPE


def _dispatch(arguments: list[str]) -> int:
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help", "help"):
        print(_overview())
        return 0
    if name in ("-V", "--version"):
        from importlib.metadata import version

        print(f"FLAF {version('FLAF')}")
        return 0
    if name not in COMMANDS:
        hint = suggest(name, COMMANDS) or f" The commands are: {', '.join(COMMANDS)}."
        raise UsageError(f"flaf has no command {name!r}.{hint}")
    command = _module(name)
    parser = Parser(prog=f"flaf {name}", description=command.HELP, allow_abbrev=False)
    command.add_arguments(parser)
    return int(command.run(parser.read(arguments[1:])))


def _module(name: str) -> ModuleType:
    return import_module(f"FLAF.cli.{name}")


def _overview() -> str:
    lines = [f"  {name:8}{_module(name).HELP}" for name in COMMANDS]
    closing = "`flaf COMMAND --help` lists a command's options."
    return "\n".join(["usage: flaf COMMAND [OPTIONS]", "", *lines, "", closing])


class Parser(argparse.ArgumentParser):
    """Raises UsageError with one line, where argparse would print its usage and exit."""

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        """Parses the arguments. An unknown one raises UsageError, unless `args.passes_on(args)`.

        In that case the unknown ones are put in `args.passed_on`, and all of them in `args.typed`.
        """
        args, unknown = self.parse_known_args(arguments)
        if "passes_on" in args and args.passes_on(args):
            args.typed, args.passed_on = arguments, unknown
        elif unknown:
            word = unknown[0].partition("=")[0]
            if not word.startswith("-"):
                self.error(f"did not expect {word!r}. A list takes commas and no spaces")
            hint = suggest(word, self._option_string_actions) or f" See `{self.prog} --help`."
            raise UsageError(f"{self.prog} has no option {word}.{hint}")
        return args

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{self.prog}: {message}.")
