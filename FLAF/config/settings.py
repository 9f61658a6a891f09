"""Reads the global settings, and tells the analyst's own keys from misspelt FLAF keys."""

import math
from typing import Any

from FLAF.config.keys import CMS_FLAF_KEYS, FRAMEWORK_KEYS, SETTINGS
from FLAF.config.layers import Layered
from FLAF.config.records import Kind, Note, Settings
from FLAF.config.validation import convert, misspelling_of
from FLAF.errors import suggest

#: The names that phys_models.yaml and nEventsPerFile have for the kinds, in the model's order.
KINDS: dict[str, Kind] = {"backgrounds": "background", "signals": "signal", "data": "data"}


def own_keys(layers: Layered) -> dict[str, Any]:
    return {key: value for key, value in layers.values.items() if key not in FRAMEWORK_KEYS}


def read_settings(layers: Layered) -> Settings:
    given = {
        key: default
        if (value := layers.values.get(key)) is None
        else convert(value, schema, layers.place(key))
        for key, (schema, default) in SETTINGS.items()
    }
    _refuse_misspelt(layers, given["own_keys"])
    if isinstance(given["nEventsPerFile"], int):
        given["nEventsPerFile"] = dict.fromkeys(KINDS, given["nEventsPerFile"])
    _check_values(given, layers)
    waived = (given["lumiFile"] or "").lower() == "none"
    return Settings(
        phys_model=given["phys_model"] or "",
        luminosity=given["luminosity"],
        energy=given["energy"],
        lumi_file=None if waived else given["lumiFile"] or None,
        lumi_file_waived=waived,
        met_flags=given["MET_flags"],
        cross_section_files=given["crossSectionsFile"],
        nano_versions={
            kind: given["nanoAODVersions"].get(
                "data" if kind == "data" else "mc", given["nano_version"]
            )
            for kind in KINDS.values()
        },
        tree_name=given["treeName"],
        events_per_file={KINDS[key]: events for key, events in given["nEventsPerFile"].items()},
        ana_tuple_def=given["anaTupleDef"],
        hist_tuple_def=given["histTupleDef"],
        variables=tuple(dict.fromkeys(given["variables"])),
        compute_unc_variations=given["compute_unc_variations"],
        compute_unc_histograms=given["compute_unc_histograms"],
        remove_merged_inputs=given["remove_merged_inputs"],
        signal_plot_scale=given["signal_plot_scale"],
        reuse_mc_from_era=given["reuse_mc_from_era"],
        gen_weight_sign_only=given["genWeight_sign_only"],
        max_dropped_fraction=given["max_dropped_fraction"],
        chunk_events=given["chunk_events"],
        overflow=given["overflow"],
        simulated_toys=given["simulated_toys"],
        fs_default=given["fs_default"],
        fs_nano_aod=given["fs_nanoAOD"],
        fs_ana_tuple=given["fs_anaTuple"] or given["fs_default"],
        fs_ana_cache_tuple=given["fs_anaCacheTuple"] or given["fs_default"],
        fs_hist_tuple=given["fs_HistTuple"] or given["fs_default"],
        fs_plots=given["fs_plots"] or given["fs_default"],
    )


def _refuse_misspelt(layers: Layered, declared: tuple[str, ...]) -> None:
    for key in own_keys(layers):
        if key in declared or key == layers.values.get("custom_regions"):
            continue
        if meant := misspelling_of(key, FRAMEWORK_KEYS):
            raise layers.place(key).error(
                f"unknown key. Did you mean {meant!r}? If it is your own, add 'own_keys: [{key}]'."
            )


def _check_values(given: dict[str, Any], layers: Layered) -> None:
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


def settings_notes(layers: Layered, settings: Settings) -> list[Note]:
    notes = []
    declared = convert(
        layers.values.get("own_keys") or [], tuple[str, ...], layers.place("own_keys")
    )
    for key in own_keys(layers):
        if key in declared:
            continue
        if key in CMS_FLAF_KEYS:
            text = f"FLAF does not act on it. {CMS_FLAF_KEYS[key]}, and list it in own_keys."
            notes.append(layers.place(key).note(text, important=True))
        elif key.startswith("fs_"):
            near = suggest(key, (name for name in SETTINGS if name.startswith("fs_")))
            notes.append(layers.place(key).note(f"FLAF stores nothing there.{near}", True))
    versions = layers.values.get("nanoAODVersions") or {}
    if layers.values.get("nano_version") is not None and len(versions) == 2:
        notes.append(layers.place("nano_version").note("no effect: nanoAODVersions replaces it."))
    asked = layers.values.get("compute_unc_histograms") is not None
    if asked and settings.compute_unc_histograms and not settings.compute_unc_variations:
        text = "compute_unc_variations is false, so the tuples hold no shifts to fill."
        notes.append(layers.place("compute_unc_histograms").note(text, important=True))
    return notes
