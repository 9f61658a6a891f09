"""Cross-references, flags and random numbers against plain loops, with and without shifts."""

import re
from functools import cache
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

from FLAF import Producer
from FLAF.errors import AnalysisError, FlafError
from FLAF.physics.producer import produce

HERE = Path(__file__).parent
FILE = "nanoaod/ggH_M125_amcatnlo_v13.root"


@pytest.fixture
def evaluate(run, shared, monkeypatch):
    """Calls a function with the `events` of a real file, and gives what it returned."""

    def evaluate(function, name=FILE):
        found, producer = [], Producer()
        producer.column(lambda events: found.append(function(events)) or 0, name="x")
        monkeypatch.setattr(produce, "load_producer", lambda definition: producer)
        run("", shared / name, normalization="events")
        return found[0]

    return evaluate


@cache
def tree_of(path):
    return uproot.open(path)["Events"]


def loaded(path, collection, *fields):
    """For each event, its objects as tuples of these fields."""
    tree = tree_of(path)
    return ak.zip([tree[f"{collection}_{field}"].array() for field in fields]).tolist()


def at(objects, index):
    return objects[index][0] if 0 <= index < len(objects) else None


@pytest.mark.parametrize(
    ("collection", "name", "target", "indices"),
    [
        ("Jet", "matched_gen", "GenJet", ["genJetIdx"]),
        ("Tau", "matched_jet", "Jet", ["jetIdx"]),
        ("Photon", "matched_gen", "GenPart", ["genPartIdx"]),
        ("Jet", "matched_electrons", "Electron", ["electronIdx1", "electronIdx2"]),
        ("FatJet", "subjets", "SubJet", ["subJetIdx1", "subJetIdx2"]),
    ],
)
def test_a_reference_gives_the_indexed_object_after_a_selection(
    evaluate, shared, collection, name, target, indices
):
    def follow(events):
        objects = events[collection]
        return getattr(objects[objects.eta > -1][:, ::-1], name).pt.tolist()

    expected = []
    own = loaded(shared / FILE, collection, "eta", *indices)
    for objects, others in zip(own, loaded(shared / FILE, target, "pt"), strict=True):
        found = [[at(others, i) for i in places] for eta, *places in objects[::-1] if eta > -1]
        expected.append(found if indices[1:] else [one for (one,) in found])
    assert ak.count(ak.Array(expected)) > 3
    assert evaluate(follow) == expected


def family(particles):
    """The relatives of each particle of an event, as positions."""
    ids, mothers = zip(*particles, strict=True)
    everyone = range(len(ids))

    def distinct(i):
        mother = mothers[i]
        return mother if mother < 0 or ids[mother] != ids[i] else distinct(mother)

    def deep(i):
        if mothers[i] < 0 or ids[mothers[i]] == ids[i]:
            return []
        copies = [i]
        for copy in copies:
            copies += [j for j in everyone if mothers[j] == copy and ids[j] == ids[i]]
        products = [j for j in everyone if mothers[j] in copies and ids[j] != ids[i]]
        return products + sorted(j for j in copies[1:] if j not in mothers)

    parents = [distinct(i) for i in everyone]
    return {
        "parent": [i if i >= 0 else None for i in mothers],
        "distinctParent": [i if i >= 0 else None for i in parents],
        "children": [[j for j in everyone if mothers[j] == i] for i in everyone],
        "distinctChildren": [[j for j in everyone if parents[j] == i] for i in everyone],
        "distinctChildrenDeep": [deep(i) for i in everyone],
    }


def test_the_family_of_generated_particles_agrees_with_a_loop(evaluate, shared):
    name = "nanoaod/nano_tt_v12.root"
    trees = [family(one) for one in loaded(shared / name, "GenPart", "pdgId", "genPartIdxMother")]
    pts = loaded(shared / name, "GenPart", "pt")

    def pt_of(event, places):
        if isinstance(places, list):
            return [pt_of(event, one) for one in places]
        return None if places is None else event[places][0]

    def relatives(events):
        particles = events.GenPart[:, 1:]
        found = {key: getattr(particles, key).pt.tolist() for key in trees[0]}
        return found, particles.parent.children.pt.tolist()

    found, siblings = evaluate(relatives, name)
    for event, (tree, pt) in enumerate(zip(trees, pts, strict=True)):
        for key, places in tree.items():
            assert found[key][event] == pt_of(pt, places[1:]), key
        places = [None if i is None else tree["children"][i] for i in tree["parent"][1:]]
        assert siblings[event] == pt_of(pt, places)


def test_flags_and_working_points_are_the_bits_that_nanoaod_documents(evaluate, shared):
    def masks(events):
        particles, electrons = events.GenPart, events.Electron
        return (
            particles.hasFlags("isPrompt", "isLastCopy").tolist(),
            particles.hasFlags(["fromHardProcess"]).tolist(),
            events.Jet.isTightLeptonVeto.tolist(),
            electrons.isLoose.tolist(),
        )

    def each(collection, field, test):
        return [[test(x) for (x,) in event] for event in loaded(shared / FILE, collection, field)]

    assert evaluate(masks) == (
        each("GenPart", "statusFlags", lambda bits: bits % 2 == 1 and bits // 8192 % 2 == 1),
        each("GenPart", "statusFlags", lambda bits: bits // 256 % 2 == 1),
        each("Jet", "jetId", lambda bits: bits >= 4),
        each("Electron", "cutBased", lambda level: level >= 2),
    )
    with pytest.raises(AnalysisError, match="Did you mean 'isLastCopy'"):
        evaluate(lambda events: events.GenPart.hasFlags("isLastcopy"))


SHIFTED = """
for name, step in (("jes", 0.25), ("jer", 0.5)):
    producer.shift("Jet_pt", name=name)(lambda e, sign, step=step: e.Jet.pt * (1 + sign * step))
producer.correct("Jet_pt", name="calibration")(lambda e: 2 * e.Jet.pt)
producer.define(lambda e: {"pairs": ak.combinations(e.Tau, 2, replacement=True)}, name="taus")
producer.define(lambda e: e.Jet[e.Jet.pt > 60], name="Jet")
producer.cut(lambda e: ak.num(e.Jet) >= 2, name="two_jets")
producer.column(lambda e: ak.fill_none(e.taus["pairs"]["1"].matched_jet.pt, -1), name="jet_pt")
producer.column(lambda e: e.taus["pairs"]["1"].pt, name="tau_pt")
"""


def test_a_reference_follows_a_shift_that_leaves_its_objects_alone(run, shared):
    result = run(SHIFTED, shared / FILE, normalization="events", chunk=40)
    taus, jets = loaded(shared / FILE, "Tau", "jetIdx"), loaded(shared / FILE, "Jet", "pt")
    for variation, factor in {"nominal": 2, "jesUp": 2.5, "jesDown": 1.5, "jerUp": 3}.items():
        expected = []
        for own, others in zip(taus, jets, strict=True):
            if sum(factor * pt > 60 for (pt,) in others) >= 2:
                seconds = [at(others, i) for first in range(len(own)) for (i,) in own[first:]]
                expected.append([-1 if pt is None else factor * pt for pt in seconds])
        assert sum(map(len, expected)) > 5
        assert result.under("jet_pt", variation) == expected
    assert "jet_pt__jesUp" in result.columns
    assert "tau_pt__jesUp" not in result.columns


def test_a_reference_is_not_followed_in_a_tuple(run, shared):
    code = 'producer.keep("Tau_jetIdx")\nproducer.column(lambda e: e.Jet.pt[:, 1:], name="Jet_pt")'
    first = run(code, shared / FILE, normalization="events")
    with pytest.raises(AnalysisError, match="in the anaTupleDef"):
        run('producer.column(lambda e: e.Tau.matched_jet.pt, name="x")', over=[first])


RANDOM = """
producer.shift("Jet_pt", name="jes")(lambda e, sign: e.Jet.pt * (1 + 0.2 * sign))
producer.define(lambda e: e.Jet[e.Jet.pt > 25][:, ::-1], name="jets")
producer.cut(lambda e: ak.num(e.jets) > 0, name="a_jet")
producer.column(lambda e: e.Jet.random_normal("smearing"), name="all")
producer.column(lambda e: e.Jet.pt > 25, name="kept")
producer.column(lambda e: e.jets.random_normal("smearing"), name="selected_jets")
"""


def test_an_object_keeps_its_random_number_under_selections_shifts_and_chunking(run):
    result = run(RANDOM)
    assert run(RANDOM, chunk=7).columns == result.columns
    for variation in ("nominal", "jesUp", "jesDown"):
        numbers, kept = result.under("all", variation), result.under("kept", variation)
        expected = ak.Array(numbers)[ak.Array(kept)][:, ::-1].tolist()
        assert result.under("selected_jets", variation) == expected


def test_no_random_number_is_drawn_for_the_objects_of_a_tuple(run):
    """A jet that a shift brings in moves the others' places, and would change their numbers."""
    first = run(RANDOM + 'producer.column(lambda e: e.jets.pt, name="jet_pt")')
    with pytest.raises(AnalysisError, match="random numbers per object in the anaTupleDef"):
        run('producer.column(lambda e: e.jet.random_uniform("btag"), name="x")', over=[first])


def test_random_numbers_have_their_distribution_and_are_independent(evaluate):
    def draw(events):
        particles = events.GenPart
        numbers = [particles.random_normal(label) for label in "ab"]
        return [ak.flatten(one).tolist() for one in (*numbers, particles.random_uniform("a"))]

    first, second, uniform = map(np.array, evaluate(draw, "nanoaod/nano_tt_v12.root"))
    error = 4 / np.sqrt(len(first))
    assert len(set(first)) == len(first) > 10_000
    assert (first.mean(), first.std()) == pytest.approx((0, 1), abs=error)
    assert np.quantile(uniform, [0, 0.25, 0.5, 1]) == pytest.approx([0, 0.25, 0.5, 1], abs=error)
    correlations = np.corrcoef([first[1:], second[1:], uniform[1:], first[:-1]]) - np.eye(4)
    assert abs(correlations).max() < error


def test_everyday_lines_of_coffea_work_or_give_our_spelling(evaluate):
    """Each line of the list is an expression, and after `#` the advice if it is refused."""

    def try_all(events):
        wrong = []
        for line in (HERE / "coffea_lines.txt").read_text().splitlines():
            expression, _, advice = line.partition("  # ")
            try:
                with np.errstate(all="ignore"):
                    exec(expression, {"events": events, "ak": ak, "np": np})
                outcome = ""
            except (FlafError, AttributeError, TypeError) as error:
                outcome = str(error)
            if advice not in outcome or (outcome and not advice):
                wrong.append((expression, outcome))
        return wrong

    assert evaluate(try_all) == []


def test_the_example_of_the_manual_runs(run, shared):
    page = (HERE.parents[2] / "docs/from-coffea.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    result = run(code, shared / FILE, normalization="events")
    assert result.summary.rows > 10
    assert min(result.columns["m_jj"]) > 0
    assert max(result.columns["gen_jet_pt"]) > 25
