"""Follows docs/first-analysis.md, block by block."""

import json
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
import uproot

from FLAF.config.era import load_era
from FLAF.physics.tuples.reader import open_tuples
from tests.services.analyses import Analysis
from tests.services.pages import DOCS

#: Public files stand in for the reader's. The one simulated file stands in for every sample.
OWN_FILES = {
    "corrections/golden.json": "Cert_Collisions2022_355100_362760_Golden.json",
    "corrections/puWeights.json.gz": "puWeights_2024.json.gz",
    "corrections/muon.json.gz": "muon_mvaTTH_2022_SF.json.gz",
    "corrections/jet_jerc.json.gz": "jet_jerc_Summer22_V3.json.gz",
    "nano/Muon/1.root": "EGamma_2022E_v13.root",
    **{f"nano/{n}/1.root": "nano_tt_v15.root" for n in ("DYto2L", "TTto2L2Nu", "GluGluHto2Mu")},
}


def follow(analysis, title, after=lambda command: None):
    """Makes the edits of one section and runs its commands. Returns what they printed."""
    page = (DOCS / "first-analysis.md").read_text()
    section = page.split(f"\n## {title}\n")[1].split("\n## ")[0]
    printed = ""
    for file, kind, text in re.findall(
        r"(?:^`(\S+)`:\n\n)?^```(\w+)\n(.*?)^```", section, re.M | re.S
    ):
        lines = text.splitlines(keepends=True)
        if kind == "diff":
            old, new = ("".join(x[1:] for x in lines if x[0] != sign) for sign in "+-")
            analysis.edit(file, old, new)
        elif kind == "yaml":
            repeated = "allowRepeatedEvents: true, crossSection:"  # see OWN_FILES
            analysis.write(file, text.replace("crossSection:", repeated))
        else:
            for command in map(shlex.split, lines):
                if command[0] == "cd":
                    analysis.root /= command[1]
                elif command[0] == "flaf":
                    printed += analysis.run(*command)
                else:
                    subprocess.run(command, cwd=analysis.root, check=True)
                after(command)
    return printed


def test_the_tutorial_leads_from_the_example_to_real_files(demo, shared, tmp_path):
    analysis = Analysis(tmp_path)

    def take_over_the_demo(command):
        """Spares the suite a second full run."""
        if command[0] == "cd":
            assert len(analysis.outputs("toys")) == len(demo.outputs("toys"))
            shutil.copytree(demo.root / "toys", analysis.root / "toys", dirs_exist_ok=True)
            for top in ("data", "output"):
                shutil.copytree(demo.root / top / "demo", analysis.root / top / "v1")

    printed = follow(analysis, "Start", take_over_the_demo)
    store = analysis.root / "output/v1"
    assert "AnaTuple" not in printed
    assert "Done: 8 units" in printed
    peak = json.loads((store / "peak/Run3_2022/SR_inclusive.json").read_text())
    assert peak == pytest.approx({"median": 124.8, "half_width": 1.6}, abs=0.2)

    assert "stale" in follow(analysis, "Change a cut")
    follow(analysis, "Add a variable")
    assert len(list(store.glob("Plots/Run3_2022EE/jet1_pt/*.png"))) == 8
    tuples = uproot.concatenate(f"{store}/AnaTuples/Run3_2022EE/TTto2Mu2Nu/*.root:Events")
    events = tuples[tuples.selected]
    assert 119 < np.max(events.PuppiMET_pt) < 120
    assert 25 < np.min(events.mu_pt) < 26
    assert np.all((events.jet1_pt > 25) == (events.n_jets > 0))

    for name, public in OWN_FILES.items():
        (analysis.root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(shared / "nanoaod" / public, analysis.root / name)
    follow(analysis, "Use your own NanoAOD")
    made = sorted((analysis.root / "output/v2/test_1000/AnaTuples/Run3_2022").glob("*/*.root"))
    assert [path.parent.name for path in made] == ["DYto2L", "GluGluHto2Mu", "Muon", "TTto2L2Nu"]
    with open_tuples([made[0]]) as tuples:
        assert {"jet1_pt__JERUp", "weight__muon_idDown"} <= set(tuples.stored)
    assert not load_era(analysis.root, "Run3_2022").settings.gen_weight_sign_only
