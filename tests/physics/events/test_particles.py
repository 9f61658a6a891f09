"""Kinematics against `vector`, and the selection tools against plain loops."""

import math

import awkward as ak
import numpy as np
import pytest
import vector
from hypothesis import given
from hypothesis import strategies as st

from FLAF.errors import AnalysisError
from FLAF.physics.events.arrays import adopted, plain
from FLAF.physics.events.particles import Objects
from FLAF.physics.events.records import FlatRecords
from FLAF.physics.kernels.lists import Lists
from FLAF.physics.kernels.numbers import Numbers

NAMES = ("pt", "eta", "phi", "mass", "charge")
PARTICLE = st.tuples(
    st.integers(3, 500).map(float),
    st.integers(-40, 40).map(lambda tenth: tenth / 10),
    st.integers(-31, 31).map(lambda tenth: tenth / 10),
    st.sampled_from([0.106, 15.0]),
    st.sampled_from([-1, 1]),
)
LIST = st.lists(PARTICLE, max_size=4)


def flat_fields(fields):
    return {name: Numbers(values) for name, values in fields.items()}


def objects(events, names=NAMES):
    flat = np.array([one for event in events for one in event], float).reshape(-1, len(NAMES))
    fields = {name: flat[:, NAMES.index(name)].copy() for name in names}
    counts = np.array([len(event) for event in events], np.int64)
    return Objects(FlatRecords(None, len(flat), Lists(counts), own=flat_fields(fields)))


def as_vector(particles):
    return vector.zip({name: plain(particles[name]) for name in NAMES[:4]})


def distance(first, second):
    return math.hypot(first[1] - second[1], math.remainder(first[2] - second[2], 2 * math.pi))


def close(found, expected):
    return ak.all(abs(plain(found) - expected) <= 1e-6 * (1 + abs(expected)))


MUONS = [
    [(45.0, 1.2, 3.1, 0.106, 1), (38.0, -0.3, -3.0, 0.106, -1), (5.0, 2.0, 0.5, 0.106, 1)],
    [],
    [(900.0, 2.4, 1.0, 0.106, -1), (880.0, 2.399, 1.001, 0.106, -1)],
]


@given(st.lists(st.tuples(PARTICLE, PARTICLE), min_size=1, max_size=4))
def test_pair_kinematics_agree_with_vector(events):
    particles = objects(events)
    first, second = particles[:, 0], particles[:, 1]
    a, b = as_vector(first), as_vector(second)
    for name in ("pt", "px", "py", "pz", "p", "energy", "rapidity"):
        assert close(getattr(first + second, name), getattr(a + b, name)), name
    assert ak.all(abs((first + second).mass - (a + b).mass) < 1e-4)
    assert close(first.delta_r(second), a.deltaR(b))
    assert close(first.delta_phi(second), a.deltaphi(b))
    assert (first + second).charge.tolist() == [x[4] + y[4] for x, y in events]


def test_px_and_py_are_right_to_the_last_digits_in_every_direction():
    special = [0.0, math.pi / 2, math.pi, float(np.float32(math.pi)), 2 * math.pi, 1e-300, 100.0]
    angles = [*special, *np.negative(special), *np.random.default_rng(1).uniform(-4, 4, 2000)]
    particles = objects([[(1.0, 0.0, phi, 0.0, 1)] for phi in angles])[:, 0]
    assert particles.px.tolist() == pytest.approx(list(map(math.cos, angles)), rel=0, abs=1e-15)
    assert particles.py.tolist() == pytest.approx(list(map(math.sin, angles)), rel=0, abs=1e-15)


def test_combinations_keep_four_vectors_and_charge():
    muons = objects(MUONS)
    first, second = ak.unzip(ak.combinations(muons, 2))
    a, b = ak.unzip(ak.combinations(as_vector(muons), 2))
    for name in ("mass", "eta", "phi", "E", "mt"):
        assert close(getattr(first + second, name), getattr(a + b, name)), name
    assert (first + second).charge.tolist() == [[0, 2, 0], [], [-2]]
    best = ak.firsts((first + second)[(first + second).charge == 0])
    assert best.mass.tolist() == [pytest.approx((a + b).mass[0, 0]), None, None]


def test_whatever_else_vector_offers_works():
    muons = objects(MUONS)
    reference, total = as_vector(muons), muons.sum()
    assert close(muons.theta, reference.theta)
    assert close(total.mass, ak.sum(reference, axis=1).mass)
    assert close(ak.sum(muons, axis=1).pt, ak.sum(reference, axis=1).pt)
    assert close((2 * muons - muons).pz, reference.pz)
    boosted = muons[ak.num(muons) > 0].boostCM_of(total[ak.num(muons) > 0])
    assert ak.all(abs(ak.sum(boosted.pz, axis=1)) < 1e-3)
    assert close(reference.deltaR(muons.p4), 0)
    assert (muons[0, 0] + muons[0, 1]).mass == pytest.approx((reference[0, 0] + reference[0, 1]).m)


def test_met_adds_in_the_transverse_plane_only():
    met = objects([[(3.0, 0, 0.0, 0, 0)]], ("pt", "phi"))[:, 0]
    muon = objects([[(4.0, 1.0, math.pi / 2, 0.1, 1)]])[:, 0]
    assert (met + muon).pt.tolist() == [pytest.approx(5)]
    with pytest.raises(AttributeError):
        _ = (met + muon).mass


def test_objects_without_a_mass_are_massless():
    photons = objects([[(50.0, 0, 0.0, 9, 0), (50.0, 0, math.pi, 9, 0)]], NAMES[:3])
    assert (photons[:, 0] + photons[:, 1]).mass.tolist() == [pytest.approx(100)]


def test_concatenated_collections_are_still_particles():
    muons, photons = objects(MUONS), objects([[(50.0, 0, 0.0, 0, 0)]] * 3, NAMES[:4])
    merged = ak.concatenate([muons, photons], axis=1).sorted_by("pt")
    assert merged.pt.tolist() == [[50, 45, 38, 5], [50], [900, 880, 50]]
    assert merged.nth(1).pt.tolist() == [45, None, 880]
    assert ak.num(merged[merged.far_from(muons)]).tolist() == [1, 1, 1]


@given(st.lists(st.tuples(LIST, LIST), max_size=4), st.booleans())
def test_cleaning_and_matching_agree_with_a_loop(events, through_awkward):
    jets, muons = (objects([event[side] for event in events]) for side in (0, 1))
    if through_awkward:
        jets, muons = plain(jets), plain(muons)
    gaps = [[[distance(jet, mu) for mu in ms] for jet in js] for js, ms in events]

    def each(function):
        return [[function(row) for row in event] for event in gaps]

    dr = 1.5501
    assert jets.far_from(muons, dr=dr).tolist() == each(lambda r: all(d > dr for d in r))
    assert jets.matched_to(muons, dr=dr).tolist() == each(lambda r: any(d < dr for d in r))
    assert jets.far_from(muons.nth(0), muons.nth(1), dr=dr).tolist() == each(
        lambda r: all(d > dr for d in r[:2])
    )
    nearest = each(lambda r: pytest.approx(min(r)) if r and min(r) < dr else None)
    assert jets.delta_r(jets.nearest(muons, dr=dr)).tolist() == nearest
    assert jets.nth(0).matched_to(muons, dr=dr).tolist() == [
        any(d < dr for d in event[0]) if event else None for event in gaps
    ]


@given(st.lists(LIST, max_size=4), st.integers(-2, 2))
def test_nth_is_none_where_an_event_has_too_few(events, position):
    ordered = [sorted((one[0] for one in event), reverse=True) for event in events]
    expected = [pts[position] if -len(pts) <= position < len(pts) else None for pts in ordered]
    for particles in (objects(events), plain(objects(events))):
        assert particles.sorted_by("pt").nth(position).pt.tolist() == expected


@given(st.lists(LIST, max_size=4))
def test_a_sum_is_none_where_an_object_is_missing(events):
    particles = objects(events)
    pair = particles.nth(0) + particles.nth(1)
    expected = [sum(p[0] * math.sinh(p[1]) for p in e[:2]) if e[1:] else None for e in events]
    assert pair.pz.tolist() == pytest.approx(expected, abs=1e-9)


def test_joining_massless_objects_leaves_the_others_their_mass():
    jets = objects([[(30.0, 0, 0.0, 15.0, 0)]])
    photons = objects([[(50.0, 0, 0.0, 9, 0)]], NAMES[:3])
    zipped = ak.zip({name: photons[name] for name in NAMES[:3]}, with_name="Particle")
    heavy = ak.with_field(photons, 130 + 0 * photons.pt, "energy")
    joined = ak.concatenate([jets, photons, zipped, heavy], axis=1)
    assert joined.mass.tolist() == [[15, 0, 0, 120]]
    assert joined.sorted_by("pt").nth(3).energy.tolist() == [pytest.approx(math.hypot(30, 15))]


@pytest.mark.parametrize(
    "names",
    [
        "pt eta phi energy",
        "pt eta phi E",
        "pt eta phi M",
        "pt eta phi m",
        "pt phi pz mass",
        "px py pz mass",
        "px py pz E",
        "px py pz energy eta",
        "px py pz energy pt phi",
    ],
)
def test_objects_are_the_same_in_any_coordinates(names):
    muons = objects(MUONS)
    reference = as_vector(muons)
    fields = {name: getattr(reference, name) for name in names.split()}
    own = {name: ak.to_numpy(ak.flatten(values)) for name, values in fields.items()}
    flat = Objects(FlatRecords(None, 5, muons._flat.lists, own=flat_fields(own)))
    for particles in (flat, plain(flat), ak.zip(fields, with_name="Particle")):
        for name in ("pt", "eta", "phi", "mass", "px", "pz", "energy", "mt"):
            assert close(getattr(particles, name), getattr(reference, name)), name


def test_one_object_times_a_list_of_factors_keeps_its_charge():
    muons = objects([MUONS[0], MUONS[2]])
    assert (muons[:, 0] * muons.eta).charge.tolist() == [[1, 1, 1], [-1, -1]]


def test_objects_may_stand_on_the_right_of_an_operator():
    muons = objects(MUONS)
    for doubled in (sum([muons, muons]), (2 + 0 * muons.pt) * muons, as_vector(muons) + muons):
        assert close(doubled.pt, 2 * plain(muons.pt))
    assert muons.pt.mask[muons.pt > 40].tolist() == [[45, None, None], [], [900, 880]]


@pytest.mark.parametrize("name", ["pt", "eta", "phi", "mass"])
def test_a_sum_does_not_ignore_a_coordinate_that_was_replaced(name):
    muons = objects(MUONS)
    for particles in (muons, plain(muons)):
        pair, third = particles.nth(0) + particles.nth(1), particles.nth(2)
        stored = ak.with_field(pair, getattr(pair, name), name)
        assert (stored + third).energy.tolist() == (pair + third).energy.tolist()
        with pytest.raises(AnalysisError, match=f"and {name} of these objects disagree"):
            _ = ak.with_field(pair, 1.05 * getattr(pair, name), name) + third


@pytest.mark.parametrize("names", ["x y z t", "pt eta phi energy"])
def test_objects_with_coffeas_names_add_up_as_in_vector(names):
    reference = as_vector(objects(MUONS))
    fields = {name: getattr(reference, name) for name in names.split()}
    a, b = ak.unzip(ak.combinations(reference, 2))
    for given_fields in (
        fields,
        {name: adopted(ak.Array(one.layout)) for name, one in fields.items()},
    ):
        first, second = ak.unzip(ak.combinations(ak.zip(given_fields, with_name="Candidate"), 2))
        for name in ("x", "y", "z", "t", "pt", "eta", "mass"):
            assert close(getattr(first + second, name), getattr(a + b, name)), name
        assert close(first.delta_r2(second), a.deltaR2(b))
        assert close((first + second).boostvec.z, (a + b).pz / (a + b).energy)


def test_the_position_of_a_vertex_is_not_taken_for_its_momentum():
    vertices = objects([[(3.0, 0.0, 0.0, 4.0, 0)]])
    for name in "xyz":
        vertices[name] = 0.01
    for each in (vertices, plain(vertices)):
        assert [one.tolist() for one in (each.x, each.px, each.energy)] == [[[0.01]], [[3]], [[5]]]


@given(st.lists(st.tuples(LIST, LIST), max_size=4), st.booleans())
def test_distance_tables_and_thresholds_agree_with_a_loop(events, own_metric):
    jets, muons = (objects([event[side] for event in events]) for side in (0, 1))
    metric = (lambda a, b: a.delta_r(b)) if own_metric else None
    gaps = [[[distance(jet, mu) for mu in ms] for jet in js] for js, ms in events]
    table = jets.metric_table(muons, metric=metric).tolist()
    assert table == [[pytest.approx(row) for row in event] for event in gaps]
    found, gap = jets.nearest(muons, metric=metric, threshold=1.5501, return_metric=True)
    least = [[min(row, default=None) for row in event] for event in gaps]
    assert gap.tolist() == [pytest.approx(event) for event in least]
    assert jets.delta_r(found).tolist() == [
        pytest.approx([None if d is None or d > 1.5501 else d for d in event]) for event in least
    ]


def test_a_match_may_be_at_the_threshold_but_not_at_dr():
    jets, muons = (objects([[(30.0, eta, 0.0, 1.0, 1)]]) for eta in (0.0, 0.5))
    assert jets.nearest(muons, threshold=0.5).eta.tolist() == [[0.5]]
    assert jets.nearest(muons, dr=0.5).eta.tolist() == [[None]]


def test_combinations_read_only_the_fields_that_are_used():
    read = []

    class Branches:
        name, fields = "Jet", (*NAMES[:4], "btag", "area")

        def dtype(self, name):
            return np.dtype(float)

        def column(self, name):
            read.append(name)
            return np.arange(1.0, 6.0) / 4

    jets = Objects(FlatRecords(Branches(), 5, Lists(np.array([4, 1]))))
    triples = ak.combinations(ak.concatenate([jets, jets[:, :0]], axis=1), 3)
    mass = sum(ak.unzip(triples)).mass
    best = ak.firsts(triples[ak.argmax(mass, axis=1, keepdims=True)])
    assert best["0"].btag.tolist() == [0.5, None]
    assert set(read) == {*NAMES[:4], "btag"}
