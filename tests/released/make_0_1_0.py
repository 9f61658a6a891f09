"""How 0.1.0.tar.xz was made: `python make_0_1_0.py FOLDER`, in the environment of commit 2ba0638
and with an HTCondor pool. The archive is never made again; a later release adds its own."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import FLAF
import FLAF.toys.catalogue as toys

ERAS = "Run3_2022,Run3_2022EE"
SHIFTS = [None, "muon_scaleUp", "JES_TotalDown", "pileupUp", "muRDown"]
COLUMNS = ["m_mumu", "n_jets", "angles_cos_theta", "bdt"]

WORKFLOW = """\
import json

import law

import FLAF


class Square(FLAF.Workflow):
    def create_branch_map(self):
        return [1, 2, 3]

    def output(self):
        return law.LocalFileTarget(f"out/square_{self.branch_data}.json")

    def run(self):
        with open("offset.json") as file:
            self.output().dump(self.branch_data**2 + json.load(file))
"""
GRAPH = """\
from pathlib import Path

from FLAF.graph import TaskGraph, main


def square(n):
    return {"n": n, "square": n * n}


def write_sum(squares, path):
    Path(path).write_text(str(sum(one["square"] for one in squares)))
    return len(squares)


graph = TaskGraph()
squares = [graph.create_task(f"square {n}", square, args=[n]) for n in range(3)]
graph.create_task("sum", write_sum, args=[squares, "sum.txt"], output_files=["sum.txt"])
main(graph)
"""


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def flaf(task, version, *options, eras=ERAS):
    subprocess.run(["flaf", "run", task, "--era", eras, "--version", version, *options], check=True)


def make_analysis(root):
    """The example with a few hundred events, and fewer plots."""
    toys.ERAS = tuple(replace(era, luminosity=era.luminosity / 625) for era in toys.ERAS)
    from FLAF.cli.init import add_toys, copy_example

    copy_example(root)
    add_toys(root)
    os.chdir(root)
    edit("config/Run3_2022/global.yaml", "luminosity: 400", "luminosity: 0.64")
    edit("config/Run3_2022EE/global.yaml", "luminosity: 1330", "luminosity: 2.128")
    edit("config/global.yaml", "min_samples_leaf: 200", "min_samples_leaf: 5")
    edit("config/global.yaml", "folds: 3", "folds: 2")
    edit("Analysis/significance.py", "background**0.5", "max(background, 1) ** 0.5")
    edit("config/global.yaml", "max_iter: 40", "max_iter: 5")
    edit("config/global.yaml", "[ m_mumu, pt_mumu, n_jets, bdt ]", "[ m_mumu ]")
    edit("config/global.yaml", "[ inclusive, low_score, high_score ]", "[ inclusive, high_score ]")
    edit("config/global.yaml", "SR_low_score: m_mumu, SR_high_score:", "SR_inclusive:")
    edit("config/global.yaml", "CR_inclusive: n_jets", "CR_inclusive: m_mumu")
    edit("config/global.yaml", "formats: [ png ]", "formats: [ svg ]")
    edit("config/global.yaml", "muon_min_pt: 20", "muon_min_pt: 20\nmax_dropped_fraction: 0.6")
    edit("config/plot/histograms.yaml", "    CR:", '    SR_inclusive: "4|110:150"\n    CR:')
    dropped = sorted(Path("toys/Run3_2022EE/DYto2Mu").iterdir())[-1].name
    edit("config/datasets.yaml", "DYto2Mu: {", f"DYto2Mu: {{ dropFiles: [ '*{dropped}' ],")


def produce():
    flaf("AnalysisTask", "v1")

    few = ["--dataset", "VBFHto2Mu"]
    flaf("AnaTupleFileTask", "accepted", *few, "--customisations", "muon_min_pt=21")
    limit = ["--customisations", "driver.stale_limit_hours=0"]
    flaf("AnaTupleFileTask", "accepted", *few, *limit, "--accept-stale")

    Path("bundles.yaml").write_text("bundles: {small: {hashed: true, patterns: [Analysis]}}")
    flaf("BundleTask", "flight", "--user-custom", "bundles.yaml", "--flavour", "small")

    # No machine has so many cores, so the jobs stay in the queue.
    queued = ["--workflow", "htcondor", "--no-poll", "--tasks-per-job", "2", "--n-cpus", "999"]
    flaf("AnaTupleFileTask", "flight", *queued, eras="Run3_2022EE")

    Path("sums.py").write_text(WORKFLOW)
    Path("offset.json").write_text("10")
    subprocess.run(["law", "run", "sums.Square"], check=True)

    Path("graph").mkdir()
    Path("graph/squares.py").write_text(GRAPH)
    subprocess.run([sys.executable, "squares.py"], cwd="graph", check=True)

    from FLAF.store.remote import rucio

    rucio._ask = lambda *_: "root://localhost:1094//site/store/user"
    rucio.site_url("T2_XX_Toy", "/store/user", Path("sites.json"), refresh=True, save=True)


def record_answers():
    """What the release itself reads from the production."""
    results, era = FLAF.open_results(version="v1"), "Run3_2022EE"
    events = {
        str(shift): results.tuples(era, "TT", COLUMNS, shift=shift).to_list() for shift in SHIFTS
    }
    rows = results.yields(ERAS.split(",")).rows
    yields = {
        process: {category: [cell.value, cell.stat] for category, cell in row.items()}
        for process, row in rows.items()
    }
    Path("answers.json").write_text(json.dumps({"events": events, "yields": yields}))


if __name__ == "__main__":
    make_analysis(Path(sys.argv[1]))
    produce()
    record_answers()
