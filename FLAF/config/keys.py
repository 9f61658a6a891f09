"""The top-level keys of global.yaml that belong to FLAF. Any other is the analyst's own."""

from dataclasses import fields
from pkgutil import resolve_name
from types import GenericAlias
from typing import Any

from FLAF.config.records import Settings
from FLAF.registry.backends import SITES
from FLAF.registry.steps import STEPS

#: The field of `Settings` that each key is read into.
SETTINGS = {getattr(one.type, "__metadata__", [one.name])[0]: one.name for one in fields(Settings)}

CATEGORY_KEYS = ("categories", "category_definition", "custom_regions")

#: The type of each section as "module:Class". A final "{}" means a mapping of such entries.
SECTIONS = {
    "anaTuple_scheduling": "FLAF.steps.planning.scheduling:Scheduling",
    "bundles": "FLAF.engine.bundles.flavours:Flavour{}",
    "driver": "FLAF.steps.planning.scheduling:DriverSettings",
    **SITES,
    **{key: schema for step in STEPS.values() for key, schema in step.sections.items()},
}

FRAMEWORK_KEYS = (*SETTINGS, *CATEGORY_KEYS, *SECTIONS)

#: Keys that CMS FLAF acts on and this FLAF ignores, each with the advice that a run prints.
CMS_FLAF_KEYS = {
    "corrections": "Apply corrections in the producer",
    "triggerFile": "Select triggers in the producer",
    "channelSelection": "Make each channel a category or a region",
}


def section_schema(key: str) -> Any:
    entry = resolve_name(SECTIONS[key].removesuffix("{}"))
    return GenericAlias(dict, (str, entry)) if SECTIONS[key].endswith("{}") else entry
