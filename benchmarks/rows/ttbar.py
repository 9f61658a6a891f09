"""The analysis of real size: its tuples against coffea, and each of its steps to the datacard."""

import json
import shutil
from pathlib import Path

from benchmarks.bench import ERA, HERE, Analysis, Bench
from benchmarks.figures import Figure
from benchmarks.rows.events import COFFEA, FILL, HISTOGRAMS, MERGE, OURS, TUPLES, WEIGH
from benchmarks.timing import interleave, run
from benchmarks.ttbar import workload

STEPS = {
    "tuples": TUPLES,
    "merged tuples": MERGE,
    "HistTuples": WEIGH,
    "filling": FILL,
    "merged histograms": HISTOGRAMS,
    "yield tables": "FLAF.Analysis.tasks.YieldTableTask",
    "datacard": "FLAF.Analysis.tasks.DatacardTask",
    "plots": "FLAF.Analysis.tasks.HistPlotTask",
}


def tuples(bench: Bench) -> list[Figure]:
    """One file of top quark pairs, under 62 shifts. Each side runs once, since it takes minutes."""
    source = _events(bench, "TT", bench.events)
    analysis = _analysis(bench, "ttbar_tuples", {"TT": source})
    theirs = bench.folder("peers") / "coffea_ttbar.root"
    peer = bench.script(
        "ttbar.coffea_tuples", theirs, source, _corrections(bench), python=bench.coffea
    )
    used = interleave({OURS: analysis.afresh(TUPLES), COFFEA: peer}, repeats=1)
    (ours,) = analysis.outputs("AnaTuples_split/*/*/*.root")
    print(run(bench.script("ttbar.agreement", ours, theirs)).output, end="")
    sizes = [path.stat().st_size / 1e6 for path in (ours, theirs)]
    analysis.clear()
    theirs.unlink()
    return [
        Figure(f"faster than {COFFEA}", used[COFFEA].cpu / used[OURS].cpu, at_least=3),
        Figure("memory", used[OURS].megabytes, "MB", at_most=1000),
        Figure("our file", sizes[0], "MB"),
        Figure(f"the file of {COFFEA}", sizes[1], "MB"),
    ]


def chain(bench: Bench) -> list[Figure]:
    """All 16 processes. Each step is a command of its own, which finds the steps before it done."""
    counts = {name: round(share * bench.events) for name, share in workload.PROCESSES.items()}
    files = {name: _events(bench, name, count) for name, count in counts.items()}
    analysis = _analysis(bench, "ttbar_chain", files)
    analysis.clear()
    used = {}
    for label, task in STEPS.items():
        used |= interleave({label: analysis.law(task)}, repeats=1)
    return [
        Figure("all steps", sum(usage.cpu for usage in used.values()), "s"),
        Figure("memory", max(usage.megabytes for usage in used.values()), "MB", at_most=1000),
    ]


def shifts(bench: Bench) -> list[Figure]:
    """What 62 shifts add to the fixed costs of making and merging a tuple of 100 input events."""
    analysis = _analysis(bench, "ttbar_shifts", {"TT": _events(bench, "TT", 100)})
    without = analysis.afresh(MERGE, "--customisations", "compute_unc_variations=false")
    commands = {"62 shifts": analysis.afresh(MERGE), "no shift": without}
    varied, plain = interleave(commands, bench.repeats).values()
    return [Figure("62 shifts over none", varied.cpu / plain.cpu, at_most=8)]


def _events(bench: Bench, process: str, count: int) -> Path:
    target = bench.folder("inputs", "ttbar") / f"{process}_{count}.root"
    if not target.exists():
        run(bench.script("ttbar.inputs", "events", target.with_suffix(".part"), process, count))
        target.with_suffix(".part").rename(target)
    return target


def _corrections(bench: Bench) -> Path:
    folder = bench.folder("inputs", "ttbar", "corrections")
    if not (folder / "weights.json.gz").exists():
        run(bench.script("ttbar.inputs", "corrections", folder))
    return folder


def _analysis(bench: Bench, name: str, files: dict[str, Path]) -> Analysis:
    """A copy of benchmarks/ttbar/analysis with a process for each of `files`."""
    folder = bench.folder("analyses", name)
    shutil.copytree(HERE / "ttbar/analysis", folder, dirs_exist_ok=True)
    shutil.copytree(_corrections(bench), folder / "corrections", dirs_exist_ok=True)
    kinds = {"Data": "data", "Signal": "signals"}
    model: dict[str, list[str]] = {}
    datasets = {}
    for process, file in files.items():
        model.setdefault(kinds.get(process, "backgrounds"), []).append(process)
        # The simulation then predicts about as many events as the data has.
        cross_section = (
            workload.PROCESSES[process] * workload.PROCESSES["Data"] * bench.events / 1000
        )
        keys = {"eraLetter": "A"} if process == "Data" else {"crossSection": cross_section}
        datasets[process] = {"files": [str(file)], **keys}
    config = {
        "phys_models.yaml": {"Model": model},
        "plot/histograms.yaml": {
            name: {"x_bins": bins} for name, bins in workload.VARIABLES.items()
        },
        f"{ERA}/processes.yaml": {process: {"datasets": [process]} for process in files},
        f"{ERA}/datasets.yaml": datasets,
        f"{ERA}/global.yaml": {
            "variables": list(workload.VARIABLES),
            "categories": list(workload.CATEGORIES),
            "category_definition": workload.CATEGORIES,
        },
    }
    for path, content in config.items():
        (folder / "config" / path).parent.mkdir(exist_ok=True)
        (folder / "config" / path).write_text(json.dumps(content, indent=1))
    return Analysis(folder, bench.python)
