"""Shows a user's error under law as one message, where law and luigi would print a traceback."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import luigi

from FLAF.engine.runner.process import drop_closed_output
from FLAF.errors import FlafError

_INTERRUPTED = "Interrupted."
_OUTPUT_CLOSED = "Stopped, because the output was closed. Run the same command again to resume."


class AlreadyReported(Exception):
    """Fails a task whose error the user has already been shown."""


@contextmanager
def ending_command() -> Iterator[None]:
    """Shows a user's error as one message, and ends the command. Use it while planning."""
    try:
        yield
    except FlafError as error:
        _show(str(error))
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        _show(_INTERRUPTED)
        raise SystemExit(128 + signal.SIGINT) from None


@contextmanager
def failing_task() -> Iterator[None]:
    """Shows a user's error as one message, and fails the task. luigi goes on with the others."""
    try:
        yield
        return
    except FlafError as error:
        message = str(error)
    except (KeyboardInterrupt, BrokenPipeError) as error:
        if isinstance(error, BrokenPipeError) and not drop_closed_output():
            raise
        start_no_further_task()
        message = _INTERRUPTED if isinstance(error, KeyboardInterrupt) else _OUTPUT_CLOSED
    _show(message)
    raise AlreadyReported(message) from None


def start_no_further_task() -> None:
    """Tells luigi to start no more tasks after Ctrl-C, which it treats as one failed task."""
    handler = signal.getsignal(signal.SIGUSR1)
    if isinstance(getattr(handler, "__self__", None), luigi.worker.Worker):
        signal.raise_signal(signal.SIGUSR1)


def is_worth_logging(record: logging.LogRecord) -> bool:
    """Filters out luigi's traceback of an error that was shown already, or of a closed output."""
    error = record.exc_info[1] if record.exc_info else None
    output_closed = isinstance(error, BrokenPipeError) and drop_closed_output()
    return not (output_closed or isinstance(error, AlreadyReported))


@luigi.Task.event_handler(luigi.Event.PROCESS_FAILURE)  # type: ignore[untyped-decorator]
def _report_killed(task: luigi.Task, message: str) -> None:
    """Says that a task's process has died, which luigi logs only for those who ask for details."""
    code = message.rpartition(" ")[2]
    how = f"was killed by signal {code[1:]}" if code.startswith("-") else f"exited with {code}"
    _show(
        f"The process that ran {task.get_task_family()} {how}. A login node may do that to one "
        "that takes too much memory or time. Batch jobs go on; run the same command to resume."
    )


def _show(message: str) -> None:
    drop_closed_output()
    sys.stdout.flush()
    print(message, file=sys.stderr, flush=True)
