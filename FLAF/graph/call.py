"""Calls a task's function on a worker."""

import logging
import os
import pickle
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from FLAF.engine.backends.local import Tee
from FLAF.engine.runner.context import Context
from FLAF.engine.storage.digests import DigestCache
from FLAF.engine.usercode.importing import note_package
from FLAF.engine.usercode.observer import Observer
from FLAF.errors import AnalysisError, FlafError, InputError
from FLAF.graph.pickling import read_result, write_result
from FLAF.graph.shipping import ScriptState, restore
from FLAF.graph.tasks import with_results

ACTION = f"{__name__}:call_task"
_ABSENT = "absent"
_digests = cache(DigestCache)


@dataclass(frozen=True)
class Call:
    """All that a worker needs to call one task's function. Paths are absolute."""

    script_state: ScriptState
    func: bytes
    args: tuple[bytes, ...]
    kwargs: Mapping[str, bytes]
    #: Where the result of each task upstream is, by its id.
    results: Mapping[str, Path]
    #: The digest of each input that no task writes, and the file that remembers digests.
    inputs: Mapping[Path, str]
    digests: Path
    outputs: tuple[Path, ...]
    result: Path
    log: Path
    folder: Path
    #: The process id of the driver.
    driver: int
    #: The top-level names of the modules whose functions and classes the task can reach.
    packages: frozenset[str]

    @property
    def error(self) -> Path:
        """The file that holds the exception of the last attempt, if it raised one."""
        return self.result.with_suffix(".error")


def content_digest(path: Path, digests: DigestCache) -> str:
    try:
        return digests.sha256(path)
    except FileNotFoundError:
        return _ABSENT
    except OSError as error:
        raise InputError(f"Cannot read the input {error.filename}: {error.strerror}.") from None


def call_task(context: Context, _: object) -> None:
    """Calls the function, and stores its result or its exception for the driver to load."""
    call: Call = context.item
    call.error.unlink(missing_ok=True)
    if context.observer:
        context.observer.follows_files = False
    with _printing_to(call.log, shown=os.getpid() == call.driver), chdir(call.folder):
        try:
            _attempt(call, context.observer)
        except (Exception, SystemExit) as error:
            with call.log.open("a", errors="backslashreplace") as log:
                traceback.print_exception(error, file=log)
            with suppress(Exception):  # its message reaches the driver in any case
                write_result(call.error, error)
            raise


def _attempt(call: Call, observer: Observer | None) -> None:
    _verify_inputs(call)
    for path in call.outputs:
        # An old file must not be mistaken for one that the function wrote.
        if path.is_file():
            path.unlink()
        path.parent.mkdir(parents=True, exist_ok=True)
    restore(call.script_state)
    if observer:
        for top in call.packages:
            note_package(observer, top, sys.path)

    def loaded(pickled: bytes) -> Any:
        return with_results(pickle.loads(pickled), lambda t: read_result(call.results[t.task_id]))

    kwargs = {name: loaded(pickled) for name, pickled in call.kwargs.items()}
    result = pickle.loads(call.func)(*map(loaded, call.args), **kwargs)
    _verify_inputs(call)
    for path in call.outputs:
        if path.is_dir():
            raise AnalysisError(
                f"The output {path} is a folder, in which files of an earlier run would pass for "
                "new ones. List its files in output_files."
            )
        if not path.exists():
            raise AnalysisError(f"The task did not write its output {path}.")
    try:
        write_result(call.result, result)
    except FlafError:
        raise
    except Exception as error:
        raise AnalysisError(f"The task's result cannot be pickled: {error}.") from error


def _verify_inputs(call: Call) -> None:
    for path, expected in call.inputs.items():
        found = content_digest(path, _digests(call.digests))
        if found == _ABSENT or found != expected:
            fault = "does not exist" if found == _ABSENT else "changed after the run had started"
            raise InputError(
                f"The input {path} {fault}. If a task writes it, list it in that task's "
                "output_files."
            )


@contextmanager
def _printing_to(path: Path, *, shown: bool) -> Iterator[None]:
    """Sends all output to a new log. With `shown` it reaches the terminal too, for a debugger."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with ExitStack() as stack:
        log = stack.enter_context(path.open("a", buffering=1, errors="backslashreplace"))
        if shown:
            stack.enter_context(redirect_stdout(Tee(sys.stdout, log)))
            stack.enter_context(redirect_stderr(Tee(sys.stderr, log)))
            # Without a handler, logging writes to the present sys.stderr by itself.
            if logging.root.handlers:
                handler = logging.StreamHandler(log)
                handler.setFormatter(logging.root.handlers[0].formatter)
                logging.root.addHandler(handler)
                stack.callback(logging.root.removeHandler, handler)
        else:
            for number, stream in ((1, sys.stdout), (2, sys.stderr)):
                stream.flush()
                original = os.dup(number)
                stack.callback(os.close, original)
                stack.callback(os.dup2, original, number)
                stack.callback(stream.flush)
                os.dup2(log.fileno(), number)
        yield
