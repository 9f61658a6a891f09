"""A small NanoAOD-shaped file with its events as plain Python, and a way to run code on it."""

import itertools
from textwrap import dedent
from types import SimpleNamespace

import awkward as ak
import numpy as np
import pytest
import uproot

from FLAF.physics.producer.extend import extend
from FLAF.physics.producer.produce import produce
from FLAF.physics.tuples.reader import open_tuples
from FLAF.physics.tuples.settings import TupleSettings

HEADER = """\
import awkward as ak
import numpy as np
from FLAF import Producer, Varied
producer = Producer()
"""


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """60 events in baskets of 25. The first eight have no muons."""
    random, size = np.random.default_rng(5), 60

    def collection(counts, **more):
        def draw(low, high):
            return random.uniform(low, high, counts.sum()).astype(np.float32)

        fields = {"pt": draw(15, 35), "eta": draw(-2, 2), "phi": draw(-3, 3), "mass": draw(0, 1)}
        more = {name: random.choice(values, counts.sum()) for name, values in more.items()}
        return ak.unflatten(ak.zip(fields | more), counts)

    muons = np.where(np.arange(size) < 8, 0, random.integers(0, 4, size))
    branches = {
        "run": np.full(size, 1, np.uint32),
        "luminosityBlock": (1 + np.arange(size) // 20).astype(np.uint32),
        "event": np.arange(size, dtype=np.uint64) + np.uint64(2**63 + 1),
        "genWeight": random.choice([-2.0, 3.0], size).astype(np.float32),
        "PV_npvs": np.full(size, 200, np.uint8),
        "MET_pt": np.full(size, 2.4, np.float32),
        "MET_phi": np.zeros(size, np.float32),
        "HLT_IsoMu24": np.arange(size) % 2 == 0,
        "HLT_Mu50": np.arange(size) % 3 == 0,
        "Flag_goodVertices": np.arange(size) % 10 != 9,
        "Muon": collection(muons, charge=np.array([-1, 1], np.int32)),
        "Jet": collection(random.integers(0, 5, size), jetId=np.array([2, 6], np.uint8)),
    }
    path = tmp_path_factory.mktemp("toy") / "toy.root"
    with uproot.recreate(path) as file:
        types = {name: ak.Array(values).type.content for name, values in branches.items()}
        tree = file.mktree("Events", types)
        for start in range(0, size, 25):
            tree.extend({name: values[start : start + 25] for name, values in branches.items()})
    return SimpleNamespace(path=path, events=ak.Array(branches).tolist())


@pytest.fixture
def run(toy, tmp_path, monkeypatch):
    """Runs the body of a definition over `source`, or extends the earlier results `over`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    numbers = itertools.count()

    def run(code, source=toy.path, over=(), chunk=None, threads=1, files=None, **options):
        number = next(numbers)
        definition, target = f"definition{number}.py", tmp_path / f"tuple{number}.root"
        (tmp_path / definition).write_text(HEADER + dedent(code))
        settings = TupleSettings(definition, "Run3_2022", "DY", **{"is_data": False} | options)
        paths, how = [one.path for one in over], {"files": files or {}, "chunk_events": chunk}
        if over:
            summary = extend(settings, paths, target, **how)
        else:
            summary = produce(settings, source, "input.root", target, threads=threads, **how)
        with open_tuples([*paths, target]) as tuples:
            columns = {name: tuples.read(name).tolist() for name in tuples.stored}
            return SimpleNamespace(
                path=target,
                summary=summary,
                layout=tuples.layout,
                columns=columns,
                types=[(name, str(tuples.type_of(name))) for name in tuples.stored],
                # A column on the rows selected under a variation.
                under=lambda name, variation="nominal": list(
                    itertools.compress(
                        columns[tuples.resolve(name, variation)],
                        columns[tuples.resolve("selected", variation)],
                    )
                ),
            )

    return run
