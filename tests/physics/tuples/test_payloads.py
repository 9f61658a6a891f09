import numpy as np
import pytest

from FLAF.errors import AnalysisError
from FLAF.physics.producer.extend import extend
from FLAF.physics.tuples.dataset_sums import dataset_sums, write_sums
from FLAF.physics.tuples.layout import Layout
from FLAF.physics.tuples.payloads import write_payload
from FLAF.physics.tuples.settings import TupleSettings, WeighSettings
from FLAF.physics.tuples.weigh import Weigher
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


def test_sums_follow_a_variation_that_only_another_stitched_dataset_has(
    tmp_path, monkeypatch, read_all
):
    columns = {"genWeight": [1.0] * 3, "weight": [1.0] * 3, "selected": [True] * 3}
    source = written(tmp_path / "a.root", stitch_bin=[0, 1, 1], sf=[4.0, 1, 1], **columns)
    # The other dataset's pdfUp halves the sum of weights of the first bin.
    factors = {"nominal": (1.0, 1.0), "pdfUp": (2.0, 1.0), "pdfDown": (1.0, 1.0)}
    weigher = Weigher(WeighSettings("DY"), factors)
    expressions = {"before": "final_weight", "after": "final_weight * sf"}
    sums = dataset_sums(expressions, [[source]], weigher=weigher)
    assert sums == {"before": {"nominal": 3, "pdfUp": 4}, "after": {"nominal": 6, "pdfUp": 10}}

    write_sums("norm", [], sums, [source], friend := tmp_path / "sums.root")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "keeps_yield.py").write_text(
        "from FLAF import Producer\nproducer = Producer()\n"
        "producer.weight(lambda e: e.sf * e.before / e.after, name='shape')\n"
    )
    settings, target = TupleSettings("keeps_yield.py", "era", "DY", False), tmp_path / "final.root"
    extend(settings, [source, friend], target, files={}, weigher=weigher)
    final = read_all(target)
    assert final["weight"] == [2, 0.5, 0.5]
    assert final["weight__pdfUp"] == pytest.approx([3.2, 0.4, 0.4])
    assert final["weight__pdfDown"] == final["weight"]
