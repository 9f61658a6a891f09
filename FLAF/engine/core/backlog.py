"""Which units must run for some targets to be fresh."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from FLAF.engine.core.freshness import Freshness, Verdict
from FLAF.engine.core.graph import Unit, UnitId

Judge = Callable[[Sequence[Unit]], Mapping[UnitId, Verdict]]

_OVERWRITTEN = "a live job is remaking it from other code, config or inputs"


@dataclass(frozen=True)
class Backlog:
    #: Upstream first.
    todo: list[Unit]
    #: The state of every unit that was looked at.
    verdicts: dict[UnitId, Verdict]

    @property
    def forced(self) -> set[UnitId]:
        """The units that run although they are fresh. Their old outputs do not prove success."""
        fresh = (name for name, v in self.verdicts.items() if v.state is Freshness.FRESH)
        return {unit.id for unit in self.todo}.intersection(fresh)


def find_backlog(
    targets: Iterable[Unit],
    order: Iterable[Unit],
    judge: Judge,
    in_flight: Mapping[UnitId, str] | None = None,
    force: bool = False,
) -> Backlog:
    """Walks upstream from the targets, and stops at every fresh unit.

    `order` is the targets' closure. `in_flight` has the fingerprints that live jobs are making.
    With `force` the targets run even if they are fresh; what is upstream of them does not.
    """
    verdicts: dict[UnitId, Verdict] = {}
    wanted: set[UnitId] = set()
    level, needed = list(targets), False
    while level:
        fresh_ids = {u.id: u for u in level if u.id not in verdicts and not u.is_barrier}
        verdicts |= judge(list(fresh_ids.values()))
        upstream: dict[UnitId, Unit] = {}
        for unit in level:
            if unit.id in wanted:
                continue
            if not unit.is_barrier:
                verdict = verdicts[unit.id]
                making = in_flight.get(unit.id, unit.fingerprint) if in_flight else unit.fingerprint
                if making != unit.fingerprint and verdict.state is not Freshness.UNKNOWN:
                    verdict = verdicts[unit.id] = Verdict(
                        Freshness.STALE, _OVERWRITTEN, verdict.receipts
                    )
                # A target may have been deleted after use, but an input of a unit that runs may
                # not.
                suffices = verdict.state is Freshness.FRESH or (verdict.done and not needed)
                if suffices and not (force and unit.recipe and not needed):
                    continue
            wanted.add(unit.id)
            upstream.update((other.id, other) for other in (*unit.needs, *unit.after))
        level, needed = list(upstream.values()), True
    return Backlog([unit for unit in order if unit.id in wanted] if wanted else [], verdicts)
