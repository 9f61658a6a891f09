"""Runs a declared step's command in a folder that holds only its code and its inputs."""

import os
import shutil
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from FLAF.engine.core.graph import Place
from FLAF.engine.core.patterns import fixed_start, matches
from FLAF.engine.runner.context import Context
from FLAF.engine.usercode import child
from FLAF.engine.usercode.observer import Observer
from FLAF.engine.usercode.programs import note_command
from FLAF.errors import AnalysisError

ACTION = f"{__name__}:run_command"

_LINES_SHOWN = 10


@dataclass(frozen=True)
class Command:
    """A step's entry in steps.yaml, with placeholders unfilled. It enters the fingerprint."""

    run: str
    inputs: tuple[str, ...]
    needs: tuple[str, ...]
    outputs: tuple[str, ...]


class InputPatterns(NamedTuple):
    """The files to copy from one upstream unit: patterns, and the folder that they start from."""

    store: str
    patterns: tuple[str, ...]


@dataclass(frozen=True)
class StepInvocation:
    """One unit's command and file patterns, with the placeholders filled in."""

    command: str
    #: In the order of the unit's `needs`.
    sources: tuple[InputPatterns, ...]
    inputs: tuple[str, ...]
    store: Place
    outputs: tuple[str, ...]


def run_command(context: Context, _: Command) -> None:
    invocation: StepInvocation = context.item
    folder = context.scratch / "step"
    if context.snapshot:
        shutil.copytree(context.snapshot, folder, copy_function=_copy_executable)
    folder.mkdir(exist_ok=True)
    staged = _stage_inputs(context, invocation, folder)
    for pattern in invocation.outputs:
        (folder / fixed_start(pattern).rpartition("/")[0]).mkdir(parents=True, exist_ok=True)

    programs = context.scratch / "bin"
    with _observed(invocation.command, programs, context.observer) as python:
        _run(invocation.command, folder, _environment(programs, python, folder))

    files = (str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    written = sorted(set(files) - staged)
    for pattern in invocation.outputs:
        found = [name for name in written if matches(pattern, name)]
        if not found:
            present = ", ".join(written[:_LINES_SHOWN]) or "nothing"
            raise AnalysisError(
                f"The command did not write its output {pattern!r}. Beside its inputs, its folder "
                f"holds: {present}."
            )
        context.outputs.update((invocation.store.join(name), folder / name) for name in found)


def _copy_executable(source: str, target: str) -> None:
    """Copies a file and makes it executable, since its mode is not in the fingerprint."""
    shutil.copyfile(source, target)
    os.chmod(target, 0o755)


def _stage_inputs(context: Context, invocation: StepInvocation, folder: Path) -> set[str]:
    """Copies the inputs into the folder. A link would let the command change the original."""
    staged = set()
    for upstream, source in zip(context.inputs, invocation.sources, strict=True):
        for place in upstream.outputs:
            name = place.path.removeprefix(f"{source.store}/")
            if not any(matches(pattern, name) for pattern in source.patterns):
                continue
            if (folder / name).exists():
                raise AnalysisError(f"{name} is both an input and a file of `code`. Move one.")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            fetched = upstream.fetch(place)
            if fetched.is_relative_to(context.scratch.parent):
                fetched.rename(folder / name)
            else:
                shutil.copyfile(fetched, folder / name)
            staged.add(name)
    for pattern in invocation.inputs:
        if not any(matches(pattern, name) for name in staged):
            raise AnalysisError(f"The steps upstream wrote no file that matches {pattern!r}.")
    return staged


@contextmanager
def _observed(command: str, programs: Path, observer: Observer | None) -> Iterator[str]:
    """Record the environment variables and files that a command and its Python scripts read.

    Yields the text of a wrapper script, which the command runs when it calls `python`.
    """
    assert observer is not None
    programs.mkdir()
    observer.started_program = True
    observer.cover(frozenset({str(programs.parent)}))
    note_command(observer, command)
    try:
        yield child.python_script(programs, observer)
    finally:
        child.replay(programs, observer)


def _environment(programs: Path, python: str, folder: Path) -> dict[str, str]:
    for name in ("python", "python3"):
        (programs / name).write_text(python)
        (programs / name).chmod(0o755)

    def before(variable: str, *folders: object) -> str:
        return os.pathsep.join(filter(None, (*map(str, folders), os.environ.get(variable))))

    return os.environ | {
        "PATH": before("PATH", programs, Path(sys.executable).parent),
        "PYTHONPATH": before("PYTHONPATH", folder),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
    }


def _run(command: str, folder: Path, environment: dict[str, str]) -> None:
    last: deque[str] = deque(maxlen=_LINES_SHOWN)
    with subprocess.Popen(
        ["bash", "-e", "-u", "-o", "pipefail", "-c", command],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        try:
            for line in process.stdout or ():
                print(line, end="", flush=True)
                last.append(line)
        except BaseException:
            _kill_with_children(process.pid)
            raise
    if process.returncode < 0:  # killed from outside, so a batch job is retried
        raise ChildProcessError(f"The command died: {signal.strsignal(-process.returncode)}.")
    if process.returncode:
        raise AnalysisError(
            f"The command exited with {process.returncode}.\n{''.join(last)}".rstrip()
        )


def _kill_with_children(pid: int) -> None:
    import psutil

    family = []
    with suppress(psutil.NoSuchProcess):
        family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
