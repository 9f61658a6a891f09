"""Refuses a simulated file that an era lists twice. Data is de-duplicated by event instead."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from FLAF.config.records import Dataset
from FLAF.engine.storage.catalogue.identity import UNREAD, checksum_in
from FLAF.errors import ConfigError
from FLAF.physics.tuples.dataset_checks import ALL_MODELS
from FLAF.steps.planning.plan import Plan


@dataclass
class _Seen:
    """The simulated files of an era so far, each by the marks that a copy of it would have."""

    marks: set[str] = field(default_factory=set)
    #: Per dataset: its point of a signal scan, and the key of the file for each mark.
    datasets: dict[str, tuple[str | None, dict[str, str]]] = field(default_factory=dict)


def refuse_copies(plan: Plan, era: str, dataset: Dataset, files: Mapping[str, str]) -> None:
    """Stop if a file is in a dataset twice, or in another that this plan has looked at.

    Args:
        plan: Keeps the files seen so far.
        era: The dataset's era. Eras may share simulation.
        dataset: The dataset to add.
        files: The identity of each of its files, by key.
    """
    if dataset.is_data or dataset.allow_repeats:
        return
    own: dict[str, str] = {}
    offered: dict[str, str] = {}
    for key, identity in files.items():
        size = identity.partition(":")[0]
        if size in (UNREAD, "0"):
            continue
        if own.setdefault(identity, key) != key:
            raise _copy_error(era, dataset.name, key, dataset.name, own[identity])
        # A checksum cannot be compared with a local copy, so there the name and size decide.
        has_checksum = bool(checksum_in(identity))
        own[f"{key} {size} {has_checksum}"] = key
        offered[identity] = offered[f"{key} {size} {not has_checksum}"] = key

    seen = plan.once(("simulated files", era), _Seen)
    point = None if dataset.gen_model == ALL_MODELS else dataset.gen_model
    for name, (its_point, marks) in () if seen.marks.isdisjoint(own) else seen.datasets.items():
        # Two points of a signal scan share files, but no event.
        if name != dataset.name and not (point and its_point and point != its_point):
            for mark in sorted(own.keys() & marks.keys()):
                raise _copy_error(era, dataset.name, own[mark], name, marks[mark])
    seen.marks.update(offered)
    seen.datasets[dataset.name] = point, offered


def _copy_error(era: str, dataset: str, key: str, other: str, its_key: str) -> ConfigError:
    if other == dataset:
        fault = f"{key}.root of {dataset} is a copy of {its_key}.root, so the statistical "
        fault += "errors would be too small. List one of them"
    else:
        fault = f"{key}.root of {dataset} is also in {other}, as {its_key}.root, so its "
        fault += "events would count twice. List it in one dataset"
    return ConfigError(
        f"config/{era}/datasets.yaml: {fault}, or add `allowRepeatedEvents: true` to "
        f"{dataset} if this is meant, as when your code splits or reweights the sample."
    )
