"""Searches among combinations of objects, and the ADL benchmark queries, against coffea."""

import json
import shutil
from pathlib import Path

from benchmarks.bench import HERE, Analysis, Bench
from benchmarks.figures import Figure
from benchmarks.rows.events import COFFEA, HISTOGRAMS, OURS, TUPLES
from benchmarks.timing import Command, interleave, run
from benchmarks.workload import ADL_BINS, ADL_RANGES

ADL_VARIABLES = {
    "adl1": ["met"],
    "adl2": ["jet_pt"],
    "adl3": ["jet_pt"],
    "adl4": ["met"],
    "adl5": ["met"],
    "adl6": ["top_pt", "top_btag"],
    "adl7": ["ht"],
    "adl8": ["mt"],
}
_DEFINITION = """\
from AnaProd import queries
from FLAF import Producer

producer = Producer()
queries.{}(producer)
"""


def trijets(bench: Bench) -> list[Figure]:
    return _search(bench, "trijets")


def pairs(bench: Bench) -> list[Figure]:
    return _search(bench, "pairs")


def shifted_trijets(bench: Bench) -> list[Figure]:
    return _search(bench, "shifted_trijets")


def adl_tuples(bench: Bench) -> list[Figure]:
    """Each query is one command, from the input file to a tuple of the values to plot."""
    return _adl({query: _tuples(bench, query) for query in ADL_VARIABLES})


def adl_histograms(bench: Bench) -> list[Figure]:
    """Each query is one command, from the input file to a ROOT file of its histogram.

    FLAF stores, merges and weighs a tuple on the way, while coffea fills the histogram at once.
    """
    return _adl({query: _histograms(bench, query) for query in ADL_VARIABLES})


def _search(bench: Bench, workload: str) -> list[Figure]:
    ours, theirs = _tuples(bench, workload)
    # Where coffea is quick, start-up is most of either time.
    return [Figure("faster than coffea", theirs / ours, at_least=2 if theirs >= 3 else 1.5)]


def _adl(cpu: dict[str, tuple[float, float]]) -> list[Figure]:
    ours, theirs = map(sum, zip(*cpu.values(), strict=True))
    return [
        *(Figure(f"{name}: faster than coffea", b / a, at_least=1) for name, (a, b) in cpu.items()),
        Figure("FLAF, all eight", ours, "s"),
        Figure("all eight: faster than coffea", theirs / ours, at_least=2),
    ]


def _tuples(bench: Bench, workload: str) -> tuple[float, float]:
    analysis = _analysis(bench, workload)
    cpu = _timed(bench, "tuples", workload, analysis.afresh(TUPLES))
    (made,) = analysis.outputs("AnaTuples_split/*/*/*.root")
    _agree(bench, "tuples", made, _target(bench, workload))
    return cpu


def _histograms(bench: Bench, query: str) -> tuple[float, float]:
    analysis = _analysis(bench, query)
    cpu = _timed(bench, "histograms", query, analysis.afresh(HISTOGRAMS))
    (made,) = analysis.outputs("Hists_merged/*")
    _agree(bench, "histograms", made, _target(bench, query), bench.events)
    return cpu


def _timed(bench: Bench, form: str, workload: str, ours: Command) -> tuple[float, float]:
    """The CPU seconds of FLAF and of coffea."""
    arguments = form, workload, _target(bench, workload), _input(bench)
    theirs = bench.script("peers.coffea_queries", *arguments, python=bench.coffea)
    commands = {f"{workload}: {OURS}": ours, f"{workload}: {COFFEA}": theirs}
    first, second = interleave(commands, bench.repeats).values()
    return first.cpu, second.cpu


def _input(bench: Bench) -> Path:
    target = bench.folder("inputs") / f"busy_{bench.events}.root"
    if not target.exists():
        print(f"  (making {target})")
        part = target.with_suffix(".part")
        run(bench.script("scripts.busy_events", part, bench.events))
        part.rename(target)
    return target


def _analysis(bench: Bench, workload: str) -> Analysis:
    analysis = bench.analysis(workload, {"DY": [_input(bench)]})
    shutil.copy(HERE / "queries.py", analysis.folder / "AnaProd")
    settings = {
        "anaTupleDef": "AnaProd/anaTupleDef.py",
        "phys_model": "Model",
        "luminosity": 1,
        "lumiFile": "none",
        "variables": ADL_VARIABLES.get(workload, []),
        "categories": ["all"],
        "category_definition": {"all": "true"},
    }
    bins = {name: {"x_bins": f"{ADL_BINS}|{a}:{b}"} for name, (a, b) in ADL_RANGES.items()}
    files = {
        "AnaProd/anaTupleDef.py": _DEFINITION.format(workload),
        "config/global.yaml": json.dumps(settings),
        "config/plot/histograms.yaml": json.dumps(bins),
    }
    for name, content in files.items():
        (analysis.folder / name).write_text(content)
    return analysis


def _target(bench: Bench, workload: str) -> Path:
    return bench.folder("peers") / f"coffea_{workload}.root"


def _agree(bench: Bench, *arguments: object) -> None:
    print(run(bench.script("scripts.query_agreement", *arguments)).output, end="")
