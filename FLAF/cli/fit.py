"""`flaf fit`: limits, significances and the fit of any datacard, with no analysis folder."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

HELP = "fit a Combine datacard: limits, significance, signal strength and impacts"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("datacard", type=Path, metavar="DATACARD")
    add("--json", action="store_true", help="print all results as JSON")
    add("--blind", action="store_true", help="do not read the data, and fit Asimov data")
    add("-m", "--mass", help="what replaces $MASS in the card")
    add("--confidence-level", type=float, default=0.95, metavar="CL", help="default: 0.95")
    add("--no-impacts", dest="impacts", action="store_false", help="do not profile each nuisance")
    add("--toys", type=int, default=0, metavar="N", help="toys for the goodness of fit's p-value")
    add("--seed", type=int, default=1, metavar="N", help="that of the toys; default: 1")
    add(
        "--asimov-strength",
        type=float,
        default=1.0,
        metavar="R",
        help="the signal strength in the Asimov data of a blind fit; default: 1",
    )


def run(args: Namespace) -> int:
    from rich.console import Console
    from rich.progress import Progress

    from FLAF.physics.statistics.standalone import fit_datacard
    from FLAF.physics.statistics.summary import as_text

    # The other options are named after the arguments of `fit_datacard`.
    options = {key: value for key, value in vars(args).items() if key not in ("datacard", "json")}
    with Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("")

        def show(title: str, done: int, count: int) -> None:
            bar.update(task, description=title, completed=done, total=count)

        results = fit_datacard(args.datacard, progress=show, **options)
    print(json.dumps(results, indent=1) if args.json else as_text(results).rstrip())
    return 0
