"""Shows an exception in the analyst's code with their frames only."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path
from weakref import WeakSet

import FLAF
from FLAF.errors import AnalysisError, ConfigError, FlafError, FormatError, InputError

LIBRARIES = (
    Path(FLAF.__file__).resolve().parent,
    *(Path(sysconfig.get_path(key)).resolve() for key in ("stdlib", "purelib", "platlib")),
    *(Path(entry).resolve() for entry in sys.path if entry.endswith("-packages")),
)
# The errors that already say in which function they arose, which outer functions pass on.
_EXPLAINED: WeakSet[FlafError] = WeakSet()


def explain(error: BaseException, situation: str, hints: Sequence[str] = ()) -> FlafError:
    """Return the error to show for `error`. A failure of storage is returned unchanged."""
    cause = error
    # awkward wraps some errors that pass through it.
    while type(cause) is AttributeError and isinstance(cause.__cause__, FlafError):
        cause = cause.__cause__
    if isinstance(cause, FlafError) and (cause in _EXPLAINED or cause.transient):
        return cause
    kinds = (InputError, FormatError, ConfigError)
    kind = next((kind for kind in kinds if isinstance(cause, kind)), AnalysisError)
    what = str(cause) if isinstance(cause, FlafError) else f"{type(cause).__name__}: {cause}"
    hints = hints if isinstance(cause, TypeError | ValueError) else ()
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
