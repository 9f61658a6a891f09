"""The `bundles:` section of global.yaml. Each entry, a flavour, says what one archive holds."""

import re
from dataclasses import dataclass
from itertools import product
from typing import Literal

from FLAF.errors import ConfigError

#: These two patterns stand for FLAF and for the Python environment, wherever those are installed.
#: They are also the paths at which a job finds the two, once it has unpacked its bundles.
FRAMEWORK_PATTERN = "FLAF"
ENVIRONMENT = "soft/flaf_env"

Compression = Literal["bz2", "gz", "zst"]


@dataclass(frozen=True)
class Flavour:
    """One entry of `bundles`: which files go into an archive, and how it is packed."""

    #: Paths or globs, from the analysis folder. They may hold {era} and {version}.
    patterns: tuple[str, ...]
    #: Whether the hash in the archive's name is of the files' content, or of their sizes and times.
    hashed: bool = False
    #: Tasks whose outputs it packs, each as `module` and `class`.
    task_requires: tuple[dict[str, str], ...] = ()
    compression: Compression = "bz2"


#: The analysis code is not here, as every job gets a snapshot of it. The environment uses gzip,
#: which is quick for each job to unpack, and which unlike zstd all machines have.
DEFAULT_FLAVOURS = {
    "core": Flavour((FRAMEWORK_PATTERN,), hashed=True),
    "soft": Flavour((ENVIRONMENT,), compression="gz"),
}


def expand_patterns(name: str, flavour: Flavour, era: str, version: str) -> tuple[str, ...]:
    """Return a flavour's patterns for single or combined eras, and refuse unusable ones."""
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise ConfigError(
            f"global.yaml: bundles: {name!r} cannot be part of a file name. Use letters, digits, "
            "'_', '.', '+' and '-'."
        )
    where = f"global.yaml: bundles.{name}.patterns"
    if not flavour.patterns:
        raise ConfigError(f"{where} is empty. List the files and folders to pack.")
    expanded = []
    for pattern, single_era in product(flavour.patterns, era.split("+")):
        text = pattern.replace("{era}", single_era).replace("{version}", version)
        if "{period}" in text:
            raise ConfigError(f"{where} use {{period}}, which was renamed to {{era}}: {pattern!r}.")
        if unknown := re.search(r"\{[^{}]*\}", text):
            raise ConfigError(
                f"{where}: {pattern!r} holds {unknown[0]}. Only {{era}} and {{version}} are known."
            )
        parts = [part for part in text.split("/") if part not in ("", ".")]
        if text.startswith(("/", "~")) or ".." in parts or not parts:
            raise ConfigError(
                f"{where}: {pattern!r} must name something inside the analysis folder, by a path "
                "from there. To pack a folder from elsewhere, name a link to it."
            )
        expanded.append("/".join(parts))
    return tuple(dict.fromkeys(expanded))
