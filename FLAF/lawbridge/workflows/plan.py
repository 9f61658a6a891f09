"""A plan for workflows, which may have no era, no version and no configuration."""

from dataclasses import replace
from typing import Any

from FLAF.config.analysis import known_eras, working_root
from FLAF.config.era import EraConfig
from FLAF.config.layers import read_globals
from FLAF.config.model_builder import Model
from FLAF.config.settings import read_settings
from FLAF.errors import UsageError
from FLAF.lawbridge.options import RunParameters
from FLAF.steps.planning.plan import NO_ERA, NO_VERSION, Plan, Request


class WorkflowPlan(Plan):
    def config(self, era: str) -> EraConfig:
        """Returns an era's configuration, or without an era just the global settings."""
        return (
            super().config(era) if era not in ("", NO_ERA) else self.once("globals", self._globals)
        )

    def _globals(self) -> EraConfig:
        layers = read_globals(self.workspace.root, NO_ERA, self.request.overrides)
        return EraConfig(self.workspace.root, NO_ERA, layers, read_settings(layers), Model())

    def remarks(self) -> list[str]:
        return [] if self.eras == (NO_ERA,) else super().remarks()

    def _check_selection(self) -> None:
        if self.eras != (NO_ERA,):
            super()._check_selection()


class _Parameters:
    """A workflow's values of FLAF's parameters, with the default for any that it redefines."""

    def __init__(self, task: Any, **values: Any) -> None:
        self._task = task
        vars(self).update(values)

    def __getattr__(self, name: str) -> Any:
        ours = getattr(RunParameters, name)
        redefined = getattr(type(self._task), name) is not ours
        return ours.parse("") if redefined else getattr(self._task, name)


def request_of(task: Any) -> Request:
    """Returns a workflow's request. If no era is configured, `era` is an ordinary parameter."""
    eras = task.eras if task.eras and known_eras(working_root()) else ()
    if eras and not task.version:
        raise UsageError("Name the production with --version, such as --version v1.")
    values: Any = _Parameters(task, era=eras or (NO_ERA,), version=str(task.version or NO_VERSION))
    return RunParameters.request(values)


def can_share_run(first: Request, second: Request) -> bool:
    """Says whether two requests differ only in their selections, and so share their units."""
    selections: dict[str, Any] = dict.fromkeys(("eras", "datasets", "processes", "variables"), ())
    return replace(first, **selections) == replace(second, **selections)
