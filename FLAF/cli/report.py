"""`flaf report`: writes one HTML page with a version's results, failures and timing."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from FLAF.cli.production import add_plan_arguments, read_request
from FLAF.engine.storage.local import write_atomically
from FLAF.errors import UsageError

HELP = "write one HTML page with the plots, tables, limits, failures, timing and provenance"

MAX_PLOTS = 200


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="FILE", help="default: data/VERSION/report.html")
    add("--max-plots", type=int, default=MAX_PLOTS, metavar="N", help="default: %(default)s")
    add_plan_arguments(parser)


def run(args: Namespace) -> int:
    from rich.filesize import decimal

    from FLAF.report.content import build_report
    from FLAF.report.page import render

    if args.max_plots < 0:
        raise UsageError("--max-plots takes 0 or more.")
    if args.output and args.output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--output takes a file that ends in .html, not {args.output}.")
    workspace, eras, request = read_request(args)
    page = render(build_report(workspace.root, request, eras, time.time(), args.max_plots))
    target = (args.output or workspace.data / "report.html").expanduser()
    write_atomically(target, page)
    print(f"Wrote {target} ({decimal(len(page))}).")
    return 0
