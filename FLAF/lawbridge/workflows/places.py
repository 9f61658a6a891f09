"""Converts law's targets to locations on storage."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import law
import luigi

from FLAF.engine.core.graph import Place
from FLAF.errors import UsageError
from FLAF.lawbridge.files import DirectoryTarget, FileTarget


class BranchOutput(NamedTuple):
    place: Place
    is_folder: bool
    optional: bool


def leaves(structure: Any) -> Iterator[Any]:
    """The tasks or targets in nested dicts, lists and target collections."""
    if isinstance(structure, dict):
        structure = structure.values()
    elif not isinstance(structure, list | tuple | set):
        if hasattr(structure, "__next__"):
            yield from leaves(list(structure))
        elif law.TargetCollection in type(structure).__mro__:
            yield from leaves(structure.targets)
        elif structure is not None:
            yield structure
        return
    for item in structure:
        yield from leaves(item)


def local_path(target: Any) -> str | None:
    """Returns the absolute path of a local law or luigi target, and None for any other."""
    kind = _kind(target)
    if kind is law.LocalTarget:
        # Unlike `abspath`, which expands the variables in it a second time, this costs nothing.
        plain = target.path.startswith("/")
        return str(os.path.normpath(target.path) if plain else target.abspath)
    return str(os.path.abspath(target.path)) if kind is luigi.LocalTarget else None


def anchored(outputs: Any, root: Path) -> Any:
    """Make relative local paths start at the analysis folder. law would start them at /."""
    for target in (outputs,) if _kind(outputs) else leaves(outputs):
        kind = _kind(target)
        at_top = kind is luigi.LocalTarget or (kind is law.LocalTarget and target.fs.base == "/")
        if at_top and target.path[0] != "/":
            target.path = f"{root}/{target.path}"
    return outputs


def declared(outputs: Any) -> tuple[BranchOutput, ...]:
    """Returns the storage location of each target that a branch's `output()` has returned."""
    if _kind(outputs) is law.LocalTarget and not outputs.is_tmp:  # the usual case, quickly
        folder, _, name = str(local_path(outputs)).rpartition("/")
        place = Place(_interned((folder or "/",)), name)
        return (BranchOutput(place, is_folder(outputs), outputs.optional),)
    targets = list(leaves(outputs))
    if not targets:
        raise UsageError("output() returns no target, so nothing tells whether the branch is done.")
    paths = [local_path(target) for target in targets]
    # Receipts hold paths relative to this, so a copied folder never refers to the original.
    folders = [path.rpartition("/")[0] or "/" for path in paths if path]
    top = os.path.commonpath(folders) if len(folders) > 1 else "".join(folders)
    found = []
    for target, path in zip(targets, paths, strict=True):
        if getattr(target, "is_tmp", False):
            raise UsageError("output() returns a temporary target, which nothing could find again.")
        place = Place(_interned((top,)), path[len(top) :].lstrip("/")) if path else place_of(target)
        found.append(BranchOutput(place, is_folder(target), getattr(target, "optional", False)))
    return tuple(found)


def place_of(target: Any) -> Place:
    """Returns where one of FLAF's targets lies, as a name in a folder."""
    if not isinstance(target, FileTarget | DirectoryTarget):
        raise UsageError(
            f"FLAF cannot tell when a {type(target).__name__} changes. Use law's local targets, or "
            "FLAF.target and FLAF.directory_target for any other storage."
        )
    place: Place = target.place
    if place.path:
        return place
    return Place(tuple(map(os.path.dirname, place.roots)), os.path.basename(place.roots[0]))


def is_folder(target: Any) -> bool:
    bases = type(target).__mro__
    return law.LocalDirectoryTarget in bases or DirectoryTarget in bases


def _kind(target: Any) -> Any:
    """Returns the local target class that a target derives from. isinstance would be slow."""
    bases = type(target).__mro__
    if law.LocalTarget in bases:
        return law.LocalTarget
    return luigi.LocalTarget if luigi.LocalTarget in bases else None


@cache
def _interned(roots: tuple[str, ...]) -> tuple[str, ...]:
    """Lets the outputs in one folder share one tuple, which saves memory."""
    return roots
