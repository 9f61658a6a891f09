"""Histograms with the systematics of a real analysis: filling them, and what is made from them."""

import json
import shutil
from dataclasses import replace
from functools import partial

from benchmarks.bench import ERA, Analysis, Bench
from benchmarks.figures import Figure
from benchmarks.rows.events import FILL, HISTOGRAMS, WEIGH
from benchmarks.scripts.flat_events import BINS, DISJOINT, OVERLAPPING, SHIFTED, VARIABLES, WEIGHTS
from benchmarks.timing import BenchmarkError, Command, interleave, run

TABLES = "FLAF.Analysis.tasks.YieldTableTask"
CARD = "FLAF.Analysis.tasks.DatacardTask"
PRODUCER = f"""
from FLAF import Producer, Varied

producer = Producer()
producer.keep("region", "jets", "score", "mass", *{VARIABLES})


def add_shift(number):
    def scale(events, sign):
        factor = 1 + sign * (number + 1) / 1024
        return {{name: getattr(events, name) * factor for name in {SHIFTED}}}

    scale.__name__ = f"shift{{number}}"
    producer.shift(*{SHIFTED})(scale)


@producer.weight
def factors(events):
    slope, one = events.x3 / 2**18, events.x3 * 0 + 1
    return {{
        f"weight{{n}}": Varied(one, up=1 + (n + 1) * slope, down=1 - (n + 1) * slope)
        for n in range({WEIGHTS})
    }}
"""


def filling(bench: Bench) -> list[Figure]:
    """40 variables in 50 overlapping categories, under 60 shifts and 200 weight variations."""
    rows = bench.events // 5
    analysis = _analysis(bench, "filling", {"B0": "backgrounds"}, rows, 30, OVERLAPPING)
    run(analysis.law(WEIGH))
    listed = ("--customisations", f"variables=[{','.join(VARIABLES[:-1])}]")

    def all_but_one() -> None:
        _forget(analysis, "Hists_split")
        run(analysis.law(FILL, *listed))

    commands = {
        "one variable added to 39": replace(analysis.law(FILL), prepare=all_but_one),
        "40 variables": _anew(analysis, FILL, "Hists_split"),
    }
    added, whole = interleave(commands, bench.repeats).values()
    run(analysis.law(HISTOGRAMS, "--variables", "x0"))
    _check_with_root(bench, analysis, ["B0"], 30, "overlapping")
    return [
        Figure(f"{rows:,} rows, 522,000 histograms: for each row", 1e6 * whole.cpu / rows, "us"),
        Figure("memory", whole.megabytes, "MB", at_most=1500),
        Figure("adding one variable over filling all", added.cpu / whole.cpu),
    ]


def one_variable(bench: Bench) -> list[Figure]:
    return _to_the_card(bench, 1)


def many_variables(bench: Bench) -> list[Figure]:
    return _to_the_card(bench, bench.variables)


def _to_the_card(bench: Bench, count: int) -> list[Figure]:
    """Each variable has 40,200 simulated histograms. Every step is a command of its own."""
    processes = dict.fromkeys(("B0", "B1", "B2"), "backgrounds") | {"S": "signals", "Data": "data"}
    analysis = _analysis(bench, f"cards_{count}", processes, 50_000, 0, DISJOINT, count)
    run(analysis.law(FILL))
    commands = {
        "merging": _anew(analysis, HISTOGRAMS, "Hists_merged"),
        "yield tables": _anew(analysis, TABLES, "Yields", "Yields_split"),
        "datacard of 50 channels": _anew(analysis, CARD, "Datacards"),
    }
    used = interleave(commands, bench.repeats).values()
    _check_with_root(bench, analysis, ["B0", "B1", "B2", "S"], 0, "disjoint")
    _forget(analysis, "Hists_merged", "Hists_split")
    each = sum(usage.cpu for usage in used) / count
    return [
        Figure(f"all three, for each of {count} variable(s)", each, "s", at_most=10),
        Figure("memory", max(usage.megabytes for usage in used), "MB"),
    ]


def _anew(analysis: Analysis, task: str, *folders: str) -> Command:
    return replace(analysis.law(task), prepare=partial(_forget, analysis, *folders))


def _forget(analysis: Analysis, *folders: str) -> None:
    for folder in folders:
        shutil.rmtree(analysis.folder / "output/v" / folder, ignore_errors=True)


def _check_with_root(
    bench: Bench, analysis: Analysis, processes: list[str], shifts: int, categories: str
) -> None:
    """ROOT reads every histogram of x0, and compares it with numpy's from the input files."""
    expected = analysis.folder / "expected.npz"
    files = (analysis.folder / f"{name}.root" for name in processes)
    run(bench.script("scripts.flat_events", "expected", expected, shifts, categories, *files))
    if len(merged := analysis.outputs("Hists_merged/*/x0/x0.root")) != 1:
        raise BenchmarkError("There is no merged file of x0.")
    print(run(bench.root_script("scripts.read_with_root", *merged, expected)).output, end="")
    expected.unlink()


def _analysis(
    bench: Bench,
    name: str,
    processes: dict[str, str],
    rows: int,
    shifts: int,
    categories: dict[str, str],
    variables: int = len(VARIABLES),
) -> Analysis:
    folder = bench.folder("analyses", f"{name}_{rows}")
    if not (folder / "producer.py").exists():
        run(bench.script("scripts.flat_events", "events", folder, rows, *processes))
    model: dict[str, list[str]] = {}
    datasets = {}
    for process, kind in processes.items():
        model.setdefault(kind, []).append(process)
        keys = {} if kind == "data" else {"crossSection": 1}
        datasets[process] = {"files": [f"{process}.root"], **keys}
    config = {
        "global.yaml": {
            "anaTupleDef": "producer.py",
            "lumiFile": "none",
            "luminosity": rows,
            "variables": VARIABLES[:variables],
            "category_definition": categories,
            **(
                {"statistics": {"channels": dict.fromkeys(categories, "x0")}} if shifts == 0 else {}
            ),
        },
        "plot/histograms.yaml": {"x[0-9]+": {"x_bins": BINS}},
        "phys_models.yaml": {"Model": model},
        "processes.yaml": {process: {"datasets": [process]} for process in processes},
        f"{ERA}/datasets.yaml": datasets,
    }
    for file, content in config.items():
        (folder / "config" / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / "config" / file).write_text(json.dumps(content))
    calls = "".join(f"add_shift({number})\n" for number in range(shifts))
    (folder / "producer.py").write_text(f"{PRODUCER}\n\n{calls}")
    return Analysis(folder, bench.python)
