"""`flaf init`: a new analysis, as a copy of the example."""

import os
import shlex
import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path

from FLAF.errors import StorageError, UsageError
from FLAF.toys.catalogue import ERAS, FOLDER

HELP = "start a new analysis from the example"

EXAMPLE_ERAS = ",".join(era.name for era in ERAS)

_PARTS = ("AnaProd", "Analysis", "config")
#: A checkout's user_custom.yaml has its owner's storage, which a new analysis must not write to.
_NOT_COPIED = shutil.ignore_patterns("__pycache__", ".*", "user_custom.yaml")
_IGNORED = ("__pycache__/", "/data/", "/output/", f"/{FOLDER}/", "/config/user_custom.yaml")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="made if it does not exist")


def run(args: Namespace) -> int:
    root = args.folder.expanduser()
    copy_example(root)
    add_toys(root)
    print(
        f"The analysis is in {root}. Its selection is AnaProd/anaTupleDef.py, and its settings\n"
        "start at config/global.yaml. To make its plots, tables and limit:\n\n"
        f"  cd {shlex.quote(str(root))}\n"
        f"  flaf run AnalysisTask --era {EXAMPLE_ERAS} --version v1 --workers 2\n\n"
        "FLAF's docs/first-analysis.md goes on to new cuts, new variables and real NanoAOD."
    )
    return 0


def example_folder() -> Path:
    """Returns the example's folder: inside an installed package, or beside a checked-out one."""
    package = Path(__file__).parents[1]
    return package / "example" if (package / "example").is_dir() else package.parent


def copy_example(root: Path) -> None:
    """Copies the example into a folder, which may hold other files. Raises on a name clash."""
    try:
        if root.exists() and not root.is_dir():
            raise UsageError(f"{root} is a file. Name a folder for the analysis.")
        if taken := [name for name in (*_PARTS, FOLDER) if os.path.lexists(root / name)]:
            raise UsageError(
                f"{root} already has {', '.join(taken)}, and nothing is overwritten. "
                "Name a new folder."
            )
        root.mkdir(parents=True, exist_ok=True)
        for name in _PARTS:
            _copy(example_folder() / name, root / name)
        with (root / ".gitignore").open("a", encoding="utf-8") as file:
            # The existing file may not end in a newline.
            file.write("\n" * bool(file.tell()) + "".join(f"{line}\n" for line in _IGNORED))
    except OSError as error:
        raise StorageError(f"Cannot write {error.filename or root}: {error.strerror}.") from None


def add_toys(root: Path) -> None:
    """Write the example's input files that are missing."""
    from FLAF.toys.datasets import make_toys

    for count, _ in enumerate(make_toys(root)):
        if not count:
            print(f"Writing simulated toy events to {root / FOLDER}", flush=True)


def _copy(source: Path, target: Path) -> None:
    """Copies the content only, since a read-only installation's file modes must not carry over."""
    target.mkdir()
    names = [path.name for path in source.iterdir()]
    for name in set(names) - _NOT_COPIED(source, names):
        (_copy if (source / name).is_dir() else shutil.copyfile)(source / name, target / name)
