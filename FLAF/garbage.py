"""Pauses Python's garbage collector for work that makes many objects and no garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting(*, long_lived: bool = False) -> Iterator[None]:
    """Pauses the garbage collector within the block.

    With `long_lived`, all objects then move to the oldest generation, so that the next collection
    does not visit them. Any garbage among them stays until a full collection.
    """
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            if long_lived:
                gc.freeze()
                gc.unfreeze()
            gc.enable()
