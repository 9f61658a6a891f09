"""Refuses to read a result that is missing or stale."""

import warnings
from collections import Counter
from collections.abc import Sequence

from FLAF.engine.core.freshness import Freshness
from FLAF.engine.core.graph import Unit, closure
from FLAF.errors import FlafError, StorageUnavailable
from FLAF.status import reading
from FLAF.status.reasons import reasons_to_run
from FLAF.steps.planning.plan import Plan


class NotCurrent(FlafError):
    """A result is missing, or was made from other code, configuration or inputs."""


def require_current(
    plan: Plan, units: Sequence[Unit], task: str, what: str, allow_stale: bool, depth: int = 0
) -> None:
    """Raise unless the units are current. `depth` counts the further frames to the caller."""
    verdicts = plan.records.listings.judge(units)
    for verdict in verdicts.values():
        if verdict.state is Freshness.UNKNOWN:
            raise StorageUnavailable(f"{what} cannot be checked. {verdict.reason}")
    states = Counter(v.state for v in verdicts.values() if v.state is not Freshness.FRESH)
    if risky := any(reading.may_unblind(plan, unit) for unit in units):
        states = states or Counter({Freshness.STALE: len(units)})
    if states:
        counts = " and ".join(f"{count:,} {state}" for state, count in states.items())
        traced = reading.reasons_by_unit(reasons_to_run(plan, units)[1])
        own = dict.fromkeys(reason for unit in units for reason in traced.get(unit.id, ()))
        reasons = [*list(own)[:5], *[reading.OLD_BLINDING] * risky]
        head = f"{what} are not current ({counts} of {len(units):,})"
        text = " ".join(sentence.rstrip(".") + "." for sentence in (head, *reasons))
        readable = set(states) == {Freshness.STALE} and not risky
        if not (readable and allow_stale):
            way_out = ", or open the results with allow_stale=True" * readable
            raise NotCurrent(f"{text} Run {task}{way_out}.")
        warnings.warn(text, stacklevel=3 + depth)
    applied = plan.records.accepted.applied
    if applied and (kept := applied.keys() & closure(units).keys()):
        warnings.warn(
            f"{what} rest on {len(kept):,} stale unit(s) that --accept-stale kept, such as "
            f"{min(kept)}.",
            stacklevel=3 + depth,
        )
