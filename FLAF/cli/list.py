"""`flaf list`: shows the analysis's tasks, eras, datasets and versions."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from FLAF.cli.production import CONFIG_OPTIONS, read_config_options
from FLAF.config.analysis import find_analysis
from FLAF.config.era import EraConfig, load_era
from FLAF.engine.records.workspace import Workspace
from FLAF.errors import FlafError, UsageError, suggest
from FLAF.registry.options import add_options
from FLAF.registry.steps import DECLARED, built_in_tasks
from FLAF.status.versions import eras_with_work, known_versions, tests_of
from FLAF.steps.declared.schema import read_steps
from FLAF.text import table

HELP = "list tasks, eras, datasets and versions"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("what", nargs="?", metavar="WHAT", help=f"one of {', '.join(_LISTS)}")
    add_options(parser, ("era", *CONFIG_OPTIONS), era="; default: all")


def run(args: Namespace) -> int:
    if args.what and args.what not in _LISTS:
        hint = suggest(args.what, _LISTS) or f" There are: {', '.join(_LISTS)}."
        raise UsageError(f"There is no list of {args.what!r}.{hint}")
    root, texts, faults = find_analysis(), [], {}
    for name in [args.what] if args.what else _LISTS:
        try:
            texts.append(_LISTS[name](root, args))
        except FlafError as error:
            faults[str(error)] = error
    print(*texts, sep="\n\n", end="\n" * bool(texts))
    if faults:
        raise FlafError("\n".join(faults))
    return 0


def _tasks(root: Path, args: Namespace) -> str:
    tasks = built_in_tasks()
    step_task = tasks.pop(DECLARED)
    tasks |= {name: f"{step_task} --step {name}" for name in read_steps(root)}
    return table(("task", "for law run"), tasks.items())


def _configs(root: Path, args: Namespace) -> list[EraConfig]:
    eras, overrides = read_config_options(root, args)
    return [load_era(root, era, overrides) for era in eras]


def _eras(root: Path, args: Namespace) -> str:
    rows = []
    for config in _configs(root, args):
        luminosity = config.settings.luminosity
        shown = "" if luminosity is None else f"{luminosity:.10g}"
        rows.append((config.era, config.settings.phys_model, shown, len(config.datasets)))
    return table(("era", "model", "luminosity/pb", "datasets"), rows)


def _datasets(root: Path, args: Namespace) -> str:
    rows = []
    for config in _configs(root, args):
        for process in config.processes.values():
            for name in dict.fromkeys(one.dataset for one in process.all_subsamples):
                dataset = config.datasets[name]
                kind = "alternative" if dataset.is_alternative else process.kind
                rows.append((name, config.era, process.name, kind, dataset.cross_section or ""))
    return table(("dataset", "era", "process", "kind", "crossSection"), rows)


def _versions(root: Path, args: Namespace) -> str:
    rows = [
        (name, ",".join(eras_with_work(Workspace(root, name))), ",".join(tests_of(root, name)))
        for name in known_versions(root)
    ]
    return table(("version", "eras", "--test"), rows) if rows else "No version has been run yet."


_LISTS = {"tasks": _tasks, "eras": _eras, "datasets": _datasets, "versions": _versions}
