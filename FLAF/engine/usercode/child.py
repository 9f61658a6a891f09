"""Observes what is read by the Python processes that a YAML step's command starts.

Such a process only logs its reads to a file. The unit's observer replays that log afterwards.
"""

import json
import os
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from FLAF.engine.storage.digests import DigestCache
from FLAF.engine.usercode import hooks
from FLAF.engine.usercode.importing import Importer
from FLAF.engine.usercode.observer import Observer, Reader
from FLAF.engine.usercode.reads import Host

_LIST = "reads.jsonl"
#: Holds the hooks in place until the process ends.
_stack = ExitStack()


def python_script(folder: Path, observer: Observer) -> str:
    """Returns a shell script that runs this Python so that its reads are logged in `folder`."""
    # Python imports `sitecustomize` when it starts. A script is used since a link to Python
    # would lose the virtual environment.
    start = f"{__name__}.start({str(folder)!r}, {observer.host.dependencies!r})"
    (folder / "sitecustomize.py").write_text(f"import {__name__}\n{start}\n")
    search = f'PYTHONPATH={shlex.quote(str(folder))}:"${{PYTHONPATH:-}}"'
    return f'#!/bin/sh\n{search} exec {shlex.quote(sys.executable)} "$@"\n'


def start(folder: str, dependencies: tuple[str, ...]) -> None:
    """Starts to log in `folder` all that the analyst's code reads in this process."""
    # Another Python that this one starts may not have FLAF.
    os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].removeprefix(f"{folder}:")
    observer = _ChildObserver(f"{folder}/{_LIST}", dependencies)
    _stack.enter_context(hooks.observing(observer, Importer(sys.path[:]).patches()))


def replay(folder: Path, observer: Observer) -> None:
    """Tells `observer` of the reads that child processes have logged in `folder`."""
    listed = (folder / _LIST).read_text().splitlines() if (folder / _LIST).exists() else []
    calls = [json.loads(line) for line in dict.fromkeys(listed)]
    for method, *arguments in sorted(calls, key=lambda call: call[0] != "written"):
        if method == "path":
            path, reader, pattern = arguments
            if observer.path(path, Reader(*reader), pattern) != path and not os.path.exists(path):
                observer.refuse_missing(path)
        elif method == "variable":
            observer.variable(arguments[0], Reader(arguments[1]))
        else:
            getattr(observer, method)(*arguments)


class _ChildObserver(Observer):
    """Stands in for the unit's observer in another process."""

    def __init__(self, file: str, dependencies: tuple[str, ...]) -> None:
        self.host = Host((), {}, dependencies, DigestCache(Path(os.devnull)))
        self._file = file
        self._packages: set[str] = set()
        self._listed: set[tuple[Any, ...]] = set()

    def _list(self, *call: Any) -> None:
        if call not in self._listed:
            self._listed.add(call)
            with open(self._file, "a") as file:
                file.write(json.dumps(call) + "\n")

    def written(self, path: str) -> None:
        self._list("written", os.path.abspath(path))

    def path(self, given: str, reader: Reader, pattern: str = "", handed: bool = False) -> str:
        if given and "://" not in given:
            self._list("path", os.path.abspath(given), reader, pattern)
        return given

    def resolved(self, given: str, target: str) -> None:
        self._list("resolved", os.path.abspath(given), target)

    def variable(self, name: str, reader: Reader) -> None:
        self._list("variable", name, reader.package)

    def assigned(self, name: str, value: str | None) -> None:
        """Ignore a variable that the process sets, since it ends with the process."""

    def imports(self, top: str) -> bool:
        return top in self._packages

    def package(self, top: str, found: bool) -> None:
        self._packages.add(top)
        self._list("package", top, found)
