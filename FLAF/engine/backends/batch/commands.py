"""Running a batch system's commands."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from FLAF.engine.backends.contract import BackendUnavailable
from FLAF.errors import UsageError


class Reply(NamedTuple):
    code: int
    output: str
    errors: str

    @property
    def message(self) -> str:
        """What a failed command said, on one line."""
        return " ".join((self.errors.strip() or self.output).split()) or f"exit code {self.code}"


def run_command(arguments: Sequence[str], limit: float, cwd: Path | None = None) -> Reply:
    """Runs a command without a shell, and raises BackendUnavailable after `limit` seconds.

    The command outlives a driver that is interrupted or killed, so that no submission is left half
    made: it has a session of its own, and writes to files, which unlike pipes cannot break.
    """
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                cwd=cwd,
                start_new_session=True,
            )
        except OSError as error:
            if isinstance(error, FileNotFoundError) and error.filename == arguments[0]:
                raise UsageError(
                    f"{arguments[0]} is not on the PATH. Run this on a submit host of the batch "
                    "system, or use --workflow local."
                ) from None
            raise BackendUnavailable(f"Cannot start {arguments[0]}: {error}.") from None
        try:
            code = process.wait(limit)
        except subprocess.TimeoutExpired:
            # The site's command may be a wrapper, whose children must not go on without it.
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise BackendUnavailable(f"{arguments[0]} did not answer in {limit:g} s.") from None
        output.seek(0)
        errors.seek(0)
        texts = (file.read().decode(errors="replace") for file in (output, errors))
        return Reply(code, *texts)
