"""Finds settings that are valid but have no effect."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from FLAF.config.analysis import CONFIG_FOLDERS
from FLAF.config.era import EraConfig
from FLAF.config.keys import CMS_FLAF_KEYS
from FLAF.config.layers import read_layers
from FLAF.engine.usercode.source import parse
from FLAF.errors import FlafError, suggest
from FLAF.steps import plot_options
from FLAF.steps.planning.plan import Plan
from FLAF.steps.trial.running import TrialResult

#: Folders of an analysis that hold none of the analyst's code.
_NOT_CODE = ("FLAF", "data", "output", "soft", "__pycache__")
_DEPTH = 4


def notes(plan: Plan, trials: Sequence[TrialResult]) -> Iterator[tuple[str, str]]:
    """Yield (message, era) for each unused setting. `trials` covers all datasets, or is empty."""
    root = plan.workspace.root
    named = {*_named_in_code(root), *_named_in_config(root)}
    for era in plan.eras:
        config, own = plan.config(era), [trial for trial in trials if trial.sample.era == era]
        texts = [*map(str, config.notes()), *_unread_keys(config, named)]
        with suppress(FlafError):
            texts += _unused_titles(plan, era)
        if own and not any(trial.failure for trial in own):
            with suppress(FlafError):
                texts += _unused_systematics(config, own)
        yield from ((text, era) for text in texts)
    of_config = {str(note) for era in plan.eras for note in plan.config(era).notes()}
    yield from ((text, plan.combined_era) for text in plan.remarks() if text not in of_config)


def _unused_titles(plan: Plan, era: str) -> Iterator[str]:
    config = plan.config(era)
    labels = {label for name in config.categories for label in config.category_labels(name)}
    for name in plot_options.section_of(plan, era).category_titles:
        if name not in labels:
            place = config.place("plots") / "category_titles" / name
            yield f"{place}: no category or region in use has this name.{suggest(name, labels)}"


def _unread_keys(config: EraConfig, named: set[str]) -> Iterator[str]:
    named = named | set(_placeholders(str(config.values)))
    for key in config.own_keys:
        has_own_note = key in CMS_FLAF_KEYS or key.startswith("fs_")
        if key not in named and key != config.values.get("custom_regions") and not has_own_note:
            yield f"{config.place(key)}: no Python file or expression of the analysis names it."


def _named_in_code(root: Path) -> Iterator[str]:
    for folder, subfolders, files in os.walk(root):
        depth = len(Path(folder).relative_to(root).parts)
        is_environment = "pyvenv.cfg" in files or "conda-meta" in subfolders
        subfolders[:] = [
            name
            for name in subfolders
            if depth < _DEPTH and not is_environment
            if not name.startswith(".") and (depth or name not in _NOT_CODE)
        ]
        for name in files:
            if name.endswith(".py"):
                with suppress(FlafError, OSError):
                    source = parse(Path(folder, name).read_bytes(), name)
                    yield from source.strings | source.attributes


def _named_in_config(root: Path) -> Iterator[str]:
    """Yield the keys that placeholders use, and those that hold a YAML anchor."""
    for path in (path for name in CONFIG_FOLDERS for path in (root / name).rglob("*.yaml")):
        with suppress(OSError):
            text = path.read_text(errors="replace")
            yield from _placeholders(text)
            for key, body in re.findall(r"^([^\s#:]+):(.*(?:\n[ \t#-].*|\n$)*)", text, re.M):
                if re.search(r"(?<!\S)&\w", body):
                    yield key


def _placeholders(text: str) -> list[str]:
    return re.findall(r"\{\s*([\w+-]+)\s*[}.\[]", text)


def _unused_systematics(config: EraConfig, trials: Sequence[TrialResult]) -> Iterator[str]:
    if not config.settings.compute_unc_variations:
        return
    changed: dict[str, set[bool | None]] = {}
    for trial in trials:
        for name, changes in trial.variations.items():
            changed.setdefault(name, set()).add(changes)
    entries = read_layers(config.root, config.era, "weights.yaml")
    listed = [("norm", one.key) for one in config.systematics.norm if one.datasets]
    for section, key in [*listed, *(("shape", one.key) for one in config.systematics.shape)]:
        if key not in changed:
            yield (
                f"{entries.place(section) / key}: the producer has no shift or varied weight of "
                f"this name, so nothing is varied.{suggest(key, changed)}"
            )
    for name, outcomes in changed.items():
        if False in outcomes and True not in outcomes:
            yield f"The systematic {name} changes no column, cut or weight of the events tried."
