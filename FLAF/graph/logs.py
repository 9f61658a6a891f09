"""Sends what a task prints to its own log."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

from FLAF.engine.backends.local import Tee


@contextmanager
def printing_to(path: Path, *, shown: bool) -> Iterator[None]:
    """Replaces the log. If `shown`, the terminal stays attached, so that a debugger works."""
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
