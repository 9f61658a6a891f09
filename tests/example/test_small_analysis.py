"""The analysis that docs/configuration.md opens with, and the producer of docs/producer.md."""

import re
import shutil

import uproot

from tests.services.analyses import Analysis
from tests.services.in_process import made_by
from tests.services.pages import DOCS


def first_block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)[1]


def dimuon_events(path):
    """Counts the events that pass the cuts of the manual's producer, one by one."""
    branches = ["HLT_IsoMu24", "HLT_Mu50", "Muon_pt", "Muon_eta"]
    count = 0
    for event in uproot.open(path)["Events"].arrays(branches).to_list():
        muons = zip(event["Muon_pt"], event["Muon_eta"], strict=True)
        good = sum(pt > 20 and abs(eta) < 2.4 for pt, eta in muons)
        count += good >= 2 and (event["HLT_IsoMu24"] or event["HLT_Mu50"])
    return count


def test_the_manuals_first_configuration_and_producer_give_histograms(shared, tmp_path):
    analysis, public = Analysis(tmp_path), shared / "nanoaod"
    _, *parts = re.split(r"^# (config/\S+)\n", first_block("configuration.md", "yaml"), flags=re.M)
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        analysis.write(name, text)
    analysis.write("AnaProd/anaTupleDef.py", first_block("producer.md", "python"))
    analysis.write("corrections/golden.json", next(public.glob("Cert_314472*")).read_text())
    for dataset, name in {"Muon": "nano_dimuon.root", "DYto2L": "NanoAODv5_sample.root"}.items():
        (tmp_path / "nano" / dataset).mkdir(parents=True)
        shutil.copy(public / name, tmp_path / "nano" / dataset)

    made_by(analysis, "HistMergerTask", "Run3_2022")

    merged = uproot.open(tmp_path / "output/v1/Hists_merged/Run3_2022/m_mumu/m_mumu.root")
    expected = dimuon_events(public / "nano_dimuon.root")
    assert merged["inclusive/Data"].values(flow=True).sum() == expected > 0
    assert "inclusive/DY_muon_scaleUp" in merged
