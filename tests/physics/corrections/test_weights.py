import math

import correctionlib
import pytest

from FLAF import Producer, Varied, corrections
from FLAF.errors import AnalysisError

MUONS, PILEUP = "muon_mvaTTH_2022_SF.json.gz", "puWeights_2024.json.gz"


def test_real_muon_scale_factors_equal_a_loop(run, shared, event_loop):
    folder = shared / "nanoaod"
    producer = Producer()

    @producer.weight
    def muon_id(events):
        muons = events.Muon
        return corrections.scale_factor(events, MUONS, pt=muons.pt, eta=muons.eta, default=1.0)

    result = run(producer, folder / "nano_tt_v12.root", [folder / MUONS], chunk_events=150)
    table = correctionlib.CorrectionSet.from_file(str(folder / MUONS))[
        "NUM_TightmvaTTH_DEN_LooseMuons"
    ]
    events = event_loop(folder / "nano_tt_v12.root", "Muon_pt", "Muon_eta")
    muons = [list(zip(event.Muon_eta, event.Muon_pt, strict=True)) for event in events]
    covered = [[(eta, pt) for eta, pt in one if abs(eta) < 2.4 and 15 <= pt < 500] for one in muons]
    for column, key in (("", "nominal"), ("__muon_idUp", "systup"), ("__muon_idDown", "systdown")):
        expected = [math.prod(table.evaluate(*muon, key) for muon in one) for one in covered]
        assert result.stored["weight" + column] == pytest.approx(expected, rel=1e-6)
    outside = sum(map(len, muons)) - sum(map(len, covered))
    assert result.summary.counters == {f"{table.name}: default used": outside}


def test_real_pileup_weights_equal_a_loop_and_enter_the_sums(run, shared, event_loop):
    folder = shared / "nanoaod"
    producer = Producer()

    @producer.weight(preserve_normalization=True)
    def pu(events):
        return corrections.pileup(events, PILEUP)

    result = run(producer, folder / "ggH_M125_amcatnlo_v13.root", [folder / PILEUP])
    table = correctionlib.CorrectionSet.from_file(str(folder / PILEUP))["Pileup"]
    events = event_loop(folder / "ggH_M125_amcatnlo_v13.root", "Pileup_nTrueInt", "genWeight")
    for variation, key in (("nominal", "nominal"), ("puUp", "up"), ("puDown", "down")):
        expected = [table.evaluate(event.Pileup_nTrueInt, key) for event in events]
        column = f"weight__{variation}".removesuffix("__nominal")
        assert result.stored[column] == pytest.approx(expected, rel=1e-6)
        sumw = sum(event.genWeight * w for event, w in zip(events, expected, strict=True))
        assert result.summary.sums[variation] == pytest.approx((sumw,), rel=1e-12)


def test_unusual_variations_are_named_by_the_caller(run, correction_file):
    values = {"mid": 2.0, "hi": 3.0, "lo": 0.5, "none": -1.0}
    content = [{"key": key, "value": value} for key, value in values.items()]
    file = correction_file(
        {"nodetype": "category", "input": "v", "content": content}, x="real", v="string"
    )

    def weights(variations):
        producer = Producer()
        producer.weight(
            lambda e: corrections.scale_factor(e, "sf.json", x=e.x, variations=variations), name="w"
        )
        return run(producer, {"x": [[1.0, 1.0], []]}, [file]).stored

    found = weights(("mid", "hi", "lo"))
    assert [found[f"weight{v}"] for v in ("", "__wUp", "__wDown")] == [[4, 1], [9, 1], [0.25, 1]]
    with pytest.raises(AnalysisError, match=r"variations=.*'mid', 'hi'"):
        weights(None)
    with pytest.raises(AnalysisError, match="gives -1"):
        weights(("mid", "hi", "none"))


def test_a_default_can_be_the_nominal_and_never_stands_in_for_a_variation(run, correction_file):
    content = [{"key": "up", "value": 1.0}, {"key": "down", "value": 0.75}]
    data = {"nodetype": "category", "input": "syst", "default": 0.875, "content": content}
    file = correction_file(data, pt="real", syst="string")

    def weights(**options):
        producer = Producer()
        producer.weight(
            lambda e: corrections.scale_factor(e, "sf.json", pt=e.x, **options), name="tau"
        )
        stored = run(producer, {"x": [1.0]}, [file]).stored
        return [stored[f"weight{end}"] for end in ("", "__tauUp", "__tauDown")]

    assert weights() == weights(variations=("nom", "up", "down")) == [[0.875], [1.0], [0.75]]
    for wrong in ("Up", "systup"):
        with pytest.raises(AnalysisError, match=f"has no variation '{wrong}'"):
            weights(variations=("nom", wrong, "down"))


def test_a_weight_can_take_another_value_under_a_shift_that_it_does_not_read(run):
    def weights(name):
        producer = Producer()
        for shift in ("jes", "jer"):
            producer.shift("x", name=shift)(lambda events, sign: events.x + sign)
        producer.cut(lambda events: events.x > 0, name="positive")
        producer.weight(lambda events: 4 + events.shift_sign(name), name="sf")
        return run(producer, {"x": [0.0, 5.0]}).stored

    stored = weights("jes")
    found = [stored[f"weight{end}"] for end in ("__jesUp", "__jesDown", "__jerUp")]
    assert found == [[5, 5], [0, 3], [4, 4]]
    with pytest.raises(AnalysisError, match=r"no shift 'jess'.* Did you mean 'jes'"):
        weights("jess")


def test_the_variations_of_a_column_are_never_dropped_on_the_way_to_a_weight(run):
    producer = Producer()
    producer.column(lambda events: Varied(events.x, up=2.0, down=0.5), name="sf")
    assert run(producer, {"x": [1.0]}).stored["sf__sfUp"] == [2]
    producer.weight(lambda events: events.sf, name="applied")
    with pytest.raises(AnalysisError, match="only the producers of later steps"):
        run(producer, {"x": [1.0]})
