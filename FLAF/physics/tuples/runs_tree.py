"""Reads the Runs tree of a simulated file, and decides whether it gives the sum of weights."""

from collections import Counter
from functools import partial
from math import fsum, isfinite
from typing import Any, NamedTuple

import numpy as np

from FLAF.errors import ConfigError, InputError
from FLAF.physics.tuples.root_file import branches_of
from FLAF.physics.tuples.settings import TupleSettings
from FLAF.physics.tuples.summary import short_digest

COUNT = "genEventCount"
SUMW = "genEventSumw"
#: In a signal scan, the flag of each model's events is this prefix and the model's name.
MODEL_FLAG = "GenModel_"
#: In a skim by PocketCoffea: the sum of genWeight before the skim over that after it.
RESCALE = "skimRescaleGenWeight"
#: The values of `normalization` that take the sum of weights from the Runs tree.
FROM_RUNS = ("runs", "shared_runs")

_digest = partial(short_digest, length=16)


class RunsTotals(NamedTuple):
    """The number of generated events and their sum of weights."""

    events: int
    sumw: float


def totals_to_use(
    file: Any, held: int, is_rescaled: bool, settings: TupleSettings, name: str
) -> RunsTotals | None:
    """Return the Runs tree's totals if they give the sum of weights, or None if the events do.

    Raises if the file is ambiguous and `normalization` does not decide, or if that cannot be right.
    Messages call the `file` by `name`. `held` is its number of events, with those in
    Events_NotSelected. `is_rescaled` says whether it has the branch skimRescaleGenWeight.
    """
    dataset = f"the dataset {settings.dataset!r} in datasets.yaml"
    chosen, totals = f"`normalization: {settings.normalization}`", _read_totals(file)
    if settings.normalization in FROM_RUNS:
        if totals is None:
            raise InputError(
                f"{name} has no Runs tree with {SUMW}, but {dataset} has {chosen}. "
                "Use `normalization: events` if the files hold all generated events."
            )
        if totals.events < held or not isfinite(totals.sumw):
            raise InputError(
                f"{name} holds {held} events, but its Runs tree counts {totals.events} with a "
                f"weight of {totals.sumw}, so {chosen} on {dataset} cannot be right. "
                "Use `normalization: events` if no cut was applied to the file."
            )
        return totals if settings.gen_model is None else _read_totals(file, settings.gen_model)
    if settings.normalization == "rescaled" and settings.gen_model:
        raise ConfigError(
            f"{RESCALE} is for all models of a scan together, so {dataset} cannot have both "
            f"{chosen} and a genModel."
        )
    if settings.normalization == "rescaled" and held and not is_rescaled:
        raise InputError(f"{name} has no branch {RESCALE}, but {dataset} has {chosen}.")
    if settings.normalization is None and is_rescaled:
        raise ConfigError(
            f"{name} is a skim: it has the branch {RESCALE}. Say on {dataset} how to normalise "
            f"it: `normalization: rescaled` for the sum of genWeight x {RESCALE}, or "
            "`normalization: events` if its crossSection already includes the skim's efficiency."
        )
    if settings.normalization is None and totals is not None and totals.events != held:
        raise ConfigError(
            f"{name} holds {held} events, but its Runs tree counts {totals.events}. Say on "
            f"{dataset} what the file is: `normalization: runs` for a skim (a cut removed the "
            "other events), or `normalization: events` for a truncated copy (no cut was applied)."
        )
    return None


def models_in(file: Any, tree: Any) -> tuple[str, ...]:
    """List the models of a signal scan that the Runs tree counts or the event tree flags."""
    names = branches_of(tree)
    flagged = (name.removeprefix(MODEL_FLAG) for name in names if name.startswith(MODEL_FLAG))
    counted = (suffix[1:] for suffix in _suffixes(file))
    return tuple(sorted({*flagged, *counted} - {""}))


def keyed_entries(
    file: Any, held: int, settings: TupleSettings, name: str
) -> list[tuple[str, RunsTotals]]:
    """Return the Runs entries that count events, each with a key that is equal for its copies.

    When a file is split, each piece repeats its Runs entries and its luminosity blocks, and hadd
    keeps all copies. Different files can have equal entries too, as with equally many events of
    weight 1, but their blocks differ. The arguments are those of `totals_to_use`.
    """
    columns = {one: file["Runs"][one].array().tolist() for one in sorted(_numeric(file, "Runs"))}
    blocks = Counter[int]()
    if "luminosityBlock" in _numeric(file, "LuminosityBlocks"):
        blocks.update(file["LuminosityBlocks"]["luminosityBlock"].array().tolist())
    everything = _read_entries(file, None)
    repeats_blocks = max(blocks.values(), default=0) > 1
    may_be_pieces = held < sum(one.events for one in everything) and (repeats_blocks or not blocks)
    of_blocks = _digest(sorted(blocks))

    found, ambiguous = [], Counter[str]()
    for row, totals in enumerate(_read_entries(file, settings.gen_model)):
        if not totals.events:
            continue
        # hadd fills in zeros for the branches that a file lacks.
        entry = {one: values[row] for one, values in columns.items() if np.any(values[row])}
        key = _digest(entry)
        if not _is_unique(entry):
            ambiguous[key] += 1
            key = _digest([key, of_blocks, 1 if may_be_pieces else ambiguous[key]])
        found.append((key, totals))

    repeats = may_be_pieces and repeats_blocks and max(ambiguous.values(), default=0) > 1
    is_one_file = len(ambiguous) == 1 and set(ambiguous.values()) == set(blocks.values())
    if settings.normalization == "shared_runs" and repeats and not is_one_file:
        raise InputError(
            f"{name} is merged from pieces with different Runs entries or luminosity blocks, and "
            "the entries have no LHE sums that tell the copies apart. List the pieces themselves "
            f"in the dataset {settings.dataset!r}."
        )
    return found


def _is_unique(entry: dict[str, Any]) -> bool:
    """Tell whether an entry has sums of random weights, which no other file's entry would equal."""
    sums = (np.ravel(values) for name, values in entry.items() if name.startswith(("LHE", "PS")))
    return any(((values != 0) & (values != 1)).any() for values in sums)


def _read_totals(file: Any, model: str | None = None) -> RunsTotals | None:
    """Add up the entries of a file's Runs tree, for one model of a signal scan or for all.

    Returns None if the file has no such tree, or no counts in it.
    """
    if not _suffixes(file):
        return None
    entries = _read_entries(file, model)
    return RunsTotals(sum(one.events for one in entries), fsum(one.sumw for one in entries))


def _read_entries(file: Any, model: str | None) -> list[RunsTotals]:
    runs = file["Runs"]
    suffixes = [one for one in _suffixes(file) if model is None or one == f"_{model}"]
    if not suffixes:
        return [RunsTotals(0, 0.0)] * int(runs.num_entries)
    counts = np.array([np.asarray(runs[COUNT + suffix].array()) for suffix in suffixes], np.int64)
    sums = np.array([np.asarray(runs[SUMW + suffix].array()) for suffix in suffixes], np.float64)
    if suffixes[0] == "":
        # If an entry has genEventCount without a suffix, that count already covers all its events.
        counts[1:, counts[0] != 0] = 0
    return [
        RunsTotals(int(count.sum()), fsum(sumw[count != 0]))
        for count, sumw in zip(counts.T, sums.T, strict=True)
    ]


def _suffixes(file: Any) -> list[str]:
    """List the suffixes of genEventCount and genEventSumw in the Runs tree, usually just "".

    NanoAODv6 appends an underscore, and a signal scan a model's name after it.
    """
    names = set(file["Runs"].keys()) if "Runs" in file else set()
    return sorted(
        name.removeprefix(COUNT)
        for name in names
        if name.startswith(COUNT) and SUMW + name.removeprefix(COUNT) in names
    )


def _numeric(file: Any, tree: str) -> list[str]:
    """List the branches of a tree that hold run numbers, block numbers or sums of weights."""
    names = file[tree].keys() if tree in file else ()
    return [name for name in names if name.startswith(("run", "lumi", "genEvent", "LHE", "PS"))]
