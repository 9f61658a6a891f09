"""Adds processes to a model one by one, and refuses events that would count twice."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from FLAF.composition import Alternative, Subsample
from FLAF.config.datasets import DeclaredDataset, read_dataset
from FLAF.config.extensions import INDEPENDENT, JoinedDatasets, join_extensions, sample_name
from FLAF.config.layers import LayeredEntries
from FLAF.config.processes import ProcessDefinition, ProcessDefinitions
from FLAF.config.records import Dataset, Kind, Note, Process, Settings, Stitching
from FLAF.config.subsamples import ProcessContents, SubsampleCollector, with_subsamples
from FLAF.config.validation import ConfigPlace
from FLAF.errors import suggest


@dataclass
class PhysicsModel:
    """The processes of the chosen model in one era, and their datasets."""

    processes: dict[str, Process] = field(default_factory=dict)
    datasets: dict[str, Dataset] = field(default_factory=dict)
    #: Where each dataset is declared.
    places: dict[str, ConfigPlace] = field(default_factory=dict)
    #: The subsamples under each process, sub-process and meta-process in use.
    members: dict[str, list[Subsample]] = field(default_factory=dict)
    #: By dataset, then by selection, the process that takes those events. "" selects all.
    owners: dict[str, dict[str, str]] = field(default_factory=dict)
    #: The error to raise for each dataset whose cross section might count twice.
    weighting_faults: dict[str, str] = field(default_factory=dict)
    #: The processes that have `from_data`, by name.
    from_data: dict[str, ProcessDefinition] = field(default_factory=dict)
    #: Each `selection` as it is written, by its place.
    selections: dict[ConfigPlace, str | bool] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)


@dataclass(frozen=True)
class EraEntries:
    """The entries of processes.yaml and datasets.yaml for an era's data, or for its simulation."""

    processes: ProcessDefinitions
    datasets: LayeredEntries
    settings: Settings
    #: Under `reuse_mc_from_era`: the datasets of the other era, and its settings.
    reused: frozenset[str] = frozenset()
    reused_settings: Settings | None = None


class ModelBuilder:
    """Holds the model that is being built. `values` are the global settings, for placeholders."""

    def __init__(
        self, root: Path, values: Mapping[str, Any], entries: Mapping[Kind, EraEntries]
    ) -> None:
        self.model = PhysicsModel()
        self._root, self._values, self._entries = root, values, entries
        self._declared: dict[str, DeclaredDataset] = {}
        #: By dataset, its extensions and stitching. All processes that share it must agree.
        self._weighted_as: dict[str, object] = {}
        self._sources: dict[str, str] = {}  # the simulated dataset of each DAS name
        self._samples: dict[str, DeclaredDataset] = {}  # by name without the mark of an extension

    def add(self, definition: ProcessDefinition, kind: Kind, used_at: ConfigPlace) -> None:
        """Add a process of this kind, which the model lists at `used_at`."""
        name, place, model = definition.name, definition.place, self.model
        if place.name("process", name) in model.processes:
            raise used_at.error(f"the process {name!r} is in the model twice.")
        collector = SubsampleCollector(self._root, self._values, self._entries[kind].processes)
        contents = collector.collect(definition)
        _check_kind(definition, kind, contents, collector.stitchings)
        model.notes += collector.notes
        for visited, _ in collector.visited.values():
            model.members |= {n: [] for n in visited.names if n not in model.members}
            if visited.entry.selection is not None:
                model.selections[visited.place / "selection"] = visited.entry.selection

        declared = {}
        for one, listing in contents.subsamples.items():
            declared[one.dataset] = self._declare(one.dataset, listing.place, name, kind)
            self._claim(one, name, listing.place)
        main_of = self._join(declared, collector.stitchings, place)
        subsamples: dict[Subsample, None] = {}
        for one, listing in contents.subsamples.items():
            joined = replace(one, dataset=main_of[one.dataset])
            subsamples[joined] = None
            for label in listing.under:
                model.members[label].append(joined)
        alternatives = tuple(
            self._alternative(one, where, main_of, name, kind)
            for one, where in contents.alternatives.items()
        )
        if definition.entry.from_data:
            model.from_data[name] = definition
        elif not declared:
            model.notes.append(place.note("it has no dataset, so its histograms are empty.", True))
        model.processes[name] = Process(
            name=name,
            label=definition.label,
            color=definition.color,
            kind=kind,
            subsamples=tuple(subsamples),
            to_plot=definition.entry.to_plot,
            meta_process=definition.meta_process,
            parameters=definition.parameters,
            plotted_by_default=definition.plotted_by_default,
            stitching=tuple(collector.stitchings),
            alternatives=alternatives,
            from_data=name in model.from_data,
        )

    def _alternative(
        self,
        written: Alternative,
        place: ConfigPlace,
        main_of: dict[str, str],
        process: str,
        kind: Kind,
    ) -> Alternative:
        """Add a systematic's alternative samples. `main_of` maps extensions to main datasets."""
        for side in (written.up, written.down):
            declared = {
                one.dataset: self._declare(one.dataset, place, process, kind, is_alternative=True)
                for one in side
            }
            main_of = main_of | self._join(declared, [], place)
            for one in side:
                # Several systematics may use the same alternative events.
                if one.selection not in self.model.owners.get(one.dataset, ()):
                    self._claim(one, process, place)
        return with_subsamples(written, lambda one: replace(one, dataset=main_of[one.dataset]))

    def _claim(self, subsample: Subsample, process: str, place: ConfigPlace) -> None:
        """Assign a subsample to a process. A dataset may recur only with different selections."""
        owners = self.model.owners.setdefault(subsample.dataset, {})
        for selection, owner in owners.items():
            if not (selection and subsample.selection) or selection == subsample.selection:
                where = f"{process} twice" if owner == process else f"both {owner} and {process}"
                raise place.error(
                    f"the dataset {subsample.dataset!r} is in {where}, so its events would count "
                    "twice. Keep it in one process of the model, or give each its own `selection`."
                )
        owners[subsample.selection] = process

    def _declare(
        self,
        name: str,
        used_at: ConfigPlace,
        process: str,
        kind: Kind,
        is_alternative: bool = False,
    ) -> DeclaredDataset:
        entries = self._entries[kind]
        datasets = entries.datasets
        if known := self._declared.get(name):
            if known.dataset.is_alternative != is_alternative:
                raise used_at.error(
                    f"the dataset {name!r} is both a nominal and an alternative sample. For a side "
                    "that equals the nominal, leave it out and write `symmetrize: false`."
                )
            return known
        if used_at.name("dataset", name) not in datasets.values:
            near = suggest(name, datasets.values)
            raise used_at.error(f"there is no dataset {name!r} in {datasets.default_file}.{near}")
        settings, origin = entries.settings, None
        if name in entries.reused and entries.reused_settings:
            settings, origin = entries.reused_settings, settings.reuse_mc_from_era
        place = self.model.places[name] = datasets.place(name)
        read = read_dataset(name, datasets.entry(name), place, process, kind, settings)
        self.model.notes += read.notes
        dataset = replace(read.dataset, reused_from=origin, is_alternative=is_alternative)
        self._declared[name] = replace(read, dataset=dataset)
        return self._declared[name]

    def _join(
        self, declared: dict[str, DeclaredDataset], stitchings: list[Stitching], place: ConfigPlace
    ) -> dict[str, str]:
        """Add datasets to the model, and map each to its main dataset (itself, if no extension)."""
        stitched = {name: group for group in stitchings for name in group.datasets}
        if len(stitched) != sum(len(group.datasets) for group in stitchings):
            names = ", ".join(group.name for group in stitchings)
            raise place.error(f"a dataset is stitched twice, by two of {names}.")
        for name in (name for name in stitched if not declared[name].dataset.has_cross_section):
            raise place.error(f"the embedded sample {name} has no cross section to be stitched by.")
        if any(entry.dataset.is_data for entry in declared.values()):
            joined = JoinedDatasets({name: entry.dataset for name, entry in declared.items()})
        else:
            joined = join_extensions(declared, set(stitched))
            self._refuse_shared_inputs(joined, declared)
        main_of = {
            n: one.name for one in joined.datasets.values() for n in (one.name, *one.extensions)
        }
        for name in declared:
            group = stitched.get(name)
            how = (
                {*joined.datasets[main_of[name]].extensions},
                group and (group.file, {*group.datasets}),
            )
            if self._weighted_as.setdefault(name, how) != how:
                raise place.error(
                    f"the dataset {name!r} has other extensions or another stitching in "
                    f"{declared[name].dataset.process}. Processes that share a dataset need the "
                    "same `datasets` and `processors`."
                )
        self.model.datasets.update(joined.datasets)
        self.model.weighting_faults.update(joined.weighting_faults)
        self.model.notes += joined.notes
        return main_of

    def _refuse_shared_inputs(
        self, joined: JoinedDatasets, declared: dict[str, DeclaredDataset]
    ) -> None:
        for name, entry in declared.items():
            first = self._samples.setdefault(sample_name(name), entry)
            apart = first.dataset.process != entry.dataset.process
            if apart and INDEPENDENT not in (first.extends, entry.extends):
                raise entry.place.error(
                    f"it is the same sample as {first.dataset.name} in {first.dataset.process}, "
                    "so it would count twice. Put both in one process, or add 'extends: none'."
                )
        for name, dataset in joined.datasets.items():
            for das_name in dataset.das_names:
                if (other := self._sources.setdefault(das_name, name)) != name:
                    raise declared[name].place.error(
                        f"{das_name} is also in the dataset {other}, so it would count twice."
                    )


def _check_kind(
    definition: ProcessDefinition,
    kind: Kind,
    contents: ProcessContents,
    stitchings: list[Stitching],
) -> None:
    place = definition.place
    if definition.entry.from_data and kind != "background":
        raise (place / "from_data").error(f"list {definition.name} under the model's backgrounds.")
    if kind != "data":
        return
    if stitchings:
        raise place.error("data cannot be stitched. Remove its processors.")
    if contents.alternatives:
        raise place.error("data has no systematics. Remove them.")
    if any(one.selection for one in contents.subsamples):
        raise place.error("a selection is for simulation. Divide data with categories.")
