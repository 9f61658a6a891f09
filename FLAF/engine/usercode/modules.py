"""Finds the analyst's own modules that a file imports, directly or not."""

import os
from collections.abc import Callable, Iterator
from glob import iglob
from importlib.machinery import PathFinder
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path

from FLAF.engine.usercode.packages import is_own
from FLAF.engine.usercode.source import Source


def imported_modules(start: Path, root: Path, read: Callable[[Path], Source]) -> dict[str, Path]:
    """`start` and all it imports, by their paths in a copy that has `root` at its top.

    A module from outside `root`, as on PYTHONPATH, gets the path that its name spells.
    """
    found: dict[str, Path] = {}
    queue = [(start, root if start.is_relative_to(root) else start.parent)]
    while queue:
        path, top = queue.pop()
        name = os.path.relpath(path, top)
        if name in found:
            continue
        found[name] = path
        # Importing a module runs the __init__.py of every package above it.
        packages = (top / folder / "__init__.py" for folder in Path(name).parents[:-1])
        queue += [(package, top) for package in packages if package.is_file()]
        for level, dotted in read(path).imports:
            if level:
                folders = [(path.parents[level - 1], top)] if level <= len(path.parents) else []
            else:
                near = [(start.parent, root)] if start.is_relative_to(root) else []
                near += [(root, root), (path.parent, top)]
                folders = near + [(folder, folder) for folder in _elsewhere(dotted, root)]
            queue += [(file, at) for folder, at in folders for file in _files(folder, dotted)]
    return dict(sorted(found.items()))


def _files(folder: Path, dotted: str) -> Iterator[Path]:
    """The modules along a dotted name, whose last part may be no module at all."""
    for name in accumulate(dotted.split("."), os.path.join):
        for pattern in (f"{name}/__init__.py", f"{name}.py"):
            for candidate in (folder / file for file in iglob(pattern, root_dir=folder)):
                if candidate.is_file() and is_own(str(candidate)):
                    yield candidate


def _elsewhere(dotted: str, root: Path) -> list[Path]:
    """The folders outside the analysis from which Python would import a name."""
    top = dotted.partition(".")[0]
    if not top.isidentifier() or top in ("FLAF", "__main__"):
        return []
    spec = PathFinder.find_spec(top, [str(root)])
    if spec is not None and spec.origin:
        return []
    try:
        spec = find_spec(top)
    except ValueError:  # a module that was made in memory
        return []
    if spec is None:
        return []
    file = spec.origin if spec.has_location else None
    places = spec.submodule_search_locations or [file or ""]
    return [Path(place).parent for place in places if place and is_own(place)]
