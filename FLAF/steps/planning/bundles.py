"""Which bundles a step's jobs ship, and what must be made before they can be packed."""

import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase

from FLAF.engine.bundles.bundle_store import Bundles, ChecksummedFile
from FLAF.engine.bundles.environment import Environment
from FLAF.engine.bundles.flavours import DEFAULT_FLAVOURS, Flavour, expand_patterns
from FLAF.engine.bundles.packer import Packer, bundle_folder
from FLAF.engine.core.graph import Place, Unit
from FLAF.errors import ConfigError, UsageError, suggest
from FLAF.registry.steps import STEPS, Scope
from FLAF.steps.planning.plan import Plan, per_plan, split_eras


@per_plan
def flavours(plan: Plan, era: str) -> dict[str, Flavour]:
    """Return the `bundles:` section, or the default without one."""
    return plan.config(era).section("bundles", dict[str, Flavour]) or DEFAULT_FLAVOURS


def shipped_flavours(plan: Plan, step: str, era: str) -> dict[str, Flavour]:
    """Return the flavours that a step's jobs get. Raises if jobs could not run with them."""
    return _packer(plan).for_job(_made_by(plan, era, _upstream(step)), era, step)


def awaited(plan: Plan, step: str, era: str) -> list[Unit]:
    """Return the units to finish before a step's bundles are packed.

    It is called for every step before any job is sent, so it also raises for wrong flavours.
    """
    # The flavour that is added for FLAF itself holds no step's outputs.
    shipped = shipped_flavours(plan, step, era).keys() & flavours(plan, era).keys()
    return _units(plan, {one for name in shipped for one in _producers(plan, era, name)}, era)


def bundles_for_jobs(plan: Plan) -> Bundles:
    """Returns the function that a batch back end calls to publish a step's bundles."""

    def publish(step: str, era: str) -> list[ChecksummedFile]:
        return _packer(plan).publish(shipped_flavours(plan, step, era), era, plan.store(era))

    return publish


def packed_units(plan: Plan, era: str, name: str) -> list[Unit]:
    """The units that BundleTask must finish before it builds this flavour."""
    return _units(plan, _producers(plan, era, name), era)


def bundle_place(plan: Plan, era: str, name: str) -> Place:
    """Returns where a flavour's bundle of the present files belongs. It may not exist yet."""
    together = _together_with(plan, era, name)
    bundle = _packer(plan).bundles(together, era)[name]
    return bundle_folder(plan.store(era), era).join(bundle.file_name)


def current_names(plan: Plan, era: str) -> set[str]:
    """The file names of all bundles that a job or BundleTask would use now."""
    sets = [shipped_flavours(plan, step, era) for step in STEPS]
    sets += [_together_with(plan, era, name) for name in flavours(plan, era)]
    return {one.file_name for some in sets for one in _packer(plan).bundles(some, era).values()}


def build(plan: Plan, era: str, name: str) -> ChecksummedFile:
    """Publishes one flavour, unless it is there."""
    together = _together_with(plan, era, name)
    return _packer(plan).publish(together, era, plan.store(era), only=name)[0]


@per_plan
def _packer(plan: Plan) -> Packer:
    return Packer(plan.workspace, Environment.in_use(), lambda line: print(line, file=sys.stderr))


def _together_with(plan: Plan, era: str, name: str) -> dict[str, Flavour]:
    """Return the flavours that every job with flavour `name` gets, which it may link into."""
    steps = _producers(plan, era, name)
    return _made_by(plan, era, steps.union(*map(_upstream, steps)))


def _made_by(plan: Plan, era: str, steps: set[str]) -> dict[str, Flavour]:
    """Return the flavours that can be packed once `steps` are done: they need no other step."""
    every = flavours(plan, era).items()
    return {name: flavour for name, flavour in every if _producers(plan, era, name) <= steps}


def _producers(plan: Plan, era: str, name: str) -> set[str]:
    """Return the steps whose outputs a configured flavour holds. Raises for any other name."""
    known = flavours(plan, era)
    if name not in known:
        raise UsageError(
            f"There is no bundle flavour {name!r}.{suggest(name, known)} The flavours are: "
            f"{', '.join(known)}."
        )
    flavour, steps = known[name], set()
    for task in flavour.task_requires:
        where, step = f"global.yaml: bundles.{name}.task_requires", task.get("class")
        if not step or not set(task) <= {"module", "class"}:
            raise ConfigError(f"{where}: expected the keys `module` and `class`, found {task}.")
        if step not in STEPS:
            raise ConfigError(
                f"{where}: {step!r} is not one of FLAF's steps.{suggest(step, STEPS)} Run a task "
                "of your own before the submission: the bundle's name follows its files."
            )
        steps.add(step)
    data = ["data", *plan.workspace.prefix.split("/")]
    for pattern in expand_patterns(name, flavour, era, plan.workspace.prefix):
        parts = pattern.partition("/**")[0].split("/")
        # Only patterns under `data/<version>` pack outputs. The rest of `data` may be calibrations.
        if parts[: len(data)] == data:
            wanted = parts[len(data)] if len(parts) > len(data) else "*"
            steps |= {s for s in STEPS if STEPS[s].on_submit_host and fnmatchcase(s, wanted)}
    return steps


def _upstream(step: str) -> set[str]:
    direct = STEPS[step].upstream if step in STEPS else ()
    return set(direct).union(*map(_upstream, direct))


def _units(plan: Plan, steps: Iterable[str], era: str) -> list[Unit]:
    return [
        unit
        for step in sorted(steps)
        for one in (plan.scopes(step) if STEPS[step].scope is Scope.COMBINED else split_eras(era))
        for unit in plan.selected(step, one)
    ]
