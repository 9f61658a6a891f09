"""Finds the input files and simulated events that eras share, before they are added up.

Shared simulated events correlate their statistical errors, and shared data would count twice.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import combinations, product
from math import prod, sqrt
from typing import Literal

from FLAF.engine.storage.catalogue.identity import checksum_in, size_in
from FLAF.errors import ConfigError
from FLAF.physics.histograms.settings import Overlap, Part
from FLAF.steps.merging import merged_files
from FLAF.steps.planning.plan import Plan, per_plan, split_eras
from FLAF.steps.processes import parts_of, selected_processes


class _FileIndex:
    """An index of the input files of an era's data or simulation, to compare with another era."""

    def __init__(self, by_dataset: Mapping[Part, Mapping[str, str]]) -> None:
        self.sizes = Counter[Part]()
        #: The datasets that have a file, and its key in each.
        self._holders: dict[str, dict[Part, str]] = {}
        #: Identities by key and size: of files without a catalogue's checksum, and with one.
        self._by_name: tuple[dict[tuple[str, int], str], ...] = ({}, {})
        for part, files in by_dataset.items():
            for key, identity in files.items():
                if size := size_in(identity):
                    self.sizes[part] += size
                    self._holders.setdefault(identity, {})[part] = key
                    self._by_name[bool(checksum_in(identity))][key, size] = identity

    def common(self, other: "_FileIndex") -> Iterator[tuple[Part, Part, str, int]]:
        """Yield each file in both: its dataset here and in `other`, its key there, its size."""
        same = {(identity, identity) for identity in self._holders.keys() & other._holders.keys()}
        # A checksum cannot be compared with a local copy, so there the name and size decide.
        for mine, theirs in zip(self._by_name, reversed(other._by_name), strict=True):
            same.update((mine[name], theirs[name]) for name in mine.keys() & theirs.keys())
        for first, second in sorted(same):
            for part, (held, key) in product(self._holders[first], other._holders[second].items()):
                yield part, held, key, size_in(second)


def overlaps(plan: Plan, era: str) -> tuple[Overlap, ...]:
    """Return the simulation that these eras share. Raises ConfigError if they share a data file."""
    _refuse_shared_data(plan, era)
    return _of_simulation(plan, era)


@per_plan
def partly_shared(plan: Plan, era: str) -> list[str]:
    """Return the eras that share only some datasets of a process with another."""
    parts = (part for one in _of_simulation(plan, era) for part in (one.first, one.second))
    return sorted({part.era for part in parts if part.dataset})


@per_plan
def _refuse_shared_data(plan: Plan, era: str) -> None:
    for first, second in combinations(split_eras(era), 2):
        mine, theirs = (_files(plan, era, "data") for era in (first, second))
        for part, other, key, _ in mine.common(theirs):
            raise ConfigError(
                f"config/{second}/datasets.yaml: {key}.root of {other.dataset} is data of "
                f"{part.era} too, and would count twice in their sum. List it in one era, or run "
                "the eras one at a time."
            )


@per_plan
def _of_simulation(plan: Plan, era: str) -> tuple[Overlap, ...]:
    eras = split_eras(era)
    sizes = Counter(part.whole for one in eras for part in parts_of(plan, one))
    by_processes: dict[tuple[Part, Part], list[Overlap]] = {}
    for first, second in combinations(eras, 2):
        for one in _of_datasets(plan, first, second):
            if _may_share_events(plan, one):
                by_processes.setdefault((one.first.whole, one.second.whole), []).append(one)
    shared = [one for some in by_processes.values() for one in _by_process(some, sizes)]
    return (*shared, *_of_estimates(plan, shared))


def _of_estimates(plan: Plan, shared: list[Overlap]) -> list[Overlap]:
    """Return the backgrounds from data that subtract shared simulation in two eras.

    Such a background gets the largest correlation of any process that it subtracts, so that its
    errors are never too small.
    """

    def subtracting(part: Part) -> list[Part]:
        estimates = plan.config(part.era).estimates
        names = (name for name in selected_processes(plan, part.era) if name in estimates)
        own = (name for name in names if part.process in estimates[name].subtracted)
        return [Part.subtracted_in(part.era, name) for name in own]

    found: dict[tuple[Part, Part], float] = {}
    for one in shared:
        for pair in product(subtracting(one.first), subtracting(one.second)):
            if pair[0].process == pair[1].process:
                found[pair] = max(found.get(pair, 0.0), one.correlation)
    return [Overlap(*pair, correlation) for pair, correlation in found.items()]


@per_plan
def _files(plan: Plan, era: str, kind: Literal["data", "simulation"]) -> _FileIndex:
    datasets = {part: plan.config(era).datasets[part.dataset] for part in parts_of(plan, era)}
    own = {part: one for part, one in datasets.items() if one.is_data == (kind == "data")}
    return _FileIndex({part: merged_files(plan, era, one) for part, one in own.items()})


def _may_share_events(plan: Plan, overlap: Overlap) -> bool:
    """Tell whether two processes may take the same events of a sample, given their selections."""
    parts = overlap.first, overlap.second
    first, second = ({one.selection for one in parts_of(plan, p.era)[p]} for p in parts)
    dividing = (plan.config(part.era).selections(part.dataset) for part in parts)
    return bool(first & second) or not any((first | second).issubset(own) for own in dividing)


def _of_datasets(plan: Plan, first: str, second: str) -> Iterator[Overlap]:
    """Yield the datasets that two eras share, with a correlation from the size of common files.

    A dataset that one era reuses from the other, with no file in common, is fully correlated.
    """
    mine, theirs = (_files(plan, era, "simulation") for era in (first, second))
    common = Counter[tuple[Part, Part]]()
    for part, other, _, size in mine.common(theirs):
        common[part, other] += size
    for (part, other), size in common.items():
        shares = size / mine.sizes[part], size / theirs.sizes[other]
        yield Overlap(part, other, min(1.0, sqrt(prod(shares))))
    if plan.request.ana_tuple_version is not None:
        return  # tuples of another version may reuse simulation that this config does not name
    # A sample that is reused has the same events even where the eras read other copies of it.
    origins: dict[tuple[str, str], list[Part]] = {}
    for part in parts_of(plan, first):
        origins.setdefault(_origin(plan, part), []).append(part)
    for other in parts_of(plan, second):
        pairs = ((part, other) for part in origins.get(_origin(plan, other), ()))
        yield from (Overlap(*pair) for pair in pairs if pair not in common)


def _origin(plan: Plan, part: Part) -> tuple[str, str]:
    """Return the era that declares a part's dataset, and the dataset's name."""
    return plan.config(part.era).datasets[part.dataset].reused_from or part.era, part.dataset


def _by_process(of_datasets: list[Overlap], sizes: Mapping[Part, int]) -> list[Overlap]:
    """Restate the overlaps of two processes' datasets as overlaps of processes, where possible.

    Then no histograms by dataset are needed. `sizes` gives the number of datasets of each process.
    """
    first, second = of_datasets[0].first.whole, of_datasets[0].second.whole
    counts = {
        *(sizes[first], sizes[second], len(of_datasets)),
        *(len({one.first for one in of_datasets}), len({one.second for one in of_datasets})),
    }
    if len(counts) == 1 and all(one.correlation == 1 for one in of_datasets):
        return [Overlap(first, second)]
    return [
        Overlap(
            first if sizes[first] == 1 else one.first,
            second if sizes[second] == 1 else one.second,
            one.correlation,
        )
        for one in of_datasets
    ]
