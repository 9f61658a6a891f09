"""Decides which variables are filled together, in one pass over a dataset's tuples.

At first all listed variables are one group. A variable that is added or rebinned later joins a new
group, so that the others are not filled again. When the tuples or the categories change, no group
is current, and all variables are one group again. A group's files are `<stem>_<number>.npz`.

The groups are found from receipts, and so are the same from any analysis folder. The receipts of
merged files name their groups too, so that deleting the split files makes nothing stale.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict
from functools import cached_property
from typing import Any, NamedTuple

from FLAF.config.records import Dataset
from FLAF.engine.core.fingerprint import digest
from FLAF.engine.core.freshness import ReceiptName
from FLAF.engine.core.graph import Deferred, Place, Unit, UnitId
from FLAF.engine.records.receipts import Receipt, read_receipt
from FLAF.engine.storage.locations import size_of
from FLAF.errors import FormatError, StorageError
from FLAF.physics.histograms.settings import Axis, FillSettings
from FLAF.registry.steps import HIST_TUPLES, SPLIT_HISTOGRAMS
from FLAF.steps import config_places, filling, hist_tuples
from FLAF.steps.filling import FillItem, Group, axis_of
from FLAF.steps.planning.plan import Plan, per_plan

# The start of the file names of the first group.
_FIRST = "hists"
#: Starts the name of a file that holds a single variable.
ONE_VARIABLE = "only_"
_TUPLES_PER_UNIT = 8


class _MergedGroup(NamedTuple):
    """A group that a merged file was made from, with a fingerprint for each of its datasets."""

    stem: str
    group: Group
    fingerprints: set[str]


def origins_of(splits: Iterable[Unit]) -> list[dict[str, Any]]:
    """Describe the groups that split files belong to, as `origins` for a merged file's receipt."""
    found: dict[tuple[str, int], dict[str, Any]] = {}
    for unit in splits:
        stem, _, chunk = unit.id.key.rpartition("_")
        if chunk == "0" and unit.recipe and isinstance(unit.recipe.settings, FillSettings):
            group = unit.recipe.settings.variables
            if (stem, id(group)) not in found:
                variables = {name: asdict(axis) for name, axis in group.items()}
                found[stem, id(group)] = {"stem": stem, "variables": variables, "fingerprints": []}
            found[stem, id(group)]["fingerprints"].append(unit.fingerprint)
    return list(found.values())


class FillGroups:
    """One dataset's groups of variables, and the units that fill them.

    Args:
        listed: The configured variables. Those that no current group has are filled together.
        mergers: Gives the units that use up a variable's split files.
    """

    def __init__(
        self,
        plan: Plan,
        era: str,
        dataset: Dataset,
        listed: tuple[str, ...],
        mergers: Callable[[str], list[Unit]],
    ) -> None:
        self._plan, self._era, self._dataset, self._listed = plan, era, dataset, listed
        self._mergers = mergers
        self._folder = plan.folder(SPLIT_HISTOGRAMS, era, dataset.name)
        #: By the stem of its file names: each current or new group, and its units.
        self._groups: dict[str, Group] = {}
        self._units: dict[str, list[Unit]] = {}
        #: The stem of the group that each variable is taken from.
        self._stems: dict[str, str] = {}
        self._searched: set[str] = set()
        self._fingerprints: dict[tuple[str, int], set[str | None]] = {}

        # The group found for a later variable may also hold an earlier one, so look again.
        missing = [name for name in listed if not self._find(name)]
        if unfilled := self._group(name for name in missing if not self._assign(name)):
            in_use = _FIRST in self._stems.values()
            self._add_group(_stem_of(unfilled) if in_use else _FIRST, unfilled)

    def units(self, variable: str) -> list[Unit]:
        """Return the units that fill a variable. One that is not listed is filled on its own."""
        if variable not in self._stems and not self._find(variable):
            group = self._group([variable])
            self._add_group(_stem_of(group), group)
        stem = self._stems[variable]
        if stem not in self._units:
            self._units[stem] = self._planned(stem, self._groups[stem])
            self._plan.records.accepted.apply(self._units[stem])
        return self._units[stem]

    def _planned(self, stem: str, group: Group) -> list[Unit]:
        """Return the units that fill a group, in files whose names start with `stem`."""
        plan, era, dataset = self._plan, self._era, self._dataset

        def in_use() -> list[str]:
            # A group on storage may also have variables that were dropped or rebinned since.
            return [name for name, own in self._stems.items() if own == stem]

        def consumers() -> list[Unit]:
            return [unit for name in in_use() for unit in self._mergers(name)]

        def item(_: Unit) -> FillItem:
            names = tuple(name for name in in_use() if name != filling.EVENT_COUNT)
            return FillItem(dataset.is_data, config_places.of_histograms(plan, era, names))

        recipe = filling.fill_recipe(plan, era, dataset, group)
        tuples = plan.units(HIST_TUPLES, era, dataset.name)
        # The cost per event, scaled to 1 for 20 variables. Weights and cuts count as 4 variables.
        work = (4 + len(group)) / 24
        units = []
        for index, first in enumerate(range(0, len(tuples), _TUPLES_PER_UNIT)):
            chunk = tuples[first : first + _TUPLES_PER_UNIT]
            outputs = (self._folder.join(f"{stem}_{index}.npz"),)
            units.append(
                Unit(
                    UnitId(SPLIT_HISTOGRAMS, era, dataset.name, f"{stem}_{index}"),
                    recipe,
                    outputs,
                    [file for hist_tuple in chunk for file in hist_tuples.files_of(hist_tuple)],
                    item=Deferred(item),
                    size=work * sum(unit.size for unit in chunk),
                    intermediates=outputs,
                    # A merger for --dataset or --process must not delete split files that the
                    # full merger needs.
                    consumers=None if plan.selection else consumers,
                )
            )
        return units

    def _group(self, variables: Iterable[str]) -> Group:
        return _configured(self._plan, self._era, frozenset(variables))

    def _add_group(self, stem: str, group: Group) -> None:
        self._groups[stem] = group
        self._stems |= dict.fromkeys(group, stem)

    def _assign(self, variable: str) -> bool:
        """Assign a variable to a known group that has it as it is configured now, if any."""
        axis = axis_of(self._plan, self._era, variable)
        for stem, group in self._groups.items():
            if group.get(variable) == axis:
                self._stems[variable] = stem
                return True
        return False

    def _find(self, variable: str) -> bool:
        """Assign a variable to a current group, by the receipts of split or merged files."""
        for stem, receipts in self._receipts.items():
            if self._assign(variable):
                return True
            if stem not in self._searched and stem not in self._groups:
                self._searched.add(stem)
                if group := self._stored(stem, receipts):
                    self._groups[stem] = group
        if self._assign(variable):
            return True
        plan, era = self._plan, self._era
        axis = axis_of(plan, era, variable)
        for stem, group, fingerprints in _merged_groups(plan, era, variable, self._listed):
            is_free = stem not in self._groups and group.get(variable) == axis
            if is_free and self._is_current(stem, group, fingerprints):
                self._groups[stem] = group
        return self._assign(variable)

    def _is_current(self, stem: str, group: Group, stored: Collection[str]) -> bool:
        """Tell whether any unit that would now fill the group has a fingerprint in `stored`."""
        if (stem, id(group)) not in self._fingerprints:
            units, accepted = self._planned(stem, group), self._plan.records.accepted
            own = {one for unit in units for one in (unit.fingerprint, accepted.kept(unit))}
            self._fingerprints[stem, id(group)] = own
        return not self._fingerprints[stem, id(group)].isdisjoint(stored)

    @cached_property
    def _receipts(self) -> dict[str, list[ReceiptName]]:
        """The receipts in the dataset's folder, by stem, with those of the first group first."""
        plan, era, listings = self._plan, self._era, self._plan.records.listings
        folders = (plan.folder(SPLIT_HISTOGRAMS, era, one.name) for one in plan.datasets(era))
        plan.once(("split folders", era), lambda: listings.prefetch(folders))
        found: dict[str, list[ReceiptName]] = {}
        own = listings.folder(self._folder)
        for file, receipts in sorted(own.receipts.items()):
            found.setdefault(file.rpartition("_")[0], []).extend(receipts)
        return dict(sorted(found.items()))

    def _stored(self, stem: str, receipts: list[ReceiptName]) -> Group:
        """Return the variables in the files of a stem, or none if all these files are stale."""
        stored = {receipt.fingerprint for receipt in receipts}
        # Most datasets have the same groups, so few receipts need to be opened.
        first = [self._group(self._listed)] if stem == _FIRST and self._listed else []
        known: list[Group] = self._plan.once(("groups", self._era, stem), lambda: first)
        if found := next((one for one in known if self._is_current(stem, one, stored)), None):
            return found
        if (receipt := _receipt_at(self._folder.join(str(receipts[0])))) is None:
            return {}
        if "variables" in receipt.facts:
            group = _group_from_receipt(self._plan, receipt.facts["variables"])
        else:
            guesses = _groups_of_0_1(self._plan, self._era, self._listed)
            group = guesses.get(receipt.parts["setting variables"], {})
        if not group or group in known:
            return {}
        known.append(group)
        return group if self._is_current(stem, group, stored) else {}


@per_plan
def _merged_groups(
    plan: Plan, era: str, variable: str, listed: tuple[str, ...]
) -> list[_MergedGroup]:
    """Return the groups that a variable's merged file was made from."""
    listings, store = plan.records.listings, plan.store(era)
    folders = (filling.merged_file(store, era, name).folder for name in listed)
    plan.once(("merged folders", era), lambda: listings.prefetch(folders))
    file = filling.merged_file(store, era, variable)
    names = listings.folder(file.folder).receipts.get(file.name, [])
    receipts = filter(None, (_receipt_at(file.folder.join(str(name))) for name in names))
    return [
        _MergedGroup(
            one["stem"], _group_from_receipt(plan, one["variables"]), set(one["fingerprints"])
        )
        for receipt in receipts
        for one in receipt.facts.get("origins", ())
    ]


@per_plan
def _configured(plan: Plan, era: str, variables: frozenset[str]) -> Group:
    """Return these variables with their present binning. All datasets get the same object."""
    return {name: axis_of(plan, era, name) for name in sorted(variables)}


def _group_from_receipt(plan: Plan, stored: dict[str, Any]) -> Group:
    """Rebuild a group from the `variables` in a receipt. Equal groups share one object."""
    return plan.once(
        ("stored group", digest(stored)),
        lambda: {name: Axis.from_dict(stored[name]) for name in sorted(stored)},
    )


@per_plan
def _groups_of_0_1(plan: Plan, era: str, listed: tuple[str, ...]) -> dict[str, Group]:
    """Guess the groups of release 0.1, which stored only a digest of their variables.

    The guesses, keyed by digest, are the listed variables without the last few, or without any one.
    """
    cuts = range(len(listed))
    earlier = [listed[:at] for at in cuts] + [listed[:at] + listed[at + 1 :] for at in cuts]
    groups = (_configured(plan, era, frozenset(names)) for names in earlier)
    return {digest(group): group for group in groups}


def _receipt_at(place: Place) -> Receipt | None:
    """Read a receipt. Return None if it is damaged, or a running job has just removed it."""
    try:
        return read_receipt(place)
    except FormatError:
        return None
    except StorageError:
        if size_of(place) is not None:
            raise
        return None


def _stem_of(group: Group) -> str:
    return ONE_VARIABLE + min(group) if len(group) == 1 else f"{_FIRST}_{digest(group)[:8]}"
