"""What a run of the built-in steps leaves alone."""

import re

import pytest

from FLAF.config.era import load_era
from FLAF.engine.records.history import read_history
from FLAF.engine.records.workspace import Workspace
from FLAF.errors import ConfigError, RunStopped
from FLAF.registry.options import Choices
from tests.services.in_process import made_by

DELETING = Choices(delete_inputs_after_merge=True)
DY = {"datasets": ("DYto2L",)}


def names(analysis, folder):
    return sorted(path.name for path in (analysis.root / "output/v1" / folder).rglob("[!.]*.root"))


def test_merged_files_stay_until_their_replacements_can_be_made(dimuon):
    dimuon.append("config/user_custom.yaml", "nEventsPerFile: {backgrounds: 1}")
    made_by(dimuon, "HistTupleProducerTask", **DY)
    before = dimuon.outputs()
    assert names(dimuon, "AnaTuples") == ["anaTuple_0.root", "anaTuple_1.root"]

    dimuon.edit("config/user_custom.yaml", "backgrounds: 1", "backgrounds: 1000000")
    dimuon.edit("AnaProd/anaTupleDef.py", "Jet.pt > 60", "Jet.misspelt > 60")
    with pytest.raises(RunStopped, match="misspelt"):
        made_by(dimuon, "HistTupleProducerTask", **DY)
    assert dimuon.outputs() == before

    dimuon.edit("AnaProd/anaTupleDef.py", "Jet.misspelt > 60", "Jet.pt > 60")
    made_by(dimuon, "HistTupleProducerTask", **DY)
    assert names(dimuon, "AnaTuples") == ["anaTuple_0.root"]
    assert names(dimuon, "HistTuples") == ["histTuple_0.root"]
    # A return to the earlier grouping must not take them for lost.
    history = read_history(Workspace(dimuon.root, "v1"), "AnaTupleMergeTask", "Run2_2018")
    assert [name.key for name in history.made_by] == ["anaTuple_0"]


def test_reading_tuples_as_they_are_does_not_outdate_the_versions_own(dimuon):
    made_by(dimuon, "AnaTupleMergeTask", choices=DELETING, **DY)
    made_by(dimuon, "HistTupleProducerTask", ana_tuple_version="v1", **DY)
    made = made_by(dimuon, "HistTupleProducerTask", **DY)
    assert {name.step for name in made} == {"HistTupleProducerTask"}


def test_merged_files_that_are_only_borrowed_use_up_no_tuple(dimuon):
    made_by(dimuon, "AnaTupleMergeTask", **DY)
    borrowing = {"ana_tuple_version": "v1", **DY}
    made_by(dimuon, "AnaTupleFileListTask", **borrowing)
    made_by(dimuon, "AnaTupleFileTask", choices=DELETING, **borrowing)
    assert names(dimuon, "AnaTuples_split") == ["nano_dy.root", "nano_dy_empty.root"]


@pytest.mark.parametrize("key", ["anaTupleDef", "lumiFile", "crossSectionsFile"])
def test_a_misspelt_file_name_gets_its_key_and_the_nearest_file(dimuon, key):
    (meant,) = re.findall(r"[\w./-]+", str(load_era(dimuon.root, "Run2_2018").values[key]))
    dimuon.write("config/user_custom.yaml", f"{key}: {meant}x")
    with pytest.raises(ConfigError) as error:
        made_by(dimuon, "HistTupleProducerTask")
    assert str(error.value).startswith(
        f"config/user_custom.yaml: {key}: there is no file '{meant}x'. Did you mean '{meant}'"
    )
