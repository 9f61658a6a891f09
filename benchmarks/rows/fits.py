"""Limits and impacts of a large model, and of one that pyhf and cabinetry can express too."""

import json
from dataclasses import replace
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.figures import Figure
from benchmarks.timing import BenchmarkError, Usage, interleave, run


def large_fit(bench: Bench) -> list[Figure]:
    """200 nuisances, 500 bins and 15 processes, with MC statistics: 45,160 histograms."""
    folder = _model(bench, 10, 200, mc_statistics=True)
    commands = {
        what: bench.script("scripts.fit_card", what, folder) for what in ("limit", "impacts")
    }
    used = interleave(commands, bench.repeats)
    return [
        Figure(
            "observed limit with its bands, once the card is read",
            _printed(used["limit"])["seconds"],
            "s",
            at_most=5,
        ),
        Figure("the same as a whole process", used["limit"].cpu, "s"),
        Figure("200 impacts, as a whole process", used["impacts"].cpu, "s", at_most=60),
        Figure("memory", max(one.megabytes for one in used.values()), "MB", at_most=500),
    ]


def limit_beside_pyhf(bench: Bench) -> list[Figure]:
    """A small and the large model, without MC statistics, which pyhf models differently."""
    folders = (_model(bench, *size, mc_statistics=False) for size in ((2, 40), (10, 200)))
    return [figure for one in folders for figure in _beside(bench, "limit", "pyhf", one, 0.02)]


def impacts_beside_cabinetry(bench: Bench) -> list[Figure]:
    """A model of 12 nuisances and 50 bins. With 40 and 100, cabinetry takes over four minutes."""
    # The signal is strong, since the workspace lets no fit take it below zero.
    folder = _model(bench, 1, 12, mc_statistics=False, strength=30)
    return _beside(bench, "impacts", "cabinetry", folder, 0.1)


def _beside(bench: Bench, what: str, peer: str, folder: Path, tolerance: float) -> list[Figure]:
    theirs = bench.script("peers.pyhf_fits", what, folder, python=bench.pyhf)
    commands = {
        "FLAF": bench.script("scripts.fit_card", what, folder),
        peer: replace(theirs, once=True, cpu_limit=bench.stock_limit),
    }
    used = interleave(commands, bench.repeats)
    ratio = used[peer].cpu / used["FLAF"].cpu
    if used[peer].stopped:
        return [Figure(f"quicker than {peer}, which was stopped, by over", ratio, at_least=10)]
    pairs = list(zip(*(_printed(one)["values"] for one in used.values()), strict=True))
    difference = max(abs(a - b) for a, b in pairs) / max(abs(a) for a, _ in pairs)
    if difference > tolerance:
        raise BenchmarkError(f"FLAF and {peer} disagree: {pairs}")
    return [
        Figure(f"quicker than {peer} with JAX", ratio, at_least=10),
        Figure("largest difference, relative to the largest value", 100 * difference, "%"),
    ]


def _model(
    bench: Bench, channels: int, nuisances: int, mc_statistics: bool, strength: int = 1
) -> Path:
    folder = bench.folder("cards", f"{channels}_{nuisances}_{strength}_{mc_statistics}")
    if not (folder / "datacard.txt").exists():
        run(bench.script("scripts.fit_model", folder, channels, nuisances, strength, mc_statistics))
    return folder


def _printed(usage: Usage) -> dict:
    return json.loads(usage.output.splitlines()[-1])
