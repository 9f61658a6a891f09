from dataclasses import replace
from textwrap import dedent

import numpy as np
import pytest

from FLAF.errors import AnalysisError, ConfigError
from FLAF.physics.producer.extend import extend
from FLAF.physics.tuples.layout import Layout
from FLAF.physics.tuples.settings import NormVariation, TupleSettings, WeighSettings
from FLAF.physics.tuples.weigh import Weigher, weigh

LAYOUT = Layout(is_data=False, shifts=("jes",), weight_variations=("pu",))
COLUMNS = {
    "event": [1, 2],
    "genWeight": [2.0, -3.0],
    "selected": [True, True],
    "weight": [0.5, 2.0],
}


@pytest.fixture
def weighed(make_tuple, new_path, read_all, monkeypatch):
    def run(
        factors=None, expression=None, sign_only=False, layout=LAYOUT, definition=None, **columns
    ):
        settings = WeighSettings("DY", sign_only=sign_only)
        if expression:
            texts = (expression.format(scale=scale) for scale in ("Up", "Down", "Central"))
            settings = replace(settings, norm=(NormVariation("id", *texts),))
        source, target = make_tuple(layout, **(COLUMNS | columns)), new_path()
        factors = factors or {"nominal": (10.0,)}
        if definition is None:
            weigh(settings, factors, [source], target)
        else:
            monkeypatch.chdir(target.parent)
            monkeypatch.syspath_prepend(target.parent)
            file = target.with_name(f"{target.parent.name}_definition.py")
            file.write_text(
                "from FLAF import Producer\nproducer = Producer()\n" + dedent(definition)
            )
            own = TupleSettings(file.name, "era", "DY", is_data=False)
            extend(own, [source], target, files={}, weigher=Weigher(settings, factors))
        return read_all(target)

    return run


def test_each_variation_is_divided_by_its_own_sum_in_its_own_bin(weighed):
    factors = {"nominal": (10.0, 100.0), "puUp": (5.0, 50.0), "pdfUp": (1.0, 2.0)}
    found = weighed(factors, stitch_bin=[1, 0], weight__puUp=[1.0, 1.0], weight__jesUp=[3.0, 0.0])
    assert found == {
        "event": [1, 2],
        "weight": [100.0, -60.0],
        "weight__jesUp": [600.0, 0.0],
        "weight__puUp": [100.0, -15.0],
        "weight__pdfUp": [2.0, -6.0],
    }


def test_sign_only_uses_the_sign(weighed):
    assert weighed(sign_only=True)["weight"] == [5.0, -20.0]


def test_the_product_is_formed_in_float64(weighed):
    third = np.full(2, 1 / 3, np.float32)
    assert weighed(genWeight=third, weight=third)["weight"][0] == 10 * float(third[0]) ** 2


def test_data_weighs_one_and_has_no_variations(weighed):
    assert weighed(layout=Layout(True), expression="sf{scale}") == {
        "event": [1, 2],
        "weight": [1, 1],
    }


def test_the_columns_cuts_and_weights_of_hist_tuple_def_are_taken_in(weighed):
    definition = """
    producer.cut(lambda e: e.x > 1, name="high")
    producer.weight(lambda e: e.x, name="slope")
    producer.column(lambda e: 2 * e.x, name="sfUp")
    producer.column(lambda e: 1.0, name="sfDown")
    """
    varied = {"x": [3.0, 0.5], "x__jesUp": [0.5, 4.0]}
    final = weighed(definition=definition, expression="weight * sf{scale}", **varied)
    assert (final["selected"], final["selected__jesUp"]) == ([True, False], [False, True])
    assert (final["sfUp"], final["sfUp__jesUp"]) == ([6, 0], [0, 8])
    # genWeight x the factor x the stored weight x the new one.
    assert final["weight"] == [2 * 10 * 0.5 * 3, 0]
    assert final["weight__jesUp"] == [0, -3 * 10 * 2 * 4]
    assert final["weight__idUp"] == [30 * 6, 0]


ABSOLUTE = {"sfCentral": [0.5, 2.0], "sfUp": [1.0, 3.0], "sfDown": [0.25, 1.0]}
RELATIVE = {"sfUp": [2.0, 1.5], "sfDown": [0.5, 0.5]}


@pytest.mark.parametrize(
    ("expression", "columns"),
    [
        ("sf{scale}", ABSOLUTE),
        ("weight * sf{scale}", ABSOLUTE),
        ("weight * sf{scale}", RELATIVE),
        ("sf{scale} * final_weight", RELATIVE),
    ],
)
def test_a_norm_expression_counts_its_factor_once(weighed, expression, columns):
    found = weighed(expression=expression, **columns)
    assert found["weight"] == [10.0, -60.0]
    assert (found["weight__idUp"], found["weight__idDown"]) == ([20.0, -90.0], [5.0, -30.0])


def test_an_ambiguous_norm_expression_is_refused(weighed):
    with pytest.raises(ConfigError, match="a factor or a ratio"):
        weighed(expression="sf{scale}", **RELATIVE)
    with pytest.raises(ConfigError, match="Did you mean 'sfUp'"):
        weighed(expression="sf_{scale}", **RELATIVE)
    with pytest.raises(ConfigError, match="already has"):
        weighed(expression="sf{scale}", layout=Layout(False, ("id",)), **ABSOLUTE)
    with pytest.raises(AnalysisError, match="weight__idDown"):
        weighed(expression="sf{scale}", **(ABSOLUTE | {"sfCentral": [0.0, 1.0]}))


def test_a_weight_must_be_finite_wherever_it_is_filled(weighed):
    columns = {"weight": [1.0, np.nan], "selected": [True, False]}
    assert weighed(**columns)["weight"] == [20.0, 0.0]
    with pytest.raises(AnalysisError, match=r"is nan in row 1 .* event 2"):
        weighed(**columns, selected__jesUp=[True, True])
