"""Times FLAF and its peers on the same work, checks that their results agree, and prints ratios."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.bench import EVENTS, HERE, Bench
from benchmarks.rows import (
    bookkeeping,
    combinatorics,
    events,
    fits,
    plots,
    polling,
    resources,
    systematics,
    ttbar,
)
from benchmarks.timing import BenchmarkError

ROWS = {
    "ttbar-tuples": ttbar.tuples,
    "ttbar-chain": ttbar.chain,
    "ttbar-shifts": ttbar.shifts,
    "tuples-zstd": events.tuples_zstd,
    "tuples-lzma": events.tuples_lzma,
    "histograms-261k": events.histograms_small,
    "histograms-2M": events.histograms_large,
    "weights": events.weights,
    "trijets": combinatorics.trijets,
    "pairs": combinatorics.pairs,
    "shifted-trijets": combinatorics.shifted_trijets,
    "adl-tuples": combinatorics.adl_tuples,
    "adl-histograms": combinatorics.adl_histograms,
    "filling": systematics.filling,
    "cards-1": systematics.one_variable,
    "cards-40": systematics.many_variables,
    "plots": plots.plots,
    "fit": fits.large_fit,
    "fit-pyhf": fits.limit_beside_pyhf,
    "fit-cabinetry": fits.impacts_beside_cabinetry,
    "status-10k": bookkeeping.status_small,
    "status-100k": bookkeeping.status_large,
    "status-chain": bookkeeping.status_chain,
    "local": bookkeeping.local,
    "poll": polling.poll,
    "startup": bookkeeping.startup,
    "cores": resources.cores,
    "growth": resources.growth,
    "merge": resources.merge,
    "duplicates": resources.duplicates,
    "xrootd": resources.xrootd,
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)}; default: all")
    parser.add_argument("--repeats", type=int, default=3, help="the quickest counts; default: 3")
    parser.add_argument(
        "--work",
        type=Path,
        default=Path(tempfile.gettempdir(), f"flaf-benchmarks-{os.getuid()}"),
        help="keeps inputs and environments between runs; default: %(default)s",
    )
    parser.add_argument("--root", type=Path, help="a conda environment that has ROOT")
    parser.add_argument("--coffea", type=Path, help="a virtual environment that has coffea")
    parser.add_argument("--pyhf", type=Path, help="one that has pyhf, JAX and cabinetry")
    parser.add_argument(
        "--stock-limit",
        type=int,
        default=400,
        metavar="SECONDS",
        help="CPU time after which a run of stock law, pyhf or cabinetry is ended; default: 400",
    )
    parser.add_argument(
        "--events",
        type=int,
        default=EVENTS,
        help="in the ttbar, trijets, pairs, adl and filling rows; default: %(default)s",
    )
    parser.add_argument(
        "--variables",
        type=int,
        choices=range(1, 41),
        default=40,
        metavar="1..40",
        help="in `cards-40`",
    )
    options = parser.parse_args()
    if unknown := [row for row in options.rows if row not in ROWS]:
        parser.error(f"there is no row {unknown[0]}. The rows are {', '.join(ROWS)}.")
    if min(options.repeats, options.stock_limit) < 1:
        parser.error("--repeats and --stock-limit must be at least 1.")
    if options.work.resolve().is_relative_to(HERE.parent):
        parser.error("--work must be outside the checkout.")
    return options


def main() -> int:
    options = parse()
    sys.stdout.reconfigure(line_buffering=True)
    # Everything runs from the bytecode that the bench puts beside the sources.
    os.environ.pop("PYTHONPYCACHEPREFIX", None)
    prefixes = (
        prefix and prefix.resolve() for prefix in (options.root, options.coffea, options.pyhf)
    )
    bench = Bench(options.work.resolve(), options.repeats, options.stock_limit, *prefixes)
    bench.events, bench.variables = options.events, options.variables
    bench.folder()
    failed = False
    for row in options.rows or ROWS:
        print(f"{row} (load {os.getloadavg()[0]:.1f})")
        try:
            print(*ROWS[row](bench), sep="\n")
        except BenchmarkError as error:
            print(f"  FAILED: {error}")
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
