"""Records the files and variables on the command line of a program that the analyst starts."""

import os
import re
import shlex
from contextlib import suppress
from typing import Any

from FLAF.engine.usercode.callers import analysts_frame, reader, running, untracked
from FLAF.engine.usercode.observer import Observer, Reader

_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")
_LOOP_VARIABLE = re.compile(r"\bfor (\w+) in\b")
_REDIRECTION = re.compile(r">\s*[^\s;|&]+")
_WORD = re.compile(r"""[^\s"'=<>|;&()]+""")


def note_command(observer: Observer, command: str) -> None:
    """Record the `$VARIABLES` in a shell command, and the files that it names by absolute path."""
    for name in set(_VARIABLE.findall(command)).difference(_LOOP_VARIABLE.findall(command)):
        observer.variable(name, Reader())
    for word in _WORD.findall(os.path.expandvars(_REDIRECTION.sub("", command))):
        if (path := os.path.expanduser(word)).startswith("/") and os.path.isfile(path):
            observer.path(path, Reader("bash"), handed=True)


def note_start(observer: Observer, *details: Any) -> None:
    """Record what a program's command line names, given the details of Python's audit event."""
    if analysts_frame() is None:
        return
    observer.started_program = True
    who = reader()
    with untracked(), suppress(ValueError):
        words = [os.fsdecode(word) for word in (details[1] if len(details) > 1 else details)]
        is_shell = len(details) == 1 or (words[0].endswith("sh") and words[1:2] == ["-c"])
        if is_shell and not (who and who.package):
            note_command(observer, " ".join(words if len(details) == 1 else words[2:]))
        for word in [*words, *(part for text in words for part in shlex.split(text))]:
            if (path := word.rpartition("=")[2]).startswith("/") and os.path.isfile(path):
                observer.path(path, Reader("subprocess"), handed=True)


class EnvironmentCopy(dict[str, str]):
    """What `os.environ.copy()` returns in a unit. Looking up a variable counts as reading it."""

    def _note(self, name: object) -> None:
        observer = running()
        if observer and isinstance(name, str) and (who := reader()):
            with untracked():
                if super().get(name) == os.environ.get(name):
                    observer.variable(name, who)

    def __getitem__(self, name: str) -> str:
        self._note(name)
        return super().__getitem__(name)

    def __contains__(self, name: object) -> bool:
        self._note(name)
        return super().__contains__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self._note(name)
        return super().get(name, default)
