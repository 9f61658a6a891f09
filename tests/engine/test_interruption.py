"""A signal ends the work even if its exception is dropped, and never cuts the clean-up short."""

import signal
import time

import pytest

from FLAF.engine.interruption import interrupted_by, raise_if_interrupted


@pytest.fixture(autouse=True)
def default_handler():
    """A test that ran luigi in this process has left luigi's handler in place."""
    signal.signal(signal.SIGUSR1, signal.SIG_DFL)


class Signalling:
    def __del__(self):
        signal.raise_signal(signal.SIGUSR1)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_signal_that_arrives_in_a_finaliser_still_interrupts():
    went_on = []
    with pytest.raises(KeyboardInterrupt), interrupted_by(signal.SIGUSR1):
        Signalling()
        went_on.append("after the finaliser")
        time.sleep(60)
        went_on.append("to the end")
    assert went_on == ["after the finaliser"]


def test_further_signals_leave_the_clean_up_alone():
    cleaned = []
    with pytest.raises(KeyboardInterrupt), interrupted_by(signal.SIGUSR1):
        try:
            signal.raise_signal(signal.SIGUSR1)
        finally:
            try:
                raise OSError
            except OSError:
                signal.raise_signal(signal.SIGUSR1)
            time.sleep(0.7)
            cleaned.append(True)
    assert cleaned
    raise_if_interrupted()
    assert signal.getsignal(signal.SIGUSR1) is signal.SIG_DFL
