"""The chosen physics model in one era: its processes, and the datasets under them."""

from dataclasses import dataclass
from pathlib import Path

from FLAF.config.analysis import known_eras
from FLAF.config.layers import LayeredEntries, read_globals, read_layers, refuse_empty_globals
from FLAF.config.model_builder import EraEntries, ModelBuilder, PhysicsModel
from FLAF.config.processes import ProcessDefinitions
from FLAF.config.records import KINDS, Note, Overrides, Settings
from FLAF.config.settings import read_settings
from FLAF.config.validation import validate
from FLAF.errors import suggest


@dataclass(frozen=True)
class _ModelEntry:
    name: str | None = None
    backgrounds: tuple[str, ...] = ()
    signals: tuple[str, ...] = ()
    data: tuple[str, ...] = ()


def chosen_model(
    root: Path, era: str, layers: LayeredEntries, name: str
) -> tuple[str, LayeredEntries]:
    """Return the chosen model's name, and all models. `name` may be "" if there is only one."""
    models = read_layers(root, era, "phys_models.yaml", defer=True)
    if not name and len(models.values) == 1:
        return next(iter(models.values)), models
    if name not in models.values:
        refuse_empty_globals(layers, "phys_model")
        problem = f"there is no model {name!r}" if name else "it must name a model"
        known = f" It has: {', '.join(models.values) or 'none'}."
        raise layers.place("phys_model").error(
            f"{problem} in {models.default_file}.{suggest(name, models.values) or known}"
        )
    return name, models


def resolve_model(
    root: Path,
    era: str,
    layers: LayeredEntries,
    settings: Settings,
    models: LayeredEntries,
    overrides: Overrides,
) -> PhysicsModel:
    """Return the processes and datasets that the chosen model has in an era."""
    place = models.place(settings.phys_model)
    entry = validate(models.entry(settings.phys_model), _ModelEntry, place)
    processes = read_layers(root, era, "processes.yaml", defer=True)
    datasets = read_layers(root, era, "datasets.yaml", defer=True)
    own = simulation = EraEntries(
        ProcessDefinitions(processes, datasets.values), datasets, settings
    )
    if settings.reuse_mc_from_era:
        simulation = _with_reused(root, era, layers, settings, processes, datasets, overrides)
    entries = {kind: own if kind == "data" else simulation for kind in KINDS.values()}
    builder = ModelBuilder(root, layers.values, entries)
    model = builder.model
    for key, kind in KINDS.items():
        for name in dict.fromkeys(getattr(entry, key)):
            found = entries[kind].processes.find(name, place / key)
            if not found:
                model.notes.append((place / key).note(f"{name} has no point in {era}.", True))
            for definition in found:
                builder.add(definition, kind, place / key)
    model.notes += [*own.processes.notes, *simulation.processes.notes]
    faults = (*processes.faults.values(), *datasets.faults.values(), *models.faults.values())
    model.notes += [Note(f"{fault} The model does not use this entry.") for fault in faults]
    if entry.name is not None:
        model.notes.append((place / "name").note("no effect: a model goes by its key."))
    if mini := [name for name, dataset in model.datasets.items() if "miniAOD" in dataset.metadata]:
        text = f"kept as metadata ({len(mini)} dataset(s) have it): FLAF reads only NanoAOD."
        model.notes.append((model.places[mini[0]] / "miniAOD").note(text))
    if not model.datasets:
        raise place.error(f"the model has no dataset in {era}.")
    return model


def _with_reused(
    root: Path,
    era: str,
    layers: LayeredEntries,
    settings: Settings,
    processes: LayeredEntries,
    datasets: LayeredEntries,
    overrides: Overrides,
) -> EraEntries:
    """Return the era's entries, completed from the era that `reuse_mc_from_era` names.

    The other era's entries override those common to all eras, and this era's own override both.
    """
    other, place = settings.reuse_mc_from_era or "", layers.place("reuse_mc_from_era")
    others = [name for name in known_eras(root) if name != era]
    if other not in others:
        raise place.error(f"{other!r} is not another era.{suggest(other, others)}")
    its_layers = read_globals(root, other, overrides)
    if (further := its_layers.values.get("reuse_mc_from_era")) not in (None, "", other):
        raise place.error(f"{other} itself reuses {further}. Name the era that has the samples.")

    def overlaid(own: LayeredEntries, name: str) -> LayeredEntries:
        merged = read_layers(root, other, name, defer=True)
        kept = [
            key for key in own.values if key not in merged.values or _is_of(own.files[key], era)
        ]
        for key in kept:
            merged.values[key], merged.files[key] = own.values[key], own.files[key]
            merged.faults.pop(key, None)
        merged.faults.update({key: own.faults[key] for key in kept if key in own.faults})
        return merged

    both = overlaid(datasets, "datasets.yaml")
    return EraEntries(
        ProcessDefinitions(overlaid(processes, "processes.yaml"), both.values),
        both,
        settings,
        frozenset(name for name, file in both.files.items() if not _is_of(file, era)),
        read_settings(its_layers),
    )


def _is_of(file: str, era: str) -> bool:
    return Path(file).parent.name == era
