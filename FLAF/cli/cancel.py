"""`flaf cancel`: removes the batch jobs of a version from the queue."""

from argparse import ArgumentParser, Namespace

from FLAF.cli.production import add_version_arguments, read_version
from FLAF.status.queue import cancel_recorded

HELP = "remove the batch jobs of a version and its eras; finished work is kept"


def add_arguments(parser: ArgumentParser) -> None:
    add_version_arguments(parser, guess=False)


def run(args: Namespace) -> int:
    workspace, eras = read_version(args)
    removed = cancel_recorded(workspace, eras)
    print(f"Removed {removed} jobs of version {workspace.prefix} in {','.join(eras)}.")
    return 0
