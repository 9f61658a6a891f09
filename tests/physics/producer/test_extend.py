"""Extending a tuple gives what one producer with all the functions gives."""

import pytest

from FLAF.errors import AnalysisError, InputError

FIRST = """
producer.shift("Muon_pt", name="mu")(lambda e, sign: e.Muon.pt * (1 + sign / 5))
producer.define(lambda e: e.Muon[e.Muon.pt > 25], name="muons")
producer.cut(lambda e: ak.num(e.muons) > 0, name="one_muon")
for field in ("pt", "eta", "phi", "mass"):
    producer.column(lambda e, field=field: e.muons[field], name=f"lep_{field}")
producer.keep("Jet_pt")
producer.weight(lambda e: Varied(2, up=3, down=e.muons[:, 0].pt), name="sf")
"""
SECOND = """
producer.shift("Jet_pt", name="jes")(lambda e, sign: e.Jet.pt * (1 + sign / 5))
producer.column(lambda e: e.lep_pt[:, 0], name="lead")
producer.cut(lambda e: ak.any(e.Jet.pt > 25, axis=1), name="one_jet")
producer.column(lambda e: e.Jet[e.Jet.pt > 25].pt[:, 0], name="jet")
producer.column(lambda e: e.nJet, name="jets")
producer.weight(lambda e: Varied(e.jet, up=e.lead, down=4), name="btag")
"""


@pytest.mark.parametrize("chunk", [None, 4])
def test_two_stages_equal_one(run, chunk):
    together, staged = run(FIRST + SECOND), run(SECOND, over=[run(FIRST)], chunk=chunk)
    assert set(staged.layout.variations) == set(together.layout.variations)
    assert len(staged.layout.variations) == 8
    for variation in ("nominal", *staged.layout.variations):
        for name in ("event", "lead", "jet", "jets", "weight", "lep_pt", "Jet_pt"):
            assert staged.under(name, variation) == together.under(name, variation), name
    assert "jet__muUp" not in staged.columns
    assert staged.summary.cutflow[0].count == len(staged.under("event"))


def test_list_columns_are_a_collection_with_the_lengths_of_each_shift(run):
    first = run(FIRST)
    code = """
    producer.column(lambda e: ak.num(e.lep), name="leptons")
    producer.column(lambda e: e.lep.sum().mass, name="mass")
    """
    second = run(code, over=[first])
    direct = run(FIRST + 'producer.column(lambda e: e.muons.sum().mass, name="mass")')
    for variation in ("nominal", "muUp", "muDown"):
        assert second.under("mass", variation) == direct.under("mass", variation)
        assert second.under("leptons", variation) == list(
            map(len, first.under("lep_pt", variation))
        )


def test_a_friend_of_an_empty_tuple_is_typed(run):
    empty = run(SECOND, over=[run(FIRST, max_events=8)])
    assert set(empty.types) == set(run(SECOND, over=[run(FIRST)]).types)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ('producer.correct("Jet_pt", name="c")(len)', "belongs in the anaTupleDef"),
        ('producer.column(lambda e: e.uncorrected.nJet, name="c")', "no events.uncorrected"),
        ('producer.shift("Jet_pt", name="mu")(len)', "already has a variation"),
        ('producer.weight(lambda e: Varied(1, up=1, down=1), name="sf")', "already has"),
        ('producer.cut(lambda e: e.HLT.IsoMu24, name="c")', "no branch 'HLT_IsoMu24'"),
    ],
)
def test_what_a_tuple_cannot_offer_is_refused(run, code, message):
    first = run(FIRST)
    with pytest.raises((AnalysisError, InputError), match=message):
        run(code, over=[first])


def test_a_collection_never_gives_the_old_values_of_a_replaced_column(run):
    first = run(FIRST)
    code = """
    producer.define(lambda e: e.lep, name="before")
    producer.column(lambda e: 2 * e.lep.pt, name="lep_pt")
    producer.define(lambda e: ak.with_field(e.lep, e.lep_pt, "pt"), name="after")
    producer.column(lambda e: e.before.pt, name="old")
    producer.column(lambda e: e.after.px / e.before.px, name="ratio")
    """
    second = run(code, over=[first])
    assert second.under("old", "muUp") == first.under("lep_pt", "muUp")
    assert {ratio for event in second.under("ratio", "muUp") for ratio in event} == {2}
    with pytest.raises(AnalysisError, match=r"events\.lep\.pt is ambiguous"):
        run(code + 'producer.column(lambda e: e.lep.sum().mass, name="mass")', over=[first])


def test_over_nanoaod_a_column_may_be_named_like_a_field_that_is_read_later(run, toy):
    code = """
    producer.{}(lambda e: e.Jet.sorted_by("pt").pt, name="Jet_pt")
    producer.column(lambda e: e.Jet.sorted_by("pt").eta, name="Jet_eta")
    """
    ordered = [sorted(event["Jet"], key=lambda jet: -jet["pt"]) for event in toy.events]
    expected = [[jet["eta"] for jet in jets] for jets in ordered]
    assert run(code.format("column")).under("Jet_eta") == expected
    with pytest.raises(AnalysisError, match=r"events\.Jet\.pt is ambiguous"):
        run(code.format("define"))


def test_a_function_that_reads_the_weight_follows_its_variations(run):
    first = run('producer.weight(lambda e: Varied(2.0, up=8.0, down=1.0), name="pu")')
    code = """
        producer.column(lambda e: 3 * e.weight, name="tripled")
        producer.weight(lambda e: np.minimum(1, 4 / e.weight), name="cap")
    """
    second = run(code, over=[first])
    for variation, tripled, capped in (("nominal", 6, 2), ("puUp", 24, 4), ("puDown", 3, 1)):
        assert second.under("tripled", variation) == [tripled] * 60
        assert second.under("weight", variation) == [capped] * 60
