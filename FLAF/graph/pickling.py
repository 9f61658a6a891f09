"""Pickles the functions, arguments and results of a task graph.

The script's functions are pickled with their code, since no worker runs the script. Its classes are
pickled by name, so that a result of an earlier run is an instance of the class as it is now.
"""

import io
import pickle
import sys
from functools import reduce
from pathlib import Path
from typing import Any

import cloudpickle

from FLAF.engine.storage.local import replacing
from FLAF.errors import FormatError

RESULT_FORMAT = 1
_HEADER = f"FLAF task result, format {RESULT_FORMAT}\n".encode()

#: On a worker, which did not run the script: the script's classes that it was sent, by name.
adopted_classes: dict[str, type] = {}


def look_up(module: object, qualified_name: str) -> Any:
    """Returns what a dotted name stands for in a module, or None."""
    return reduce(lambda owner, name: getattr(owner, name, None), qualified_name.split("."), module)


# Stored results name this function.
def script_class(name: str) -> type:
    found: type | None = adopted_classes.get(name) or look_up(sys.modules["__main__"], name)
    if found is None:
        raise pickle.UnpicklingError(f"the script has no class {name}")
    return found


class _ScriptPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__ == "__main__":
            sent_as = (name for name, cls in adopted_classes.items() if cls is value)
            name = next(sent_as, value.__qualname__)
            if name in adopted_classes or look_up(sys.modules["__main__"], name) is value:
                return script_class, (name,)
        return super().reducer_override(value)


def dumps(value: object) -> bytes:
    buffer = io.BytesIO()
    _ScriptPickler(buffer, protocol=5).dump(value)
    return buffer.getvalue()


def write_result(path: Path, value: object) -> None:
    with replacing(path) as part, part.open("wb") as file:
        file.write(_HEADER)
        _ScriptPickler(file, protocol=5).dump(value)


def read_result(path: Path) -> Any:
    advice = "Delete it to run its task again."
    with path.open("rb") as file:
        if file.readline(100) != _HEADER:
            raise FormatError(f"{path} is damaged, or comes from a newer FLAF. {advice}")
        try:
            return pickle.load(file)
        except Exception as error:
            raise FormatError(f"Cannot load {path}: {error}. {advice}") from error
