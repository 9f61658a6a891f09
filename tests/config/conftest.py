from textwrap import dedent

import pytest

from FLAF.config.era import load_era
from FLAF.config.records import Overrides

BASE = {
    "global.yaml": "crossSectionsFile: config/xs.yaml\nluminosity: 100\nvariables: [m]\n",
    "xs.yaml": "TT: {crossSec: 900}\nDY: {crossSec: 6000}\n",
    "phys_models.yaml": "Base: {backgrounds: [TT], data: [Data]}\n",
    "plot/histograms.yaml": "m: {x_bins: '10|0:1'}\n",
    "E/processes.yaml": "TT: {datasets: [TT]}\nData: {datasets: [Mu]}\n",
    "E/datasets.yaml": "TT: {crossSection: TT, files: [tt.root]}\nMu: {files: [mu.root]}\n",
}


@pytest.fixture
def load(tmp_path):
    """Loads a small analysis with files under config/ replaced ("name") or added to ("+name")."""

    def load(files=None, era="E", **overrides):
        texts = dict(BASE)
        for name, text in (files or {}).items():
            start = texts.get(name[1:], "") if name.startswith("+") else ""
            texts[name.removeprefix("+")] = start + dedent(text)
        for name, text in texts.items():
            path = tmp_path / "config" / name
            path.resolve().parent.mkdir(parents=True, exist_ok=True)
            path.resolve().write_text(text, encoding="utf-8")
        return load_era(tmp_path, era, Overrides(**overrides))

    return load
