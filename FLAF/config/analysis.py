"""Where the analysis is, which eras it has, and which names are safe to build paths from."""

import os
import re
from pathlib import Path

from FLAF.errors import ConfigError, UsageError

MAX_NAME_BYTES = 160
CONFIG_FOLDERS = ("FLAF/config", "config")

_NAME = re.compile(r"\w[\w.+-]*")
_ERA_FILES = ("global.yaml", "datasets.yaml", "processes.yaml")


def find_analysis(start: Path | None = None) -> Path:
    """Return $ANALYSIS_PATH, or else the nearest folder upward that has config/global.yaml."""
    if named := os.environ.get("ANALYSIS_PATH"):
        root = Path(named).expanduser().resolve()
        if not (root / "config/global.yaml").is_file():
            raise UsageError(
                f"ANALYSIS_PATH is {named}, which has no config/global.yaml. "
                "Point it at an analysis folder, or unset it."
            )
        return root
    start = (start or Path.cwd()).resolve()
    for folder in (start, *start.parents):
        # <analysis>/FLAF/config is a layer of the analysis above it.
        is_layer = folder.name == "FLAF" and (folder.parent / "config/global.yaml").is_file()
        is_checkout = (folder / "pyproject.toml").is_file()
        if (folder / "config/global.yaml").is_file() and (is_checkout or not is_layer):
            return folder
    raise UsageError(
        f"No config/global.yaml in {start} or above it. Change to an analysis folder, "
        "set ANALYSIS_PATH, or start one with 'flaf init DIR'."
    )


def working_root() -> Path:
    """Return the analysis folder or, if there is no configuration, the current folder."""
    try:
        return find_analysis()
    except UsageError:
        return Path(os.environ.get("ANALYSIS_PATH") or ".").expanduser().resolve()


def known_eras(root: Path) -> tuple[str, ...]:
    """The sorted names of the folders under config/ (or FLAF/config/) that describe an era."""
    found = {
        path.parent.name
        for folder in CONFIG_FOLDERS
        for name in _ERA_FILES
        for path in (root / folder).glob(f"*/{name}")
    }
    return tuple(sorted(name for name in found if not name.startswith(".")))


def check_name(kind: str, name: str) -> str:
    """Return `name` if it is safe as one path component and within a histogram name.

    `kind` is for the message ("version", "dataset", ...). An "era" may not hold "+", which joins
    combined eras.
    """
    is_era = kind == "era"
    if not _NAME.fullmatch(name) or (is_era and "+" in name):
        signs = "'_', '.' and '-'" if is_era else "'_', '.', '+' and '-'"
        raise ConfigError(
            f"{name[:MAX_NAME_BYTES]!r} is not a valid {kind} name. "
            f"Use letters, digits, {signs}, and start with a letter, a digit or '_'."
        )
    if len(name.encode()) > MAX_NAME_BYTES:
        raise ConfigError(f"The {kind} name {name[:40]!r}... is over {MAX_NAME_BYTES} bytes long.")
    return name
