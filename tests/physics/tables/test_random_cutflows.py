"""Cutflows of datasets that each have only some of the cuts."""

from random import Random

from FLAF.physics.histograms.settings import Part
from FLAF.physics.tables.yields import TOTAL, cutflow
from FLAF.physics.tuples.normalisation import CutYield

#: The events that each cut removes. No two sets of cuts remove the same number.
REMOVED = {"a": 1, "b": 2, "c": 4, "d": 8}


def table_of(orders):
    datasets = {}
    for number, cuts in enumerate(orders):
        flow = datasets[Part("E", f"P{number}", f"D{number}")] = [CutYield("all", 20, 10.0, 5.0)]
        for cut in cuts:
            left = flow[-1].count - REMOVED[cut]
            flow.append(CutYield(cut, left, left / 2, left / 4))
    return cutflow("", datasets, {part.process: "background" for part in datasets}, False)


def test_each_row_has_the_events_that_pass_all_cuts_down_to_it():
    for random in map(Random, range(300)):
        orders = [sorted(random.sample("abcd", random.randint(0, 4))) for _ in range(3)]
        left = [20] * 3
        for cut, row in table_of(orders).rows.items():
            left = [
                n - REMOVED[cut] if cut in own else n for n, own in zip(left, orders, strict=True)
            ]
            assert [row[f"P{number}"].events for number in range(3)] == left, orders
            assert row[TOTAL].value == sum(left) / 2


def test_the_last_row_is_after_all_cuts_even_if_datasets_differ_in_their_order():
    for random in map(Random, range(300)):
        orders = [random.sample("abcd", random.randint(0, 4)) for _ in range(3)]
        totals = [row[TOTAL].events for row in table_of(orders).rows.values()]
        assert totals == sorted(totals, reverse=True), orders
        assert totals[-1] == 60 - sum(REMOVED[cut] for own in orders for cut in own)
