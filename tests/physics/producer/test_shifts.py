"""Shifts, corrections and weights give what a loop over events gives, however they are chunked."""

import math

import numpy as np
import pytest
import uproot

from FLAF.errors import AnalysisError

ANALYSIS = """
@producer.cut
def triggered(events):
    return events.triggered("IsoMu24", "HLT_Mu50")

producer.define(lambda e: e.Muon[e.Muon.pt > 25], name="muons")
producer.cut(lambda e: ak.num(e.muons) > 0, name="one_muon")
producer.define(lambda e: e.Jet[e.Jet.pt > 25], name="jets")
producer.column(lambda e: e.muons[:, 0].pt, name="mu_pt")
producer.column(lambda e: e.muons[:, 0].eta, name="mu_eta")
producer.column(lambda e: e.jets.pt, name="jet_pt")
producer.column(lambda e: ak.sum(e.Muon.eta, axis=1), name="eta_sum")
producer.column(lambda e: e.mu_pt + ak.sum(e.jet_pt, axis=1), name="st")
producer.weight(lambda e: Varied(e.mu_pt / 30, up=e.mu_pt / 20, down=0.5), name="sf")
producer.weight(lambda e: {"pdf": Varied(1, up=3, down=1), "norm": 2}, name="theory")

# Shifts act on the functions above them too.
@producer.shift("Muon_pt")
def mu(events, sign):
    return events.Muon.pt * (1 + events.config["size"] * sign)

@producer.shift("Jet_pt", "Jet_mass")
def jes(events, sign):
    factor = 1 + events.config["size"] * sign
    return {"Jet_pt": events.Jet.pt * factor, "Jet_mass": events.Jet.mass * factor}
"""
SHIFTS = {"nominal": (1, 1), "muUp": (1.2, 1), "muDown": (0.8, 1)}
SHIFTS |= {"jesUp": (1, 1.2), "jesDown": (1, 0.8)}


def loop(events, mu, jes):
    for event in events:
        muons = [one for one in event["Muon"] if one["pt"] * mu > 25]
        jets = [one["pt"] * jes for one in event["Jet"] if one["pt"] * jes > 25]
        if muons and (event["HLT_IsoMu24"] or event["HLT_Mu50"]):
            pt = muons[0]["pt"] * mu
            yield {
                "event": event["event"],
                "mu_pt": pt,
                "mu_eta": muons[0]["eta"],
                "jet_pt": jets,
                "eta_sum": sum(one["eta"] for one in event["Muon"]),
                "st": pt + sum(jets),
                "weight": pt / 30 * 2,
            }


@pytest.mark.parametrize("chunk", [None, 7])
def test_every_column_is_right_under_every_shift(run, toy, chunk):
    result = run(ANALYSIS, chunk=chunk, config={"size": 0.2})
    for variation, factors in SHIFTS.items():
        expected = list(loop(toy.events, *factors))
        for name in expected[0]:
            assert result.under(name, variation) == [row[name] for row in expected], name
    only_shifted = len(result.under("event", "muUp")) - len(result.under("event"))
    assert only_shifted == result.columns["selected"].count(False) > 0
    pts = result.under("mu_pt")
    assert result.under("weight", "sfUp") == [pt / 20 * 2 for pt in pts]
    assert result.under("weight", "sfDown") == [1] * len(pts)
    assert result.under("weight", "pdfUp") == [pt / 30 * 3 * 2 for pt in pts]
    assert (result.layout.shifts, result.layout.weight_variations) == (("mu", "jes"), ("pdf", "sf"))


def test_only_what_depends_on_a_shift_is_stored_again(run):
    stored = run(ANALYSIS, config={"size": 0.2}).columns
    for shift, changed in {
        "muUp": {"selected", "weight", "mu_pt", "mu_eta", "st"},
        "jesDown": {"jet_pt", "st"},
    }.items():
        assert {name.split("__")[0] for name in stored if name.endswith(shift)} == changed


def test_chunks_and_threads_change_nothing(run):
    whole = run(ANALYSIS, config={"size": 0.2})
    for chunk, threads in ((1, 1), (8, 2), (25, 1)):
        parts = run(ANALYSIS, config={"size": 0.2}, chunk=chunk, threads=threads)
        assert (parts.types, parts.columns) == (whole.types, whole.columns)
        assert parts.summary.cutflow[:-1] == whole.summary.cutflow[:-1]


def test_a_file_with_nothing_selected_has_the_same_columns(run):
    empty = run(ANALYSIS, config={"size": 0.2}, max_events=8)
    assert empty.summary.rows == 0
    assert empty.types == run(ANALYSIS, config={"size": 0.2}).types


def test_a_shift_of_zero_reproduces_the_nominal_exactly(run):
    columns = run(ANALYSIS, config={"size": 0}).columns
    shifted = [name for name in columns if name.endswith(("muUp", "jesDown"))]
    assert len(shifted) == 7
    assert all(columns[name] == columns[name.split("__")[0]] for name in shifted)


@pytest.mark.parametrize("options", [{"is_data": True}, {"variations": False}])
def test_data_and_runs_without_variations_store_none(run, options):
    result = run(ANALYSIS, config={"size": 0.2}, **options)
    assert not [name for name in result.columns if "__" in name]
    assert result.layout.variations == ()
    assert (set(result.columns["weight"]) == {1}) == ("is_data" in options)


def test_a_function_that_a_shift_does_not_touch_sees_each_event_once(run):
    code = """
    seen = []
    producer.shift("Muon_pt", name="mu")(lambda e, sign: e.Muon.pt * (1 + sign / 5))
    producer.cut(lambda e: ak.any(e.Muon.pt > 25, axis=1), name="muon")

    @producer.column
    def repeats(events):
        seen.extend(events.entry.tolist())
        return len(seen) - len(set(seen)) + 0 * ak.num(events.Muon)
    """
    assert set(run(code).columns["repeats"]) == {0}


def test_a_field_read_only_later_still_follows_its_shift(run, toy):
    code = """
    producer.shift("Muon_mass", name="m")(lambda e, sign: e.Muon.mass + sign)
    producer.define(lambda e: ak.combinations(e.Muon, 2), name="pairs")
    producer.column(lambda e: e.pairs["0"].mass, name="first")
    producer.column(lambda e: e.pairs["0"].mass, name="again")
    """
    columns = run(code).columns
    assert any(columns["again"])
    assert columns["again__mUp"] == [[mass + 1 for mass in row] for row in columns["first"]]


def test_a_trace_or_type_that_differs_between_chunks_gives_the_same_tuple(run):
    code = """
    producer.shift("MET_pt", name="met")(lambda e, sign: e.MET.pt + sign)

    @producer.column
    def late(events):
        wanted = events.entry >= 40
        return ak.where(wanted, events.MET.pt, 0) if ak.any(wanted) else 0
    """
    whole, parts = run(code), run(code, chunk=10)
    assert (parts.types, parts.columns) == (whole.types, whole.columns)
    assert parts.columns["late__metUp"] == [0] * 40 + [pytest.approx(3.4)] * 20


def test_a_function_need_not_cope_with_no_events(run):
    code = """
    producer.cut(lambda e: e.nMuon > 0, name="muon")
    producer.define(lambda e: np.max(np.asarray(e.run)) + e.Muon.pt, name="picky")
    producer.cut(lambda e: ak.any(e.picky > 20, axis=1), name="hard")
    producer.column(lambda e: e.picky, name="pts")
    """
    whole, parts = run(code), run(code, chunk=4)
    assert (parts.types, parts.columns) == (whole.types, whole.columns)
    assert run(code, max_events=8).columns["pts"] == []


@pytest.mark.parametrize("is_data", [False, True])
def test_corrections_chain_and_shifts_act_on_top(run, toy, is_data):
    code = """
    producer.column(lambda e: e.Jet.pt, name="pt")
    producer.column(lambda e: e.uncorrected.Jet.pt, name="raw")
    producer.keep("Jet_pt", "Jet_jetId")
    producer.shift("Jet_pt", name="jes")(lambda e, sign: e.Jet.pt + sign)
    producer.correct("Jet_pt", name="double")(lambda e: e.Jet.pt * 2)
    producer.correct("Jet_pt", name="offset")(lambda e: e.Jet.pt + 100)
    """
    result = run(code, is_data=is_data)
    raw = [[jet["pt"] for jet in event["Jet"]] for event in toy.events]
    assert result.columns["raw"] == raw
    assert result.columns["pt"] == [[2 * pt + 100 for pt in row] for row in raw]
    assert result.columns["Jet_pt"] == result.columns["pt"]
    assert ("Jet_jetId", "var * uint8") in result.types
    if not is_data:
        assert result.columns["Jet_pt__jesDown"] == [[2 * pt + 99 for pt in row] for row in raw]


def test_a_preserving_weight_is_summed_over_all_events_per_variation(run, toy):
    code = """
    producer.shift("MET_pt", name="met")(lambda e, sign: e.MET.pt * (2 + sign))
    producer.define(lambda e: 1 + e.nJet, name="slope")
    producer.cut(lambda e: e.nMuon > 1, name="two")

    @producer.weight(preserve_normalization=True)
    def pileup(events):
        return Varied(events.slope * events.MET.pt, up=2 * events.slope, down=1)
    """
    sums = run(code, chunk=13, met_flags=("Flag_goodVertices",)).summary.sums
    slopes = math.fsum(event["genWeight"] * (1 + len(event["Jet"])) for event in toy.events)
    assert {name: total for name, (total,) in sums.items()} == pytest.approx(
        {
            "nominal": 2.4 * slopes,
            "pileupUp": 2 * slopes,
            "pileupDown": sum(event["genWeight"] for event in toy.events),
            "metUp": 7.2 * slopes,
            "metDown": 2.4 * slopes,
        }
    )


@pytest.mark.parametrize("chunk", [None, 3])
def test_counters_count_each_event_once(run, toy, chunk):
    code = """
    @producer.shift("Muon_pt")
    def mu(events, sign):
        events.count("shifted", len(events))
        return events.Muon.pt * (1 + sign / 5)

    @producer.define
    def hard(events):
        events.count("hard muons", events.Muon.pt > 25)
        return events.Muon.pt > 25

    producer.cut(lambda e: ak.any(e.hard, axis=1), name="muon")
    producer.column(lambda e: e.count("passed", len(e)) or e.nJet, name="jets")
    """
    hard = [[muon["pt"] > 25 for muon in event["Muon"]] for event in toy.events]
    expected = {"shifted": 60, "hard muons": sum(map(sum, hard)), "passed": sum(map(any, hard))}
    assert run(code, chunk=chunk).summary.counters == expected


def test_a_preserving_weight_covers_the_events_that_a_skim_set_aside(run, tmp_path):
    with uproot.recreate(tmp_path / "skim.root") as file:
        file.mktree("Events", {"genWeight": np.array([1.0, 2.0]), "pu": np.array([3.0, 4.0])})
        file.mktree("Events_NotSelected", {"genWeight": np.array([5.0]), "pu": np.array([6.0])})
    code = 'producer.weight(lambda e: e.pu, name="pileup", preserve_normalization=True)'
    assert run(code, tmp_path / "skim.root").summary.sums == {"nominal": (3 + 8 + 30,)}


def test_the_uncorrected_events_are_under_no_shift(run):
    result = run("""
        producer.shift("MET_pt", name="met")(lambda e, sign: e.MET.pt + sign)
        producer.column(lambda e: e.shift_sign("met"), name="sign")
        producer.column(lambda e: e.uncorrected.shift_sign("met") + 0 * e.MET.pt, name="none")
    """)
    assert result.under("sign", "metUp") == [1] * 60
    assert result.under("none", "metUp") == [0] * 60


def test_a_payload_refuses_a_misspelt_shift_unless_its_tuple_was_made_without_variations(run):
    first = 'producer.weight(lambda e: Varied(1.0, up=2.0, down=0.5), name="pileup")'
    later = 'producer.column(lambda e: e.shift_sign("mte"), name="sign")'
    with pytest.raises(AnalysisError, match="no shift 'mte'"):
        run(later, over=[run(first)])
    assert run(later, over=[run(first, variations=False)]).under("sign") == [0] * 60
