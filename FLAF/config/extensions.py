"""Keeps a sample from counting twice when it is declared as several datasets.

Each dataset is scaled to its whole cross section, so a sample and its extension in one process
would give twice the yield. Datasets that are clearly one sample are joined into one.
Where that is unclear, asking for the cross section raises until the analyst decides.
"""

import re
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

from FLAF.config.datasets import DeclaredDataset
from FLAF.config.records import Dataset, Note
from FLAF.errors import suggest

_EXTENSION = re.compile(r"[_-]ext(ension)?[_-]?\d*(?![a-z0-9])", re.IGNORECASE)
INDEPENDENT = "none"


@dataclass
class JoinedDatasets:
    """The datasets of a process, once extensions are joined to their main dataset."""

    datasets: dict[str, Dataset] = field(default_factory=dict)
    #: The error to raise for each dataset whose cross section might count twice.
    weighting_faults: dict[str, str] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)


def sample_name(dataset: str) -> str:
    """Return a dataset's name without the part that marks an extension, such as `_ext1`."""
    return _EXTENSION.sub("", dataset)


def join_extensions(declared: dict[str, DeclaredDataset], stitched: set[str]) -> JoinedDatasets:
    """Join the extensions among a process's simulated datasets, except the `stitched` ones.

    The result also has an error for each other pair of datasets that may be one sample.
    """
    unstitched = {name: entry for name, entry in declared.items() if name not in stitched}
    main_of = _main_datasets(unstitched)
    members: dict[str, list[DeclaredDataset]] = {}
    for name, entry in declared.items():
        members.setdefault(main_of.get(name, name), []).append(entry)
    joined = JoinedDatasets()
    for main, group in members.items():
        extensions = [entry for entry in group if entry.dataset.name != main]
        joined.datasets[main] = _with_extensions(declared[main].dataset, extensions)
        text = f"an extension of {main}: its files are part of that dataset."
        joined.notes += [entry.place.note(text) for entry in extensions]
    alike: dict[str | None, list[DeclaredDataset]] = {}
    for main in members:
        alike.setdefault(declared[main].dataset.cross_section, []).append(declared[main])
    alike.pop(None, None)
    for first, second in (pair for group in alike.values() for pair in combinations(group, 2)):
        names = first.dataset.name, second.dataset.name
        if len({first.dataset.gen_model, second.dataset.gen_model} - {None}) == 2:
            continue
        declared_independent = INDEPENDENT in (first.extends, second.extends)
        distinct = first.primary and second.primary and first.primary != second.primary
        if not (declared_independent or distinct or stitched.issuperset(names)):
            advice = (
                "If they overlap, stitch both"
                if stitched.intersection(names)
                else f"If it is more events of the same sample, add 'extends: {names[0]}'"
            )
            message = (
                f"{second.place}: it has the same crossSection as {names[0]} in the process "
                f"{first.dataset.process}, which would count twice. {advice}; "
                "if their yields should add up, add 'extends: none'."
            )
            joined.weighting_faults.update(dict.fromkeys(names, message))
    return joined


def _main_datasets(unstitched: dict[str, DeclaredDataset]) -> dict[str, str]:
    """Map each extension to its main dataset, and every other dataset to itself."""
    parent: dict[str, str] = {}
    first_with: dict[tuple[str | None, str, str], str] = {}
    # The main dataset keeps its name, and so its tuples, when an extension is added later.
    for name in sorted(
        unstitched, key=lambda name: (bool(_EXTENSION.search(name)), len(name), name)
    ):
        entry = unstitched[name]
        if entry.extends is not None:
            first_with.setdefault((None, "name", sample_name(name)), name)
        if entry.extends == INDEPENDENT:
            continue
        if entry.extends is not None:
            if entry.extends == name or entry.extends not in unstitched:
                near = suggest(entry.extends, unstitched.keys() - {name})
                raise (entry.place / "extends").error(
                    f"{entry.extends!r} is not another unstitched dataset of this process.{near}"
                )
            parent[name] = entry.extends
            continue
        keys: list[tuple[str | None, str, str]] = [(None, "name", sample_name(name))]
        if entry.primary:
            sample = entry.primary + (entry.dataset.gen_model or "")
            keys.append((entry.dataset.cross_section, "primary", sample))
        main = next((first_with[key] for key in keys if key in first_with), name)
        for key in keys:
            first_with.setdefault(key, main)
        if main != name:
            parent[name] = main
    mains = {}
    for name in unstitched:
        chain = [name]
        while chain[-1] in parent:
            chain.append(parent[chain[-1]])
            if chain[-1] in chain[:-1]:
                raise unstitched[name].place.error(
                    f"these extend each other: {' -> '.join(chain)}."
                )
        mains[name] = chain[-1]
    return mains


def _with_extensions(main: Dataset, extensions: list[DeclaredDataset]) -> Dataset:
    if not extensions:
        return main
    for entry in extensions:
        other = entry.dataset
        for key, theirs, ours in (
            ("crossSection", other.cross_section or main.cross_section, main.cross_section),
            ("normalization", other.normalization or main.normalization, main.normalization),
            ("genModel", other.gen_model or main.gen_model, main.gen_model),
        ):
            if theirs != ours:
                raise (entry.place / key).error(
                    f"it is {theirs}, but {ours or 'unset'} for {main.name}, which this dataset "
                    "extends. Make them equal, or add 'extends: none' if their yields add up."
                )
    parts = [main, *(entry.dataset for entry in extensions)]
    lists: dict[str, Any] = {
        key: tuple(dict.fromkeys(item for part in parts for item in getattr(part, key)))
        for key in ("files", "directories", "das_names", "drop_files")
    }
    lists["allow_repeats"] = any(part.allow_repeats for part in parts)
    return replace(main, extensions=tuple(part.name for part in parts[1:]), **lists)
