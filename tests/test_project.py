"""What the README promises of the checkout and of the package."""

import os
import re
import shutil
import subprocess
import sys
from inspect import isclass, ismodule, signature
from pathlib import Path
from pkgutil import resolve_name

import law
import pytest

import FLAF
from tests.services.installs import CHECKOUT


def sourced(shell, environment, folder):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    return subprocess.run(
        [shell, "-c", 'source "$0" && command -v flaf', CHECKOUT / "env.sh"],
        env={"PATH": os.defpath, "FLAF_ENVIRONMENT_PATH": environment, "FLAF_NO_INSTALL": "1"},
        cwd=folder,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_env_sh_activates_a_built_environment_from_any_folder(shell, tmp_path):
    if not Path(sys.prefix, ".flaf-built").exists():
        pytest.skip("this environment was not built by env.sh")
    assert sourced(shell, sys.prefix, tmp_path).stdout == f"{sys.prefix}/bin/flaf\n"


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_env_sh_fails_where_it_may_not_install(shell, tmp_path):
    result = sourced(shell, str(tmp_path / "absent"), tmp_path)
    assert result.returncode and "FLAF_NO_INSTALL=1" in result.stderr
    assert not list(tmp_path.iterdir())


def test_the_environment_is_built_with_the_first_python_that_is_new_enough(tmp_path):
    for name in ("bash", "cat", "cksum", "dirname"):
        (tmp_path / name).symlink_to(shutil.which(name))

    def build(**scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        command = ["bash", CHECKOUT / "run_tools/mk_flaf_env.sh", tmp_path / "env"]
        return subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)

    old = f'exec {sys.executable} -c "import sys; sys.version_info = (3, 9); $2"'
    assert "set FLAF_PYTHON" in build(python3=old).stderr
    new = f'[ "$1" = -m ] && echo "asked for $2" && exit 1; exec {sys.executable} "$@"'
    result = build(**{"python3.11": new})
    assert f"with {tmp_path}/python3.11" in result.stderr and result.stdout == "asked for venv\n"


def test_the_public_names_stay():
    assert sorted(FLAF.__all__) == [
        *("FlafError", "Members", "Producer", "Varied", "Workflow", "corrections"),
        *("directory_target", "eager", "fit_datacard", "graph", "open_results", "target"),
        "untracked",
    ]
    assert all(getattr(FLAF, name) for name in FLAF.__all__)


def test_the_api_reference_has_every_public_name():
    entries = re.findall(r"^::: \S+\.(\w+)$", (CHECKOUT / "docs/api.md").read_text(), re.MULTILINE)
    assert set(FLAF.__all__) <= set(entries)


def documented_callables():
    """The functions, classes and methods whose signatures the API reference shows."""
    page = (CHECKOUT / "docs/api.md").read_text()
    for name, options in re.findall(r"^::: (\S+)\n(?:    options: (.*))?", page, re.MULTILINE):
        entry, listed = resolve_name(name), re.search(r"members: \[(.*?)\]", options)
        for one in [getattr(entry, n) for n in entry.__all__] if ismodule(entry) else [entry]:
            if "merge_init_into_class: false" not in options:
                yield one
            names = re.findall(r"\w+", listed[1]) if listed else vars(one)
            members = (getattr(one, n) for n in names if not n.startswith("_"))
            yield from filter(callable, members)


def test_each_public_docstring_names_the_arguments():
    lacking = {}
    for one in documented_callables():
        if isclass(one) and issubclass(one, Exception | law.Task):
            continue  # their arguments are a message, or luigi's parameters
        text = f"{one.__doc__} {one.__init__.__doc__ if isclass(one) else ''}"
        absent = set(signature(one).parameters) - {"self", *re.findall(r"\w+", text)}
        if absent or not one.__doc__:
            lacking[one.__qualname__] = absent
    assert lacking == {}


def test_the_list_of_quick_tests_names_files_that_exist():
    _, *files = (CHECKOUT / "tests/quick.txt").read_text().split()
    assert files and [name for name in files if not (CHECKOUT / name).is_file()] == []


def test_the_readme_links_to_every_page_and_ci_runs_its_test_command():
    readme = (CHECKOUT / "README.md").read_text()
    pages = {f"docs/{page.name}" for page in CHECKOUT.glob("docs/*.md")} - {"docs/index.md"}
    assert set(re.findall(r"docs/[\w-]+\.md", readme)) == pages
    command = re.search(r"^source env\.sh && pytest[^#\n]*", readme, re.MULTILINE)[0].strip()
    assert command in (CHECKOUT / ".ci/run").read_text().splitlines()
