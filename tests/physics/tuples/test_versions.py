"""The manual's ways to read a shifted column, and tuples of format version 1 among new ones."""

import json
import re
import zlib

import awkward as ak
import numpy as np
import pytest
import uproot

from FLAF.physics.tuples.layout import Layout
from FLAF.physics.tuples.merge import merge
from FLAF.physics.tuples.reader import open_tuples
from tests.services.pages import DOCS

SHIFTED = Layout(is_data=False, shifts=("jes", "mu"))


def version_one(path, **columns):
    """A file as FLAF 0.1.0 wrote it, with a branch for each variation."""
    arrays = {name: ak.Array(values) for name, values in columns.items()}
    layout = {"is_data": False, "shifts": ["jes"], "weight_variations": [], "normalised": False}
    checksums = {"event": zlib.crc32(np.array(columns["event"], "<u8").tobytes())}
    with uproot.recreate(path) as file:
        types = {name: array.type.content for name, array in arrays.items()}
        file.mktree("Events", types, counter_name=lambda name: f"{name}__n").extend(arrays)
        file["FLAF_layout"] = json.dumps(
            {"version": 1, "layout": layout, "id_checksums": checksums}
        )
    return path


def test_old_and_new_tuples_merge(new_path, make_tuple, read_all):
    old = version_one(
        new_path(),
        event=[1, 2],
        x=[1.0, 2],
        x__jesUp=[1.5, 2.5],
        j=[[1], []],
        j__jesUp=[[], [2, 3]],
    )
    new = make_tuple(SHIFTED, event=[3], x=[3.0], x__muUp=[4.0], j=[[4]], j__jesUp=[[5, 6]])
    merge([old, new], merged := new_path())
    assert read_all(merged) == {
        "event": [1, 2, 3],
        "x": [1, 2, 3],
        "x__jesUp": [1.5, 2.5, 3],
        "x__muUp": [1, 2, 4],
        "j": [[1], [], [4]],
        "j__jesUp": [[], [2, 3], [5, 6]],
    }


def test_an_old_tuple_takes_a_new_friend(new_path, make_tuple):
    old = version_one(new_path(), event=[1, 2], x=[1, 2], x__jesUp=[3, 4], x__jesDown=[5, 6])
    with open_tuples([old, make_tuple(SHIFTED, event=[1, 2], y=[7, 8], y__jesUp=[9, 0])]) as tuples:
        (chunk,) = tuples.chunks()
        assert [chunk.column(name, "jesUp").tolist() for name in "xy"] == [[3, 4], [9, 0]]
        assert chunk.with_variations("x").names == ("jesDown", "jesUp")
        assert chunk.with_variations("x").varied.tolist() == [5, 3, 6, 4]


def test_the_manual_reads_a_shifted_column_with_plain_uproot(make_tuple, tmp_path, monkeypatch):
    lists = {"j": [[1], [2], []], "j__aDown": [[], [3, 4], [5]], "j__aUp": [[6, 7], [], [8]]}
    shifted = {"m_mumu__muon_scaleUp": [91, 92, 93], "m_mumu__muon_scaleDown": [1, 2, 3]}
    layout = Layout(False, ("a", "muon_scale", "idle"), ("pdf.hessian2.1",))
    path = make_tuple(layout, m_mumu=[0, 0, 0], selected=[True, False, True], **shifted, **lists)
    path.rename(tmp_path / "anaTuple.root")
    monkeypatch.chdir(tmp_path)
    page, names = (DOCS / "tuple-format.md").read_text(), {}
    exec(re.search(r"```python\n(import json\n\nimport uproot.*?)```", page, re.S)[1], names)
    assert names["mass"].tolist() == [91, 93]
    for unchanged in ("nominal", "idleDown", "pdf.hessian2.1"):
        assert names["read"]("m_mumu", unchanged).tolist() == [0, 0, 0]
    for misspelt in ("muon_scaleUP", "muon_scale"):
        with pytest.raises(AssertionError, match=f"no variation {misspelt}"):
            names["read"]("m_mumu", misspelt)
    tree = names["file"]["Events"]
    given = {
        "ak": ak,
        "table": tree["j__variations"].array(),
        "lengths": tree["j__lengths"].array(),
    }
    for place, variation in enumerate(names["variations"]["j"]):
        given["place"] = place
        exec("found = " + re.search(r"`(ak.unflatten.*?)`", page)[1], given)
        assert given["found"].tolist() == lists[f"j__{variation}"]
