"""Reads the global settings, and tells the analyst's own keys from misspelt FLAF keys."""

import math
from typing import Any, get_type_hints

from FLAF.config.keys import CMS_FLAF_KEYS, FRAMEWORK_KEYS, SETTINGS
from FLAF.config.layers import LayeredEntries
from FLAF.config.records import OUTPUT_STORES, Note, Settings
from FLAF.config.validation import convert, misspelling_of
from FLAF.errors import suggest


def own_keys(layers: LayeredEntries) -> dict[str, Any]:
    return {key: value for key, value in layers.values.items() if key not in FRAMEWORK_KEYS}


def read_settings(layers: LayeredEntries) -> Settings:
    """Return the checked settings. A key with nothing after it has its default."""
    types = get_type_hints(Settings)
    given: dict[str, Any] = {
        name: convert(layers.values[key], types[name], layers.place(key))
        for key, name in SETTINGS.items()
        if layers.values.get(key) is not None
    }
    settings = Settings(**given)
    _refuse_misspelt(layers, settings.declared_keys)
    _check_values(settings, layers)
    given |= {name: settings.fs_default for name in OUTPUT_STORES if not given.get(name)}
    given["variables"] = tuple(dict.fromkeys(settings.variables))
    return Settings(**given)


def _refuse_misspelt(layers: LayeredEntries, declared: tuple[str, ...]) -> None:
    for key in own_keys(layers):
        if key in declared or key == layers.values.get("custom_regions"):
            continue
        if meant := misspelling_of(key, FRAMEWORK_KEYS):
            raise layers.place(key).error(
                f"unknown key. Did you mean {meant!r}? If it is your own, add 'own_keys: [{key}]'."
            )


def _check_values(settings: Settings, layers: LayeredEntries) -> None:
    given = {key: getattr(settings, name) for key, name in SETTINGS.items()}
    for key in ("luminosity", "energy", "chunk_events", "signal_plot_scale", "nEventsPerFile"):
        for value in given[key].values() if isinstance(given[key], dict) else [given[key]]:
            if isinstance(value, int | float) and not 0 < value < math.inf:
                raise layers.place(key).error(f"expected a positive number, found {value}.")
    if not 0 <= given["max_dropped_fraction"] < 1:
        raise layers.place("max_dropped_fraction").error("expected at least 0 and less than 1.")
    if given["energy"] is not None and given["energy"] > 500:
        raise layers.place("energy").error(f"expected TeV, found {given['energy']:g}.")
    for key in given:
        if key.startswith("fs_") and not all(mirror.strip() for mirror in given[key]):
            raise layers.place(key).error("expected a path or a URL, found empty text.")
    if not given["fs_default"]:
        raise layers.place("fs_default").error("expected a path or a URL, found an empty list.")
    for name in given["variables"]:
        layers.place("variables").name("variable", name)


def settings_notes(layers: LayeredEntries, settings: Settings) -> list[Note]:
    notes = []
    for key in own_keys(layers):
        if key in settings.declared_keys:
            continue
        if key in CMS_FLAF_KEYS:
            text = f"FLAF does not act on it. {CMS_FLAF_KEYS[key]}, and list it in own_keys."
            notes.append(layers.place(key).note(text, important=True))
        elif key.startswith("fs_"):
            near = suggest(key, (name for name in SETTINGS if name.startswith("fs_")))
            notes.append(layers.place(key).note(f"FLAF stores nothing there.{near}", True))
    if settings.nano_version is not None and len(settings.nano_versions) == 2:
        notes.append(layers.place("nano_version").note("no effect: nanoAODVersions replaces it."))
    asked = layers.values.get("compute_unc_histograms") is not None
    if asked and settings.compute_unc_histograms and not settings.compute_unc_variations:
        text = "compute_unc_variations is false, so the tuples hold no shifts to fill."
        notes.append(layers.place("compute_unc_histograms").note(text, important=True))
    return notes
