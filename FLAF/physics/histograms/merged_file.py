"""The merged file of one variable: histograms for ROOT, followed by the same numbers as arrays.

The ROOT part is for users. It has a TH1D or TH2D named `<category>/<process>[_<variation>]` and no
other key. Names alone cannot tell a process `DY_jetUp` from a variation of `DY`, and hold no event
yields, so a JSON index is attached to the list of functions of the first histogram by name.

FLAF reads the archive that follows the ROOT part, where ROOT does not look. It has one array for
each process and category, so a reader loads only those that it needs. The histograms themselves
are parsed only in a file without that archive: one of release 0.1, or one that ROOT has rewritten.
Only the archive has the members of a PDF. The ROOT part has their Up and Down.
"""

import base64
import io
import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from zlib_ng import zlib_ng

from FLAF.errors import ConfigError, FlafError, FormatError
from FLAF.physics.histograms.archive import ArrayArchive, as_npy, require_format
from FLAF.physics.histograms.results import Floats, Histograms, Sums

#: Of the JSON index. Format 1 had one dimension, and its yields and counts as lists of numbers.
FORMAT = 2
# ROOT rewrites this much of a file's start whenever it changes the file.
_ROOT_HEADER_BYTES = 100
# The arrays of `Sums` besides the bins.
_TOTALS = ("yields", "shared", "nans")

Source = Path | str | IO[bytes]


def histogram_name(process: str, variation: str) -> str:
    """Return the name of a histogram within its category's directory."""
    return f"{process}_{variation}" if variation else process


def write_merged(histograms: Histograms | Iterable[Histograms], target: Path) -> None:
    """Write every histogram of one variable to `target`, empty ones too.

    `histograms` may come in parts with different processes and the same categories. Only one part
    is then in memory at a time.
    """
    from FLAF.physics.histograms.root_writer import HistogramWriter

    parts = [histograms] if isinstance(histograms, Histograms) else histograms
    index: dict[str, Any] = {"checksum": 0, "per_object": False, "processes": {}}
    owners: dict[str, str] = {}
    firsts: dict[str, Floats] = {}
    archived: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryFile(dir=target.parent) as arrays:
        with ArrayArchive(arrays, writing=True) as archive:
            with HistogramWriter(target) as writer:
                for part in parts:
                    axes, titles = (part.edges, part.y_edges), part.axis_names
                    first = min(part.categories, key=lambda category: f"{category}/")
                    index |= _description(part, index["per_object"])
                    for process, sums in part.processes.items():
                        shown = sums.combined
                        names = claim_names(process, shown.variations, owners)
                        number = len(index["processes"])
                        for at, category in enumerate(part.categories):
                            writer.add(category, names, shown.bins[at], *axes, titles=titles)
                            archive.write_array(f"{number}/bins_{at}", sums.bins[at])
                        for key in _TOTALS:
                            archive.write_array(f"{number}/{key}", getattr(sums, key))
                        index["processes"][process] = _entry(shown)
                        archived[process] = {"variations": sums.variations, "is_data": sums.is_data}
                        index["checksum"] = _checksum(shown.bins, index["checksum"])
                        firsts[process] = sums.bins[part.categories.index(first), :1].copy()
                name, text = min(firsts), json.dumps(index)
                writer.add(first, [name], firsts[name], *axes, titles=titles, attached=text)
            archive.write_index(_archive_index(index | {"processes": archived}, part, target))
        arrays.seek(0)
        with target.open("ab") as file:
            shutil.copyfileobj(arrays, file)


def _description(part: Histograms, per_object: bool) -> dict[str, Any]:
    for category in part.categories:
        if set(category) & set("/;:"):
            raise ConfigError(f"'{category}' cannot name a directory: leave out '/', ';' and ':'.")
    return {
        "format": FORMAT,
        "variable": part.variable,
        "categories": part.categories,
        "per_object": per_object or part.per_object,
        "notes": part.notes,
    }


def _entry(sums: Sums) -> dict[str, Any]:
    """Describe a process in the JSON index. Arrays are in base64, which is faster than as lists."""
    totals = {key: base64.b64encode(as_npy(getattr(sums, key))).decode() for key in _TOTALS}
    return {"variations": sums.variations, **totals, "is_data": sums.is_data}


def _unpacked(stored: str | list[Any]) -> Any:
    return np.load(io.BytesIO(base64.b64decode(stored))) if isinstance(stored, str) else stored


def _archive_index(index: dict[str, Any], part: Histograms, root_file: Path) -> dict[str, Any]:
    with root_file.open("rb") as file:
        header = file.read(_ROOT_HEADER_BYTES)
    edges = [one.tolist() for one in part.axes]
    added = {"edges": edges, "axis_names": part.axis_names, "root_header": header.hex()}
    return index | added


def claim_names(process: str, variations: Iterable[str], owners: dict[str, str]) -> list[str]:
    """Return a process's histogram names, and add them to `owners`. Raises if one is taken."""
    names = [histogram_name(process, variation) for variation in variations]
    for name in names:
        if name in owners:
            raise ConfigError(
                f"The processes '{owners[name]}' and '{process}' would both have a histogram "
                f"named '{name}'. Rename one of them, or the systematic."
            )
        if set(name) & set("/;:"):
            raise ConfigError(f"'{name}' cannot name a histogram: leave out '/', ';' and ':'.")
        owners[name] = process
    return names


def _checksum(bins: Floats, start: int) -> int:
    return zlib_ng.crc32(np.ascontiguousarray(bins, ">f8").data, start)


class MergedFile:
    """An open merged file, from which any processes and categories can be read."""

    def __init__(
        self,
        empty: Histograms,
        processes: Sequence[str],
        load: Callable[[str, list[int]], Sums],
    ) -> None:
        self.processes = tuple(processes)
        self.categories = empty.categories
        self._empty = empty
        self._load = load

    def read(
        self, processes: Collection[str] | None = None, categories: Sequence[str] | None = None
    ) -> Histograms:
        """Load some processes and categories, by default all. Unknown names are skipped."""
        asked = self.categories if categories is None else dict.fromkeys(categories)
        part = self._empty.only([name for name in asked if name in self.categories])
        at = [self.categories.index(category) for category in part.categories]
        wanted = [name for name in self.processes if processes is None or name in processes]
        return replace(part, processes={name: self._load(name, at) for name in wanted})


@contextmanager
def open_merged(source: Source) -> Iterator[MergedFile]:
    """Open a merged file. Raises FormatError as `read_merged` does."""
    with ExitStack() as stack:
        with _reading(source):
            file = source
            if isinstance(file, Path | str):
                file = stack.enter_context(Path(file).open("rb"))
            opened = _from_arrays(file, source, stack) or _from_histograms(file, source)
        yield opened


def read_merged(
    source: Source,
    processes: Collection[str] | None = None,
    categories: Sequence[str] | None = None,
) -> Histograms:
    """Read the merged histogram file of one variable. Nothing is rebinned or blinded.

    Args:
        source: The file's path, or the file opened in binary mode.
        processes, categories: The names to load, by default all. Unknown names are skipped.

    Returns:
        The variable's histograms, by category, process and variation.

    Raises:
        FormatError: If the file is damaged, not FLAF's, or from a newer release.
    """
    with open_merged(source) as file:
        return file.read(processes, categories)


@contextmanager
def _reading(source: Source) -> Iterator[None]:
    try:
        yield
    except (FlafError, FileNotFoundError, MemoryError):
        raise
    except Exception as error:
        # uproot and the decompressors raise many types for a damaged file.
        reason = str(error).partition("\n")[0]
        raise FormatError(
            f"{source} is damaged, or is not a merged histogram file of FLAF ({reason}). "
            "Remove it and run HistMergerTask again."
        ) from error


def _without_processes(index: dict[str, Any]) -> Histograms:
    edges = [np.array(one, np.float64) for one in index["edges"]]
    variations = (name for entry in index["processes"].values() for name in entry["variations"])
    return Histograms(
        index["variable"],
        edges[0],
        tuple(index["categories"]),
        {},
        index["per_object"],
        tuple(index["notes"]),
        y_edges=edges[1] if len(edges) > 1 else None,
        var_list=tuple(index["axis_names"]) if len(edges) > 1 else (),
        stored_variations=tuple(dict.fromkeys(variations)),
    )


def _from_arrays(file: IO[bytes], source: Source, stack: ExitStack) -> MergedFile | None:
    """Open the file's archive. Return None if it has none, or if ROOT changed the file since."""
    file.seek(0)
    header = file.read(_ROOT_HEADER_BYTES)
    try:
        archive = stack.enter_context(ArrayArchive(file))
        index = archive.read_index()
    except (zipfile.BadZipFile, KeyError):
        return None
    require_format(index["format"], FORMAT, source)
    if header.hex() != index["root_header"]:
        return None
    numbers = {name: number for number, name in enumerate(index["processes"])}
    totals: dict[str, list[Any]] = {}

    def load(process: str, at: list[int]) -> Sums:
        number, entry = numbers[process], index["processes"][process]
        with _reading(source):
            if process not in totals:
                totals[process] = [archive.read_array(f"{number}/{key}") for key in _TOTALS]
            bins = np.array([archive.read_array(f"{number}/bins_{one}") for one in at])
        yields, shared, nans = totals[process]
        counts = yields[at], shared[np.ix_(at, at)], nans[at]
        return Sums(tuple(entry["variations"]), bins, *counts, entry["is_data"])

    return MergedFile(_without_processes(index), list(numbers), load)


def _from_histograms(file: IO[bytes], source: Source) -> MergedFile:
    """Read the ROOT histograms instead: all of them, since one checksum covers them together."""
    import uproot

    def bins(histogram: Any) -> Floats:
        return np.stack([histogram.values(flow=True).T.ravel(), histogram.member("fSumw2")], -1)

    with uproot.open(file) as top:
        first = top[min(top.keys(filter_classname=["TH1D", "TH2D"], cycle=False))]
        index = json.loads(str(first.member("fFunctions")[0]))
        require_format(index["format"], FORMAT, source)
        index["edges"] = [axis.edges() for axis in first.axes]
        index["axis_names"] = [axis.member("fTitle") for axis in first.axes]
        folders = [top[category] for category in index["categories"]]
        processes, checksum = {}, 0
        for process, entry in index["processes"].items():
            names = [histogram_name(process, variation) for variation in entry["variations"]]
            processes[process] = Sums(
                tuple(entry["variations"]),
                np.array([[bins(one[name]) for name in names] for one in folders], np.float64),
                np.array(_unpacked(entry["yields"]), np.float64),
                np.array(_unpacked(entry["shared"]), np.int64),
                np.array(_unpacked(entry["nans"]), np.int64),
                entry["is_data"],
            )
            checksum = _checksum(processes[process].bins, checksum)
    if checksum != index["checksum"]:
        raise FormatError(
            f"The histograms in {source} were changed after they were written, as by hadd, so its "
            "event yields no longer fit them. Add up the original files with FLAF.open_results."
        )
    empty = _without_processes(index)
    return MergedFile(empty, list(processes), lambda name, at: processes[name].in_categories(at))
