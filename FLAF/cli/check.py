"""`flaf check`: looks for faults in the configuration, the analysis code and the batch site."""

from argparse import ArgumentParser, Namespace
from textwrap import indent

from FLAF.cli.production import CONFIG_OPTIONS, SELECTIONS, read_config_options
from FLAF.config.analysis import find_analysis
from FLAF.errors import UsageError
from FLAF.registry.backends import BATCH_BACKENDS
from FLAF.registry.options import JobOptions, StepOptions, add_options
from FLAF.status.checks import check
from FLAF.status.site_check import check_site
from FLAF.status.versions import known_versions
from FLAF.steps.planning.plan import Plan, Request
from FLAF.steps.trial.running import EVENTS
from FLAF.text import counted, some

HELP = "find the faults in the configuration and the code, on a few events of each dataset"


def add_arguments(parser: ArgumentParser) -> None:
    used = "; its file lists from servers and Rucio are used"
    options = ("era", "version", *SELECTIONS, *CONFIG_OPTIONS)
    add_options(parser, options, era="; default: all", version=used)
    add = parser.add_argument
    add("--events", type=int, default=EVENTS, metavar="N", help=f"0 for none; default: {EVENTS}")
    add("-j", "--jobs", type=int, metavar="N", help="datasets to try at once; default: up to 8")
    add("--workflow", choices=BATCH_BACKENDS, help="also check credentials, the queue and storage")
    add("--send-job", action="store_true", help="and send one job that reports what it can reach")
    add_options(parser, ["bundle"], bundle="; for --send-job")


def run(args: Namespace) -> int:
    if args.events < 0 or (args.jobs is not None and args.jobs < 1):
        raise UsageError("--events takes 0 or more, and -j 1 or more.")
    if (args.send_job or args.bundle) and not args.workflow:
        raise UsageError(f"--send-job and --bundle need --workflow {' or '.join(BATCH_BACKENDS)}.")
    root = find_analysis()
    eras, _ = read_config_options(root, args)
    if not eras:
        raise UsageError(f"{root} has no era. Describe one in config/<era>/datasets.yaml.")
    versions = known_versions(root)
    version = args.version or (versions[0] if len(versions) == 1 else "check")
    request = Request.from_options(args, eras, version)
    found = check(root, request, args.events, args.jobs)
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
    site_faults = _check_site(Plan(root, request, read_only=True), args) if args.workflow else 0
    return int(bool(found.faults or site_faults))


def _check_site(plan: Plan, args: Namespace) -> int:
    """Print one line for each check of the site, and return the number of faults."""
    print()
    faults, options = 0, StepOptions(args.workflow, job=JobOptions(bundle=args.bundle))
    for ok, text in check_site(plan, options, args.send_job):
        print(f"{'ok' if ok else 'FAULT':7}{indent(text, ' ' * 7)[7:]}", flush=True)
        faults += not ok
    print(f"{counted(faults, 'fault') if faults else 'No fault'} for --workflow {args.workflow}.")
    return faults
