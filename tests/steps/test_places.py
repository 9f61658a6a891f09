"""A run that is too small for a trial names the file and key of a misspelt column all the same."""

import re

import pytest

from FLAF.engine.core.graph import closure
from FLAF.errors import RunStopped
from FLAF.steps.planning.plan import Plan, Request
from tests.services.in_process import made_by, units_of

ERA = "Run2_2018"
GLOBAL, OF_ERA = "config/global.yaml", f"config/{ERA}/global.yaml"
BINS = "config/plot/histograms.yaml"
PAYLOAD = "import FLAF\nproducer = FLAF.Producer()\nproducer.column(lambda e: e.m_mumu, name='m')"


@pytest.mark.parametrize(
    ("additions", "place"),
    [
        (
            {OF_ERA: "category_definition: { inclusive: busy, busy: n_jet > 0, idle: n_jet < 1 }"},
            f"{OF_ERA}: category_definition.busy",
        ),
        (
            {GLOBAL: "count: n_jet\ncustom_regions: mine", OF_ERA: "mine: { busy: '{count} > 0' }"},
            f"{OF_ERA}: mine.busy",
        ),
        (
            {OF_ERA: "variables: [ n_jet ]", BINS: "n_jet: { x_bins: [0, 1] }"},
            f"{OF_ERA}: variables",
        ),
        (
            {OF_ERA: "variables: [ jets ]", BINS: "je.*: { x_bins: [0, 1], expression: n_jet }"},
            f"{BINS}: je.*.expression",
        ),
        (
            {OF_ERA: "classifiers: { bdt: { features: [ m_mumu, n_jet ] } }"},
            f"{OF_ERA}: classifiers.bdt.features",
        ),
        (
            {
                GLOBAL: "payload_producers: { p: { definition: p.py, sums: { all: n_jet } } }",
                "p.py": PAYLOAD,
            },
            f"{GLOBAL}: payload_producers.p.sums.all",
        ),
    ],
)
def test_the_message_names_the_file_the_key_and_the_nearest_column(finished, additions, place):
    finished.append(OF_ERA, "categories: [ inclusive ]")
    for file, text in additions.items():
        finished.append(file, text)
    message = rf"(?<!and ){re.escape(place)}: .*no column 'n_jet'.*Did you mean 'n_jets'"
    with pytest.raises(RunStopped, match=message):
        made_by(finished, "HistMergerTask")


def test_moving_a_setting_to_another_file_makes_nothing_stale(finished):
    def fingerprints():
        units = units_of(Plan(finished.root, Request((ERA,), "v1")), "HistMergerTask")
        return {name: unit.fingerprint for name, unit in closure(units).items()}

    settings = (
        "category_definition: { a: n_jets > 0 }\nclassifiers: { b: { features: [ m_mumu ] } }"
    )
    finished.append(OF_ERA, f"categories: [ a ]\n{settings}")
    before = fingerprints()
    finished.edit(OF_ERA, settings, "")
    finished.write("config/user_custom.yaml", settings)
    assert fingerprints() == before
