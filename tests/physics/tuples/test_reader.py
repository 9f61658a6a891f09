import json
from functools import partial

import numpy as np
import pytest
import uproot

from FLAF.errors import AnalysisError, FormatError
from FLAF.physics.tuples.layout import RECORD, Layout
from FLAF.physics.tuples.reader import open_tuples

SHIFTED = Layout(is_data=False, shifts=("jes",))


def test_a_variation_falls_back_to_the_nominal(make_tuple):
    path = make_tuple(
        SHIFTED, x=[1, 2], x__jesUp=[3, 4], selected=[True, False], selected__jesUp=[False, True]
    )
    with open_tuples([path]) as tuples:
        (chunk,) = tuples.chunks()
        assert tuples.columns == ("x", "selected")
        assert chunk.column("x", "jesUp").tolist() == [3, 4]
        assert chunk.column("x", "jesDown") is chunk.column("x")
        assert chunk.selected("jesUp").tolist() == [False, True]
        assert chunk.selected("jesDown").tolist() == [True, False]


@pytest.mark.parametrize("misspelt", ["jesUP", "jes", "jes_up", "jseUp"])
def test_a_misspelt_variation_does_not_give_the_nominal(make_tuple, misspelt):
    path = make_tuple(SHIFTED, x=[1], x__jesUp=[3], selected=[True], weight=[2.0])
    with open_tuples([path]) as tuples:
        (chunk,) = tuples.chunks()
        assert tuples.variations == {"nominal", "jesUp", "jesDown"}
        for read in (partial(chunk.column, "x"), chunk.selected, chunk.weight):
            with pytest.raises(AnalysisError, match=f"no variation '{misspelt}'.*mean 'jesUp'"):
                read(misspelt)


def test_data_gives_its_nominal_under_any_variation(make_tuple):
    with open_tuples([make_tuple(Layout(is_data=True), x=[1, 2])]) as tuples:
        (chunk,) = tuples.chunks()
        assert chunk.column("x", "jesUp").tolist() == [1, 2]


def test_a_tuple_without_rows_has_nothing_under_any_variation(make_tuple):
    with open_tuples([make_tuple(SHIFTED, x=np.zeros(0))]) as tuples:
        (chunk,) = tuples.chunks()
        assert chunk.column("x", "pileupUp").tolist() == []


def test_a_replaced_column_loses_the_variations_of_its_old_values(make_tuple, read_all):
    base = make_tuple(SHIFTED, event=[7], x=[1], x__jesUp=[2], y=[3], y__jesUp=[4])
    friend = make_tuple(event=np.array([7], np.uint64), x=[10])
    assert read_all(base, friend) == {"event": [7], "x": [10], "y": [3], "y__jesUp": [4]}


@pytest.mark.parametrize("friend", [{"event": [2, 1]}, {"event": [1]}, {"x": [1, 2]}])
def test_a_friend_of_other_events_is_refused(make_tuple, read_all, friend):
    with pytest.raises(FormatError, match="same events"):
        read_all(make_tuple(event=[1, 2]), make_tuple(**friend))


def test_chunks_cover_each_row_once(make_tuple):
    with open_tuples([make_tuple(x=np.arange(5))]) as tuples:
        assert [chunk.column("x").tolist() for chunk in tuples.chunks(2)] == [[0, 1], [2, 3], [4]]


def test_an_unknown_column_names_close_matches(make_tuple):
    with open_tuples([make_tuple(m_mumu=[1.0])]) as tuples:  # noqa: SIM117
        with pytest.raises(AnalysisError, match="Did you mean 'm_mumu'"):
            tuples.read("m_mumy")


def test_a_path_a_url_and_an_open_file_read_alike(make_tuple, read_all):
    path = make_tuple(x=[1, 2])
    with path.open("rb") as file:
        for source in (path, path.as_uri(), file, file):
            assert read_all(source) == {"x": [1, 2]}


def test_a_newer_format_is_refused(make_tuple, read_all):
    path = make_tuple(x=[1])
    with uproot.update(path) as file:
        file[RECORD] = json.dumps({"version": 3})
    with pytest.raises(FormatError, match="Upgrade FLAF"):
        read_all(path)


def test_a_truncated_tuple_is_named(make_tuple, read_all):
    path = make_tuple(x=np.random.default_rng(1).random(10_000))
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(FormatError, match=path.name):
        read_all(path)
