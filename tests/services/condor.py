"""A real HTCondor pool on loopback, from $FLAF_CONDOR_PREFIX (see run_tools/condor_pool.sh)."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

POOL_SCRIPT = Path(__file__).parents[2] / "run_tools" / "condor_pool.sh"


@dataclass(frozen=True)
class CondorPool:
    folder: Path
    #: What a command must start with to reach the pool, if that is in a network namespace.
    prefix: tuple[str, ...] = ()

    @property
    def variables(self):
        """The variables that point HTCondor's commands at this pool."""
        path = [self.folder / "bin", Path(sys.executable).parent, os.environ["PATH"]]
        config = self.folder / "condor_config"
        return {"CONDOR_CONFIG": str(config), "PATH": ":".join(map(str, path))}

    @property
    def env(self):
        """The whole environment for a `law run` subprocess."""
        return os.environ | self.variables

    def run(self, *command, check=True):
        """The output of a command such as condor_hold."""
        done = subprocess.run(
            [*self.prefix, *command], env=self.env, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def queue(self, constraint="true"):
        return self._ads("condor_q", constraint)

    def history(self, constraint="true"):
        return self._ads("condor_history", constraint)

    def _ads(self, command, constraint):
        return json.loads(self.run(command, "-json", "-constraint", constraint).strip() or "[]")


@contextmanager
def open_folder():
    """A folder that the jobs' user can reach and write in, which pytest's tmp_path is not."""
    folder = Path(tempfile.mkdtemp(prefix="flaf-condor-")).resolve()
    folder.chmod(0o777)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def running_pool(hide=(), prefix=(), slots=8, config=""):
    """`hide` lists folders that jobs must not see. `prefix` starts each of the pool's commands.

    `config` is added to the pool's configuration.
    """
    installed = os.environ.get("FLAF_CONDOR_PREFIX", "/opt/flaf-condor")
    if not Path(installed, "root/usr/sbin/condor_master").exists():
        pytest.skip(
            f"HTCondor is not in {installed}; run `run_tools/condor_pool.sh install DIR` and set "
            "FLAF_CONDOR_PREFIX=DIR"
        )
    settings = {"HIDE": ":".join(map(str, hide)), "SLOTS": str(slots), "CONFIG": config}
    with open_folder() as parent:
        folder = parent / "pool"

        def control(verb):
            command = [*prefix, "bash", POOL_SCRIPT, verb, installed, folder]
            subprocess.run(command, env=os.environ | settings, check=True, umask=0o022)

        try:
            control("start")
            yield CondorPool(folder, tuple(prefix))
        finally:
            control("stop")


@pytest.fixture(scope="session")
def condor_pool():
    """One pool for all tests. Most want `condor`."""
    with running_pool() as pool:
        yield pool


@pytest.fixture
def condor(condor_pool, monkeypatch):
    """The pool, with this process's environment pointing at it, and emptied afterwards."""
    for name, value in condor_pool.variables.items():
        monkeypatch.setenv(name, value)
    yield condor_pool
    condor_pool.run("condor_rm", "-all", check=False)


@pytest.fixture
def start_condor_pool():
    """Starts further pools, which end with the test. Takes the arguments of `running_pool`."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(running_pool(**options))


@pytest.fixture
def condor_folder():
    """A work folder. With no umask, all that the test makes in it is writable by the jobs too.

    shutil.copytree keeps the modes of its source: chmod the copy of an analysis folder.
    """
    previous = os.umask(0)
    with open_folder() as folder:
        yield folder
    os.umask(previous)
