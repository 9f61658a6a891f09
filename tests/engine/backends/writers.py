"""Units whose life can be watched from outside, whichever machine or namespace they run in."""

import fcntl
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.engine.backends.batch.production import wait_until

CHECKOUT = Path(__file__).parents[3]
#: Dies as if out of memory, and leaves a forked process that holds all its open files.
DIE = "print('last words', flush=True); os.fork() and os.kill(os.getpid(), 9); time.sleep(300)"
#: Writes which process it is in, and its parent.
REPORT = "context.output().write_text(f'{os.getpid()} {os.getppid()}')"

_DRIVER = """
import sys, time
from functools import partial
from pathlib import Path
from FLAF.engine.runner.worker import run_logged
from tests.engine.backends.batch.production import Production
from tests.engine.backends.writers import Writer
production = Production(Path(sys.argv[1], "doomed"))
workspace, wake = production.workspace, lambda: None
sys.path.insert(0, str(production.packages))
{}
backend.submit([production.request(Writer(Path(sys.argv[1])).code)])
time.sleep(300)
"""


class Writer:
    """A unit that goes on for minutes. It holds one lock, and a program that it starts another."""

    def __init__(self, folder, name="writer"):
        self._locks = [folder / f"{name}.{holder}.lock" for holder in ("unit", "program")]
        self._started = folder / f"{name}.started"
        self.code = f"""
import fcntl, subprocess
locks = [open(path, "w") for path in {list(map(str, self._locks))!r}]
for lock in locks:
    fcntl.flock(lock, fcntl.LOCK_SH)
subprocess.Popen(["sleep", "300"], pass_fds=[locks[1].fileno()])
print("writing", flush=True)
with open({str(self._started)!r}, "a") as file:
    print(os.getpid(), file=file)
time.sleep(300)
"""

    def starts(self):
        return self._started.read_text().split() if self._started.exists() else []

    def wait_for_start(self, times=1):
        wait_until(lambda: len(self.starts()) >= times)

    def is_alive(self):
        return _is_held(self._locks[0])

    def wait_for_end(self):
        """Of the unit and its program."""
        wait_until(lambda: not any(map(_is_held, self._locks)))


def _is_held(path):
    with path.open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@contextmanager
def doomed_driver(folder, making_backend):
    """A driver with one running job, whose `Writer` this yields. It is killed outright at the end.

    `making_backend` is code that sets `backend`, from `workspace`, `run_logged` and `wake`.
    """
    command = [sys.executable, "-c", _DRIVER.format(making_backend), folder]
    with subprocess.Popen(
        command, cwd=CHECKOUT, env=os.environ | {"TMPDIR": str(folder)}
    ) as driver:
        try:
            writer = Writer(folder)
            wait_until(lambda: writer.starts() or driver.poll() is not None)
            assert writer.is_alive()
            yield writer
        finally:
            driver.kill()


def output_of(request, unit=0):
    return Path(str(request.manifest.specs[unit].outputs[0]))


def process_of(request):
    """For a unit that ran REPORT: its process id and its parent's."""
    return tuple(map(int, output_of(request).read_text().split()))
