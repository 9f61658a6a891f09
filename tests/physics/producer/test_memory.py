"""Memory stays flat only if a chunk's arrays go when the chunk does."""

import gc

from FLAF.physics.events import nanoaod
from FLAF.physics.events.rows import Rows

CODE = """
    @producer.shift("Muon_pt")
    def scale(events, sign):
        return events.Muon.pt * (1 + 0.2 * sign)

    @producer.cut
    def has_muon(events):
        return ak.any(events.Muon.pt > 25, axis=1)

    @producer.column
    def ht(events):
        return ak.sum(events.Jet.pt, axis=1)
"""


def test_no_chunk_waits_for_the_garbage_collector(run):
    gc.collect()
    earlier = [one for one in gc.get_objects() if type(one) is Rows]  # other tests' fixtures
    gc.disable()
    try:
        run(CODE, chunk=20)
        assert sum(type(one) is Rows for one in gc.get_objects()) == len(earlier)
    finally:
        gc.enable()


def test_chunks_get_shorter_where_events_hold_many_numbers(toy, monkeypatch):
    monkeypatch.setattr(nanoaod, "CHUNK_VALUES", 20)
    lengths = []
    with nanoaod.open_events(toy.path, "toy", "Events") as (_, events):
        for chunk in events.chunks(60, lambda: 25):
            for name in ("MET_pt", "MET_phi"):
                chunk.numbers(name)
            lengths.append(len(chunk))
    assert lengths == [25, 11, 11, 11, 2]
