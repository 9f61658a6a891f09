import json

import awkward as ak
import correctionlib.schemav2
import numpy as np
import pytest
import uproot

from FLAF.toys import datasets
from FLAF.toys.catalogue import Era
from FLAF.toys.collisions import collide

SMALL = Era("Small", 20.0, runs=(7,), pileup=34.0, muon_efficiency=0.97)


@pytest.fixture
def toys(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "ERAS", (SMALL,))
    list(datasets.make_toys(tmp_path))
    return tmp_path / "toys/Small"


def events(path):
    with uproot.open(path) as file:
        return file["Events"].arrays()


def test_only_lacking_files_are_written_again_and_with_the_same_events(toys, tmp_path):
    lost = [toys / "DYto2Mu/toy_1.root", toys / "DoubleMuon/toy_run7.root"]
    before = list(map(events, lost))
    for path in lost:
        path.unlink()
    assert list(datasets.make_toys(tmp_path)) == lost
    assert all(map(ak.array_equal, before, map(events, lost)))
    assert list(datasets.make_toys(tmp_path)) == []


def test_files_are_labelled_and_have_the_trees_and_branch_types_of_nanoaod(toys, shared):
    with uproot.open(shared / "nanoaod/ggH_M125_amcatnlo_v13.root") as file:
        real = {tree: file[tree].typenames() for tree in ("Events", "Runs", "LuminosityBlocks")}
    paths = sorted(toys.glob("*/*.root"))
    assert len(paths) == 9
    for path in paths:
        with uproot.open(path) as file:
            assert "Simulated toys" in file["SimulatedToys"]
            for tree, types in real.items():
                assert file[tree].typenames().items() <= types.items()
            assert ("genWeight" in file["Events"]) == ("run7" not in path.name)
    for name in ("pileup", "muon", "jet_jerc"):
        document = json.loads((toys / f"{name}.json").read_text())
        assert "Simulated toys" in correctionlib.schemav2.CorrectionSet(**document).description


def test_the_primary_datasets_share_some_events_and_hold_uncertified_ones(toys):
    single, double = (events(toys / f"{n}Muon/toy_run7.root") for n in ("Single", "Double"))
    in_single, in_double = np.isin(single.event, double.event), np.isin(double.event, single.event)
    assert 0.5 < np.mean(in_single) < 1
    assert ak.array_equal(single[in_single], double[in_double])
    (first, second) = json.loads((toys / "golden.json").read_text())["7"]
    assert ak.any((single.luminosityBlock > first[1]) & (single.luminosityBlock < second[0]))


def test_a_decay_keeps_the_mass_and_the_transverse_momentum():
    collisions = collide(np.random.default_rng(1), "ggH", 1000)
    muons = collisions.muons
    apart = np.cosh(np.diff(muons.eta)) - np.cos(np.diff(muons.phi))
    masses = np.sqrt(2 * muons.pt.prod(axis=1) * apart.ravel())
    assert np.isclose(masses, 125).mean() == pytest.approx(0.88, abs=0.04)
    assert masses.max() == pytest.approx(125)
    assert abs(muons.transverse() + collisions.jets.transverse()).mean() < 15
