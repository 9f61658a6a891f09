import re
from pathlib import Path

from FLAF.physics.tuples.layout import systematic_of
from FLAF.physics.tuples.reader import open_tuples
from tests.services.corrections import category, correction, write_corrections

DOCS = Path(__file__).parents[3] / "docs"
FILES = {
    "corrections/puWeights.json.gz": "puWeights_2024.json.gz",
    "corrections/muon.json.gz": "muon_mvaTTH_2022_SF.json.gz",
    "corrections/jet_jerc.json.gz": "jet_jerc_Summer22_V3.json.gz",
    "corrections/jetid.json.gz": "id.json",
    "corrections/jetvetomaps.json.gz": "veto.json",
}


def test_the_examples_of_the_manual_run_on_real_files_and_on_no_events(run, shared, tmp_path):
    text = "".join(
        (DOCS / f"{page}.md").read_text()
        for page in ("jets", "corrections", "theory-uncertainties")
    )
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    code = "import FLAF\nproducer = FLAF.Producer()\n" + code.replace("producer = Producer()", "")
    for written, real in FILES.items():
        code = code.replace(written, real)
    names = {}
    exec(code, names)
    names["producer"].keep("Jet_pt")
    folder = shared / "nanoaod"
    veto = correction("map", category("type", jetvetomap=0.0), "type", "eta", "phi")
    files = [
        *(folder / real for real in FILES.values() if real.endswith(".gz")),
        write_corrections(tmp_path / "id.json", correction("AK4PUPPI_Tight", 1.0, "chHEF")),
        write_corrections(tmp_path / "veto.json", veto),
    ]
    source = folder / "ggH_M125_amcatnlo_v13.root"
    for rows in (100, 0):
        with open_tuples([run(names["producer"], source, files, max_events=rows).path]) as tuples:
            assert tuples.rows == rows
            assert tuples.layout.shifts == ("JES_Total", "JER", "Unclustered")
            assert set(map(systematic_of, tuples.layout.weight_variations)) == {
                *("pileup", "muon_id", "muR", "muF", "ISR", "FSR"),
                *("trigger_stat", "trigger_syst"),
                # Without events, the members of the set are not known.
                *(["pdf", "alphaS"] if rows else []),
            }
