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
    add("--no-impacts", action="store_true", help="do not profile each nuisance")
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

    with Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("")
        results = fit_datacard(
            args.datacard,
            blind=args.blind,
            mass=args.mass,
            confidence_level=args.confidence_level,
            impacts=not args.no_impacts,
            toys=args.toys,
            seed=args.seed,
            asimov_strength=args.asimov_strength,
            progress=lambda title, done, count: bar.update(
                task, description=title, completed=done, total=count
            ),
        )
    print(json.dumps(results, indent=1) if args.json else as_text(results).rstrip())
    return 0
