import pytest

from FLAF import Producer, corrections
from FLAF.errors import FlafError


def weighted_by(function, *args, **options):
    producer = Producer()
    producer.weight(lambda events: function(events, *args, **options), name="lhe")
    return producer


def test_eight_and_nine_scale_weights_give_the_same_variations(run):
    nine = [0.5, 1.0, 1.5, 2.5, 2.0, 3.0, 3.5, 4.0, 4.5]
    eight = [w / 2 for w in nine[:4] + nine[5:]]
    branches = {"LHEScaleWeight": [nine, eight, [], [0.0] * 9]}
    result = run(weighted_by(corrections.lhe_scale, allow_missing=True), branches)
    for variation, value in {"muRUp": 2.0, "muRDown": 0.5, "muFUp": 1.5, "muFDown": 1.25}.items():
        assert result.stored[f"weight__{variation}"] == [value, value, 1, 1]
    assert result.stored["weight"] == [1] * 4
    assert result.summary.counters == {
        "LHEScaleWeight: missing": 1,
        "LHEScaleWeight: central weight is 0": 1,
    }
    both = run(weighted_by(corrections.lhe_scale, together=True), {"LHEScaleWeight": [nine]}).stored
    assert (both["weight__muRmuFUp"], both["weight__muRmuFDown"]) == ([2.25], [0.25])


def test_real_files_without_lhe_weights_must_be_allowed(run, shared):
    source = shared / "nanoaod/NanoAODv5_sample.root"
    with pytest.raises(FlafError, match="allow_missing=True"):
        run(weighted_by(corrections.lhe_scale), source)


def test_an_absent_branch_is_missing_too(run):
    result = run(weighted_by(corrections.lhe_pdf, "hessian", allow_missing=True), {"x": [1, 2]})
    assert [name for name in result.stored if name.startswith("weight")] == ["weight"]
    assert result.summary.counters == {"LHEPdfWeight: missing": 2}


def test_a_set_without_alpha_s_members_has_no_such_systematic(run):
    result = run(weighted_by(corrections.lhe_pdf, "hessian"), {"LHEPdfWeight": [[1.0] * 31]})
    assert "weight__pdf.hessian30.30" in result.stored
    assert not any("alphaS" in name for name in result.stored)


def test_the_pdf_weights_can_be_renamed_where_no_event_is_selected(run):
    producer = Producer()
    producer.cut(lambda events: events.x > 5, name="none")
    producer.weight(lambda events: corrections.lhe_pdf(events, "hessian")["pdf"], name="PDF")
    assert run(producer, {"x": [1], "LHEPdfWeight": [[1.0] * 31]}).stored["weight"] == []


def test_an_unknown_number_of_weights_is_never_guessed_at(run):
    with pytest.raises(FlafError, match="44 entries"):
        run(
            weighted_by(corrections.lhe_scale, allow_missing=True), {"LHEScaleWeight": [[1.0] * 44]}
        )


@pytest.mark.parametrize("name", ["nano_dy.root", "ggH_M125_amcatnlo_v13.root"])
def test_real_hessian_weights_equal_a_loop(run, shared, event_loop, name):
    stored = run(weighted_by(corrections.lhe_pdf, "hessian"), shared / "nanoaod" / name).stored
    weights = [
        event.LHEPdfWeight for event in event_loop(shared / "nanoaod" / name, "LHEPdfWeight")
    ]
    count = len(weights[0]) - 3
    for n in range(1, count + 1):
        expected = [w[n] / w[0] for w in weights]
        assert stored[f"weight__pdf.hessian{count}.{n}"] == pytest.approx(expected, rel=1e-6)
    assert stored["weight__alphaSUp"] == pytest.approx([w[-1] / w[0] for w in weights], rel=1e-6)
    assert stored["weight__alphaSDown"] == pytest.approx([w[-2] / w[0] for w in weights], rel=1e-6)


def test_the_members_are_found_with_or_without_the_central_one_and_alpha_s(run):
    replicas = [0.9 + 0.002 * n for n in range(100)]
    branches = {"LHEPdfWeight": [replicas, [1.0, *replicas], [*replicas, 0.5, 2.0]]}
    result = run(weighted_by(corrections.lhe_pdf, "replicas"), branches)
    assert result.stored["weight__pdf.replicas100.3"] == pytest.approx([0.904] * 3)
    assert result.stored["weight__alphaSUp"] == [1, 1, 2]
    assert result.summary.counters == {"LHEPdfWeight: no alpha_s members": 2}


@pytest.mark.parametrize(
    ("name", "order"), [("nano_tt_v15", (0, 2, 1, 3)), ("nano_dy", (2, 0, 3, 1))]
)
def test_parton_shower_weights_are_taken_in_the_order_of_their_title(
    run, shared, event_loop, name, order
):
    source = shared / f"nanoaod/{name}.root"
    stored = run(weighted_by(corrections.parton_shower), source).stored
    for variation, at in zip(("ISRUp", "ISRDown", "FSRUp", "FSRDown"), order, strict=True):
        expected = [event.PSWeight[at] for event in event_loop(source, "PSWeight")]
        assert stored[f"weight__{variation}"] == pytest.approx(expected)


def test_a_placeholder_for_the_parton_shower_weights_counts_as_missing(run):
    with pytest.raises(FlafError, match="allow_missing=True"):
        run(weighted_by(corrections.parton_shower), {"PSWeight": [[1.0]]})
