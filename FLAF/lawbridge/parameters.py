"""The luigi parameters of every FLAF task, and what they mean to the engine."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import law
import luigi

from FLAF.errors import UsageError
from FLAF.lawbridge.reporting import ending_command
from FLAF.registry.options import (
    OPTIONS,
    PRODUCTION,
    Choices,
    JobOptions,
    StepOptions,
    options_of,
    read_options,
    split_names,
)
from FLAF.registry.steps import MERGED_TUPLES, STEPS

if TYPE_CHECKING:
    from FLAF.steps.planning.plan import Request

#: These can be given to one task of a run, as --<Task>-<parameter>.
PER_STEP = {*options_of(StepOptions, JobOptions), "delete_inputs_after_merge"} - {"no_poll"}
NAME_THE_VERSION = "Name the production with --version, such as --version v1."

_SHARE = "as a share up to 1 or else a number; default"
_RANGES = law.MultiRangeParameter(require_start=False, require_end=False, single_value=True)


def _seconds(bare_unit: str, text: str) -> float:
    return float(law.util.parse_duration(text, input_unit=bare_unit, unit="s"))


#: For each kind of option: how it is read, what to call it in a message, and how it is written.
_KINDS: dict[str, tuple[Callable[[str], Any], str, Callable[[Any], str]]] = {
    "text": (str, "text", str),
    "names": (split_names, "text", ",".join),
    "integer": (int, "a whole number", str),
    "number": (float, "a number", str),
    "flag": (law.OptionalBoolParameter().parse, "True or False", str),
    "hours": (partial(_seconds, "h"), "a duration such as 30s, 5m or 2h", "{}s".format),
    "minutes": (partial(_seconds, "m"), "a duration such as 30s, 5m or 2h", "{}s".format),
    "branches": (_RANGES.parse, "branches such as 0:100 or 0,2", _RANGES.serialize),
}


class Option(law.Parameter):
    """A luigi parameter that may be left unset, and that reports a bad value in one line."""

    def __init__(
        self, help: str, kind: str = "text", default: Any = None, significant: bool = False
    ) -> None:
        description = f"{help}; default: True" if default is True else help
        super().__init__(default=default, significant=significant, description=description)
        self._read, self._expected, self._write = _KINDS[kind]
        self._is_flag = kind == "flag"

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

    def _parser_kwargs(self, *args: Any, **kwargs: Any) -> Any:
        """Lets a flag be set by its name alone, or be followed by True or False."""
        usual = super()._parser_kwargs(*args, **kwargs)
        return usual | {"nargs": "?", "const": "True"} if self._is_flag else usual


class RunParameters(law.BaseWorkflow):
    """Gives a law task a parameter for each option in `FLAF.registry.options`, and law's own."""

    vars().update(
        (name, Option(spec.help, spec.kind, spec.default, significant=name in PRODUCTION))
        for name, spec in OPTIONS.items()
    )

    branch = Option("only this branch", "integer", -1, significant=True)
    branches = Option(
        "only these branches, as 0:100 (end excluded) or 0,2; over several eras, add 1000000 "
        "for each era before the one meant",
        "branches",
        (),
        significant=True,
    )
    tolerance = Option(f"branches that may fail, {_SHARE}: 0", "number", 0.0)
    acceptance = Option(f"branches that must succeed, {_SHARE}: 1", "number", 1.0)

    #: law's option, which has no effect here: a job never runs its requirements.
    pilot = None

    exclude_index = True
    prefer_params_cli = PER_STEP
    exclude_params_req: ClassVar[set[str]] = {"tasks_per_job", "no_poll", "tolerance", "acceptance"}
    exclude_params_branch: ClassVar[set[str]] = {"branches"}
    exclude_params_repr: ClassVar[set[str]] = {"effective_workflow"}
    exclude_params_repr_empty: ClassVar[set[str]] = PRODUCTION.keys() - {"era", "version"}

    def request(self) -> "Request":
        from FLAF.steps.planning.plan import Request

        if not self.version:
            raise UsageError(NAME_THE_VERSION)
        return Request.from_options(self, self.era, self.version)

    def step_options(self) -> StepOptions:
        return read_options(StepOptions, self)

    def choices(self) -> Choices:
        for_merge = _given_per_task().get((MERGED_TUPLES, "delete_inputs_after_merge"))
        delete = type(self).delete_inputs_after_merge.parse(for_merge or "")
        return read_options(
            Choices,
            self,
            workers=luigi.interface.core().workers,
            delete_inputs_after_merge=delete or self.delete_inputs_after_merge,
        )

    def refuse_misplaced_options(self) -> None:
        """Raises for a --<Task>-<parameter> that luigi would accept and FLAF would ignore."""
        for (family, name), value in _given_per_task().items():
            if name == "workflow" and value and family in STEPS:
                StepOptions(value)  # this reports a mistake even if that task is not in this run
            if family != self.task_family and name not in PER_STEP and hasattr(RunParameters, name):
                option = f"--{name.replace('_', '-')}"
                hint = " To read other tuples, use --anaTuple-version." * (name == "version")
                raise UsageError(
                    f"--{family}{option[1:]}: {option} holds for the whole run, and cannot be set "
                    f"for one of its tasks.{hint}"
                )


def _given_per_task() -> dict[tuple[str, str], Any]:
    """The --<Task>-<parameter> options on the command line, for FLAF's tasks."""
    parser = luigi.cmdline_parser.CmdlineParser.get_instance()
    register = luigi.task_register.Register
    return {
        (family, name): value
        for family, _, name, _ in (register.get_all_params() if parser else ())
        if (value := getattr(parser.known_args, f"{family}_{name}", None)) is not None
        and issubclass(register.get_task_cls(family), RunParameters)
    }
