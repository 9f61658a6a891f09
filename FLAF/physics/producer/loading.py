"""Loads the analyst's producer, and reports an error in it with their own lines of code."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from weakref import WeakSet
from zlib import crc32

import FLAF
from FLAF import search_path
from FLAF.errors import AnalysisError, ConfigError, FlafError, FormatError, InputError
from FLAF.physics.producer.api import Producer
from FLAF.physics.producer.quoted import QuotedText

LIBRARIES = (
    Path(FLAF.__file__).resolve().parent,
    *(Path(sysconfig.get_path(key)).resolve() for key in ("stdlib", "purelib", "platlib")),
    *(Path(entry).resolve() for entry in sys.path if entry.endswith("-packages")),
)
# Errors that already name the analyst's function that failed. They are not wrapped again.
_EXPLAINED: WeakSet[FlafError] = WeakSet()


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


def explain(error: BaseException, situation: str, hints: Sequence[str] = ()) -> FlafError:
    """Add `situation` and the analyst's traceback to `error`. Storage errors pass unchanged."""
    cause = error
    # awkward wraps some errors that pass through it.
    while type(cause) is AttributeError and isinstance(cause.__cause__, FlafError):
        cause = cause.__cause__
    if isinstance(cause, FlafError) and (cause in _EXPLAINED or cause.transient):
        return cause
    kinds = (InputError, FormatError, ConfigError)
    kind = next((kind for kind in kinds if isinstance(cause, kind)), AnalysisError)
    what = str(cause) if isinstance(cause, FlafError) else f"{type(cause).__name__}: {cause}"
    if isinstance(cause, KeyError) and cause.args:
        keys = cause.args[0] if isinstance(cause.args[0], tuple) else cause.args
        hints = [key.advice for key in keys if isinstance(key, QuotedText)]
    elif not isinstance(cause, TypeError | ValueError):
        hints = ()
    explained = kind("\n".join([f"{situation}:", *_frames(error), what, *hints]))
    _EXPLAINED.add(explained)
    return explained


def _frames(error: BaseException) -> list[str]:
    frames = [
        (frame.filename, frame.lineno, frame.name, frame.line)
        for frame in traceback.extract_tb(error.__traceback__)
        if _is_analysts(frame.filename)
    ]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno, "<module>", error.text))
    return [
        f'  File "{os.path.relpath(file)}", line {number}, in {name}\n    {(line or "").strip()}'
        for file, number, name, line in frames
    ]


def _is_analysts(file: str) -> bool:
    path = Path(file).resolve()
    return path.is_file() and not any(path.is_relative_to(library) for library in LIBRARIES)
