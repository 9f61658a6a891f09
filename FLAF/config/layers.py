"""Merges the config files of one name, and applies the command line to the global settings."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from FLAF.config.analysis import CONFIG_FOLDERS
from FLAF.config.keys import FRAMEWORK_KEYS
from FLAF.config.records import Overrides
from FLAF.config.validation import ConfigPlace, misspelling_of
from FLAF.config.yaml_file import Anchors, parse_yaml, plain_value, read_yaml
from FLAF.errors import ConfigError, UsageError

_KEY = r"\s*[\w.+-]+\s*=(?!=)"
_PIECES = re.compile(r"""'[^']*'|"[^"]*"|.""", re.DOTALL)


@dataclass
class LayeredEntries:
    """The top-level entries of several files. A later file's entry replaces an earlier one."""

    #: The file that messages name for an entry that no file has.
    default_file: str
    values: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    faults: dict[str, ConfigError] = field(default_factory=dict)
    #: The keys that lead to the entries, if they are not at the top of their file.
    section: tuple[str, ...] = ()
    #: The files that were read and have no entry.
    empty_files: list[str] = field(default_factory=list)

    def place(self, key: str) -> ConfigPlace:
        return ConfigPlace(self.files.get(key, self.default_file), (*self.section, key))

    def entry(self, key: str) -> Any:
        """Return an entry's value, or raise the error that was deferred until it is used."""
        if key in self.faults:
            raise self.faults[key]
        return self.values[key]


def read_files(root: Path, files: Iterable[str], default_file: str, defer: bool) -> LayeredEntries:
    """Read files in order. With `defer`, a repeated key raises only when its entry is used."""
    layered, anchors = LayeredEntries(default_file), Anchors()
    for file in files:
        faults: dict[str, ConfigError] = {}
        entries = read_yaml(root / file, file, anchors, faults if defer else None)
        if not entries:
            layered.empty_files.append(file)
        for key, value in entries.items():
            layered.values[key], layered.files[key] = value, file
            layered.faults.pop(key, None)
        layered.faults.update(faults)
    return layered


def read_layers(root: Path, era: str, name: str, defer: bool = False) -> LayeredEntries:
    """Merge the files of one name from the common and the era's config folders."""
    files = _present(root, _layer_files(era, name))
    return read_files(root, files, files[-1] if files else f"config/{name}", defer)


def read_globals(root: Path, era: str, overrides: Overrides) -> LayeredEntries:
    """Merge global.yaml, then user_custom.yaml, and then the command line's settings."""
    files = _present(root, [*_layer_files(era, "global.yaml"), "config/user_custom.yaml"])
    if overrides.user_custom:
        typed = Path(overrides.user_custom).expanduser()
        files.append(str(typed.absolute() if typed.is_file() else typed))
    layered = read_files(root, files, "config/global.yaml", defer=False)
    for key, value in parse_customisations(overrides.customisations):
        _customise(layered, key, value)
    if overrides.model:
        layered.values["phys_model"], layered.files["phys_model"] = overrides.model, "--model"
    return layered


def refuse_empty_globals(layers: LayeredEntries, key: str) -> None:
    """Raise if the needed setting `key` is missing and config/global.yaml is empty.

    An empty file alone is no fault, since other layers may hold all that an analysis needs.
    """
    if key not in layers.values and "config/global.yaml" in layers.empty_files:
        raise ConfigError(
            f"config/global.yaml is empty, and no other file sets {key}. Restore its settings, or "
            "copy those of the example that 'flaf init DIR' writes."
        )


def _layer_files(era: str, name: str) -> list[str]:
    return [f"{base}/{name}" for folder in CONFIG_FOLDERS for base in (folder, f"{folder}/{era}")]


def _present(root: Path, files: list[str]) -> list[str]:
    """Return the files that exist, and raise for one whose name is misspelt.

    A broken link counts as existing, so that it is reported and not skipped.
    """
    present = [file for file in files if (root / file).exists() or (root / file).is_symlink()]
    for file in (Path(file) for file in files if file not in present):
        for other in sorted((root / file.parent).glob("*.y*ml")):
            if _looks_like(other.stem) == _looks_like(file.stem):
                shown = file.parent / other.name
                raise ConfigError(f"{shown}: FLAF does not read this name. Rename it to {file}.")
    return present


def _looks_like(stem: str) -> str:
    """Return a form of a name without case, separators or plural, to spot a misspelt file."""
    return re.sub(r"(e?s)*$|[\W_]", "", stem.lower())


def parse_customisations(text: str) -> list[tuple[str, Any]]:
    """Parse `a=1,b.c=[x, y],d=x,y` into keys and values. A part without `key=` extends a list."""
    parts, depth = [""], 0
    for match in _PIECES.finditer(text):
        piece = match[0]
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if depth == 0 and (piece == "," or (piece == ";" and re.match(_KEY, text[match.end() :]))):
            parts.append("")
        else:
            parts[-1] += piece
    if depth:
        raise UsageError(f"--customisations: the brackets in {text[:100]!r} do not match.")
    settings: dict[str, list[str]] = {}
    key = None
    for part in filter(str.strip, parts):
        if re.match(_KEY, part):
            key, _, part = (word.strip() for word in part.partition("="))
            if key in settings:
                raise UsageError(f"--customisations: {key} is given twice.")
            settings[key] = []
        if key is None:
            raise UsageError(f"--customisations: expected key=value,..., found {part[:100]!r}.")
        settings[key].append(part.strip())
    values = {key: [_typed(word, key) for word in words] for key, words in settings.items()}
    return [(key, items[0] if len(items) == 1 else items) for key, items in values.items()]


def _typed(word: str, key: str) -> Any:
    if word[:1] + word[-1:] in ("[]", "{}", "''", '""'):
        return parse_yaml(word.encode(errors="surrogateescape"), f"--customisations {key}")
    return plain_value(word)


def _customise(layered: LayeredEntries, dotted: str, value: Any) -> None:
    top, *inner = dotted.split(".")
    if not all((top, *inner)):
        raise UsageError(f"--customisations: {dotted!r} is not a key.")
    layered.values = _replaced(layered.values, [top, *inner], value, dotted)
    file = layered.files.get(top) if inner else None
    if not (file and file.endswith("--customisations")):
        layered.files[top] = f"{file} with --customisations" if file else "--customisations"


def _replaced(mapping: Any, keys: list[str], value: Any, dotted: str) -> dict[Any, Any]:
    """Return a copy with one value replaced, since a YAML alias may share the mapping."""
    mapping = {} if mapping is None else mapping
    if not isinstance(mapping, dict):
        raise UsageError(f"--customisations: {dotted}: what should hold {keys[0]!r} has no keys.")
    by_text = {str(key): key for key in mapping}
    # Nothing else would notice that one of the analyst's own keys is misspelt.
    is_new_own_key = keys[0] not in by_text and dotted.partition(".")[0] not in FRAMEWORK_KEYS
    if is_new_own_key and (meant := misspelling_of(keys[0], tuple(by_text))):
        raise UsageError(
            f"--customisations: {dotted}: no file sets {keys[0]!r}. Did you mean {meant!r}? "
            "If not, give it a default in global.yaml."
        )
    key = by_text.get(keys[0], keys[0])
    if keys[1:]:
        value = _replaced(mapping.get(key), keys[1:], value, dotted)
    elif isinstance(mapping.get(key), list) and not isinstance(value, list):
        value = [] if value is None else [value]
    return {**mapping, key: value}
