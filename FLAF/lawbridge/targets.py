"""The outputs of units as law targets, whose `exists()` means that the unit is fresh."""

import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import law
from law.task.interactive import fetch_task_output

from FLAF.engine.core.freshness import Freshness, Verdict, require_known
from FLAF.engine.core.graph import Place, Unit
from FLAF.engine.runner.assignment import RunRecords
from FLAF.engine.runner.disposal import remove_outputs
from FLAF.engine.storage.locations import is_local, size_of
from FLAF.lawbridge.files import FileTarget
from FLAF.lawbridge.reporting import ending_command

_WORDS = {
    Freshness.FRESH: ("existent", "green"),
    Freshness.CONSUMED: ("consumed", "green"),
    Freshness.MISSING: ("absent", "red"),
    Freshness.STALE: ("stale", "yellow"),
    Freshness.UNKNOWN: ("unknown", "magenta"),
}


def all_done(records: RunRecords, units: Sequence[Unit]) -> bool:
    """Say whether the units are done. Raises if storage fails, so that law does not rerun them."""
    if len(units) == 1 and _is_still_fresh(records, units[0]):
        return True
    verdicts = records.listings.judge(units, afresh=True).values()
    require_known(verdicts)
    return all(verdict.done for verdict in verdicts)


def _is_still_fresh(records: RunRecords, unit: Unit) -> bool:
    """Confirms by file sizes that a fresh unit is still so, without listing its folder again."""
    verdict = records.listings.judge([unit])[unit.id]
    if verdict.state is not Freshness.FRESH or unit.is_barrier:
        return False
    places = (records.listings.receipts(unit)[0], *verdict.outputs)
    sizes = [size_of(place) for place in places]
    return None not in sizes and sum(filter(None, sizes[1:])) == verdict.receipts[0].size


def _status(verdict: Verdict, color: bool) -> str:
    word, colour = _WORDS[verdict.state]
    return str(law.util.colored(word, colour, style="bright")) if color else word


class UnitTarget:
    """A mixin for a file target, whose `exists()` then says whether its unit is fresh."""

    unit: Unit
    records: RunRecords
    place: Place

    @property
    def basename(self) -> str:
        """The file's name. For law's --fetch-output, its path below the version, as one name.

        law fetches all outputs of a task into one folder, and every dataset has an anaTuple_0.root.
        It offers no other hook for the name, and users' code must get the true one.
        """
        if sys._getframe(1).f_code is not fetch_task_output.__code__:
            return self.place.name
        version = f"{self.records.workspace.prefix}/"
        return self.place.path.removeprefix(version).replace("/", "__")

    def exists(self, **_: Any) -> bool:
        with ending_command():
            return all_done(self.records, [self.unit])

    def remove(self, *_: Any, **__: Any) -> None:
        with ending_command():
            remove_outputs(self.records, [self.unit])

    def status_text(self, *_: Any, color: bool = False, **__: Any) -> str:
        with ending_command():
            return _status(self.records.listings.verdict(self.unit), color)


class LocalOutput(UnitTarget, law.LocalFileTarget):
    pass


class RemoteOutput(UnitTarget, FileTarget):
    pass


def targets_of(records: RunRecords, unit: Unit) -> Any:
    """Returns the law target of a unit's output, or a list of targets if it has several."""
    places = records.listings.verdict(unit).outputs if unit.anchor else unit.outputs
    targets = [_target(records, unit, place) for place in places or [unit.receipt_base]]
    return targets[0] if len(targets) == 1 else targets


def _target(records: RunRecords, unit: Unit, place: Place) -> UnitTarget:
    local = len(place.roots) == 1 and is_local(place.roots[0])
    target = LocalOutput(str(place)) if local else RemoteOutput(place)
    target.unit, target.records, target.place = unit, records, place
    return target


class Outputs(law.TargetCollection):
    """A workflow's outputs by branch. It lists each folder once, where law checks each file.

    The targets of the branches are made on demand, and a status query needs none.
    """

    def __init__(self, records: RunRecords, units: Mapping[int, Unit], logs: str = "") -> None:
        super().__init__({})
        del self.targets, self._flat_targets, self._flat_target_list  # see the properties below
        self._records, self._units, self._logs = records, units, logs

    @cached_property
    def targets(self) -> dict[int, Any]:
        with ending_command():
            return {number: targets_of(self._records, unit) for number, unit in self._units.items()}

    @cached_property
    def _flat_targets(self) -> dict[int, list[Any]]:
        return {number: law.util.flatten(output) for number, output in self.targets.items()}

    @cached_property
    def _flat_target_list(self) -> list[Any]:
        # law would flatten them all at once, in quadratic time.
        return [target for targets in self._flat_targets.values() for target in targets]

    def __len__(self) -> int:
        return len(self._units)

    def exists(self, **_: Any) -> bool:
        with ending_command():
            return all_done(self._records, list(self._units.values()))

    def remove(self, *_: Any, **__: Any) -> None:
        with ending_command():
            remove_outputs(self._records, list(self._units.values()))

    def count(self, *, existing: bool = True, keys: bool = False, **_: Any) -> Any:
        branches = [number for number, v in self._verdicts().items() if v.done == existing]
        return (len(branches), branches) if keys else len(branches)

    def status_text(self, max_depth: int = 0, flags: Any = None, color: bool = False) -> str:
        verdicts = self._verdicts()
        undone = {number: verdict for number, verdict in verdicts.items() if not verdict.done}
        overall = Verdict(Freshness.MISSING if undone else Freshness.FRESH)
        head = f"{_status(overall, color)} ({len(verdicts) - len(undone)}/{len(verdicts)})"
        for state in (Freshness.STALE, Freshness.UNKNOWN):
            if count := sum(verdict.state is state for verdict in undone.values()):
                head += f", {count} {state}"
        if undone and flags and "missing" in flags:
            head += f", missing branches: {','.join(map(str, undone))}"
        lines = [head, f"logs: {self._logs}"] if self._logs else [head]
        if max_depth > 0:
            words = {state: _status(Verdict(state), color) for state in Freshness}
            lines += [
                f"{number}: {words[verdicts[number].state]} ({unit.receipt_base})"
                for number, unit in self._units.items()
            ]
        return "\n".join(lines)

    def _verdicts(self) -> dict[int, Verdict]:
        with ending_command():
            found = self._records.listings.judge(list(self._units.values()), afresh=True)
        return {number: found[unit.id] for number, unit in self._units.items()}
