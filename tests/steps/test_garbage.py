"""A job of many files must not grow with each."""

import gc
import weakref
from types import SimpleNamespace

import pytest

import FLAF.physics.producer.produce  # noqa: F401  (as after a job's first file)
from FLAF.steps import tuples


class Cycle:
    pass


def test_starting_a_file_leaves_the_garbage_of_the_last_one_to_the_next_collection(monkeypatch):
    def unreadable(file):
        raise OSError

    monkeypatch.setattr(tuples, "open_input", unreadable)
    gc.collect()
    garbage = Cycle()
    garbage.itself, is_alive = garbage, weakref.ref(garbage)
    del garbage
    with pytest.raises(OSError):
        tuples.make_tuple(SimpleNamespace(item=("file", None)), None)
    gc.collect(1)
    assert not is_alive()
