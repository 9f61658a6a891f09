"""What the last discovery of a dataset found, entry by entry."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from FLAF.engine.storage.catalogue.records import Found
from FLAF.engine.storage.local import write_atomically
from FLAF.errors import FormatError

_VERSION = 1


@dataclass
class Memory:
    #: Per entry and file name, "<identity> <inode, size, mtime and ctime when it was taken>".
    local: dict[str, dict[str, str]] = field(default_factory=dict)
    #: Per entry, the answer of a server or of Rucio.
    remote: dict[str, list[Found]] = field(default_factory=dict)
    #: Per entry, when that answer was given, in seconds since 1970.
    asked: dict[str, float] = field(default_factory=dict)
    #: Per remote file, its state on the server when it was identified. FLAF 0.1.0 kept none.
    stamps: dict[str, str] | None = field(default_factory=dict)
    #: Per DAS name, the files that DBS does not list as valid. Absent if DBS was not asked.
    invalid: dict[str, list[str]] = field(default_factory=dict)


def load_memory(path: Path, *, refresh: bool) -> Memory:
    """Return the last discovery, or an empty one if the file is absent or to be replaced."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] > _VERSION:
            raise FormatError(f"{path} was written by a newer release of FLAF. Upgrade FLAF.")
        remote = {
            entry: [Found(name, tuple(replicas), *rest) for name, replicas, *rest in files]
            for entry, files in stored["remote"].items()
        }
        asked = dict.fromkeys(remote, path.stat().st_mtime) | stored.get("asked", {})
        invalid = dict(stored.get("invalid", {}))
        return Memory(dict(stored["local"]), remote, asked, stored.get("stamps"), invalid)
    except FileNotFoundError:
        return Memory()
    except (ValueError, KeyError, TypeError, AttributeError):
        if refresh:
            return Memory()
        raise FormatError(f"{path} is damaged. Run with --refresh-inputs to rebuild it.") from None


def save_memory(path: Path, memory: Memory) -> None:
    stored = {"version": _VERSION, **vars(memory)}
    write_atomically(path, json.dumps(stored).encode())
