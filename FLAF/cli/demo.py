"""`flaf demo`: the example analysis, from toy events to a limit."""

import json
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from FLAF.cli.init import EXAMPLE_ERAS, add_toys, copy_example
from FLAF.errors import UsageError
from FLAF.registry.options import StepOptions, add_options
from FLAF.registry.steps import EVERYTHING, FITS, LIMITS, PLOTS, STEPS, TABLES

HELP = "run the example analysis on toy events, to its plots and limit"

VERSION = "demo"
NEW_FOLDER = "flaf-demo"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "folder",
        metavar="DIR",
        nargs="?",
        type=Path,
        help=f"where to run it; default: the example that you are in, or else ./{NEW_FOLDER}",
    )
    add_options(parser, ["workflow"])
    add(
        "-j",
        "--workers",
        metavar="N",
        type=int,
        default=min(2, os.cpu_count() or 1),
        help="local jobs at once; default: %(default)s",
    )


def run(args: Namespace) -> int:
    from FLAF.cli.main import main

    root = prepare_folder(args.folder)
    add_toys(root)
    command = ["run", EVERYTHING, "--era", EXAMPLE_ERAS, "--version", VERSION]
    command += ["--workflow", args.workflow or StepOptions.workflow, "--workers", str(args.workers)]
    print(f"In {root}: flaf {' '.join(command)}", flush=True)
    with _analysis(root):
        code = main(command)
    if not code:
        print("", *_results(root), sep="\n")
    return code


def prepare_folder(named: Path | None) -> Path:
    """Returns a folder with the example, copied there if needed. Refuses any other analysis."""
    from FLAF.config.analysis import find_analysis

    if named is None:
        with suppress(UsageError):
            if _reads_toys(current := find_analysis()):
                return current
    root = (named or Path(NEW_FOLDER)).expanduser().resolve()
    if not (root / "config/global.yaml").is_file():
        copy_example(root)
    elif not _reads_toys(root):
        raise UsageError(
            f"{root} holds an analysis that does not read the example's toys. Run it with "
            "`flaf run`, or give `flaf demo` a new folder."
        )
    return root


def _reads_toys(root: Path) -> bool:
    from FLAF.config.analysis import known_eras
    from FLAF.config.layers import read_globals
    from FLAF.config.records import Overrides
    from FLAF.config.settings import read_settings

    return all(
        era in known_eras(root)
        and read_settings(read_globals(root, era, Overrides())).simulated_toys
        for era in EXAMPLE_ERAS.split(",")
    )


@contextmanager
def _analysis(root: Path) -> Iterator[None]:
    """Makes `root` the analysis folder, whatever $ANALYSIS_PATH and the working folder are."""
    before = os.environ.get("ANALYSIS_PATH")
    os.environ["ANALYSIS_PATH"] = str(root)
    try:
        yield
    finally:
        del os.environ["ANALYSIS_PATH"]
        if before is not None:
            os.environ["ANALYSIS_PATH"] = before


def _results(root: Path) -> Iterator[str]:
    from FLAF.engine.storage.locations import read_file
    from FLAF.steps.planning.plan import Plan, Request

    plan = Plan(root, Request(tuple(EXAMPLE_ERAS.split(",")), VERSION), read_only=True)
    eras = plan.combined_era
    for title, step in (
        ("Plots:", PLOTS),
        ("Tables:", TABLES),
        ("Fits:", FITS),
        ("Limits:", LIMITS),
    ):
        if STEPS[step].applies(plan, eras):
            yield f"{title:7} {plan.folder(step, eras)}"
    limits = plan.units(LIMITS, eras) if STEPS[LIMITS].applies(plan, eras) else ()
    for place in (place for unit in limits for place in unit.outputs):
        if place.name == "limit.json":
            limit = json.loads(read_file(place))
            yield (
                f"On these simulated toys, the expected {100 * limit['confidence_level']:g}% CL "
                f"limit on {limit['signal']} is {limit['expected'][2]:.3g} times its cross section."
            )
