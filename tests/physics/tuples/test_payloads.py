import numpy as np
import pytest

from FLAF.errors import AnalysisError
from FLAF.physics.tuples.dataset_sums import dataset_sums
from FLAF.physics.tuples.layout import Layout
from FLAF.physics.tuples.payloads import write_payload
from FLAF.physics.tuples.writer import TupleWriter

LAYOUT = Layout(False, ("jes",))


def written(path, layout=LAYOUT, **columns):
    with TupleWriter(path, layout) as writer:
        writer.write({"event": np.arange(3)} | {k: np.array(v) for k, v in columns.items()})
    return path


def test_sums_cover_the_selected_rows_of_each_shift(tmp_path):
    plain = written(tmp_path / "a.root", selected=[True, True, False], x=[1, 2, np.nan])
    shifted = written(
        tmp_path / "b.root",
        selected=[True, False, False],
        selected__jesUp=[True, True, False],
        x=[10.0, 0, 0],
        x__jesUp=[11.0, 21, 0],
    )
    assert dataset_sums({"n": "1", "x": "x"}, [[plain], [shifted]]) == {
        "n": {"nominal": 3, "jesUp": 4},
        "x": {"nominal": 13, "jesUp": 35},
    }
    with pytest.raises(AnalysisError, match="NaN or infinite"):
        dataset_sums({"x": "1.0 / (x - 1)"}, [[plain]])


@pytest.mark.parametrize(
    ("column", "layout", "message"),
    [
        ("selected", LAYOUT, "only adds columns"),
        ("weight", LAYOUT, "only adds columns"),
        ("x", Layout(False, ("jes", "own")), "only adds columns"),
        ("pt", LAYOUT, "'jet_pt', but that name belongs"),
        ("tag_score", LAYOUT, "'jet_tag_score', but that name belongs"),
    ],
)
def test_a_payload_cannot_change_what_others_read(tmp_path, column, layout, message):
    source = written(tmp_path / "tuple.root", jet_pt=[1, 2, 3])
    made = written(tmp_path / "made.root", layout, **{column: [1, 1, 1]})
    with pytest.raises(AnalysisError, match=message):
        write_payload("jet", ["jet_tag"], [source], made, tmp_path / "payload.root")
