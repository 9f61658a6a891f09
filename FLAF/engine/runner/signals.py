"""Makes every way of stopping a driver end in the same orderly exit."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def interruptible() -> Iterator[None]:
    """Turns the first Ctrl-C, kill or hang-up into KeyboardInterrupt, and ignores further ones."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # Under nohup, or in the background of a script, a signal is ignored on purpose.
    handlers = {n: h for n in _SIGNALS if (h := signal.getsignal(n)) is not signal.SIG_IGN}

    def interrupt(*_: object) -> None:
        for number in handlers:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in handlers:
        signal.signal(number, interrupt)
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_follow, args=(parent,), daemon=True).start()
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _follow(parent: BaseProcess) -> None:
    """With --workers, luigi forks the driver, which must not outlive a killed command."""
    parent.join()
    os.kill(os.getpid(), signal.SIGKILL)
