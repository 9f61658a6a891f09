from dataclasses import is_dataclass
from typing import get_origin

import pytest

from FLAF.config.keys import SECTIONS, section_schema

ERA = "Run2_2018"
ONE = ("--era", ERA, "--dataset", "DYto2L")
IDLE = """
@producer.shift("Tau_pt")
def tau_scale(events, sign):
    return events.Tau.pt * (1 + 0.1 * sign)

@producer.weight
def flat(events):
    one = events.Pileup.nTrueInt * 0 + 1
    return Varied(one, up=one, down=one)
"""
FRIENDS = """
histTupleDef: AnaProd/late.py
payload_producers:
  extra: { definition: AnaProd/payload.py }
classifiers:
  bdt: { features: [ mu1_pt, extra_twice ] }
"""
FRIEND = """
from FLAF import Producer
producer = Producer()

@producer.column
def {name}(events):
    return 2 * events.{source}
"""


def faults(output):
    return output.partition("Faults:\n")[2].split("\n- ")


def test_every_section_has_a_schema():
    assert all(
        is_dataclass(one) or get_origin(one) is dict for one in map(section_schema, SECTIONS)
    )


def test_a_sound_analysis_passes_and_is_left_as_it_was(dimuon, flaf):
    before = set(dimuon.root.rglob("*"))
    assert flaf(dimuon, "check") == (
        "No fault in 2 eras; 9 datasets tried on up to 200 events each.\n"
    )
    assert set(dimuon.root.rglob("*")) == before


def test_all_faults_of_the_configuration_are_reported_at_once(dimuon, flaf):
    dimuon.edit(f"config/{ERA}/datasets.yaml", "crossSection: TT", "crossSection: TTT")
    dimuon.edit(f"config/{ERA}/datasets.yaml", "nano_dy_rntuple", "nano_dy_rntupel")
    dimuon.edit("config/plot/histograms.yaml", "20, 30, 40", "20, 40, 30")
    dimuon.edit("config/processes.yaml", "kAzure+7", "kAzur+7")
    dimuon.edit("config/global.yaml", "[ soft/flaf_env ]", "[ AnaProd ]")
    dimuon.append("config/global.yaml", "slurm: { partiton: short }")
    dimuon.write("config/steps.yaml", "steps: { one: { run: ls, outptus: [a] } }")
    found = faults(flaf(dimuon, "check", "--era", ERA, "--events", 0, code=1))
    expected = ("TTT", "rntupel", "x_bins", "kAzur+7", "flaf_env", "partiton", "outptus")
    assert [sum(word in fault for fault in found) for word in expected] == [1] * len(expected)
    assert len(found) == len(expected)


def test_misspelt_columns_are_named_with_file_key_and_nearest_match(dimuon, flaf):
    dimuon.edit("config/global.yaml", "m_mumu > 76", "m_mumuu > 76")
    dimuon.edit("config/global.yaml", "[ m_mumu, mu1_pt ]", "[ m_mumu, mu2_pt, ratio ]")
    dimuon.append("config/plot/histograms.yaml", "ratio: { x_bins: [0, 1], expression: 1 / njets }")
    found = [fault.splitlines()[0] for fault in faults(flaf(dimuon, "check", *ONE, code=1))]
    assert found == [
        "- config/global.yaml: variables: there is no column 'mu2_pt'. Did you mean 'mu1_pt'?",
        "config/plot/histograms.yaml: ratio.expression: there is no column 'njets'. "
        "Did you mean 'n_jets'?",
        "config/global.yaml: category_definition.on_z: there is no column 'm_mumuu'. "
        "Did you mean 'm_mumu'?",
    ]


def test_one_fault_in_the_producer_is_one_fault_for_all_datasets(dimuon, flaf):
    dimuon.edit("AnaProd/anaTupleDef.py", "events.Jet.pt", "events.Jet.ptt")
    (fault,) = faults(flaf(dimuon, "check", "--era", ERA, "-j", 2, code=1))
    assert "ptt" in fault
    assert "and 2 more" in fault


def test_the_trial_finds_the_files_that_a_job_would(dimuon, flaf):
    dimuon.edit("AnaProd/anaTupleDef.py", "pt > 60", "pt > int(open('neddih'[::-1]).read())")
    assert "hidden" in flaf(dimuon, "check", *ONE, code=1)
    dimuon.write("hidden", "60")
    assert "No fault" in flaf(dimuon, "check", *ONE)


def test_a_damaged_input_is_a_fault(dimuon, flaf):
    (dimuon.root.parent / "nanoaod/NanoAODv5_sample.root").write_text("not ROOT")
    output = flaf(dimuon, "check", "--era", ERA, "--dataset", "TT_v5", code=1)
    assert "NanoAODv5_sample.root" in faults(output)[0]


@pytest.mark.parametrize("feature", ["extra_twice", "extra_twise"])
def test_payloads_scores_and_the_late_producer_are_tried(dimuon, flaf, feature):
    dimuon.append("config/global.yaml", FRIENDS.replace("extra_twice", feature))
    dimuon.write("AnaProd/payload.py", FRIEND.format(name="twice", source="m_mumu"))
    dimuon.write("AnaProd/late.py", FRIEND.format(name="late", source="bdt"))
    dimuon.edit("config/global.yaml", "n_jets >= 1", "late + bdt + extra_twice > 1")
    misspelt = feature != "extra_twice"
    output = flaf(dimuon, "check", *ONE, code=int(misspelt))
    message = "classifiers.bdt.features: there is no column 'extra_twise'. Did you mean 'extra_tw"
    assert (message in output) == misspelt
    assert ("1 fault" if misspelt else "No fault") in output


def test_settings_without_effect_are_reported_and_are_no_faults(dimuon, flaf):
    dimuon.append("AnaProd/anaTupleDef.py", IDLE)
    dimuon.append("config/global.yaml", "jet_veto: true\nz_top: 106")
    dimuon.edit("config/global.yaml", "< 106", "< {z_top}")
    dimuon.write("config/weights.yaml", "shape: { muon_scal: { name: scale } }")
    dimuon.append("config/phys_models.yaml", "Small: { backgrounds: [ DY ] }")
    output = flaf(dimuon, "check", "--era", ERA, "--model", "Small")
    notes = [line for line in output.splitlines() if line.startswith("- ")]
    expected = ("jet_veto", "Did you mean 'muon_scale'", "systematic tau_scale", "systematic flat")
    assert [word in note for word, note in zip(expected, notes, strict=True)] == [True] * 4
