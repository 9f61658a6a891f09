"""The configuration of one era, through which the rest of FLAF reads all settings."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from FLAF.composition import DataDriven
from FLAF.config.analysis import check_name, known_eras
from FLAF.config.binning import Ranges
from FLAF.config.blinding import Blinding
from FLAF.config.categories import Categories
from FLAF.config.cross_sections import CrossSections
from FLAF.config.cuts import read_expression
from FLAF.config.from_data import Estimates, refuse_blinded
from FLAF.config.layers import (
    LayeredEntries,
    read_files,
    read_globals,
    read_layers,
    refuse_empty_globals,
)
from FLAF.config.model import chosen_model, resolve_model
from FLAF.config.model_builder import PhysicsModel
from FLAF.config.processes import with_parameters
from FLAF.config.records import (
    Dataset,
    Note,
    Overrides,
    Process,
    Settings,
    Stitching,
    Systematics,
    Variable,
)
from FLAF.config.settings import own_keys, read_settings, settings_notes
from FLAF.config.stitching import bin_cross_sections
from FLAF.config.systematics import resolve_systematics
from FLAF.config.validation import ConfigPlace, validate
from FLAF.config.variables import Variables
from FLAF.errors import ConfigError, UsageError, suggest

T = TypeVar("T")


def load_era(root: Path, era: str, overrides: Overrides | None = None) -> "EraConfig":
    """Read and validate what making tuples needs: the settings, the model and its datasets."""
    overrides = overrides or Overrides()
    eras = known_eras(root)
    if check_name("era", era) not in eras:
        raise UsageError(
            f"There is no era {era!r}: config/{era}/ has no global.yaml, datasets.yaml or "
            f"processes.yaml.{suggest(era, eras)} The eras are: {', '.join(eras) or 'none yet'}."
        )
    layers = read_globals(root, era, overrides)
    settings = read_settings(layers)
    name, models = chosen_model(root, era, layers, settings.phys_model)
    settings = replace(settings, phys_model=name)
    model = resolve_model(root, era, layers, settings, models, overrides)
    return EraConfig(root, era, layers, settings, model)


def eras_in_use(root: Path, overrides: Overrides | None = None) -> tuple[str, ...]:
    """Return the eras that a command covers if it is given none.

    FLAF/config describes eras for many analyses. Such an era is left out if it has no folder under
    config/ and fails to load. If no era is left, all are returned, so that their errors are shown.
    """

    def is_used(era: str) -> bool:
        try:
            return (root / "config" / era).is_dir() or bool(load_era(root, era, overrides))
        except ConfigError:
            return False

    return tuple(filter(is_used, known_eras(root))) or known_eras(root)


class EraConfig:
    """The settings, processes, datasets and variables of one era.

    What only later steps need is resolved on first use, so that an error in a binning or a cross
    section does not stop tuples from being made.
    """

    def __init__(
        self, root: Path, era: str, layers: LayeredEntries, settings: Settings, model: PhysicsModel
    ) -> None:
        self.root = root
        self.era = era
        self.settings = settings
        #: All global settings as written. `own_keys` are those that FLAF itself does not define.
        self.values: dict[str, Any] = layers.values
        self.own_keys: dict[str, Any] = own_keys(layers)
        #: The model's processes by name, in its order: backgrounds, signals, data.
        self.processes: dict[str, Process] = model.processes
        #: The datasets of those processes by name, in the same order.
        self.datasets: dict[str, Dataset] = model.datasets
        self._layers = layers
        self._model = model

    def existing(self, key: str, file: str) -> str:
        """Return `file`, which the global setting `key` names. Raise if it does not exist."""
        path = self.root / file
        if not os.path.exists(path):
            beside = [Path(file).with_name(other.name) for other in path.parent.glob("*")]
            below = [other.relative_to(self.root) for other in self.root.glob(f"*/*{path.suffix}")]
            near = suggest(file, map(str, beside or below))
            raise self._layers.place(key).error(f"there is no file {file!r}.{near}")
        return file

    def section(self, key: str, schema: type[T]) -> T:
        """Return a top-level section as a dataclass or a dict of them, with defaults if absent."""
        value = self.values.get(key)
        return validate({} if value is None else value, schema, self._layers.place(key))

    @property
    def luminosity(self) -> float:
        """The luminosity in 1/pb. Unlike `settings.luminosity`, it raises if it is not set."""
        if self.settings.luminosity is None:
            raise ConfigError(
                f"config/{self.era}/global.yaml: luminosity is not set, and simulation is scaled "
                "to it. Give it in 1/pb."
            )
        return self.settings.luminosity

    def cross_section(self, dataset: str | Dataset) -> float:
        """Return a simulated dataset's cross section in pb. Stitching uses `bin_cross_sections`."""
        name = dataset if isinstance(dataset, str) else dataset.name
        if name not in self.datasets:
            raise UsageError(
                f"The model has no dataset {name!r} in {self.era}.{suggest(name, self.datasets)}"
            )
        if name in self._model.weighting_faults:
            raise ConfigError(self._model.weighting_faults[name])
        place, text = self._model.places[name] / "crossSection", self.datasets[name].cross_section
        if text is None:
            raise place.error("missing. Simulation needs the name of a cross section, or a number.")
        return self._cross_sections.nonzero(text, place)

    def stitching(self, dataset: str) -> Stitching | None:
        """The stitching that weights this dataset, if any."""
        groups = self.processes[self.datasets[dataset].process].stitching
        return next((group for group in groups if dataset in group.datasets), None)

    def bin_cross_sections(self, stitching: Stitching) -> dict[str, float]:
        """Return the stitching bins' cross sections in pb, checked against totalCrossSection."""
        return bin_cross_sections(self.root, stitching.file, self._cross_sections)

    @cached_property
    def categories(self) -> dict[str, str]:
        """The cut of each category by name. With regions, the names are `<region>_<category>`."""
        return {name: category.cut for name, category in self._categories.by_name.items()}

    def category_labels(self, name: str) -> tuple[str, ...]:
        """Return a category's name and then, if there are regions, its category and region."""
        return self._categories.by_name[name].labels

    def variable(self, name: str, category: str | None = None) -> Variable:
        """Return a variable as `category` shows it.

        Without a category nothing is rebinned, and the blinded ranges of all categories apply.
        """
        if category is not None and category not in self.categories:
            raise UsageError(
                f"{self.era} has no category {category!r}.{suggest(category, self.categories)}"
            )
        return self._variables.get(name, category)

    def fitted_variable(self, written: str, signal: str) -> str:
        """Return an entry of `statistics.channels` with a signal's ${PARAMETER} filled in."""
        parameters = {"PROCESS": signal, **self.processes[signal].parameters}
        return with_parameters(written, parameters, self.place("statistics") / "channels")

    def fitted_as(self, written: str) -> list[str]:
        """Expand an entry of `statistics.channels` into the variables that the signals fit."""
        if "${" not in written:
            return [written]
        signals = [n for n, p in self.processes.items() if p.kind == "signal" and p.datasets]
        chosen = self.values["statistics"].get("signals") or signals
        return [self.fitted_variable(written, name) for name in signals if name in chosen]

    @cached_property
    def fitted_variables(self) -> list[str]:
        """The variables that the card of any signal fits."""
        section = self.values.get("statistics")
        channels = section.get("channels") if isinstance(section, dict) else None
        written = map(str, channels.values()) if isinstance(channels, dict) else ()
        return list(dict.fromkeys(name for one in written for name in self.fitted_as(one)))

    @cached_property
    def blinding(self) -> Blinding:
        """Which categories and variables hide data, given all that histograms.yaml blinds."""
        rules = self._variables.blinding_rules([*self.settings.variables, *self.fitted_variables])
        return Blinding(self.categories, rules)

    def hidden_ranges(self, variable: str, category: str) -> Ranges:
        """Return where a variable hides data: its blinded ranges, and those implied by others."""
        return self.hidden_by_axis(variable, category)[0]

    def hidden_by_axis(self, variable: str, category: str) -> tuple[Ranges, Ranges]:
        """Return the hidden ranges along x and, for a two-dimensional variable, along y."""
        rule = self._variables.blinding_rule(variable)
        if self.variable(variable).y is None:
            return self.blinding.hidden(rule, category), ()
        return self.blinding.hidden_in_map(rule, self._variables.axis_rules(variable), category)

    def place(self, key: str) -> ConfigPlace:
        """Return the file and key at which a global setting is written."""
        return self._layers.place(key)

    @property
    def cut_places(self) -> dict[str, list[ConfigPlace]]:
        """For each column, where the categories and regions in use name it."""
        return self._categories.places

    def expression_place(self, variable: str) -> ConfigPlace | None:
        """Return where a variable's expression is written, or None if it is a plain column."""
        return self._variables.expression_place(variable)

    def selections(self, dataset: str) -> tuple[str, ...]:
        """Return the cuts that divide a dataset among processes, if there are any."""
        return tuple(sorted(filter(None, self._model.owners[dataset])))

    @cached_property
    def estimates(self) -> dict[str, DataDriven]:
        """The data-driven backgrounds by name. Raises if one would reveal blinded data."""
        written = self._model.from_data
        found = self._estimates.resolve(written, self.settings.fills_variations) if written else {}
        for name, estimate in found.items():
            refuse_blinded(estimate, self.blinding.categories, written[name].place)
        return found

    def needed_by(self, process: str) -> list[str]:
        """Return `process` and, if it is data-driven, the processes that it is estimated from."""
        if not self.processes[process].from_data:
            return [process]
        return [process, *self.estimates[process].data, *self.estimates[process].subtracted]

    def datasets_of(self, process: str) -> set[str]:
        """Return all datasets that a process's histograms are made from, alternative ones too."""
        needed = (self.processes[name] for name in self.needed_by(process))
        return {one.dataset for each in needed for one in each.all_subsamples}

    @cached_property
    def process_expressions(self) -> dict[ConfigPlace, str]:
        """The selections and `from_data` weights in processes.yaml, by where they are written."""
        written: dict[ConfigPlace, object] = dict(self._model.selections)
        for one in self._model.from_data.values():
            estimate = one.entry.from_data
            written[one.place / "from_data" / "weight"] = estimate and estimate.weight
            for name, sides in one.entry.systematics.items():
                place = one.place / "systematics" / name
                written |= {place / "up": sides.up, place / "down": sides.down}
        given = {place: text for place, text in written.items() if text is not None}
        return {at: read_expression(text, self.values, at).text for at, text in given.items()}

    @cached_property
    def systematics(self) -> Systematics:
        return self._systematics[0]

    def refuse_empty_globals(self) -> None:
        """Raise if no Producer is named because config/global.yaml is empty."""
        refuse_empty_globals(self._layers, "anaTupleDef")

    def check(self) -> None:
        """Resolve all that the model uses, and raise the first error. It reads no `section`."""
        if any(dataset.has_cross_section for dataset in self.datasets.values()):
            _ = self.luminosity
        self._check_cross_sections()
        _ = self.systematics, self.estimates
        for category in self.categories:
            for name in self.settings.variables:
                self.variable(name, category)

    def notes(self) -> tuple[Note, ...]:
        """List the settings that have no effect. It never raises: `check` reports errors."""
        notes = [*settings_notes(self._layers, self.settings), *self._model.notes]
        for later in (
            self._cross_section_notes,
            lambda: self._systematics[1],
            self._estimate_notes,
            lambda: self._variables.notes(self.settings.variables),
            lambda: [self.place("categories").note(text, True) for text in self.blinding.notes()],
        ):
            try:
                notes += later()
            except ConfigError:
                continue
        return tuple(dict.fromkeys(notes))

    def _estimate_notes(self) -> list[Note]:
        places = {name: one.place for name, one in self._model.from_data.items()}
        each = (self._estimates.notes(one, places[name]) for name, one in self.estimates.items())
        return [note for notes in each for note in notes]

    @cached_property
    def _estimates(self) -> Estimates:
        return Estimates(self.era, self.processes, self._categories.by_name, self.values)

    def _cross_section_notes(self) -> list[Note]:
        self._check_cross_sections()
        places = self._cross_sections.uncertainties
        text = f"'unc' has no effect ({len(places)} in use have it). Add a nuisance in statistics."
        return [place.note(text) for place in places[:1]]

    def _check_cross_sections(self) -> None:
        for dataset in self.datasets.values():
            if not dataset.has_cross_section:
                continue
            if self.stitching(dataset.name) is None or dataset.name in self._model.weighting_faults:
                self.cross_section(dataset)
        for process in self.processes.values():
            for stitching in process.stitching:
                self.bin_cross_sections(stitching)

    @cached_property
    def _cross_sections(self) -> CrossSections:
        files = [self.existing("crossSectionsFile", f) for f in self.settings.cross_section_files]
        shown = " or ".join(files) or "any file, as crossSectionsFile is not set"
        return CrossSections(read_files(self.root, files, shown, defer=True))

    @cached_property
    def _categories(self) -> Categories:
        return Categories(self._layers)

    @cached_property
    def _variables(self) -> Variables:
        entries = read_layers(self.root, self.era, "plot/histograms.yaml", defer=True)
        return Variables(entries, self.values, self._categories)

    @cached_property
    def _systematics(self) -> tuple[Systematics, list[Note]]:
        entries = read_layers(self.root, self.era, "weights.yaml")
        return resolve_systematics(
            entries, self.values, self._model, self.settings.compute_unc_variations
        )
