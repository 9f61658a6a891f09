"""Standard output that cannot show every character, or that nobody reads any more."""

import io
import os
import select
import sys


def escape_what_cannot_be_shown() -> None:
    """A title with a Greek letter must not end a run in a Latin-1 terminal."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")


def drop_closed_output() -> bool:
    """Whether the reader has left, as `head` does. All further output is then discarded."""
    watch = select.poll()
    watch.register(1, 0)
    if not any(event & (select.POLLERR | select.POLLHUP) for _, event in watch.poll(0)):
        return False
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return True
