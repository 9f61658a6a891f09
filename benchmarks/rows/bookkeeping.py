"""Status, reruns and trivial units, against stock law."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from benchmarks.bench import ERA, Analysis, Bench
from benchmarks.figures import Figure
from benchmarks.rows.events import HISTOGRAMS, TUPLES
from benchmarks.timing import BenchmarkError, Command, Usage, interleave, run

TOUCH = "Analysis.touch.Touch"
STATUS = "--print-status", "1,1"
DATASETS = 100


def status_small(bench: Bench) -> list[Figure]:
    return _status(bench, 10_000, at_least=10)


def status_large(bench: Bench) -> list[Figure]:
    return _status(bench, 100_000, at_least=25)


def status_chain(bench: Bench, count: int = 96_000) -> list[Figure]:
    """Every step is done, up to the plots and tables. Each file has its own merged tuple."""
    analysis, flaf = many_files(bench, "chain", count, size=1500), bench.python.with_name("flaf")
    run(analysis.law("FLAF.AnaProd.tasks.InputFileTask"))
    run(replace(bench.script("scripts.placeholders", ERA, "v", "chain"), folder=analysis.folder))
    commands = {name: Command([flaf, name], analysis.folder) for name in ("status", "why")}
    used = interleave(commands, bench.repeats)
    if "all is fresh" not in used["why"].output or str(count) not in used["status"].output:
        raise BenchmarkError(f"Not every output was found:\n{used['status'].output}")
    return [Figure(f"flaf {name}", usage.cpu, "s", at_most=6) for name, usage in used.items()]


def local(bench: Bench) -> list[Figure]:
    count = 10_000
    analysis, folder = _touch_analysis(bench, "local"), bench.folder("stock", "local")

    def clear() -> None:
        analysis.clear()
        shutil.rmtree(analysis.folder / "out", ignore_errors=True)

    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out").mkdir()
    commands = {
        "FLAF.Workflow": replace(_touch(analysis, count), prepare=clear),
        "stock law": replace(_stock(bench, folder, count, "--workflow", "local"), once=True),
    }
    ours, stock = interleave(commands, bench.repeats).values()
    if (made := len(list(analysis.folder.glob("out/*.txt")))) != count:
        raise BenchmarkError(f"FLAF made {made} of {count} outputs.")
    return [
        Figure("outputs that stock law made", len(list(folder.glob("out/*.txt"))), ""),
        _faster("local run", stock, ours, 30),
    ]


def startup(bench: Bench) -> list[Figure]:
    flaf, folder = bench.python.with_name("flaf"), bench.work / "example"
    shutil.rmtree(folder, ignore_errors=True)
    run(Command([flaf, "demo", folder], bench.work))
    law = [bench.python.with_name("law"), "run", HISTOGRAMS, "--help"]
    commands = {"law run --help": law, "flaf status": [flaf, "status"]}
    used = interleave({k: Command(v, folder) for k, v in commands.items()}, bench.repeats)
    return [Figure(label, usage.cpu, "s", at_most=1) for label, usage in used.items()]


def many_files(bench: Bench, name: str, count: int, size: int = 0) -> Analysis:
    """An analysis whose inputs are placeholders of a few bytes, in 100 datasets."""
    top = bench.work / "inputs" / f"many_{count}_{size}"
    if not top.exists():
        for number in range(count):
            folder = bench.folder("inputs", "many", f"D{number % DATASETS}")
            (folder / f"{number}.root").write_text(str(number).rjust(size))
        folder.parent.rename(top)
    datasets = {f"D{number}": [f"{top}/D{number}/*.root"] for number in range(DATASETS)}
    return bench.analysis(f"{name}_{count}", datasets)


def _status(bench: Bench, count: int, at_least: float) -> list[Figure]:
    """Every output exists."""
    touch, built_in = _touch_analysis(bench, f"status_{count}"), many_files(bench, "files", count)
    run(_touch(touch, count))
    run(built_in.law("FLAF.AnaProd.tasks.InputFileTask"))
    run(replace(bench.script("scripts.placeholders", ERA, "v"), folder=built_in.folder))
    outputs = bench.folder("stock", str(count), "out")
    for number in range(count):
        (outputs / f"{number}.txt").touch()

    slow, batch = count > 10_000, ("--workflow", "htcondor")
    commands = {}
    for case, options in {"status": (*batch, *STATUS), "rerun": batch}.items():
        commands[f"{case}, FLAF.Workflow"] = _touch(touch, count, *options)
        commands[f"{case}, AnaTupleFileTask"] = built_in.law(TUPLES, *options)
        stock = _stock(bench, outputs.parent, count, *options)
        commands[f"{case}, stock law"] = replace(stock, once=slow)
    used = interleave({k: _without_pool(bench, v) for k, v in commands.items()}, bench.repeats)

    figures = []
    for label, usage in used.items():
        case, _, who = label.partition(", ")
        if case == "status" and not usage.stopped and f"({count}/{count})" not in usage.output:
            raise BenchmarkError(f"{label} did not find every output:\n{usage.output[:1000]}")
        if who != "stock law":
            figures.append(_faster(label, used[f"{case}, stock law"], usage, at_least))
            figures.append(Figure(f"{label}: memory", usage.megabytes, "MB", at_most=500))
    return figures


def _without_pool(bench: Bench, command: Command) -> Command:
    """There is nothing to submit. Should a run think otherwise, it reaches no real pool."""
    folder = bench.folder("no_pool")
    for name in ("condor_submit", "condor_q", "condor_history", "condor_rm"):
        (folder / name).write_text("#!/bin/sh\nexit 1\n")
        (folder / name).chmod(0o755)
    path = f"{folder}:{os.environ['PATH']}"
    return replace(command, environment={**command.environment, "PATH": path})


def _touch_analysis(bench: Bench, name: str) -> Analysis:
    return bench.analysis(name, {"DY": ["unused.root"]})


def _touch(analysis: Analysis, count: int, *options: object) -> Command:
    command = analysis.law(TOUCH, "--n", count, *options)
    return replace(command, environment={**command.environment, "PYTHONPATH": str(analysis.folder)})


def _stock(bench: Bench, folder: Path, count: int, *options: object) -> Command:
    task = "benchmarks.peers.stock_law.Touch"
    arguments = [bench.python.with_name("law"), "run", task, "--n", count, "--local-scheduler"]
    environment = {**bench.script("").environment, "LAW_HOME": str(folder)}
    return Command([*arguments, *options], folder, environment, cpu_limit=bench.stock_limit)


def _faster(label: str, stock: Usage, ours: Usage, at_least: float) -> Figure:
    what = f"{label}: faster than stock law{', at least' * stock.stopped}"
    return Figure(what, stock.cpu / ours.cpu, at_least=at_least)
