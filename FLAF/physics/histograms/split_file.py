"""Reads and writes the files in `Hists_split`: one dataset's histograms, before merging.

Each variable has arrays of its own in the archive, so a merger unpacks only the one it needs.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np

from FLAF.errors import FormatError
from FLAF.physics.histograms.archive import DAMAGE, ArrayArchive, require_format
from FLAF.physics.histograms.results import Histograms, Sums
from FLAF.physics.histograms.settings import Axis

#: In format 1 all variables had one dimension, and the same categories and variations.
FORMAT = 2

#: The name of the one process in a split file. It omits the real name, so that regrouping processes
#: refills nothing.
EVENTS = "events"

_ARRAYS = ("bins", "yields", "shared", "nans")


def entry_name(variable: str, selection: str = "", estimate: str = "") -> str:
    """Return the name under which a split file stores a variable's histograms.

    It is `<variable> where <selection> for <estimate>`. The last two parts are there only for a
    process with a `selection`, and for a background from data with a `weight`.
    """
    return variable + f" where {selection}" * bool(selection) + f" for {estimate}" * bool(estimate)


def write_split(filled: Iterable[tuple[Axis, Histograms]], target: Path) -> None:
    """Write each variable's histograms, with the axis that they were filled for."""
    variables = {}
    with ArrayArchive(target, writing=True) as archive:
        for member, (axis, one) in enumerate(filled):
            sums = one.processes[EVENTS]
            for name in _ARRAYS:
                archive.write_array(f"{name}_{member}", getattr(sums, name))
            variables[one.variable] = {
                "member": member,
                "expressions": [each.expression for each in axis.dimensions],
                "edges": one.edges.tolist(),
                "y_edges": None if one.y_edges is None else one.y_edges.tolist(),
                "var_list": one.var_list,
                "per_object": one.per_object,
                "categories": one.categories,
                "variations": sums.variations,
            }
        archive.write_index({"format": FORMAT, "variables": variables})


def read_split(source: Path | IO[bytes], variable: str, axis: Axis | None = None) -> Histograms:
    """Read one variable from a split file, with the single process `EVENTS`.

    If `axis` is given, the file must have been filled with its expressions and bins.
    """
    try:
        with ArrayArchive(source) as archive:
            index = archive.read_index()
            require_format(index["format"], FORMAT, source)
            entry = index | index["variables"][variable]
            common = ("yields", "shared") if index["format"] == 1 else ()
            names = (name if name in common else f"{name}_{entry['member']}" for name in _ARRAYS)
            bins, yields, shared, nans = map(archive.read_array, names)
    except DAMAGE as error:
        raise FormatError(
            f"{source} is damaged, or holds no histograms of '{variable}' ({error}). "
            "Remove it and run HistFromNtupleProducerTask again."
        ) from error
    found = Histograms(
        variable,
        np.array(entry["edges"]),
        tuple(entry["categories"]),
        {EVENTS: Sums(tuple(entry["variations"]), bins, yields, shared, nans)},
        entry["per_object"],
        y_edges=np.array(entry["y_edges"]) if entry.get("y_edges") else None,
        var_list=tuple(entry.get("var_list", ())),
    )
    if axis is not None and not _fits(axis, found, entry.get("expressions")):
        raise FormatError(
            f"{source} holds '{variable}' with other bins or another expression than "
            "plot/histograms.yaml gives, so --accept-stale cannot keep it. Run with --redo-stale."
        )
    return found


def _fits(axis: Axis, found: Histograms, expressions: list[str] | None) -> bool:
    edges = [one.tolist() for one in found.axes] == [list(one.edges) for one in axis.dimensions]
    return edges and expressions in (None, [one.expression for one in axis.dimensions])
