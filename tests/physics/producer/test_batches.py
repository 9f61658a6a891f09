"""Shifts that go through the functions together give what each gives alone."""

import pytest

from FLAF.errors import AnalysisError
from FLAF.physics.producer import batches, output

SIZES = {"a": 0.05, "b": 0.2, "c": 0.25}
ANALYSIS = f"""
for name, size in {SIZES}.items():
    producer.shift("Jet_pt", name=name)(lambda e, sign, size=size: e.Jet.pt * (1 + sign * size))
producer.cut(lambda e: e.nMuon > 0, name="muon")
producer.define(lambda e: e.Muon[:, 0], name="mu")
producer.define(lambda e: e.Jet[e.Jet.pt > 25].sorted_by("eta"), name="jets")
producer.cut(lambda e: ak.num(e.jets) > 0, name="jet")
producer.column(lambda e: e.entry, name="place")
producer.column(lambda e: e.mu.eta, name="mu_eta")
producer.column(lambda e: e.jets.phi, name="jet_phi")
producer.column(lambda e: e.jets[:, 0].pt + e.mu_eta, name="mixed")
producer.column(lambda e: e.Jet.pt - e.uncorrected.Jet.pt, name="change")
producer.weight(lambda e: Varied(e.mu.pt, up=lambda: 2 * e.mu.pt, down=1), name="muon_sf")
producer.weight(lambda e: 1 + ak.num(e.jets), name="jet_sf")
"""
FACTORS = {
    f"{name}{way}": 1 + sign * size
    for name, size in SIZES.items()
    for way, sign in (("Up", 1), ("Down", -1))
}


def loop(events, factor):
    for place, event in enumerate(events):
        jets = sorted((j for j in event["Jet"] if j["pt"] * factor > 25), key=lambda j: -j["eta"])
        if event["Muon"] and jets:
            muon = event["Muon"][0]
            yield {
                "place": place,
                "mu_eta": muon["eta"],
                "jet_phi": [jet["phi"] for jet in jets],
                "mixed": jets[0]["pt"] * factor + muon["eta"],
                "change": [jet["pt"] * factor - jet["pt"] for jet in event["Jet"]],
                "weight": muon["pt"] * (1 + len(jets)),
            }


@pytest.mark.parametrize("batch_rows", [1, 100, 10_000])
def test_every_column_is_right_however_the_shifts_are_batched(run, toy, monkeypatch, batch_rows):
    monkeypatch.setattr(batches, "BATCH_ROWS", batch_rows)
    result = run(ANALYSIS)
    later = run('producer.column(lambda e: e.mixed + ak.num(e.jet_phi), name="sum")', over=[result])
    for variation, factor in {"nominal": 1, **FACTORS}.items():
        expected = list(loop(toy.events, factor))
        for name in expected[0]:
            assert result.under(name, variation) == [row[name] for row in expected], name
        sums = [row["mixed"] + len(row["jet_phi"]) for row in expected]
        assert later.under("sum", variation) == sums
    assert result.under("weight", "muon_sfUp") == [2 * one for one in result.under("weight")]
    assert not [name for name in result.columns if name.startswith(("mu_eta__", "place__"))]


def test_many_shifts_take_one_call_and_lazy_variations_none(run):
    code = """
    for n in range(20):
        producer.shift("MET_pt", name=f"s{n}")(lambda e, sign: e.MET.pt + sign)

    calls = []
    producer.column(lambda e: calls.append(0) or 0 * e.MET.pt + len(calls), name="call")
    producer.weight(lambda e: Varied(e.MET.pt, up=lambda: 1 / (2 - len(calls)), down=1), name="sf")
    """
    columns = run(code).columns
    assert {value for name in columns if name.startswith("call__") for value in columns[name]} == {
        2
    }


def test_an_error_names_the_one_shift_that_causes_it(run):
    code = """
    for name, size in {"small": 1, "large": 5, "tiny": 0.1}.items():
        producer.shift("MET_pt", name=name)(lambda e, sign, size=size: e.MET.pt + sign * size)
    producer.weight(lambda e: ak.where(e.MET.pt > 0, 1, np.nan), name="sf")
    """
    with pytest.raises(AnalysisError, match=r"(?s)failed under largeDown \(.*60 of 60 events"):
        run(code)


def test_chunks_shrink_so_that_their_output_fits_in_memory(run, monkeypatch):
    whole = run(ANALYSIS + 'producer.column(lambda e: len(e.entry), name="together")')
    monkeypatch.setattr(output, "OUTPUT_BYTES", 500)
    parts = run(ANALYSIS + 'producer.column(lambda e: len(e.entry), name="together")')
    assert max(parts.columns.pop("together")) < max(whole.columns.pop("together")) / 2
    assert parts.columns == whole.columns


def test_a_column_that_reads_a_shifted_branch_only_for_added_events_follows_the_shift(run):
    code = """
    producer.shift("MET_pt", name="met")(lambda e, sign: e.MET.pt + 10 * sign)
    producer.cut(lambda e: (e.entry < 30) | (e.MET.pt > 5), name="early_or_high")

    @producer.column
    def late(events):
        wanted = events.entry >= 30
        return ak.where(wanted, events.MET.pt, 0) if ak.any(wanted) else 0
    """
    assert run(code).under("late", "metUp") == [0] * 30 + [pytest.approx(12.4)] * 30
