"""The cluster that this host's Slurm commands talk to."""

import os
import re
import shutil
import time
from collections.abc import Collection, Sequence

from FLAF.engine.backends.batch.commands import Reply, run_command
from FLAF.engine.backends.contract import BackendUnavailable
from FLAF.engine.backends.slurm.status import Row

COMMAND_SECONDS = 120.0
#: One argument of a command may hold 128 kB.
_JOBS_PER_COMMAND = 1000
#: A user's own defaults could hide live jobs or change what is submitted. The last two would reach
#: the job: a secret that Slurm stores, and a folder that only this host has.
_WITHHELD = re.compile(
    r"(SQUEUE|SCANCEL|SACCT)_.*|SLURM_TIME_FORMAT|SBATCH_(WAIT|ARRAY_INX|ERROR)|BEARER_TOKEN|TMPDIR"
)


def cluster_name() -> str:
    config = _answer("scontrol", "show", "config")
    found = re.search(r"^ClusterName\s*= (\S+)", config, re.M)
    if not found:
        raise BackendUnavailable("The answer of scontrol names no cluster.")
    return found[1]


def sbatch(arguments: Sequence[str]) -> Reply:
    return _run("sbatch", "--parsable", *arguments)


def queue(users: Collection[int]) -> dict[str, Row]:
    """These users' jobs by name, with those that have ended in the last minutes."""
    columns = ("JobID", "State", "exit_code", "EndTime", "Name", "Reason")
    options = (
        f"--user={','.join(map(str, sorted(users)))}",
        f"--Format={','.join(f'{column}:|' for column in columns)}",
    )
    return _rows(_answer("squeue", "--all", "--states=all", "--noheader", *options))


def history(names: Sequence[str], since: float) -> dict[str, Row]:
    """Raises BackendUnavailable also where the cluster keeps no accounts."""
    rows: dict[str, Row] = {}
    for start in range(0, len(names), _JOBS_PER_COMMAND):
        options = (
            *("--allusers", "--allocations", "--noheader", "--parsable"),
            "--format=JobIDRaw,State,ExitCode,End,JobName,Reason",
            f"--starttime={time.strftime('%Y-%m-%dT%H:%M:%S', time.localtime(since))}",
            f"--name={','.join(names[start : start + _JOBS_PER_COMMAND])}",
        )
        rows |= _rows(_answer("sacct", *options))
    return rows


def remove(numbers: Sequence[str]) -> None:
    for start in range(0, len(numbers), _JOBS_PER_COMMAND):
        _answer("scancel", "--quiet", *numbers[start : start + _JOBS_PER_COMMAND])


def _rows(text: str) -> dict[str, Row]:
    lines = (line.split("|") for line in text.splitlines())
    rows = (Row._make(map(str.strip, fields[:6])) for fields in lines if len(fields) > 6)
    return {row.name: row for row in rows}


def _answer(command: str, *arguments: str) -> str:
    reply = _run(command, *arguments)
    # No jobs and no answer both print nothing; only the exit code or a complaint tells.
    if reply.code or re.search(r"error: (slurm_load|Problem talking)", reply.errors):
        raise BackendUnavailable(f"{command} failed: {reply.message}")
    return reply.output


def _run(command: str, *arguments: str) -> Reply:
    unset = [f"--unset={name}" for name in os.environ if _WITHHELD.fullmatch(name)]
    prefix = ["env", *unset] if unset and shutil.which(command) else []
    try:
        return run_command([*prefix, command, *arguments], COMMAND_SECONDS)
    except BackendUnavailable as error:
        raise BackendUnavailable(str(error).replace("env", command, bool(prefix))) from None
