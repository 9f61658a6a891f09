"""Turns signals into a KeyboardInterrupt that cannot get lost.

Python drops an exception raised in `__del__`, and a bare `except:` swallows one. So the signal is
repeated until it takes effect, and a worker calls `raise_if_interrupted` before it publishes.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_REPEAT_SECONDS = 0.5
_received: list[int] = []


@contextmanager
def interrupted_by(*signals: signal.Signals) -> Iterator[None]:
    """Raise KeyboardInterrupt on these signals, but never in the clean-up that follows one."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # Under nohup, or in the background of a script, a signal is ignored on purpose.
    usual = {n: h for n in signals if (h := signal.getsignal(n)) is not signal.SIG_IGN}
    ended, main = threading.Event(), threading.get_ident()

    def repeat() -> None:
        while not ended.wait(_REPEAT_SECONDS):
            signal.pthread_kill(main, _received[0])

    repeater = threading.Thread(target=repeat, daemon=True)

    def interrupt(number: int, _: object) -> None:
        if ended.is_set():
            return
        if not _received:
            _received.append(number)
            repeater.start()
        if not _is_cleaning_up(sys.exception()):
            raise KeyboardInterrupt

    _received.clear()
    for number in usual:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        ended.set()
        if repeater.is_alive():
            repeater.join()
        _received.clear()
        for number, handler in usual.items():
            signal.signal(number, handler)


def raise_if_interrupted() -> None:
    """Raise KeyboardInterrupt if a signal has come, whatever became of the first exception."""
    if _received:
        raise KeyboardInterrupt


def _is_cleaning_up(handled: BaseException | None) -> bool:
    if handled is None:
        return False
    ending = isinstance(handled, KeyboardInterrupt | GeneratorExit)
    return ending or _is_cleaning_up(handled.__context__)
