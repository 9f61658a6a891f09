"""Runs the `crab` command in a CMSSW environment, and checks the credentials that it needs."""

import hashlib
import re
import shlex
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from FLAF.engine.backends.batch.backend import CommandResult, run_command
from FLAF.engine.backends.contract import BackendUnavailable
from FLAF.engine.backends.crab.site import CrabSite
from FLAF.engine.backends.crab.status import CrabTaskStatus
from FLAF.engine.storage.credentials import NEW_PROXY, find_proxy
from FLAF.engine.usercode.variables import KEY_VARIABLE
from FLAF.errors import ConfigError, UsageError
from FLAF.text import one_line

COMMAND_SECONDS = 300.0
#: A submission that takes longer is ended. The client alone may wait ten minutes for its upload.
SUBMIT_SECONDS = 1800.0
#: The days that the MyProxy credential must last. The server wants 5, and may check late.
MYPROXY_DAYS = 6

_NO_CLIENT = 97
#: The client's codes for a bad configuration, proxy or sandbox. Nothing was sent.
_NOT_SENT = (190, 192, 194, 199)
_BAD_REQUEST = re.compile(r"HTTP\S* (code\S* )?(= )?400\b|Invalid input parameter", re.I)
_TASK_NAME = r"\d{6}_\d{6}:\S+"


class CrabClient:
    """Runs `crab`, in a temporary folder, since it passes paths to a shell unquoted."""

    def __init__(self, site: CrabSite) -> None:
        self._site = site
        #: If `crab.setup` fails after it has worked, that is temporary: CVMFS may be down.
        self._has_worked = False

    def close(self) -> None:
        if "_folder" in vars(self):
            shutil.rmtree(vars(self).pop("_folder"), ignore_errors=True)

    def check(self) -> None:
        """Checks the settings, the client, the proxy and MyProxy, and submits nothing.

        Raises a FlafError that says what to mend, or BackendUnavailable if MyProxy does not answer.
        """
        if not self._site.storage_site:
            raise ConfigError(
                "global.yaml: crab.storage_site is missing. The CRAB server requires a site at "
                "which you may write, such as T3_CH_CERNBOX, although FLAF stores nothing there."
            )
        paths = {"X509_USER_PROXY": _proxy(), "TMPDIR": tempfile.gettempdir()}
        for variable, path in paths.items():
            if shlex.quote(path) != path:
                raise UsageError(
                    f"The CRAB client cannot use {path!r}, since it passes paths to a shell "
                    f"unquoted. Set {variable} to a path of letters, digits and /._- only."
                )
        if (days := self._myproxy_days()) < MYPROXY_DAYS:
            found = f"yours has {days:.1f} left" if days else "you have none"
            raise UsageError(
                f"CRAB needs a credential on {self._site.myproxy_server} that lasts {MYPROXY_DAYS} "
                f"days, and {found}. Run `crab createmyproxy --days 30`."
            )

    def submit(self, config: Path, marker: Path) -> None:
        """Submits a task. Raises BackendUnavailable if it is unknown whether one was made.

        `marker` and the folder of `config` are removed when `crab` ends, even without the driver.
        """
        remove = shlex.join(["rm", "-rf", "--", str(config.parent), str(marker)])
        command = ["crab", "submit", "-c", config.name, "--proxy", _proxy()]
        reply = self._run(command, config.parent, SUBMIT_SECONDS, at_exit=remove)
        if not reply.code and re.search(rf"Task name:\s*{_TASK_NAME}", reply.output):
            return
        if reply.code in _NOT_SENT or _BAD_REQUEST.search(reply.output):
            raise UsageError(
                f"crab submit refused the jobs: {_tail(reply)} Site settings are under `crab` in "
                "global.yaml."
            )
        raise BackendUnavailable(f"crab submit failed: {_tail(reply)}")

    def task_names(self, days: int) -> list[str]:
        """Returns the names of all the user's tasks of the last days."""
        reply = self._answer("tasks", "--days", str(days))
        return re.findall(rf"^{_TASK_NAME}", reply.output, re.M)

    def status(self, task: str) -> CrabTaskStatus:
        reply = self._crab("status", "-d", str(self._project(task)), "--json")
        try:
            status = CrabTaskStatus.parse(reply.output)
        except ValueError:
            raise BackendUnavailable(
                f"The output of crab status on {task} is incomplete."
            ) from None
        if not status.server or (reply.code and not status.is_over):
            raise BackendUnavailable(f"crab status failed for {task}: {_tail(reply)}")
        return status

    def kill(self, task: str) -> None:
        """Asks for a task to be killed. Only its status shows whether that has worked."""
        reply = self._crab("kill", "-d", str(self._project(task)))
        # The client repeats a request whose reply was lost, and the server refuses the second.
        if reply.code and not _BAD_REQUEST.search(reply.output):
            raise BackendUnavailable(f"crab kill failed: {_tail(reply)}")

    def outputs(self, task: str, numbers: Sequence[str]) -> dict[str, str]:
        """Returns what the last start of each job printed, as far as CRAB has kept it."""
        project = self._project(task)
        self._answer("getlog", "-d", str(project), "--short", "--jobids", ",".join(numbers))
        outputs = {}
        for number in numbers:
            files = project.glob(f"results/job_out.{number}.*.txt")
            if last := max(files, key=lambda path: int(path.name.split(".")[2]), default=None):
                text = last.read_text("utf-8", errors="replace")
                outputs[number] = "".join(re.findall(r"^== CMSSW: (.*\n)", text, re.M))
        return outputs

    def _myproxy_days(self) -> float:
        """Returns the days left of the credential that CRAB makes its jobs' proxies from."""
        proxy = _proxy()
        reply = self._run(["voms-proxy-info", "-file", proxy, "-identity"], self._folder)
        identity = re.search(r"^/.*\S", reply.output, re.M)
        if reply.code or not identity:
            raise UsageError(f"Cannot use the proxy {proxy}: {_tail(reply)} Run `{NEW_PROXY}`.")
        name = hashlib.sha1(identity[0].encode()).hexdigest()
        command = ["myproxy-info", "-s", self._site.myproxy_server, "-l", name]
        reply = self._run(["env", f"X509_USER_PROXY={proxy}", *command], self._folder)
        if left := re.search(r"timeleft:\s*(\d+):(\d+)", reply.output):
            return (int(left[1]) + int(left[2]) / 60) / 24
        if re.search("no credentials found", reply.output + reply.errors, re.I):
            return 0
        if reply.code == 127:
            raise UsageError("myproxy-info is not on the PATH. Run this on a host such as lxplus.")
        raise BackendUnavailable(f"myproxy-info failed: {_tail(reply)}")

    @cached_property
    def _folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="flaf-crab-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)  # if it is never closed
        return folder

    def _project(self, task: str) -> Path:
        """Returns a task's project folder, which is rebuilt from the server when it is missing."""
        parent = self._folder / task.replace(":", "_")
        if not any(parent.glob("*/.requestcache")):
            shutil.rmtree(parent, ignore_errors=True)  # `remake` skips a folder that exists
            parent.mkdir(parents=True)
            reply = self._crab("remake", "--task", task, cwd=parent)
            if not any(parent.glob("*/.requestcache")):
                raise BackendUnavailable(f"crab remake failed for {task}: {_tail(reply)}")
        return next(parent.glob("*/.requestcache")).parent

    def _answer(self, *arguments: str) -> CommandResult:
        reply = self._crab(*arguments)
        if reply.code:
            raise BackendUnavailable(f"crab {arguments[0]} failed: {_tail(reply)}")
        return reply

    def _crab(self, *arguments: str, cwd: Path | None = None) -> CommandResult:
        return self._run(["crab", *arguments, "--proxy", _proxy()], cwd or self._folder)

    def _run(
        self, command: Sequence[str], cwd: Path, limit: float = COMMAND_SECONDS, at_exit: str = ":"
    ) -> CommandResult:
        lines = [
            f"trap {shlex.quote(at_exit)} EXIT",
            f"unset {KEY_VARIABLE}",
            f"eval {shlex.quote(self._site.setup)} >&2",
            # Without CMSSW_VERSION the client does nothing, and exits with 0.
            f'[ -n "$CMSSW_VERSION" ] && command -v crab > /dev/null || exit {_NO_CLIENT}',
            f"cd {shlex.quote(str(cwd))} && CRAB3_CACHE_FILE=/dev/null {shlex.join(command)}",
        ]
        cwd.mkdir(mode=0o700, exist_ok=True)  # a host may clear its temporary files in a long run
        reply = run_command(["bash", "-c", "\n".join(lines)], limit, name=command[0])
        if reply.code == _NO_CLIENT and self._has_worked:
            raise BackendUnavailable(f"crab.setup has failed: {reply.message}")
        if reply.code == _NO_CLIENT:
            raise ConfigError(
                "global.yaml: crab.setup must give a CMSSW environment with the `crab` command, "
                f"and does not. See docs/crab.md for an example. {' '.join(reply.errors.split())}"
            )
        self._has_worked = True
        return reply


def _proxy() -> str:
    """Returns the proxy's path. Without `--proxy`, the client may ask for the user's passphrase."""
    if not (proxy := find_proxy()):
        raise UsageError(f"CRAB needs a grid proxy, and there is none. Run `{NEW_PROXY}`.")
    return str(proxy.absolute())


def _tail(reply: CommandResult) -> str:
    """Returns the end of a command's message. The client writes it to standard output."""
    return one_line(reply.output.strip() or reply.errors)[-600:] or reply.message
