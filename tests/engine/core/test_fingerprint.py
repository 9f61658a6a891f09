from dataclasses import field, make_dataclass

import pytest

from FLAF.engine.core.graph import Recipe

OLD = [("cut", float)]
NEW = [*OLD, ("scale", object, 1), ("names", list, field(default_factory=list))]


def digests(fields, **values):
    """The settings as a recipe's own, as a field of them, and inside a tuple."""
    settings = make_dataclass("Settings", fields)(20.0, **values)
    outer = make_dataclass("Outer", ["inner"])
    return [Recipe("m:f", 1, s).digest for s in (settings, outer(settings), outer((settings,)))]


def test_a_new_field_changes_no_fingerprint_while_it_has_its_default():
    assert digests(NEW) == digests(NEW, scale=1, names=[]) == digests(OLD)


@pytest.mark.parametrize(
    "values", [{"scale": 2}, {"scale": True}, {"scale": None}, {"names": [""]}]
)
def test_a_new_field_counts_once_it_has_another_value(values):
    assert not set(digests(NEW, **values)) & set(digests(OLD))
