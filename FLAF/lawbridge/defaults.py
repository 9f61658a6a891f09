"""Makes `law run` work with no configuration, and shows users' errors without a traceback."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import law
import luigi

from FLAF.engine.runner.process import drop_closed_output
from FLAF.errors import FlafError

_INTERRUPTED = "Interrupted."
_UNREAD = "Stopped, because the output was closed. Run the same command again to resume."


class Reported(Exception):
    """Fails a task whose error the user has already been shown."""


def configure_luigi() -> None:
    """Sets only what law.cfg, luigi.cfg and the command line leave unset."""
    law.Config.instance()  # hands law.cfg's luigi sections to luigi
    config = luigi.configuration.get_config()
    central = ("scheduler_host", "scheduler_url", "default-scheduler-host", "default-scheduler-url")
    # FLAF's lease replaces luigi's lock, and also says who holds it.
    defaults = {"no_lock": "True", "log_level": "WARNING"}
    if not any(config.has_option("core", name) for name in central):
        defaults["local_scheduler"] = "True"
    for name, value in defaults.items():
        if not config.has_option("core", name):
            config.set("core", name, value)
    logging.getLogger("luigi-interface").addFilter(_is_news)


@luigi.Task.event_handler(luigi.Event.PROCESS_FAILURE)  # type: ignore[untyped-decorator]
def _report_killed(task: luigi.Task, message: str) -> None:
    """Says that a task's process has died, which luigi logs only for those who ask for details."""
    code = message.rpartition(" ")[2]
    how = f"was killed by signal {code[1:]}" if code.startswith("-") else f"exited with {code}"
    _show(
        f"The process that ran {task.get_task_family()} {how}. A login node may do that to one "
        "that takes too much memory or time. Batch jobs go on; run the same command to resume."
    )


def _is_news(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    unread = isinstance(error, BrokenPipeError) and drop_closed_output()
    return not (unread or isinstance(error, Reported))


def start_no_further_task() -> None:
    """Tell luigi to start no more tasks after Ctrl-C, which it treats as one failed task."""
    handler = signal.getsignal(signal.SIGUSR1)
    if isinstance(getattr(handler, "__self__", None), luigi.worker.Worker):
        signal.raise_signal(signal.SIGUSR1)


def _show(error: FlafError | str) -> None:
    drop_closed_output()
    sys.stdout.flush()
    print(error, file=sys.stderr, flush=True)


@contextmanager
def ending_command() -> Iterator[None]:
    """Ends the command with one message for a user's error in planning, without a traceback."""
    try:
        yield
    except FlafError as error:
        _show(error)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        _show(_INTERRUPTED)
        raise SystemExit(128 + signal.SIGINT) from None


@contextmanager
def failing_task() -> Iterator[None]:
    """Shows a user's error as one message, and fails the task. luigi goes on with the others."""
    try:
        yield
    except FlafError as error:
        _show(error)
        raise Reported(str(error)) from None
    except KeyboardInterrupt:
        start_no_further_task()
        _show(_INTERRUPTED)
        raise Reported(_INTERRUPTED) from None
    except BrokenPipeError:
        if not drop_closed_output():
            raise
        start_no_further_task()
        _show(_UNREAD)
        raise Reported(_UNREAD) from None
