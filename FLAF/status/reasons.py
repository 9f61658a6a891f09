"""Why each unit would run, traced to the change that the user made."""

import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import get_type_hints

from FLAF.engine.core.freshness import Backlog, Freshness, Verdict, find_backlog
from FLAF.engine.core.graph import Unit, UnitId, closure
from FLAF.engine.records.jobfiles import read_jobs
from FLAF.engine.records.listings import ListingCache
from FLAF.engine.runner.changes import INPUT, UPSTREAM, Changes
from FLAF.engine.storage.locations import is_local
from FLAF.engine.usercode.reads import FOLDER, MATCHING, PACKAGE, VARIABLE
from FLAF.physics.histograms.settings import FillSettings
from FLAF.registry.backends import BATCH_BACKENDS
from FLAF.registry.steps import INPUT_FILES, STEPS
from FLAF.steps.planning.plan import Plan

_PARALLEL_READS = 16
_FOLLOW_THE_CATALOGUE = {name for name, step in STEPS.items() if step.follows_input_list}
_OF_WORKFLOW = {
    "input": "a parameter or the branch data of {}, or a file that it is given",
    "setting task": "the module or the name of {}",
}


@dataclass
class AffectedUnits:
    """The units that have to run for one reason, such as one edited file."""

    direct: list[Unit] = field(default_factory=list)
    #: The units that run only because one of their inputs does.
    downstream: list[Unit] = field(default_factory=list)


def reasons_to_run(plan: Plan, targets: Sequence[Unit]) -> tuple[int, dict[str, AffectedUnits]]:
    """Return how many units would run, and the reasons, upstream first. A unit may have several."""
    listings = plan.records.listings
    jobs = [job for job in read_jobs(plan.workspace) if job.backend in BATCH_BACKENDS]
    in_flight = {name: attempt.fingerprint for job in jobs for name, attempt in job.units.items()}
    order = (unit for some in [targets] for unit in closure(some).values())  # only if any must run
    backlog = find_backlog(targets, order, listings.judge, in_flight)
    changes, reasons = _changed_parts(listings, backlog), dict[str, AffectedUnits]()
    #: For each unit, the reasons that it passes on to the units that are made from it.
    passed_on: dict[UnitId, list[str]] = {}
    for unit in backlog.todo:
        inherited = _unique(r for need in unit.needs for r in passed_on.get(need.id, ()))
        if unit.is_barrier:
            passed_on[unit.id] = inherited
            continue
        verdict = backlog.verdicts[unit.id]
        changed = changes.get(unit, [])
        if not inherited and unit.id.step in _FOLLOW_THE_CATALOGUE:
            lists = {UnitId(INPUT_FILES, *one.id[1:3]) for one in (unit, *unit.needs)}
            inherited = _unique(r for name in sorted(lists) for r in passed_on.get(name, ()))
        # A changed input is blamed on the units upstream, unless the input files were regrouped,
        # which shows as a change in a unit that this one only waits for (`after`).
        rearranged = any(other.id in passed_on for other in unit.after)
        follows = inherited or (UPSTREAM in changed and not rearranged)
        blamed = [UPSTREAM if part == INPUT and follows else part for part in changed]
        own = _own_reasons(unit, verdict, blamed, bool(inherited))
        if own and UPSTREAM not in changed:
            inherited = []
        for reason in own:
            reasons.setdefault(reason, AffectedUnits()).direct.append(unit)
        for reason in inherited:
            if reason not in own:
                reasons[reason].downstream.append(unit)
        if changed or not verdict.receipts:
            passed_on[unit.id] = _unique([*own, *inherited])
    return sum(not unit.is_barrier for unit in backlog.todo), reasons


def _changed_parts(listings: ListingCache, backlog: Backlog) -> dict[Unit, list[str]]:
    """Return what has changed for each stale unit. Receipts on a server are opened in parallel."""
    changes, verdicts = Changes(listings), backlog.verdicts
    stale = [u for u in backlog.todo if u.recipe and verdicts[u.id].state is Freshness.STALE]

    def compare(units: list[Unit]) -> dict[Unit, list[str]]:
        return {unit: changes.of(unit) for unit in units}

    if all(map(is_local, {root for unit in stale for root in unit.receipt_base.roots})):
        return compare(stale)
    found: dict[Unit, list[str]] = {}
    # One unit of each dataset goes first, since its receipt usually explains the others.
    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        for wave in ({unit.id[:3]: unit for unit in stale}.values(), stale):
            units = [unit for unit in wave if unit not in found]
            shares = (units[n::_PARALLEL_READS] for n in range(_PARALLEL_READS))
            for part in pool.map(compare, shares):
                found |= part
    return found


def _never_made(unit: Unit) -> str:
    """Return the reason for a unit that never ran, naming any new or changed variables."""
    settings = unit.recipe.settings if unit.recipe else None
    if not isinstance(settings, FillSettings) or re.fullmatch(r"hists_\d+", unit.id.key):
        return "Never made"
    return f"New or changed in plot/histograms.yaml or `variables`: {', '.join(settings.variables)}"


def _own_reasons(unit: Unit, verdict: Verdict, changed: list[str], explained: bool) -> list[str]:
    """Return the reasons to run that lie in the unit itself, and not upstream of it.

    `explained` is true if a change in an upstream unit already accounts for it.
    """
    if verdict.state is Freshness.UNKNOWN:
        return [f"Storage did not answer. {verdict.reason}"]
    if verdict.state is not Freshness.STALE:
        gone = "Deleted, and needed again" if unit.intermediates else "An output was deleted"
        return [gone if verdict.receipts else _never_made(unit)]
    if not changed:
        return [verdict.reason[:1].upper() + verdict.reason[1:]]
    parts = [part for part in changed if part != UPSTREAM]
    phrases = _phrases(parts, unit)
    if not phrases and not explained:
        steps = " or ".join(_unique(need.id.step for need in unit.needs)) or "anything"
        return [f"What it reads of {steps} has been remade, added or removed since"]
    return [f"Changed: {phrase}" for phrase in phrases]


def _unique(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def _phrases(parts: Sequence[str], unit: Unit) -> list[str]:
    """Name the file or config key behind each changed part of a fingerprint (`Unit.parts`)."""
    # If a whole record was added or removed, do not list each of its fields too.
    named = (part for part in parts if f"setting {part.rpartition(' of ')[2]}" not in parts)
    return _unique(_phrase(part, unit) for part in named)


def _phrase(part: str, unit: Unit) -> str:
    step = unit.id.step
    origins = STEPS[step].origins if step in STEPS else {}
    if part.startswith("file "):
        return part.removeprefix("file ")
    if part.startswith((FOLDER, VARIABLE, PACKAGE)):
        return f"the {part.removesuffix(f'{MATCHING}*')}"
    if part.startswith("config key "):
        return f"`{part.removeprefix('config key ').partition(' of ')[0]}`"
    if part == "step revision":
        return f"FLAF's own code for {step}"
    # Unlike a built-in or declared step, a law workflow writes its outputs in place.
    if unit.recipe and unit.recipe.in_place:
        return _OF_WORKFLOW.get(part, "the code of {}").format(step)
    if part in origins:
        return origins[part]
    if part == "input":
        return f"the files that {step} reads"
    if part == "settings":
        return f"the settings of {step}"
    name, *outer = part.removeprefix("setting ").split(" of ")
    if step not in STEPS:
        return f"`steps.{step}.{name}` in config/steps.yaml"
    settings = unit.recipe and unit.recipe.settings
    record = reduce(lambda held, field: getattr(held, field, None), reversed(outer), settings)
    kind: type = type(record)
    return _annotations(kind).get(name, origins.get("setting", "`{}`")).format(name)


@cache
def _annotations(record: type) -> dict[str, str]:
    hints = get_type_hints(record, include_extras=True).items()
    return {name: hint.__metadata__[0] for name, hint in hints if hasattr(hint, "__metadata__")}
