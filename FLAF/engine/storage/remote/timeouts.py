"""How long to wait for a server, and how often to ask again."""

import random
from collections.abc import Callable
from time import sleep
from typing import TypeVar

from FLAF.engine.storage.credentials import numeric_variable
from FLAF.engine.storage.remote.server import AccessDenied, Damaged
from FLAF.errors import StorageUnavailable

T = TypeVar("T")

#: The pauses in which a redirector can hear from its servers that a file has come or gone.
CATCH_UP_SECONDS = 0.01, 0.05, 0.2, 0.5


def timeout() -> float:
    """Return the seconds without an answer after which one request is given up."""
    return max(numeric_variable("FLAF_STORAGE_TIMEOUT", 60), 0.1)


def backoff() -> float:
    return numeric_variable("FLAF_STORAGE_BACKOFF", 2)


def retried(attempt: Callable[[], T]) -> T:
    """Call `attempt` again, with growing pauses, after no answer or a damaged transfer."""
    for failures in range(int(numeric_variable("FLAF_STORAGE_RETRIES", 3))):
        try:
            return attempt()
        except AccessDenied:
            raise
        except (StorageUnavailable, Damaged):
            # Thousands of jobs that lost one server must not all come back at the same moment.
            sleep(min(backoff() * 2**failures, 300) * random.SystemRandom().uniform(0.5, 1))
    return attempt()
