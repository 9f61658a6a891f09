"""Reads `from_data` of data-driven backgrounds, and refuses unusable control regions."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import inf
from typing import Any

from FLAF.composition import DataDriven, EventFactor, Extrapolation, TransferRatio, overlap_fault
from FLAF.config.categories import Category
from FLAF.config.cuts import read_expression
from FLAF.config.processes import FromDataEntry, ProcessDefinition, Transfer
from FLAF.config.records import Note, Process
from FLAF.config.validation import ConfigPlace
from FLAF.errors import suggest
from FLAF.expressions.overlap import condition_of, is_within
from FLAF.expressions.syntax import parse

_OTHER = "other"


@dataclass(frozen=True)
class Estimates:
    """Resolves the data-driven backgrounds of one era."""

    era: str
    processes: Mapping[str, Process]
    categories: Mapping[str, Category]
    #: The global settings, for placeholders.
    values: Mapping[str, Any]

    def resolve(
        self, written: Mapping[str, ProcessDefinition], variations: bool
    ) -> dict[str, DataDriven]:
        """Return the data-driven backgrounds by name. `variations` adds their systematics."""
        entries = {name: entry for name, one in written.items() if (entry := one.entry.from_data)}
        found = {name: self._estimate(written[name], entries[name], variations) for name in entries}
        for name, one in found.items():
            used = set(_measured_in(one))
            for other in found if entries[name].subtract is None else ():
                if other != name and (both := used & found[other].extrapolations.keys()):
                    raise (written[name].place / "from_data").error(
                        f"it is measured in {min(both)}, where {other} is estimated too. Only "
                        f"simulation is subtracted, so {name} would include {other}. If that is "
                        "meant, list the processes to subtract under `subtract`."
                    )
        return found

    def notes(self, estimate: DataDriven, place: ConfigPlace) -> list[Note]:
        """Warn of categories without this background that contain, or lie within, one with it."""
        cuts = {name: parse(category.cut) for name, category in self.categories.items()}
        predicted = [cuts[name] for name in estimate.extrapolations]
        used = {*_measured_in(estimate), *estimate.extrapolations}
        lacking = [
            name
            for name, cut in cuts.items()
            if name not in used
            if any(is_within(cut, other) or is_within(other, cut) for other in predicted)
        ]
        text = (
            f"it is zero in {', '.join(lacking[:5])}{' and others' * (len(lacking) > 5)}, though "
            "those categories share events with one in which it is estimated. Add them to regions."
        )
        return [(place / "from_data").note(text, important=True)] if lacking else []

    def _estimate(
        self, process: ProcessDefinition, entry: FromDataEntry, variations: bool
    ) -> DataDriven:
        place, systematics = process.place / "from_data", process.entry.systematics
        data = self._with_datasets("data")
        if not data:
            raise place.error(f"the model has no data in {self.era} to estimate it from.")
        simulated = [*self._with_datasets("background"), *self._with_datasets("signal")]
        for other in entry.subtract or ():
            if other not in self.processes or other in data or self.processes[other].from_data:
                raise (place / "subtract").error(
                    f"{other!r} is no simulated process of the model.{suggest(other, simulated)}"
                )
        subtracted = self._with_datasets("background")
        if entry.subtract is not None:
            subtracted = tuple(one for one in simulated if one in entry.subtract)
        extrapolations = self._extrapolations(process.name, entry, place)
        if entry.weight is None:
            if systematics:
                raise (process.place / "systematics").error(
                    "they vary from_data.weight, which is not set. For an uncertainty of the "
                    "normalisation, add an lnN under statistics in global.yaml."
                )
            return DataDriven(data, subtracted, extrapolations)
        weight = read_expression(entry.weight, self.values, place / "weight").text

        def side(systematic: str, key: str) -> str:
            text = getattr(systematics[systematic], key)
            where = process.place / "systematics" / systematic / key
            return weight if text is None else read_expression(text, self.values, where).text

        varied = systematics if variations else {}
        measured = {one.measured_in for one in extrapolations.values()}
        factor = EventFactor(
            weight,
            tuple(category for category in self.categories if category in measured),
            {key: (side(key, "up"), side(key, "down")) for key in varied},
        )
        symmetries = {key: one.symmetry for key, one in varied.items() if one.symmetry}
        return DataDriven(data, subtracted, extrapolations, factor, symmetries)

    def _with_datasets(self, kind: str) -> tuple[str, ...]:
        return tuple(n for n, one in self.processes.items() if one.kind == kind and one.datasets)

    def _extrapolations(
        self, name: str, entry: FromDataEntry, place: ConfigPlace
    ) -> dict[str, Extrapolation]:
        found: dict[str, Extrapolation] = {}
        by_label = entry.transfer if isinstance(entry.transfer, dict) else {_OTHER: entry.transfer}
        for target, source in entry.regions.items():
            for predicted in self._named(target, place / "regions"):
                if predicted in found:
                    raise (place / "regions").error(f"{predicted} is predicted twice.")
                labels = (*self.categories[predicted].labels, _OTHER)
                if (label := next((one for one in labels if one in by_label), None)) is None:
                    raise (place / "transfer").error(
                        f"it has no entry for {predicted}. Add one, or `{_OTHER}` for the rest."
                    )
                found[predicted] = Extrapolation(
                    self._counterpart(predicted, source, place / "regions"),
                    self._transfer(name, predicted, by_label[label], place / "transfer"),
                )
                for category in found[predicted].categories:
                    if _surely_overlap(*(self.categories[c].cut for c in (predicted, category))):
                        raise place.error(overlap_fault(predicted, category))
        known = {label for one in found for label in self.categories[one].labels}
        for label in sorted(by_label.keys() - known - {_OTHER}):
            raise (place / "transfer" / label).error(
                f"no category or region of this name is predicted.{suggest(label, known)}"
            )
        return found

    def _transfer(
        self, name: str, predicted: str, written: Transfer, place: ConfigPlace
    ) -> float | TransferRatio:
        if not isinstance(written, tuple):
            if not 0 <= written < inf:
                raise place.error(f"expected a factor that is not negative, found {written:g}.")
            return written
        above, below = (self._counterpart(predicted, region, place) for region in written)
        if above == below:
            raise place.error(f"it divides {above} by itself.")
        # Categories that share a ratio share its error, and each era measures its own.
        return TransferRatio(above, below, f"{name}_transfer_{above}_{self.era}")

    def _named(self, name: str, place: ConfigPlace) -> list[str]:
        """Return the category of this name, or all categories of the region of this name."""
        if name in self.categories:
            return [name]
        found = [full for full, one in self.categories.items() if one.labels[2:] == (name,)]
        if not found:
            regions = (region for one in self.categories.values() for region in one.labels[2:])
            known = list(dict.fromkeys([*regions, *self.categories]))
            near = suggest(name, known) or f" There are: {', '.join(known[:8])}."
            raise place.error(f"no region or category in use is named {name!r}.{near}")
        return found

    def _counterpart(self, predicted: str, name: str, place: ConfigPlace) -> str:
        """Return `name` if it is a category. For a region, return `predicted` in that region."""
        found = self._named(name, place)
        return name if found == [name] else f"{name}_{self.categories[predicted].labels[1]}"


def refuse_blinded(estimate: DataDriven, blinded: Collection[str], place: ConfigPlace) -> None:
    """Raise ConfigError if an estimate would show data of one of the `blinded` categories."""
    for category in _measured_in(estimate):
        if category in blinded:
            raise (place / "from_data").error(
                f"it is measured in {category}, which may hold blinded events, and would show "
                "them. In plot/histograms.yaml, blind only the signal region, as in "
                "`blind: { SR: [ 120, 130 ] }`, and write the regions so that their cuts "
                "exclude each other, as in `SS: is_SS && !is_OS`."
            )


def _measured_in(estimate: DataDriven) -> list[str]:
    return [category for one in estimate.extrapolations.values() for category in one.categories]


def _surely_overlap(first: str, second: str) -> bool:
    """Tell whether the text of two cuts shows that they overlap. The merger checks other cases."""
    cuts = parse(first), parse(second)
    one, other = map(condition_of, cuts)
    terms = [{term for term, _ in condition.comparisons()} for condition in (one, other)]
    same_terms = terms[0] == terms[1] and (one & other).can_hold()
    return same_terms or is_within(*cuts) or is_within(*reversed(cuts))
