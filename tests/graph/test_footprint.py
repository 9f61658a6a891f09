"""Which edits change a task's fingerprint."""

import os
import subprocess
import sys
from importlib import import_module, invalidate_caches

import numpy as np
import pytest

from FLAF.graph.footprint import footprint_of

JOB = """
import contextlib, dataclasses, enum, functools, logging, re, threading, typing
import graph_lib

LIMITS = {"pt": 20, "names": {"a", "b", "c"}, "form": re.compile("x+")}
LOCK, LOG = threading.Lock(), logging.getLogger(__name__)
UNUSED = 1

def unrelated():
    return "unrelated"

class Kind(enum.Enum):
    MUON = 13

class Pair(typing.NamedTuple):
    a: int = 8

@dataclasses.dataclass
class Cut:
    width: float = 2.5

    @functools.cached_property
    def half(self):
        return self.width / 2

@functools.cache
def cached():
    return "cached"

@contextlib.contextmanager
def managed():
    yield "managed"

@functools.singledispatch
def dispatched(x):
    return "dispatched"

def scaled(factor):
    return lambda x: x * factor

triple = scaled(3)

def task(x, offset=7):
    import graph_lazy
    with LOCK, managed():
        LOG.info([triple(v) + LIMITS["pt"] for v in x])  # a comment
    return Cut().half, cached(), graph_lib.used(), Kind, Pair, dispatched, graph_lazy.VALUE, task
"""
MODULES = {
    "graph_job": JOB,
    "graph_lib": "SCALE = 4\ndef used(): return SCALE\ndef spare(): return 'spare'\n",
    "graph_lazy": "VALUE = 'lazy'\n",
}


@pytest.fixture
def footprint(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def after_edit(old="", new=""):
        assert any(old in text for text in MODULES.values())
        for name, text in MODULES.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
        invalidate_caches()
        try:
            return footprint_of(import_module("graph_job").task)
        finally:
            for name in MODULES:
                sys.modules.pop(name, None)

    return after_edit


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ LIMITS", "- LIMITS"),
        ('"pt": 20', '"pt": 20.0'),
        ('"c"}', '"d"}'),
        ('"x+"', '"x*"'),
        ("offset=7", "offset=8"),
        ("scaled(3)", "scaled(4)"),
        ("= 2.5", "= 3.5"),
        ("width / 2", "width / 3"),
        ("MUON = 13", "MUON = 11"),
        ("int = 8", "int = 9"),
        ('"cached"', '"other"'),
        ('"managed"', '"other"'),
        ('"dispatched"', '"other"'),
        ("SCALE = 4", "SCALE = 5"),
        ("'lazy'", "'other'"),
    ],
)
def test_whatever_a_function_can_reach_counts(footprint, old, new):
    assert footprint(old, new).digest != footprint().digest


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a comment", "# another\n\n"),
        ("offset=7):", 'offset=7):\n    """Documented."""'),
        ('return "unrelated"', "x = 1\n    return x"),
        ("UNUSED = 1", "UNUSED = 2"),
        ("'spare'", "'other'"),
    ],
)
def test_what_it_cannot_reach_does_not(footprint, old, new):
    assert footprint(old, new).digest == footprint().digest


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("import graph_lazy", "graph_lazy = __import__(x)", "by a name"),
        ("SCALE = 4", "import sqlite3; SCALE = sqlite3.connect(':memory:')", "Connection"),
    ],
)
def test_what_cannot_be_followed_is_untracked(footprint, old, new, words):
    assert footprint().untracked == ""
    assert words in footprint(old, new).untracked


def test_another_process_finds_the_same_digest(footprint, tmp_path):
    expected = footprint().digest
    code = (
        "import graph_job, FLAF.graph.footprint as f; print(f.footprint_of(graph_job.task).digest)"
    )
    for seed in "12":
        found = subprocess.check_output(
            [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        assert found.decode().strip() == expected


def test_values_that_print_or_compare_alike_differ():
    class Opaque:
        def __init__(self, value):
            self.value = value

        def __repr__(self):
            return "Opaque"

    changed = np.zeros(5000)
    changed[2500] = 1
    values = [1, 1.0, True, "1", b"1", [1], (1,), {1}, [[1], 2], [[1, 2]], 0.0, -0.0, None]
    values += [Opaque(1), Opaque(2), np.zeros(5000), changed, np.zeros((50, 100))]
    values += [{"a": 1, "b": 2}, {"b": 2, "a": 1}, "a".join, "b".join]
    assert len({footprint_of(value).digest for value in values}) == len(values)
