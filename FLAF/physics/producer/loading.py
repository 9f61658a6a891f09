"""Finds the Producer in the analyst's file."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from zlib import crc32

from FLAF import search_path
from FLAF.errors import AnalysisError, ConfigError
from FLAF.physics.producer.api import Producer
from FLAF.physics.producer.faults import explain


def load_producer(definition: str) -> Producer:
    """Returns the one Producer in a file, whose path from the working folder is `definition`.

    The file is run only if its module is not loaded yet.
    """
    path = Path.cwd() / definition
    name = f"{path.stem}_{crc32(bytes(path)):08x}"
    module = sys.modules.get(name) or _run(name, path, definition)
    found = {id(one): name for name, one in vars(module).items() if isinstance(one, Producer)}
    if len(found) != 1:
        raise AnalysisError(
            f"{definition} must hold exactly one Producer, as in `producer = FLAF.Producer()`, "
            f"but holds {' and '.join(found.values()) or 'none'}."
        )
    producer: Producer = getattr(module, *found.values())
    return producer


def _run(name: str, path: Path, definition: str) -> ModuleType:
    spec = spec_from_file_location(name, path)
    if not path.is_file() or spec is None:
        raise ConfigError(
            f"{definition} should define a Producer, but is not a Python file in the analysis."
        )
    search_path.prepend(path.parent, Path.cwd())
    module = sys.modules[spec.name] = module_from_spec(spec)
    try:
        # Cached bytecode is trusted by size and whole seconds, so it could hide a quick edit.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise explain(error, f"{definition} cannot be loaded") from error
    return module
