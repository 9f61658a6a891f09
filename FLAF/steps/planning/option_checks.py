"""Options that every task accepts and only some use. A slip in one is refused by the others too."""

from FLAF.engine.storage.locations import open_storage
from FLAF.errors import ConfigError, UsageError, suggest
from FLAF.registry.steps import STEPS
from FLAF.steps.declared.schema import read_steps
from FLAF.steps.planning.plan import Plan


def check_options(plan: Plan, step: str) -> None:
    """For the step that was asked for. Raises UsageError for a name that means nothing."""
    request = plan.request
    if request.variables:
        _check_variables(plan, step)
    if request.ana_tuple_version is not None:
        _check_version(plan, "--anaTuple-version", "fs_ana_tuple", request.ana_tuple_version)
    # --ana-version names both, also for an analysis that has no payloads.
    if (version := request.ana_cache_version) and version != request.ana_tuple_version:
        _check_version(plan, "--anaCache-version", "fs_ana_cache_tuple", version)


def _check_variables(plan: Plan, step: str) -> None:
    declared = None if step in STEPS else read_steps(plan.workspace.root).get(step)
    if declared and "variable" in declared.placeholders:
        return  # its command may take any name, and its outputs show the one it was given
    for name in plan.request.variables:
        faults = [_fault(plan, era, name) for era in plan.eras]
        if all(faults):
            raise UsageError(f"--variables {name}: {faults[0]}")
    if step in STEPS and STEPS[step].variables != "chosen":
        plan.remark(f"--variables has no effect on {step}.")


def _fault(plan: Plan, era: str, variable: str) -> str:
    config = plan.config(era)
    try:
        if variable not in config.settings.variables:
            config.variable(variable)
    except ConfigError as error:
        return str(error)
    return ""


def _check_version(plan: Plan, option: str, setting: str, version: str) -> None:
    for era in plan.eras:
        store = plan.store(era, setting, version)
        listing = open_storage(store.roots).listing(store.path)
        if listing.sizes or listing.silence:
            return
    others = open_storage(store.roots).listing("").sizes.keys() - {version}
    raise UsageError(f"{option} {version}: there is nothing in {store}.{suggest(version, others)}")
