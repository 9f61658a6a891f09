import json

import awkward as ak
import numpy as np
import pytest
import uproot

from FLAF.errors import AnalysisError
from FLAF.physics.tuples import tree_writer
from FLAF.physics.tuples.layout import Layout
from FLAF.physics.tuples.reader import open_tuples
from FLAF.physics.tuples.writer import TupleWriter


def write(path, chunks):
    with TupleWriter(path, Layout(is_data=False)) as writer:
        for chunk in chunks:
            writer.write(chunk)
    return path


@pytest.fixture
def small_baskets(monkeypatch):
    monkeypatch.setattr(tree_writer, "BASKET_BYTES", 128)


def test_a_tuple_is_a_zstd_ttree_that_plain_uproot_reads(make_tuple):
    jets = ak.Array([[1.5, 2.5], [], [3.5], [4.5]])[[2, 0, 1]]
    event = np.array([2**64 - 1, 2**53 + 1, 0], np.uint64)
    with uproot.open(make_tuple(event=event, Jet=jets, nJet=np.array([0.5, 1, 2]))) as file:
        assert file["Events"].classname == "TTree"
        assert file.file.compression.name == "ZSTD"
        assert file["Events/event"].array().tolist() == [2**64 - 1, 2**53 + 1, 0]
        assert file["Events/Jet"].array().tolist() == [[3.5], [1.5, 2.5], []]
        assert file["Events/nJet"].array().tolist() == [0.5, 1, 2]


def test_a_tuple_without_rows_keeps_its_types(make_tuple):
    jets = ak.values_astype(ak.Array([[1]]), np.uint8)[:0]
    with uproot.open(make_tuple(x=np.empty(0, np.float32), jets=jets)) as file:
        assert file["Events"].num_entries == 0
        assert file["Events/x"].typename == "float"
        assert file["Events/jets"].typename == "uint8_t[]"


def test_tiny_chunks_give_full_baskets(new_path, small_baskets, read_all):
    lists = ak.Array([[i] * (i % 3) for i in range(21)])
    chunks = [{"x": np.arange(i, i + 3), "j": lists[i : i + 3]} for i in range(0, 21, 3)]
    path = write(new_path(), chunks)
    assert uproot.open(path)["Events/x"].entry_offsets == [0, 9, 18, 21]
    assert read_all(path) == {"x": list(range(21)), "j": lists.tolist()}


def test_wide_rows_are_written_before_they_fill_the_memory(new_path, monkeypatch, read_all):
    monkeypatch.setattr(tree_writer, "BUFFER_BYTES", 40)
    path = write(new_path(), [{"x": np.arange(i, i + 5)} for i in (0, 5)])
    assert uproot.open(path)["Events/x"].entry_offsets == [0, 5, 10]
    assert read_all(path) == {"x": list(range(10))}


def test_a_long_chunk_is_cut_into_baskets(new_path, small_baskets, read_all):
    lists = ak.Array([[i] * (i % 3) for i in range(48)])
    path = write(new_path(), [{"x": np.arange(48), "j": lists, "j__aUp": lists[::-1]}])
    assert uproot.open(path)["Events/x"].entry_offsets == [0, 16, 32, 48]
    assert uproot.open(path)["Events/j"].array().tolist() == lists.tolist()
    with open_tuples([path]) as tuples:
        parts = [chunk.column("j", "aUp") for chunk in tuples.chunks(5)]
    assert ak.concatenate(parts).tolist() == lists[::-1].tolist()


@pytest.mark.parametrize("shifts", [1, 30])
def test_the_number_of_branches_does_not_grow_with_the_shifts(make_tuple, shifts):
    varied = {f"x__s{number}Up": [number, -number] for number in range(shifts)}
    with uproot.open(make_tuple(x=[7, 8], y=[1, 2], **varied)) as file:
        assert file["Events"].keys() == ["x", "x__variations", "y"]
        names = json.loads(file["FLAF_layout"])["variations"]["x"]
        table = file["Events/x__variations"].array(library="np").reshape(2, -1)
    assert {f"x__{name}": table[:, at].tolist() for at, name in enumerate(names)} == varied


def test_an_empty_first_chunk_does_not_decide_the_type(new_path):
    path = write(new_path(), [{"n": ak.Array([])}, {"n": np.array([1], np.int32)}])
    assert uproot.open(path)["Events/n"].typename == "int32_t"


def test_a_variation_missing_from_a_chunk_takes_the_nominal(new_path, read_all):
    path = write(new_path(), [{"x": [2.0], "x__aUp": [2.5]}, {"x": [1.0]}])
    assert read_all(path)["x__aUp"] == [2.5, 1.0]


@pytest.mark.parametrize(
    ("late", "message"),
    [
        ({"x": [0.5]}, "do not fit"),
        ({"x": [[1]]}, "is a list"),
        ({"x": [1], "y": [1]}, "later chunks"),
        ({"x": [1], "x__aUp": [1]}, "later chunks"),
        ({"x": [1], "y": [1, 2]}, "one value per event"),
    ],
)
def test_a_chunk_that_does_not_fit_leaves_no_file(new_path, small_baskets, late, message):
    path = new_path()
    with pytest.raises(AnalysisError, match=message):
        write(path, [{"x": np.arange(8)}, late])
    assert not path.exists()


@pytest.mark.parametrize(
    "values", [[1.0, None], [[1.0], None], [[None, 1]], [{"pt": 1}], [[{"pt": 1}]], [[[1]]], ["a"]]
)
def test_what_a_tree_cannot_hold_is_refused_by_name(make_tuple, values):
    with pytest.raises(AnalysisError, match="'odd' cannot be stored"):
        make_tuple(odd=ak.Array(values))


def test_an_option_type_without_missing_values_is_stored(make_tuple, read_all):
    assert read_all(make_tuple(x=ak.firsts(ak.Array([[1, 2], [3]])))) == {"x": [1, 3]}
