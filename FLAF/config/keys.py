"""The top-level keys of global.yaml that belong to FLAF. Any other is the analyst's own."""

from pkgutil import resolve_name
from types import GenericAlias
from typing import Any, Literal

from FLAF.registry.backends import SITES
from FLAF.registry.steps import STEPS

Texts = tuple[str, ...]

#: Each setting's type and default.
SETTINGS: dict[str, tuple[Any, Any]] = {
    "phys_model": (str, None),
    "luminosity": (float, None),
    "energy": (float, None),
    "lumiFile": (str, None),
    "MET_flags": (Texts, ()),
    "crossSectionsFile": (Texts, ()),
    "nano_version": (str, None),
    "nanoAODVersions": (dict[Literal["data", "mc"], str], {}),
    "treeName": (str, "Events"),
    "nEventsPerFile": (int | dict[Literal["data", "signals", "backgrounds"], int], {}),
    "anaTupleDef": (str, None),
    "histTupleDef": (str, None),
    "variables": (Texts, ()),
    "compute_unc_variations": (bool, True),
    "compute_unc_histograms": (bool, True),
    "remove_merged_inputs": (bool, False),
    "signal_plot_scale": (float | Literal["bkg"], 1.0),
    "reuse_mc_from_era": (str, None),
    "genWeight_sign_only": (bool, False),
    "max_dropped_fraction": (float, 0.05),
    "chunk_events": (int, None),
    "overflow": (Literal["fold", "drop"], "fold"),
    "simulated_toys": (bool, False),
    "own_keys": (Texts, ()),
    "fs_default": (Texts, ("output",)),
    "fs_nanoAOD": (Texts, ()),
    "fs_anaTuple": (Texts, ()),
    "fs_anaCacheTuple": (Texts, ()),
    "fs_HistTuple": (Texts, ()),
    "fs_plots": (Texts, ()),
}

CATEGORY_KEYS = ("categories", "category_definition", "custom_regions")

#: The schema of each section, in the notation of `Step.sections`. `EraConfig.section` reads them.
SECTIONS = {
    "anaTuple_scheduling": "FLAF.steps.planning.scheduling:Scheduling",
    "bundles": "FLAF.engine.bundles.flavours:Flavour{}",
    "driver": "FLAF.steps.planning.scheduling:DriverSettings",
    **SITES,
    **{key: schema for step in STEPS.values() for key, schema in step.sections.items()},
}

FRAMEWORK_KEYS = (*SETTINGS, *CATEGORY_KEYS, *SECTIONS)

#: CMS FLAF acts on these. Here they are the analyst's own, and each run says what to do instead.
CMS_FLAF_KEYS = {
    "corrections": "Apply corrections in the producer",
    "triggerFile": "Select triggers in the producer",
    "channelSelection": "Make each channel a category or a region",
}


def section_schema(key: str) -> Any:
    """Imports and returns the type that the section `key` of global.yaml is read as."""
    entry = resolve_name(SECTIONS[key].removesuffix("{}"))
    return GenericAlias(dict, (str, entry)) if SECTIONS[key].endswith("{}") else entry
