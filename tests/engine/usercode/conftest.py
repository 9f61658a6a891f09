import sys
from textwrap import dedent

import numpy as np
import pytest

import FLAF
from FLAF.status.reasons import reasons_to_run
from FLAF.steps.planning.plan import Plan, Request
from tests.services.analyses import small_analysis
from tests.services.in_process import made_by, units_of

STEP = "HistTupleProducerTask"
FILES = {
    "config/global.yaml": "{anaTupleDef: prod.py, luminosity: 1, variables: [x]}",
    "config/plot/histograms.yaml": "x: {x_bins: '5|0:10'}",
    "config/phys_models.yaml": "M: {backgrounds: [A, B]}",
    "config/E/processes.yaml": "{A: {datasets: [A]}, B: {datasets: [B]}}",
    "config/E/datasets.yaml": """
        A: {files: [in/A.root], crossSection: 100}
        B: {files: [in/B.root], crossSection: 100}
    """,
}
HEAD = """
import glob, importlib, json, os, sys
from pathlib import Path
import numpy as np
import FLAF
producer = FLAF.Producer()
"""


class Weighted:
    """Two datasets of 100 events each, times the weight that the function `factor` gives."""

    def __init__(self, folder):
        branches = {
            name: {
                "run": np.ones(4, "u4"),
                "luminosityBlock": np.ones(4, "u4"),
                "event": np.arange(first, first + 4, dtype="u8"),
                "genWeight": np.ones(4, "f4"),
                "x": np.arange(4, dtype="f4"),
            }
            for name, first in (("A", 0), ("B", 4))
        }
        self.analysis = small_analysis(folder / "analysis", FILES, branches)
        self.root, self.write = self.analysis.root, self.analysis.write
        self.outside = folder / "outside"
        self.outside.mkdir()

    def define(self, code):
        """In `code`, OUTSIDE stands for a folder beside the analysis."""
        code = dedent(code).replace("OUTSIDE", str(self.outside))
        weight = "producer.keep('x')\nproducer.weight(factor, name='k')\n"
        self.write("prod.py", f"{HEAD}{code}\n{weight}")

    def run(self, **options):
        """Returns the datasets whose tuples were made."""
        made = made_by(self.analysis, STEP, "E", **options)
        return sorted(unit.dataset for unit in made if unit.step == "AnaTupleFileTask")

    def yields(self):
        results = FLAF.open_results(analysis=self.root, version="v1")
        return [round(float(sum(results.tuples("E", name, ["x"]).weight))) for name in "AB"]

    def why(self):
        plan = Plan(self.root, Request(("E",), "v1"), read_only=True)
        return list(reasons_to_run(plan, units_of(plan, STEP))[1])


@pytest.fixture
def weighted(open_folder, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    return Weighted(open_folder)
