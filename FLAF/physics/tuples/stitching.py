"""Puts each generated event in exactly one stitching bin."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from FLAF.errors import ConfigError, MissingBranch
from FLAF.expressions.evaluate import evaluate_cut
from FLAF.expressions.syntax import parse
from FLAF.physics.tuples.settings import StitchBin


def names_in(bins: Sequence[StitchBin]) -> list[str]:
    """List the branches and producer defines that the selections of these bins read."""
    return sorted({name for one in bins for name in parse(one.selection).names})


def with_defined(read: Callable[[str], Any], defined: Mapping[str, Any]) -> Callable[[str], Any]:
    """Return a reader of branches that also knows the `defined` values."""
    return lambda name: defined[name] if name in defined else read(name)


def bin_of_events(
    bins: Sequence[StitchBin], size: int, read: Callable[[str], Any], name: str
) -> NDArray[np.int16]:
    """Return the position in `bins` of each event of a chunk of the file `name`."""
    if not size:
        return np.empty(0, np.int16)
    lookup = cache(read)
    inside = np.array([_inside(one, lookup, size) for one in bins])
    for event in np.flatnonzero(inside.sum(axis=0) != 1)[:1]:
        found = [repr(one.name) for one, yes in zip(bins, inside[:, event], strict=True) if yes]
        values = ", ".join(f"{branch} = {lookup(branch)[event]}" for branch in names_in(bins))
        where = f"the stitching bins {' and '.join(found)}" if found else "no stitching bin"
        raise ConfigError(
            f"An event of {name} with {values} is in {where}. Change the selections in the "
            "stitching file so that every event is in exactly one bin."
        )
    return np.asarray(inside.argmax(axis=0), np.int16)


def _inside(one: StitchBin, lookup: Callable[[str], Any], size: int) -> NDArray[np.bool_]:
    try:
        return evaluate_cut(one.selection, lookup, size)
    except MissingBranch as error:
        raise MissingBranch(
            f"In the stitching file, the selection of {one.name!r}: {error} If it is no branch, "
            "compute it in a @producer.define of that name, above the first cut."
        ) from None
