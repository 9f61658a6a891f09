"""Gives each unit a permanent law branch number, from a table that only ever grows."""

from collections.abc import Iterable
from pathlib import Path

from FLAF.engine.core.graph import UnitId
from FLAF.engine.records.workspace import Workspace, decoded, encode
from FLAF.engine.storage.local import write_atomically
from FLAF.errors import RunStopped

BRANCHES_FORMAT = 1
_TABLE_FILE, _GIVEN_FILE = "branches.table", "given_branches.table"
_Table = dict[tuple[str, ...], int]


class BranchTable:
    """A new unit gets the next number of its step and era, which is final once saved."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._tables: dict[tuple[str, str], _Table] = {}
        self._saved: dict[tuple[str, str], int] = {}
        #: The numbers from the branch maps of users' workflows. They are saved only for display.
        self.given: dict[UnitId, int] = {}

    def number(self, unit: UnitId) -> int:
        if unit in self.given:
            return self.given[unit]
        stage = unit[:2]
        if stage not in self._tables:
            self._tables[stage] = _read(self._path(stage))
            self._saved[stage] = len(self._tables[stage])
        table = self._tables[stage]
        return table.setdefault(unit[2:], len(table))

    def save(self, units: Iterable[UnitId]) -> None:
        """Numbers the units and saves the tables. The caller holds their eras' leases."""
        for unit in units:
            self.number(unit)
        for stage, table in self._tables.items():
            if len(table) == self._saved[stage]:
                continue
            path = self._path(stage)
            if any(table.get(name) != number for name, number in _read(path).items()):
                raise RunStopped(
                    f"Another run has just numbered the branches in {path}. Run again."
                )
            write_atomically(path, encode(BRANCHES_FORMAT, {"units": list(table)}), sync=True)
            self._saved[stage] = len(table)
        given: dict[tuple[str, str], _Table] = {}
        for unit, number in self.given.items():
            given.setdefault(unit[:2], {})[unit[2:]] = number
        for stage, table in given.items():
            path = self._path(stage).with_name(_GIVEN_FILE)
            rows = [(*name, number) for name, number in (_read_given(path) | table).items()]
            write_atomically(path, encode(BRANCHES_FORMAT, {"units": rows}))

    def _path(self, stage: tuple[str, str]) -> Path:
        return self._workspace.job_folder(*stage) / _TABLE_FILE


def saved_numbers(workspace: Workspace, stages: Iterable[tuple[str, str]]) -> dict[UnitId, int]:
    """The branch of each unit of these (step, era) pairs, as of its last run."""
    numbers: dict[UnitId, int] = {}
    for stage in stages:
        folder = workspace.job_folder(*stage)
        table = _read(folder / _TABLE_FILE) | _read_given(folder / _GIVEN_FILE)
        numbers |= {UnitId(*stage, *name): number for name, number in table.items()}
    return numbers


def _read_given(path: Path) -> _Table:
    if not path.exists():
        return {}
    with decoded(path.read_bytes(), BRANCHES_FORMAT, path, "It can be deleted.") as found:
        return {(dataset, key): number for dataset, key, number in found["units"]}


def _read(path: Path) -> _Table:
    if not path.exists():
        return {}
    advice = "Delete it to number the branches anew; no work is redone."
    with decoded(path.read_bytes(), BRANCHES_FORMAT, f"The branch table {path}", advice) as found:
        return {(dataset, key): number for number, (dataset, key) in enumerate(found["units"])}
