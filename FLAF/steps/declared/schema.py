"""Reads config/steps.yaml, and checks each step on its own."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from FLAF.config.validation import ConfigPlace, load_file
from FLAF.engine.core.patterns import fault_in
from FLAF.errors import suggest
from FLAF.registry.steps import OUTPUTS, built_in_tasks

FILE = "config/steps.yaml"
PLACEHOLDERS = ("era", "dataset", "variable")

_PLACEHOLDER = re.compile(rf"(?<!\$)\{{({'|'.join(PLACEHOLDERS)})\}}")
_AFTER_SHELL_VARIABLE = re.compile(rf"\$([A-Za-z_]\w*){_PLACEHOLDER.pattern}")
#: A step's name is also that of its folder in `data/<version>`.
_TAKEN = re.compile(
    r"accepted|leases|snapshots|test_\d+|(digests|bundle_digests|reads|tried)\.json"
    r"|unlisted_variables\.txt"
)


@dataclass(frozen=True)
class DeclaredStep:
    run: str
    outputs: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    code: tuple[str, ...] = ()

    @property
    def placeholders(self) -> set[str]:
        """The placeholders used. The step has one unit for each combination of their values."""
        return placeholders_in(" ".join((*self.inputs, *self.outputs, *self.code)))


@dataclass(frozen=True)
class _StepsFile:
    steps: dict[str, DeclaredStep] = field(default_factory=dict)


def place_of(step: str) -> ConfigPlace:
    return ConfigPlace(FILE, ("steps", step))


def placeholders_in(text: str) -> set[str]:
    return set(_PLACEHOLDER.findall(text))


def fill(text: str, values: Mapping[str, str]) -> str:
    """Fills in {era}, {dataset} and {variable}. Their values are safe in a glob or a shell."""
    return _PLACEHOLDER.sub(lambda found: values[found[1]], text)


def read_steps(root: Path) -> dict[str, DeclaredStep]:
    """The steps by name; none for an analysis without the file."""
    if not (root / FILE).exists():
        if (misnamed := (root / FILE).with_suffix(".yml")).exists():
            raise ConfigPlace(f"config/{misnamed.name}").error(
                f"FLAF reads {FILE}. Rename the file."
            )
        return {}
    steps = {
        name: _tidied(one) for name, one in load_file(root / FILE, _StepsFile, FILE).steps.items()
    }
    for name, step in steps.items():
        place = place_of(name)
        if place.name("step", name) in built_in_tasks() or _TAKEN.fullmatch(name):
            raise place.error("FLAF uses this name itself. Choose another.")
        _check_patterns(step, place)
        _check_command(step, place / "run")
        for needed in step.needs:
            if needed not in steps and needed not in OUTPUTS:
                near = suggest(needed, [*steps, *OUTPUTS])
                raise (place / "needs").error(f"no step {needed!r} writes to the store.{near}")
    return steps


def _tidied(step: DeclaredStep) -> DeclaredStep:
    def tidy(patterns: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(re.sub(r"(?<![^/])\./", "", one) for one in patterns))

    return replace(step, inputs=tidy(step.inputs), outputs=tidy(step.outputs), code=tidy(step.code))


def _check_patterns(step: DeclaredStep, place: ConfigPlace) -> None:
    if not step.outputs:
        raise (place / "outputs").error("expected at least one file or pattern.")
    for key, patterns in (("inputs", step.inputs), ("outputs", step.outputs), ("code", step.code)):
        for pattern in patterns:
            bare = fill(pattern, dict.fromkeys(PLACEHOLDERS, "x"))
            if braces := re.search(r"\$?\{([^{}]*)\}|[{}]", bare):
                raise (place / key).error(
                    f"{braces[0]} in {pattern!r} is not {{era}}, {{dataset}} or {{variable}}."
                    + suggest(braces[1] or "", PLACEHOLDERS)
                )
            if key != "code" and (fault := fault_in(bare)):
                raise (place / key).error(f"{pattern!r} {fault}.")
            if key == "code" and (bare.startswith(("/", "~")) or ".." in bare.split("/")):
                raise (place / key).error(f"{pattern!r} leaves the analysis folder.")
    for pattern in step.outputs:
        if lacking := sorted(step.placeholders - placeholders_in(pattern)):
            raise (place / "outputs").error(
                f"the step runs once for each {lacking[0]}, and each run would write {pattern!r}. "
                f"Put {{{lacking[0]}}} in it, or use * in the inputs to read all at once."
            )


def _check_command(step: DeclaredStep, place: ConfigPlace) -> None:
    if not step.run.strip():
        raise place.error("expected a command.")
    if unbound := sorted(placeholders_in(step.run) - step.placeholders - {"era"}):
        raise place.error(f"{{{unbound[0]}}} has no value, because the outputs do not have it.")
    if joined := _AFTER_SHELL_VARIABLE.search(step.run):
        raise place.error(
            f"in {joined[0]}, the value would become part of the variable's name. "
            f"Write ${{{joined[1]}}}{{{joined[2]}}}."
        )
