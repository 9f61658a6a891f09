import awkward as ak
import numpy as np
import pytest
import uproot

from FLAF.errors import FormatError, InputError
from FLAF.physics.tuples.layout import Layout
from FLAF.physics.tuples.merge import merge
from FLAF.physics.tuples.reader import open_tuples


@pytest.fixture
def merged(new_path):
    def run(*sources):
        target = new_path()
        merge(sources, target)
        return target

    return run


def test_types_are_promoted_without_changing_a_value(make_tuple, merged, read_all):
    small = ak.values_astype(ak.Array([[200, 1]]), np.uint8)
    old = make_tuple(n=np.array([-5], np.int8), big=np.array([3]), flag=[True], j=small)
    new = make_tuple(
        n=np.array([255], np.uint8), big=np.array([2**63 + 1], np.uint64), flag=[7], j=[[-1]]
    )
    assert read_all(merged(old, new)) == {
        "n": [-5, 255],
        "big": [3, 2**63 + 1],
        "flag": [1, 7],
        "j": [[200, 1], [-1]],
    }


@pytest.mark.parametrize(("a", "b"), [([2**53 + 1], [0.5]), ([-1], np.array([1], np.uint64))])
def test_values_that_no_type_can_hold_together_are_refused(make_tuple, merged, a, b):
    with pytest.raises(InputError, match="do not fit"):
        merged(make_tuple(x=a), make_tuple(x=b))


def test_empty_inputs_have_no_say_in_the_columns(make_tuple, merged):
    empty = make_tuple(x=np.empty(0), other=np.empty(0))
    with open_tuples([merged(empty, make_tuple(x=np.array([1], np.int32)))]) as tuples:
        assert (tuples.stored, tuples.type_of("x").dtype) == (("x",), np.int32)
    with open_tuples([merged(empty, empty)]) as tuples:
        assert (tuples.stored, tuples.rows) == (("x", "other"), 0)


def test_a_variation_that_an_input_lacks_is_its_nominal(make_tuple, merged, read_all):
    varied = make_tuple(
        Layout(False, weight_variations=("pdf",)), weight=[2.0], weight__pdfUp=[3.0]
    )
    target = merged(make_tuple(weight=[1.0]), varied)
    assert read_all(target) == {"weight": [1.0, 2.0], "weight__pdfUp": [1.0, 3.0]}
    with open_tuples([target]) as tuples:
        assert tuples.layout.weight_variations == ("pdf",)


@pytest.mark.parametrize("other", [{"x": [1]}, {"x": [1], "y": [[1]]}])
def test_differing_columns_name_both_files(make_tuple, merged, other):
    with pytest.raises(InputError, match=r"file[01].root has the column 'y'.*file[01].root"):
        merged(make_tuple(x=[1], y=[1]), make_tuple(**other))


def some_rows(first, size):
    event = first + np.arange(size)
    lists = ak.unflatten(np.arange((event % 5).sum()) + 0.5, event % 5)
    return {"event": event, "x": event / 2, "x__aUp": event / 3, "j": lists, "j__aUp": lists[:, 1:]}


def test_large_inputs_keep_their_baskets_and_mix_with_small_ones(make_tuple, merged):
    parts = [some_rows(0, 30_000), some_rows(30_000, 3), some_rows(40_000, 30_001)]
    sources = [make_tuple(**part) for part in parts]
    whole = {name: ak.concatenate([part[name] for part in parts]) for name in parts[0]}
    target = merged(*sources)
    with open_tuples([target, make_tuple(event=whole["event"])]) as tuples:
        assert all(ak.array_equal(tuples.read(name), whole[name]) for name in whole)
    with uproot.open(target) as file:
        assert ak.array_equal(file["Events/j"].array(), whole["j"])
        assert file["Events/x"].entry_offsets == [0, 30_000, 30_003, 60_004]
        assert file["Events/j__n"].member("fLeaves")[0].member("fMaximum") == 4


def test_a_damaged_basket_is_not_copied(make_tuple, merged):
    source = make_tuple(**some_rows(0, 30_000))
    with uproot.open(source) as file:
        position = int(file["Events/x"].member("fBasketSeek")[0]) + 5000
    content = bytearray(source.read_bytes())
    content[position] ^= 1
    source.write_bytes(content)
    with pytest.raises(FormatError, match="cannot be read"):
        merged(source)
