"""The options, shared with `law run`, that say which production a `flaf` command is about."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from FLAF.config.analysis import check_name, find_analysis, known_eras, working_root
from FLAF.config.era import eras_in_use
from FLAF.config.records import Overrides
from FLAF.engine.records.workspace import Workspace
from FLAF.errors import UsageError, suggest
from FLAF.registry.options import add_options
from FLAF.status.versions import eras_with_work, known_versions, tests_of
from FLAF.steps.planning.plan import Plan, Request

CONFIG_OPTIONS = ("model", "user_custom", "customisations")
SELECTIONS = ("dataset", "process", "variables")


def add_version_arguments(parser: ArgumentParser, *, guess: bool = True) -> None:
    """Add --era, --version and --test. With `guess`, --era and --version may be left out.

    A command that deletes something must not guess.
    """
    eras = "; default: all that have work in the version" * guess
    version = "; default: the only one" * guess
    add_options(parser, ("era", "version", "test"), era=eras, version=version)
    parser.set_defaults(guess=guess)


def add_plan_arguments(parser: ArgumentParser, *, guess: bool = True, select: bool = True) -> None:
    """Adds the options that `read_plan` reads; --dataset and the like only with `select`."""
    add_version_arguments(parser, guess=guess)
    borrowed = ("anaTuple_version", "anaCache_version", "ana_version")
    add_options(parser, (*CONFIG_OPTIONS, *borrowed, *(SELECTIONS if select else ())))


def read_version(args: Namespace) -> tuple[Workspace, tuple[str, ...]]:
    """Return the version's workspace and eras, without loading a config that may be broken.

    The eras come from --era. The default is the eras in which the version has been run, even if
    they are no longer configured, or for a new version all the eras that the analysis uses.
    """
    # Users' own workflows need no configuration, and keep their records in the current folder.
    root = working_root() if known_versions(working_root()) else find_analysis()
    workspace = Workspace(root, chosen_version(root, args.version, args.guess), args.test)
    worked = eras_with_work(workspace)
    if not worked:
        _mention_others(workspace)
    if not args.era and not args.guess:
        hint = f" It has work in {','.join(worked)}." if worked else ""
        raise UsageError(f"Name the eras of version {workspace.prefix} with --era.{hint}")
    known = sorted({*worked, *known_eras(root)})
    for era in args.era:
        if era not in known:
            hint = suggest(era, known) or f" The eras are: {', '.join(known) or 'none yet'}."
            raise UsageError(f"There is no era {era!r}.{hint}")
    return workspace, args.era or worked or eras_in_use(root)


def read_request(args: Namespace) -> tuple[Workspace, tuple[str, ...], Request]:
    """Returns the workspace and eras of `read_version`, and a request for the configured eras."""
    workspace, eras = read_version(args)
    planned = args.era or configured(workspace.root, eras)
    return workspace, eras, Request.from_options(args, planned, workspace.version)


def read_plan(args: Namespace) -> Plan:
    *_, request = read_request(args)
    return Plan(find_analysis(), request, read_only=True)


def read_config_options(root: Path, args: Namespace) -> tuple[tuple[str, ...], Overrides]:
    """Returns the eras (by default all in use), and the overrides from --model and the like."""
    overrides = Request.from_options(args, (), "").overrides
    return args.era or eras_in_use(root, overrides), overrides


def configured(root: Path, eras: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the `eras` that are still configured, or if none is, all that the analysis uses."""
    known = known_eras(root)
    return tuple(era for era in eras if era in known) or eras_in_use(root)


def chosen_version(root: Path, given: str | None, guess: bool) -> str:
    if given is not None:
        return check_name("version", given)
    versions = known_versions(root)
    if guess and len(versions) == 1:
        return versions[0]
    there = f"There are: {', '.join(versions)}." if versions else "Nothing has been run here yet."
    raise UsageError(f"Name the production with --version. {there}")


def _mention_others(workspace: Workspace) -> None:
    """Suggests similar versions, since a misspelt one looks as if it had lost all its work."""
    tests = [f"--test {n}" for n in tests_of(workspace.root, workspace.version)]
    others = set(known_versions(workspace.root)) - {workspace.version}
    hint = f" It has with {' and '.join(tests)}." if tests else suggest(workspace.version, others)
    print(f"Version {workspace.prefix} has not been run here.{hint}", file=sys.stderr)
