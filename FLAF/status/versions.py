"""Finds the versions that have been run in an analysis folder, from `data/` alone."""

from collections.abc import Collection
from pathlib import Path

from FLAF.engine.records.jobfiles import recorded_stages
from FLAF.engine.records.workspace import Workspace
from FLAF.steps.planning.plan import split_eras


def known_versions(root: Path) -> list[str]:
    """Return the versions that have been run: the folders in `data/` that have leases."""
    patterns = ("*/leases", "*/test_*/leases")
    found = (path for pattern in patterns for path in (root / "data").glob(pattern))
    return sorted({path.relative_to(root / "data").parts[0] for path in found})


def tests_of(root: Path, version: str) -> list[str]:
    """Return the N of each run that was made with --test N."""
    found = Workspace(root, version).data.glob("test_*/leases")
    return sorted(path.parent.name.removeprefix("test_") for path in found)


def eras_with_work(workspace: Workspace) -> tuple[str, ...]:
    return tuple(sorted(path.name for path in workspace.data.glob("leases/*") if path.is_dir()))


def stages_of(workspace: Workspace, eras: Collection[str]) -> list[tuple[str, str]]:
    """List each (step, era) that has had jobs. "A+B" counts if A or B is among `eras`."""
    return [
        (step, era)
        for step, era in recorded_stages(workspace)
        if any(single in eras for single in split_eras(era))
    ]
