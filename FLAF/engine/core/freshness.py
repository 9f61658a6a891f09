"""Decides from directory listings whether a unit's outputs are current, and which must run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol

from FLAF.engine.core.graph import Place, Unit, UnitId
from FLAF.errors import FormatError, StorageError, StorageUnavailable

RECEIPT_FORMAT = 1
_SUFFIX = ".flaf-receipt"
_VERSION = f"v{RECEIPT_FORMAT}"
_CHANGED = "made from other code, config or inputs"
_OVERWRITTEN = "a live job is remaking it from other code, config or inputs"


class Freshness(StrEnum):
    FRESH = "fresh"
    MISSING = "missing"
    STALE = "stale"
    #: An intermediate output that was deleted after use. The units made from it are all fresh.
    CONSUMED = "consumed"
    #: Storage did not answer. This never causes a submission.
    UNKNOWN = "unknown"


# These run once for each of up to a million units. Looking up an enum's member is slow, and so is
# making a named tuple through its class.
_FRESH = Freshness.FRESH
_DONE = (Freshness.FRESH, Freshness.CONSUMED)
_new = tuple.__new__


class ReceiptName(NamedTuple):
    """A receipt's file name, parsed. `base` names the unit, and `size` sums its outputs' bytes."""

    base: str
    fingerprint: str
    size: int

    def __str__(self) -> str:
        return f".{self.base}.{self.fingerprint}.{self.size}.v{RECEIPT_FORMAT}{_SUFFIX}"


class Verdict(NamedTuple):
    """The freshness of one unit, with the reason that `flaf why` shows."""

    state: Freshness
    reason: str = ""
    #: The unit's receipts that are on storage, current or not.
    receipts: Sequence[ReceiptName] = ()
    #: The outputs of a fresh unit. Its valid receipt is then the first of `receipts`.
    outputs: Sequence[Place] = ()

    @property
    def done(self) -> bool:
        return self.state in _DONE


class FolderListing:
    """A folder's listing. If it failed, `outage` has the error, and entries may be lacking."""

    def __init__(
        self,
        place: Place,
        sizes: Mapping[str, int],
        outage: str = "",
        earlier: FolderListing | None = None,
    ) -> None:
        """`earlier` is a previous listing of this folder; its parsed receipt names are reused."""
        self.sizes = sizes
        self.outage = outage
        self.receipts: dict[str, list[ReceiptName]] = {}
        self._parsed: dict[str, ReceiptName] = earlier._parsed if earlier else {}
        for name in sizes:
            if name.endswith(_SUFFIX):
                receipt = self._parsed.get(name)
                if receipt is None:
                    receipt = self._parsed[name] = _parse(name, place)
                self.receipts.setdefault(receipt.base, []).append(receipt)


class StorageView(Protocol):
    """The listings and receipts that freshness is judged from. `ListingCache` provides them."""

    def folder(self, place: Place) -> FolderListing: ...

    def published(self, receipt: Place) -> Sequence[Place]:
        """The outputs that a receipt lists. Raises StorageError."""


def freshness(unit: Unit, view: StorageView) -> Verdict:
    """Returns whether a unit's outputs are on storage, and were made with its fingerprint."""
    try:
        return _judge(unit, view)
    except StorageError as error:  # a listing may fetch its sizes late
        return Verdict(Freshness.UNKNOWN, str(error))


def require_known(verdicts: Iterable[Verdict]) -> None:
    """Raises StorageUnavailable if storage did not answer for one of the units."""
    for verdict in verdicts:
        if verdict.state is Freshness.UNKNOWN:
            raise StorageUnavailable(verdict.reason)


def _judge(unit: Unit, view: StorageView) -> Verdict:
    if unit.is_barrier:
        waiting = next((v for u in unit.needs if not (v := freshness(u, view)).done), None)
        return Verdict(waiting.state, waiting.reason) if waiting else Verdict(Freshness.FRESH)

    base = unit.receipt_base
    path, _, name = base.path.rpartition("/")
    home = view.folder(_new(Place, (base.roots, path)))
    receipts = home.receipts.get(name, [])
    if not receipts:
        return _not_fresh(home, Freshness.MISSING, "never made", receipts)
    # Any receipt of another fingerprint makes the unit stale: the outputs may belong to that one.
    for receipt in receipts:
        if receipt.fingerprint != unit.fingerprint:
            return _not_fresh(home, Freshness.STALE, _CHANGED, receipts)

    for receipt in receipts:
        outputs = view.published(base.folder.join(str(receipt))) if unit.anchor else unit.outputs
        total, absent = 0, []
        for output in outputs:
            folder = home if output is base else view.folder(output.folder)
            size = folder.sizes.get(name if output is base else output.name)
            if size is not None:
                total += size
            elif folder.outage:
                return Verdict(Freshness.UNKNOWN, folder.outage, receipts)
            else:
                absent.append(output)
        if absent:
            return _judge_absent(unit, absent, receipts, view)
        if total == receipt.size:
            if receipt is not receipts[0]:
                receipts = [receipt, *(other for other in receipts if other is not receipt)]
            return _new(Verdict, (_FRESH, "", receipts, outputs))
    return _not_fresh(home, Freshness.STALE, "an output was changed after it was made", receipts)


def _not_fresh(
    folder: FolderListing, state: Freshness, why: str, receipts: list[ReceiptName]
) -> Verdict:
    """Returns the verdict `state`, or UNKNOWN if the folder's listing may be incomplete."""
    if folder.outage:
        return Verdict(Freshness.UNKNOWN, folder.outage, receipts)
    return Verdict(state, why, receipts)


def _judge_absent(
    unit: Unit, absent: list[Place], receipts: list[ReceiptName], view: StorageView
) -> Verdict:
    if unit.consumers and all(output in unit.intermediates for output in absent):
        verdicts = [freshness(consumer, view) for consumer in unit.consumers()]
        if all(verdict.done for verdict in verdicts):
            return Verdict(Freshness.CONSUMED, "", receipts)
        for verdict in verdicts:
            if verdict.state is Freshness.UNKNOWN:
                return Verdict(Freshness.UNKNOWN, verdict.reason, receipts)
    return Verdict(Freshness.MISSING, f"{absent[0].name} was deleted", receipts)


def _parse(name: str, folder: Place) -> ReceiptName:
    fields = name[1 : -len(_SUFFIX)].rsplit(".", 3)
    if len(fields) != 4 or fields[3] != _VERSION or not fields[2].isdecimal():
        raise FormatError(
            f"{folder.join(name)} is a damaged receipt, or one from a newer FLAF (this one reads "
            f"format {RECEIPT_FORMAT}). Upgrade FLAF, or delete the receipt to redo its unit."
        )
    return _new(ReceiptName, (fields[0], fields[1], int(fields[2])))


@dataclass(frozen=True)
class Backlog:
    """The units that have to run before the targets are fresh."""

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
    judge: Callable[[Sequence[Unit]], Mapping[UnitId, Verdict]],
    in_flight: Mapping[UnitId, str] | None = None,
    force: bool = False,
) -> Backlog:
    """Finds the units that must run, walking upstream from the targets as far as the fresh units.

    `order` has the targets and all units upstream, upstream first. `in_flight` maps units in live
    jobs to the fingerprints being made. `force` reruns fresh targets, but no fresh upstream unit.
    """
    verdicts: dict[UnitId, Verdict] = {}
    wanted: set[UnitId] = set()
    level, is_input = list(targets), False
    while level:
        unjudged = {u.id: u for u in level if u.id not in verdicts and not u.is_barrier}
        verdicts |= judge(list(unjudged.values()))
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
                # `consumed` is enough for a target, but not for an input that has to be read.
                suffices = verdict.state is _FRESH or (verdict.done and not is_input)
                if suffices and not (force and unit.recipe and not is_input):
                    continue
            wanted.add(unit.id)
            upstream.update((other.id, other) for other in (*unit.needs, *unit.after))
        level, is_input = list(upstream.values()), True
    return Backlog([unit for unit in order if unit.id in wanted] if wanted else [], verdicts)
