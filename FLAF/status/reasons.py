"""Why each unit would run, traced to the change that the user made."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from FLAF.engine.core.backlog import find_backlog
from FLAF.engine.core.fingerprint import digest, digest_text
from FLAF.engine.core.freshness import Freshness, Verdict
from FLAF.engine.core.graph import Recipe, Unit, UnitId, closure
from FLAF.engine.records.jobfiles import read_jobs
from FLAF.engine.records.listings import ListingCache
from FLAF.engine.records.receipts import read_receipt
from FLAF.engine.runner.changes import LINEAGE
from FLAF.errors import StorageError
from FLAF.registry.backends import BATCH_BACKENDS
from FLAF.registry.steps import STEPS
from FLAF.status.wording import in_users_words
from FLAF.steps.planning.plan import Plan

_INPUT, _UPSTREAM = LINEAGE
_CATALOGUE = "InputFileTask"
_FOLLOW_THE_CATALOGUE = {name for name, step in STEPS.items() if step.follows_input_list}


@dataclass
class Effects:
    """The units that one reason makes run."""

    direct: list[Unit] = field(default_factory=list)
    #: Those that run because what they are made from does.
    downstream: list[Unit] = field(default_factory=list)


def reasons_to_run(plan: Plan, targets: Sequence[Unit]) -> tuple[int, dict[str, Effects]]:
    """How many units would run, and the reasons, upstream first. A unit may have several."""
    listings = plan.records.listings
    jobs = [job for job in read_jobs(plan.workspace) if job.backend in BATCH_BACKENDS]
    in_flight = {name: attempt.fingerprint for job in jobs for name, attempt in job.units.items()}
    backlog = find_backlog(targets, closure(targets).values(), listings.judge, in_flight)
    changes, reasons = _Changes(listings), dict[str, Effects]()
    #: For each unit, the reasons that also change what is made from it.
    passed_on: dict[UnitId, list[str]] = {}
    for unit in backlog.todo:
        inherited = _unique(r for need in unit.needs for r in passed_on.get(need.id, ()))
        if unit.is_barrier:
            passed_on[unit.id] = inherited
            continue
        verdict = backlog.verdicts[unit.id]
        changed = changes.of(unit, verdict) if verdict.state is Freshness.STALE else []
        if not inherited and unit.id.step in _FOLLOW_THE_CATALOGUE:
            lists = {UnitId(_CATALOGUE, *one.id[1:3]) for one in (unit, *unit.needs)}
            inherited = _unique(r for name in sorted(lists) for r in passed_on.get(name, ()))
        # Its own input follows from what it needs, unless a unit that arranges that has changed.
        rearranged = any(other.id in passed_on for other in unit.after)
        follows = inherited or (_UPSTREAM in changed and not rearranged)
        blamed = [_UPSTREAM if part == _INPUT and follows else part for part in changed]
        own = _own_reasons(unit, verdict, blamed, bool(inherited))
        if own and _UPSTREAM not in changed:
            inherited = []
        for reason in own:
            reasons.setdefault(reason, Effects()).direct.append(unit)
        for reason in inherited:
            if reason not in own:
                reasons[reason].downstream.append(unit)
        if changed or not verdict.receipts:
            passed_on[unit.id] = _unique([*own, *inherited])
    return sum(not unit.is_barrier for unit in backlog.todo), reasons


def _own_reasons(unit: Unit, verdict: Verdict, changed: list[str], explained: bool) -> list[str]:
    """`explained` says whether a unit that it needs has changed, or is new."""
    if verdict.state is Freshness.UNKNOWN:
        return [f"Storage did not answer. {verdict.reason}"]
    if verdict.state is not Freshness.STALE:
        gone = "Deleted, and needed again" if unit.intermediates else "An output was deleted"
        return [gone if verdict.receipts else "Never made"]
    if not changed:
        return [verdict.reason[:1].upper() + verdict.reason[1:]]
    parts = [part for part in changed if part != _UPSTREAM]
    phrases = in_users_words(parts, unit)
    if not phrases and not explained:
        steps = " or ".join(_unique(need.id.step for need in unit.needs)) or "anything"
        return [f"What it reads of {steps} has been remade, added or removed since"]
    return [f"Changed: {phrase}" for phrase in phrases]


def _unique(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


class _Changes:
    """Opens few receipts: one that was read tells how others like it were made, and the
    fingerprint in a receipt's name proves whether they were."""

    def __init__(self, listings: ListingCache) -> None:
        self._listings = listings
        #: For each recipe, the earlier ones by digest, with the parts that differ.
        self._earlier: dict[Recipe, dict[str, list[str]]] = {}

    def of(self, unit: Unit, verdict: Verdict) -> list[str]:
        old = next((r for r in verdict.receipts if r.fingerprint != unit.fingerprint), None)
        if old is None or unit.recipe is None:
            return []
        earlier = self._earlier.setdefault(unit.recipe, {unit.recipe.digest: []})
        upstreams = {self._stored_upstream(unit): [_UPSTREAM], unit.upstream: []}
        for recipe, parts in earlier.items():
            for upstream, lineage in upstreams.items():
                if digest_text("\0".join((recipe, unit.identity, upstream))) == old.fingerprint:
                    return [*parts, *lineage]
        with suppress(StorageError):  # a running driver may have replaced it
            then, now = read_receipt(unit.receipt_base.folder.join(str(old))).parts, unit.parts
            changed = [part for part in {**now, **then} if then.get(part) != now.get(part)]
            shared = sorted(item for item in then.items() if item[0] not in LINEAGE)
            earlier[digest(shared)] = [part for part in changed if part not in LINEAGE]
            return changed
        return []

    def _stored_upstream(self, unit: Unit) -> str:
        verdicts = (self._listings.verdicts.get(need.id) for need in unit.needs)
        stored = [v.receipts[0].fingerprint for v in verdicts if v and v.receipts]
        return digest_text("".join(stored)) if unit.needs else ""
