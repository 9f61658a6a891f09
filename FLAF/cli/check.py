"""`flaf check`."""

from argparse import ArgumentParser, Namespace
from textwrap import indent

from FLAF.cli.production import CONFIG_OPTIONS, SELECTIONS
from FLAF.cli.tables import counted, some
from FLAF.config.analysis import find_analysis
from FLAF.config.era import eras_in_use
from FLAF.errors import UsageError
from FLAF.registry.options import add_options
from FLAF.status.checks import check
from FLAF.status.versions import known_versions
from FLAF.steps.planning.plan import Request
from FLAF.steps.trial.running import EVENTS

HELP = "find the faults in the configuration and the code, on a few events of each dataset"


def add_arguments(parser: ArgumentParser) -> None:
    used = "; its file lists from servers and Rucio are used"
    options = ("era", "version", *SELECTIONS, *CONFIG_OPTIONS)
    add_options(parser, options, era="; default: all", version=used)
    add = parser.add_argument
    add("--events", type=int, default=EVENTS, metavar="N", help=f"0 for none; default: {EVENTS}")
    add("-j", "--jobs", type=int, metavar="N", help="datasets to try at once; default: up to 8")


def run(args: Namespace) -> int:
    if args.events < 0 or (args.jobs is not None and args.jobs < 1):
        raise UsageError("--events takes 0 or more, and -j 1 or more.")
    root = find_analysis()
    eras, versions = (
        args.era or eras_in_use(root, Request.from_options(args, (), "").overrides),
        known_versions(root),
    )
    if not eras:
        raise UsageError(f"{root} has no era. Describe one in config/<era>/datasets.yaml.")
    version = args.version or (versions[0] if len(versions) == 1 else "check")
    found = check(root, Request.from_options(args, eras, version), args.events, args.jobs)
    kinds = (
        ("Without effect:", found.notes),
        ("Failed on these few events, and may pass on all:", found.warnings),
        ("Faults:", found.faults),
    )
    for heading, messages in kinds:
        if messages:
            print(heading)
            for message, where in messages.items():
                print(f"- {indent(message, '  ')[2:]}\n  For {some(where)}.")
            print()
    verdict = counted(len(found.faults), "fault") if found.faults else "No fault"
    tried = f"{counted(found.tried, 'dataset')} tried on up to {args.events:,} events each"
    print(
        f"{verdict} in {counted(len(eras), 'era')}; {tried if found.tried else 'no code was run'}."
    )
    return int(bool(found.faults))
