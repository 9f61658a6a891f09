"""How long to wait for a server, and how often to ask again."""

import math
import os
import random
from collections.abc import Callable
from time import sleep
from typing import TypeVar

from FLAF.engine.storage.remote.server import AccessDenied, Damaged
from FLAF.errors import StorageUnavailable, UsageError

T = TypeVar("T")


def timeout() -> float:
    """Return the seconds without an answer after which one request is given up."""
    return max(_setting("FLAF_STORAGE_TIMEOUT", 60), 0.1)


def backoff() -> float:
    return _setting("FLAF_STORAGE_BACKOFF", 2)


def queue_seconds() -> float:
    """Return how long a job is expected to wait in the queue, which its credentials must cover."""
    return 3600 * _setting("FLAF_QUEUE_HOURS", 6)


def retried(attempt: Callable[[], T]) -> T:
    """Calls again, after pauses that double, while there is no answer or a damaged transfer."""
    for failures in range(int(_setting("FLAF_STORAGE_RETRIES", 3))):
        try:
            return attempt()
        except AccessDenied:
            raise
        except (StorageUnavailable, Damaged):
            # Thousands of jobs that lost one server must not all come back at the same moment.
            sleep(min(backoff() * 2**failures, 300) * random.SystemRandom().uniform(0.5, 1))
    return attempt()


def _setting(name: str, default: float) -> float:
    text = os.environ.get(name) or default
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= 10_000:
        raise UsageError(f"{name} is {text!r}. Set it to a number from 0 to 10000.")
    return value
