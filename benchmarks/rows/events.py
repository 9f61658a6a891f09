"""Tuples and histograms, against coffea and RDataFrame."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.bench import Analysis, Bench
from benchmarks.figures import Figure
from benchmarks.timing import Command, interleave, run

TUPLES = "FLAF.AnaProd.tasks.AnaTupleFileTask"
MERGE = "FLAF.AnaProd.tasks.AnaTupleMergeTask"
WEIGH = "FLAF.Analysis.tasks.HistTupleProducerTask"
FILL = "FLAF.Analysis.tasks.HistFromNtupleProducerTask"
HISTOGRAMS = "FLAF.Analysis.tasks.HistMergerTask"

OURS, COFFEA, PYTHON, COMPILED = "FLAF", "coffea", "RDataFrame from Python", "compiled RDataFrame"
REFILL = "FLAF from HistTuples"
FROM_TUPLES = "--anaTuple-version", "tuples"


def tuples_zstd(bench: Bench) -> list[Figure]:
    return _ratios(_tuples(bench, "zstd"), {COFFEA: 2.5, PYTHON: 4, COMPILED: 1})


def tuples_lzma(bench: Bench) -> list[Figure]:
    cpu = _tuples(bench, "lzma")
    decompress = bench.script("scripts.decompress", bench.nanoaod("lzma"))
    floor = min(float(run(decompress).output) for _ in range(bench.repeats))
    return [
        *_ratios(cpu, {COFFEA: 1.4, PYTHON: 2.3, COMPILED: None}),
        Figure("decompression alone", floor, "s"),
        Figure("FLAF over decompression alone", cpu[OURS] / floor, at_most=1.5),
    ]


def histograms_small(bench: Bench) -> list[Figure]:
    return _histograms(bench, 1, {COFFEA: None, PYTHON: None, COMPILED: 8})


def histograms_large(bench: Bench) -> list[Figure]:
    return _histograms(bench, 8, {COFFEA: 5})


def weights(bench: Bench) -> list[Figure]:
    analysis, none = _with_tuples(bench, 8), "histTupleDef=AnaProd/keepAll.py"
    commands = {
        "20 weight variations": _once_weighed(analysis, FILL),
        "no weight variation": _once_weighed(analysis, FILL, "--customisations", none),
    }
    varied, plain = interleave(commands, bench.repeats).values()
    return [Figure("20 weight variations over none", varied.cpu / plain.cpu, at_most=2)]


def _tuples(bench: Bench, codec: str) -> dict[str, float]:
    source = bench.nanoaod(codec)
    analysis = bench.analysis(f"tuples_{codec}", {"DY": [source]})
    made = _targets(bench, [COFFEA, PYTHON, COMPILED])
    commands = {
        OURS: analysis.afresh(TUPLES),
        COFFEA: bench.script("peers.coffea_tuples", made[COFFEA], source, python=bench.coffea),
        PYTHON: bench.root_script("peers.rdf_tuples", made[PYTHON], source),
        COMPILED: _compiled(bench, "tuples", made[COMPILED], source),
    }
    used = interleave(commands, bench.repeats)
    (ours,) = analysis.outputs("AnaTuples_split/*/*/*.root")
    _agree(bench, "tuples", ours, *made.values())
    return {label: usage.cpu for label, usage in used.items()}


def _histograms(bench: Bench, files: int, targets: dict[str, float | None]) -> list[Figure]:
    """All start from the same tuples, work out the weights, and end with 3,000 TH1D on disk."""
    analysis = _with_tuples(bench, files)
    ours, made = analysis.outputs("AnaTuples/*/*/*.root", "tuples"), _targets(bench, [*targets])
    tuples = [bench.folder("peers", "tuples") / path.name for path in ours]
    for source, target in zip(ours, tuples, strict=True):
        run(bench.script("scripts.branch_per_shift", source, target))
    commands = {
        OURS: analysis.afresh(HISTOGRAMS, *FROM_TUPLES),
        REFILL: _once_weighed(analysis, HISTOGRAMS),
        COFFEA: bench.script("peers.coffea_histograms", made[COFFEA], *tuples, python=bench.coffea),
    }
    if COMPILED in targets:
        script = bench.root_script(
            "peers.rdf_histograms", made[PYTHON], *tuples, EXTRA_CLING_ARGS="-O3"
        )
        commands[PYTHON] = replace(script, once=True)
        commands[COMPILED] = _compiled(bench, "histograms", made[COMPILED], *tuples)
    used = interleave(commands, bench.repeats)
    (ours,) = analysis.outputs("Hists_merged/*")
    _agree(bench, "histograms", ours, bench.nanoaod("zstd"), files, *made.values())
    cpu = {label: usage.cpu for label, usage in used.items()}
    refill = [Figure(f"{REFILL}: faster than {peer}", cpu[peer] / cpu[REFILL]) for peer in targets]
    return [*_ratios(cpu, targets), *refill]


def _once_weighed(analysis: Analysis, task: str, *options: object) -> Command:
    """Starts from HistTuples that are already made, as a run does after a change of bins."""
    weigh = analysis.afresh(WEIGH, *FROM_TUPLES, *options)
    return replace(analysis.law(task, *FROM_TUPLES, *options), prepare=partial(run, weigh))


def _with_tuples(bench: Bench, files: int) -> Analysis:
    analysis = bench.analysis(f"histograms_{files}", {"DY": bench.copies("zstd", files)})
    run(analysis.law(MERGE, version="tuples"))
    return analysis


def _compiled(bench: Bench, *arguments: object) -> Command:
    program = bench.program("peers/rdf_compiled.cxx")
    return Command([program, *arguments], bench.work, bench.root_environment)


def _targets(bench: Bench, peers: list[str]) -> dict[str, Path]:
    targets = {peer: bench.folder("peers") / f"{peer.replace(' ', '_')}.root" for peer in peers}
    for target in targets.values():
        target.unlink(missing_ok=True)
    return targets


def _agree(bench: Bench, *arguments: object) -> None:
    print(run(bench.script("scripts.agreement", *arguments)).output, end="")


def _ratios(cpu: dict[str, float], targets: dict[str, float | None]) -> list[Figure]:
    return [
        Figure(f"faster than {peer}", cpu[peer] / cpu[OURS], at_least=target)
        for peer, target in targets.items()
    ]
