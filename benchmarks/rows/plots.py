"""The cost of a plot as PNG and PDF, in a command that draws many, with and without systematics."""

import json
import shutil
from dataclasses import replace
from functools import partial

from benchmarks.bench import ERA, Analysis, Bench
from benchmarks.figures import Figure
from benchmarks.timing import BenchmarkError, interleave, run

PLOT = "FLAF.Analysis.tasks.HistPlotTask"
MERGE = "FLAF.Analysis.tasks.HistMergerTask"
CATEGORIES, SYSTEMATICS = 25, 100
BACKGROUNDS = [f"B{number}" for number in range(13)]
SAMPLES = [*BACKGROUNDS, "S0", "S1", "Data"]
VARIABLES = {
    "linear": {"x_bins": "40|0:400"},
    "logarithmic": {"x_bins": "40|0:400", "use_log_y": True},
    "uneven": {"x_bins": [0, 10, 20, 30, 40, 60, 80, 120, 200, 400], "divide_by_bin_width": True},
    "coarse": {"x_bins": "10|0:400"},
}
PRODUCER = f"""
from FLAF import Producer, Varied

producer = Producer()
producer.keep("pt", "group")


@producer.weight
def factors(events):
    slope, one = events.pt * 1e-6, events.pt * 0 + 1
    return {{
        f"source{{n}}": Varied(one, up=1 + n * slope, down=1 - n * slope)
        for n in range(1, {SYSTEMATICS + 1})
    }}
"""


def plots(bench: Bench) -> list[Figure]:
    """Only the plots are made anew, from merged histograms of 16 processes."""
    analysis, count = _analysis(bench), CATEGORIES * len(VARIABLES)
    commands = {}
    for systematics in (0, SYSTEMATICS):
        version, options = f"v{systematics}", f"compute_unc_variations={bool(systematics)}"
        run(analysis.law(MERGE, "--customisations", options, version=version))
        folder = analysis.folder / "output" / version / "Plots"
        commands[f"{count} plots, {systematics} systematics"] = replace(
            analysis.law(PLOT, "--customisations", options, version=version),
            prepare=partial(shutil.rmtree, folder, ignore_errors=True),
        )
    used = interleave(commands, bench.repeats)
    if (found := len(analysis.outputs("Plots/*/*/[!.]*", version))) != 2 * count:
        raise BenchmarkError(f"{found} files were drawn, and there should be {2 * count}.")
    return [Figure(f"{k}: each", v.cpu / count, "s", at_most=0.2) for k, v in used.items()]


def _analysis(bench: Bench) -> Analysis:
    folder = bench.folder("analyses", "plots")
    if not (folder / "Data.root").exists():
        run(bench.script("scripts.falling_spectra", folder, *SAMPLES))
    datasets = {name: {"files": [f"{name}.root"], "crossSection": 1} for name in SAMPLES}
    del datasets["Data"]["crossSection"]
    shared = {"expression": "pt", "x_title": "$p_T^{\\mu\\mu}$ [GeV]"}
    config = {
        "global.yaml": {
            "anaTupleDef": "producer.py",
            "lumiFile": "none",
            "luminosity": 5000 / len(BACKGROUNDS),
            "variables": list(VARIABLES),
            "category_definition": {f"from{n}": f"group >= {n}" for n in range(CATEGORIES)},
        },
        "plot/histograms.yaml": {name: shared | keys for name, keys in VARIABLES.items()},
        "phys_models.yaml": {
            "Model": {"backgrounds": BACKGROUNDS, "signals": ["S0", "S1"], "data": ["Data"]}
        },
        "processes.yaml": {
            name: {"datasets": [name], "name": f"{name} $\\to \\ell\\nu$"} for name in SAMPLES
        },
        f"{ERA}/datasets.yaml": datasets,
    }
    for file, content in config.items():
        (folder / "config" / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / "config" / file).write_text(json.dumps(content))
    (folder / "producer.py").write_text(PRODUCER)
    return Analysis(folder, bench.python)
