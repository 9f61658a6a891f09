import json
from itertools import count
from types import SimpleNamespace

import awkward as ak
import pytest
import uproot

from FLAF.physics.producer import produce as engine
from FLAF.physics.tuples.reader import open_tuples
from FLAF.physics.tuples.settings import TupleSettings


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a Producer over a file, or over a dict of branches, and reads back what it stored."""
    numbers = count()

    def run(producer, source, files=(), chunk_events=None, is_data=False, **options):
        number = next(numbers)
        if isinstance(source, dict):
            branches = {name: ak.Array(values) for name, values in source.items()}
            branches.setdefault("genWeight", ak.Array([1.0] * len(next(iter(source.values())))))
            source = tmp_path / f"nano{number}.root"
            with uproot.recreate(source) as file:
                file.mktree("Events", branches)
        monkeypatch.setattr(engine, "load_producer", lambda definition: producer)
        settings = TupleSettings(
            "def.py", "Era", "Sample", is_data, normalization="events", **options
        )
        target = tmp_path / f"tuple{number}.root"
        files = {path.name: path for path in files}
        summary = engine.produce(
            settings, source, source.name, target, files=files, chunk_events=chunk_events
        )
        with open_tuples([target]) as tuples:
            stored = {name: tuples.read(name).tolist() for name in tuples.stored}
        return SimpleNamespace(stored=stored, summary=summary, path=target)

    return run


@pytest.fixture
def correction_file(tmp_path):
    def write(data, **inputs):
        correction = {
            "name": "sf",
            "version": 1,
            "inputs": [{"name": name, "type": kind} for name, kind in inputs.items()],
            "output": {"name": "weight", "type": "real"},
            "data": data,
        }
        path = tmp_path / "sf.json"
        path.write_text(json.dumps({"schema_version": 2, "corrections": [correction]}))
        return path

    return write


@pytest.fixture
def event_loop():
    """The events of a file as plain Python values, for the loops that give the expected values."""

    def read(path, *patterns):
        with uproot.open(path) as file:
            arrays = file["Events"].arrays(filter_name=list(patterns)).tolist()
        return [SimpleNamespace(**event) for event in arrays]

    return read
