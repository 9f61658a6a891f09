"""Sends many small requests to storage in parallel, to hide a server's latency."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from FLAF.engine.core.graph import Place
from FLAF.engine.storage.locations import is_local

T = TypeVar("T")

_AT_ONCE = 16


def ask_each(ask: Callable[[Place], T], places: Sequence[Place]) -> list[T]:
    """Return the answers in order. After an error, the requests still waiting are dropped."""
    roots = {root for place in places for root in place.roots}
    if len(places) < 2 or all(map(is_local, roots)):
        return [ask(place) for place in places]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(ask, places))
