"""The units that fill split histograms, each for a chunk of one dataset and a group of variables.

A group is filled in one pass over the tuples. At first all listed variables are one group. A
variable that is added or rebinned later joins a new group, so that the others are not filled again.
The groups are found from the receipts on storage, and so are the same from any analysis folder.
When the tuples or the categories change, no group is current, and all variables are one again.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from FLAF.config.era import EraConfig
from FLAF.config.records import Dataset
from FLAF.engine.core.fingerprint import digest
from FLAF.engine.core.freshness import ReceiptName
from FLAF.engine.core.graph import Deferred, Place, Recipe, Unit, UnitId
from FLAF.engine.records.receipts import read_receipt
from FLAF.engine.runner.context import Context, Input
from FLAF.engine.storage.contract import closing_source
from FLAF.engine.storage.locations import open_storage
from FLAF.errors import FormatError, StorageError
from FLAF.physics.histograms.settings import Axis, FillSettings
from FLAF.physics.tuples import lumi
from FLAF.steps import hist_tuples, merging, places
from FLAF.steps.planning.plan import Plan

if TYPE_CHECKING:
    from FLAF.physics.histograms.results import Histograms

STEP = "HistFromNtupleProducerTask"

FILES_PER_CHUNK = 8

#: A variable with one bin, filled for the event yields if no listed one has all categories and
#: systematics. No configured variable's name starts with a dot.
EVENT_COUNT = ".events"

# The start of the file names of the first group.
_FIRST = "hists"
# A producer's systematics are known only once it has run, so estimates assume at least this many.
_ASSUMED_SYSTEMATICS = 50
# Variables whose sums need more memory than this are filled in several passes.
_MAX_SUM_BYTES = 700e6

#: Variables by name, sorted, so that reordering the list refills nothing.
Group = dict[str, Axis]


class FillItem(NamedTuple):
    is_data: bool
    places: places.Places


def axis_of(plan: Plan, era: str, name: str) -> Axis:
    """Return what is filled for a variable in one era."""

    def made() -> Axis:
        if name == EVENT_COUNT:
            return Axis("0", (0.0, 1.0))
        variable = plan.config(era).variable(name)
        y = Axis(variable.y.expression, variable.y.edges) if variable.y else None
        where = variable.categories, variable.systematics
        return Axis(variable.expression, variable.edges, y, variable.var_list, *where)

    return plan.once(("axis", era, name), made)


def systematic_names(config: EraConfig) -> list[tuple[str, str]]:
    """List the key and the name of each entry of weights.yaml."""
    norm, shape = config.systematics.norm, config.systematics.shape
    return [(one.key, one.name) for one in norm] + [(one.key, one.name) for one in shape]


def variation_count(config: EraConfig) -> int:
    """Estimate how many variations a simulated process has, the nominal included."""
    if not config.settings.fills_variations:
        return 1
    return 1 + 2 * max(len(systematic_names(config)), _ASSUMED_SYSTEMATICS)


def fill_settings(config: EraConfig, dataset: Dataset, variables: Group) -> FillSettings:
    """Return all that decides a dataset's histograms of these variables."""
    if dataset.is_data or not config.settings.fills_variations:
        return FillSettings(variables, config.categories, False)
    return FillSettings(
        variables,
        config.categories,
        renamed={key: name for key, name in systematic_names(config) if name != key},
        omitted=tuple(
            one.key for one in config.systematics.norm if dataset.name not in one.datasets
        ),
    )


class Splits:
    """The fill units of one dataset.

    Args:
        listed: The variables that are filled together, as far as they are not on storage yet.
        mergers: Gives the units that use up a variable's split files.
    """

    def __init__(
        self,
        plan: Plan,
        era: str,
        dataset: Dataset,
        listed: Sequence[str],
        mergers: Callable[[str], list[Unit]],
    ) -> None:
        self._plan, self._era, self._dataset, self._mergers = plan, era, dataset, mergers
        self._folder = _folder(plan, era, dataset)
        self._names = listed
        self._listed = self._group(listed)
        #: By the stem of its file names: each group that was looked for, its units, and the
        #: variables that are taken from it.
        self._groups: dict[str, Group] = {}
        self._units: dict[str, list[Unit]] = {}
        self._stems: dict[str, str] = {}

        if unfilled := self._group(name for name in listed if not self._find(name)):
            in_use = _FIRST in self._stems.values()
            self._start(_stem_of(unfilled) if in_use else _FIRST, unfilled)

    def units(self, variable: str) -> list[Unit]:
        """Return the units that fill a variable. One that is not listed is filled on its own."""
        if variable not in self._stems and not self._find(variable):
            group = self._group([variable])
            self._start(_stem_of(group), group)
        stem = self._stems[variable]
        if stem not in self._units:
            self._units[stem] = self._planned(stem, self._groups[stem])
            self._plan.records.accepted.apply(self._units[stem])
        return self._units[stem]

    def _group(self, variables: Iterable[str]) -> Group:
        """Return the configured variables as a group: one object for all datasets."""
        plan, era, names = self._plan, self._era, tuple(sorted(variables))
        return plan.once(("group", era, names), lambda: {n: axis_of(plan, era, n) for n in names})

    def _start(self, stem: str, group: Group) -> None:
        self._groups[stem] = group
        self._stems |= dict.fromkeys(group, stem)

    def _find(self, variable: str) -> bool:
        """Look for a current group on storage that has the variable as it is configured now."""
        axis = axis_of(self._plan, self._era, variable)
        for stem in self._receipts:
            if stem not in self._groups:
                self._groups[stem] = self._stored_group(stem)
            if self._groups[stem].get(variable) == axis:
                self._stems[variable] = stem
                return True
        return False

    @cached_property
    def _receipts(self) -> dict[str, list[ReceiptName]]:
        """The receipts in the dataset's folder, by stem, with the first group's first."""
        plan, era = self._plan, self._era
        folders = (_folder(plan, era, one) for one in plan.datasets(era))
        plan.once(("split folders", era), lambda: plan.records.listings.prefetch(folders))
        found: dict[str, list[ReceiptName]] = {}
        for file, receipts in sorted(plan.records.listings.folder(self._folder).receipts.items()):
            found.setdefault(file.rpartition("_")[0], []).extend(receipts)
        return dict(sorted(found.items()))

    def _stored_group(self, stem: str) -> Group:
        """Return the variables in the files of a stem, or none if all these files are stale."""
        receipts, accepted = self._receipts[stem], self._plan.records.accepted
        stored = {receipt.fingerprint for receipt in receipts}

        def is_current(group: Group) -> bool:
            units = self._planned(stem, group) if group else ()
            return any(stored & {unit.fingerprint, accepted.kept(unit)} for unit in units)

        # Most datasets have the same groups, so few receipts need to be opened.
        first = [self._listed] if stem == _FIRST else []
        known: list[Group] = self._plan.once(("groups", self._era, stem), lambda: first)
        if found := next(filter(is_current, known), None):
            return found
        group = self._group_in(self._folder.join(str(receipts[0])))
        if group in known:
            return {}
        known.append(group)
        return group if is_current(group) else {}

    def _group_in(self, place: Place) -> Group:
        try:
            receipt = read_receipt(place)
        except FormatError:
            return {}
        except StorageError:
            if open_storage(place.roots).size(place.path) is not None:
                raise
            return {}  # a running job has just withdrawn it
        if "variables" in receipt.facts:
            stored = receipt.facts["variables"]
            return {name: Axis.from_dict(stored[name]) for name in sorted(stored)}
        return self._released_group(receipt.parts["setting variables"])

    def _released_group(self, wanted: str) -> Group:
        """Release 0.1 kept only a digest of its variables. Try the list as it may have been."""

        def by_digest() -> dict[str, Group]:
            names, cuts = list(self._names), range(len(self._names))
            earlier = [names[:at] for at in cuts] + [names[:at] + names[at + 1 :] for at in cuts]
            return {digest(group): group for group in map(self._group, earlier)}

        return self._plan.once(("released groups", self._era), by_digest).get(wanted, {})

    def _planned(self, stem: str, group: Group) -> list[Unit]:
        plan, era, dataset = self._plan, self._era, self._dataset
        recipe = self._recipe(group)
        tuples = plan.units(hist_tuples.STEP, era, dataset.name)

        def consumers() -> list[Unit]:
            served = [name for name, own in self._stems.items() if own == stem]
            return [unit for name in served for unit in self._mergers(name)]

        def item(_: Unit) -> FillItem:
            # A group on storage may also have variables that are no longer configured.
            used = tuple(n for n in group if self._stems.get(n) == stem and n != EVENT_COUNT)
            written = plan.once(
                ("places", era, used), lambda: places.of_histograms(plan, era, used)
            )
            return FillItem(dataset.is_data, written)

        # Reading the weights and cuts takes about as long as filling four variables.
        work = (4 + len(group)) / 24
        units = []
        for index, first in enumerate(range(0, len(tuples), FILES_PER_CHUNK)):
            chunk = tuples[first : first + FILES_PER_CHUNK]
            outputs = (self._folder.join(f"{stem}_{index}.npz"),)
            units.append(
                Unit(
                    UnitId(STEP, era, dataset.name, f"{stem}_{index}"),
                    recipe,
                    outputs,
                    [file for hist_tuple in chunk for file in hist_tuples.files_of(hist_tuple)],
                    item=Deferred(item),
                    size=work * sum(unit.size for unit in chunk),
                    intermediates=outputs,
                    # The mergers of a selection do not use up what those of the whole still need.
                    consumers=None if plan.selection else consumers,
                )
            )
        return units

    def _recipe(self, group: Group) -> Recipe:
        config = self._plan.config(self._era)
        settings = fill_settings(config, self._dataset, group)
        # A recipe is slow to digest, and most datasets have the same. The plan keeps each group.
        key = (STEP, self._era, id(group), settings.variations, settings.omitted)
        guess = 1e-6 + 1e-7 * (variation_count(config) if settings.variations else 1)
        return self._plan.once(
            key, lambda: Recipe(f"{__name__}:fill_chunk", 1, settings, None, guess)
        )


def _folder(plan: Plan, era: str, dataset: Dataset) -> Place:
    return plan.store(era).join("Hists_split", era, dataset.name)


def _stem_of(group: Group) -> str:
    return f"only_{min(group)}" if len(group) == 1 else f"{_FIRST}_{digest(group)[:8]}"


def fill_chunk(context: Context, settings: FillSettings) -> dict[str, Any]:
    """Fill and write one split file.

    Returns:
        The number and the weight sums of the events that pass all cuts, whatever their category,
        the luminosity sections of data, and the variables.
    """
    from FLAF.physics.histograms.fill import fill_pass
    from FLAF.physics.histograms.split_file import write_split

    item: FillItem = context.item
    totals: dict[str, Any] = {}

    def in_passes() -> Iterator[tuple[Axis, "Histograms"]]:
        waiting = dict(settings.variables)
        while waiting:
            left = replace(settings, variables=dict(waiting))
            filled = fill_pass(left, _with_friends(context.inputs), max_bytes=_MAX_SUM_BYTES)
            totals.update(count=filled.count, sumw=filled.sumw, sumw2=filled.sumw2)
            while filled.histograms:
                name, histograms = filled.histograms.popitem()
                yield waiting.pop(name), histograms

    with places.naming(item.places):
        write_split(in_passes(), context.output())
    context.events = totals["count"]
    return totals | {
        "sections": sections_of(context.inputs_of(merging.STEP) if item.is_data else (), "lumis"),
        "variables": {name: asdict(axis) for name, axis in settings.variables.items()},
    }


def sections_of(inputs: Iterable[Input], fact: str) -> dict[str, list[list[int]]]:
    """Join the luminosity sections that each input gives under the name `fact`."""
    return lumi.to_json(lumi.union(lumi.from_json(one.facts[fact]) for one in inputs))


def _with_friends(inputs: Sequence[Input]) -> Iterator[list[Path | BinaryIO]]:
    """Open one HistTuple after the other, each with the files that it is read with."""
    ends = [at + 1 for at, one in enumerate(inputs) if one.id.step == hist_tuples.STEP]
    for start, end in pairwise([0, *ends]):
        with ExitStack() as stack:
            yield [stack.enter_context(closing_source(one.source())) for one in inputs[start:end]]
