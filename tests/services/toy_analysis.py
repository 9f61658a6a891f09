"""An analysis whose events a test draws itself, so that it can work out every bin by hand."""

import json

import numpy as np
import uproot

import FLAF
from FLAF.physics.histograms.merged_file import read_merged
from tests.services.analyses import Analysis
from tests.services.in_process import made_by


class ToyAnalysis(Analysis):
    """The luminosity is 1/pb, and the eras are named E and F."""

    def __init__(self, root):
        super().__init__(root)
        self.datasets = {}

    def dataset(self, name, weight=None, era="E", **columns):
        """Writes a dataset whose events each have this `weight`, or without one, data."""
        count, number = len(next(iter(columns.values()))), sum(map(len, self.datasets.values()))
        branches = {
            "run": np.full(count, 1 if weight else 100 + number, "u4"),
            "luminosityBlock": np.ones(count, "u4"),
            "event": np.arange(count, dtype="u8") + number * 10**7,
        }
        branches |= {"genWeight": np.ones(count, "f4")} if weight else {}
        self.root.mkdir(parents=True, exist_ok=True)
        with uproot.recreate(self.root / f"{name}_{era}.root") as file:
            file.mktree("Events", branches | columns)
        entry = {"files": [f"{name}_{era}.root"]}
        entry |= {"crossSection": weight * count} if weight else {}
        self.datasets.setdefault(era, {})[name] = entry
        self.yaml(f"{era}/datasets", self.datasets[era])

    def yaml(self, name, content):
        self.write(f"config/{name}.yaml", json.dumps(content))

    def change(self, name, **keys):
        """Sets some top-level keys of a file."""
        self.yaml(name, json.loads((self.root / f"config/{name}.yaml").read_text()) | keys)

    def settings(self, **keys):
        fixed = {"anaTupleDef": "producer.py", "luminosity": 1, "lumiFile": "none"}
        self.yaml("global", fixed | {"plots": {"formats": ["png"]}} | keys)

    def make(self, step="HistMergerTask", eras="E", **request):
        return made_by(self, step, eras, **request)

    def merged(self, variable, era="E"):
        return read_merged(self.root / f"output/v1/Hists_merged/{era}/{variable}/{variable}.root")

    def results(self, eras="E"):
        return FLAF.open_results("v1", analysis=self.root, eras=eras)
