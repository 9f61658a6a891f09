"""The stand-in for CRAB in programs/crab_stand_in.py, with those for MyProxy and CMSSW."""

import json
import shlex
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

PROGRAM = Path(__file__).with_name("programs") / "crab_stand_in.py"
_IDENTITY = "/DC=org/DC=example/CN=Test User"
_MYPROXY_INFO = """
[ "$1 $2 $3" = "-s myproxy.invalid -l" ] || exit 2
if [ "$4" = "$(printf %s '{identity}' | sha1sum | cut -d' ' -f1)" ] && [ -s {hours} ]; then
  printf 'username: %s\\nowner: {identity}\\n  timeleft: %s:00:00  (some days)\\n' $4 $(cat {hours})
else
  echo "ERROR from myproxy-server: no credentials found for user $4" >&2; exit 1
fi
"""


class CrabStandIn:
    def __init__(self, folder, hide):
        self.folder = folder
        for name in ("tasks", "faults", "bin"):
            (folder / name).mkdir()
        (folder / "hidden.json").write_text(json.dumps(list(map(str, hide))))
        (folder / "proxy").write_text("not a real proxy")
        (folder / "calls").touch()
        self.set_myproxy_hours(700)
        crab = shlex.join([sys.executable, "-IS", str(PROGRAM), str(folder)])
        scripts = {
            "bin/crab": f'exec {crab} "$@"',
            "bin/voms-proxy-info": f"echo '{_IDENTITY}'",
            "bin/myproxy-info": _MYPROXY_INFO.format(identity=_IDENTITY, hours=folder / "myproxy"),
            # A job that keeps CMSSW's programs on its PATH fails.
            "cmssw/el9_amd64_gcc12/bin/tar": "echo this is the tar of CMSSW; exit 1",
        }
        for name, text in scripts.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"#!/bin/sh\n{text}\n")
            (folder / name).chmod(0o755)
        #: For the environment of the driver.
        self.variables = {"X509_USER_PROXY": str(folder / "proxy")}
        #: The `crab` section. The client is found only through its `setup`.
        self.settings = {
            "storage_site": "T3_CH_CERNBOX",
            "setup": "export CMSSW_VERSION=CMSSW_14_2_1 SCRAM_ARCH=el9_amd64_gcc12\n"
            f"export PATH={folder}/bin:$PATH",
            "myproxy_server": "myproxy.invalid",
            "allow_system_python": True,
            "status_minutes": 0,
            "wave_minutes": 1,
        }

    def set_myproxy_hours(self, hours):
        (self.folder / "myproxy").write_text(str(hours or ""))

    def fault(self, *names):
        for name in names:
            (self.folder / "faults" / name).touch()

    def mend(self, name):
        (self.folder / "faults" / name).unlink()

    def calls(self, command):
        return (self.folder / "calls").read_text().split().count(command)

    def tasks(self):
        """The tasks' folders, oldest first."""
        return sorted((self.folder / "tasks").iterdir())

    def states(self):
        return [json.loads((task / "server.json").read_text())[0] for task in self.tasks()]

    def configs(self):
        return [json.loads((task / "config.json").read_text()) for task in self.tasks()]

    def stop(self):
        for path in self.folder.glob("faults/*"):
            path.unlink()
        for path in self.folder.glob("tasks/*/pid.json"):
            with suppress(psutil.NoSuchProcess):
                server = psutil.Process(int(path.read_text()))
                if str(self.folder) in server.cmdline():
                    for process in (*server.children(recursive=True), server):
                        with suppress(psutil.NoSuchProcess):
                            process.kill()


@pytest.fixture
def start_crab():
    """Starts a stand-in that ends with the test. `hide` lists folders that its jobs cannot see."""
    with ExitStack() as stack:

        def start(hide=()):
            folder = tempfile.TemporaryDirectory(prefix="flaf-grid-", ignore_cleanup_errors=True)
            crab = CrabStandIn(Path(stack.enter_context(folder)), hide)
            stack.callback(crab.stop)
            return crab

        yield start
