"""Runs the commands of this host's Slurm cluster. No argument reaches a shell unquoted."""

import math
import os
import re
import shlex
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from FLAF.engine.backends.batch.backend import CommandResult, chunks, run_command
from FLAF.engine.backends.batch.staging import BOOTSTRAP, OUTPUT
from FLAF.engine.backends.contract import BackendUnavailable, JobRequest
from FLAF.engine.backends.slurm.site import SlurmSite
from FLAF.engine.backends.slurm.status import SlurmRow
from FLAF.engine.core.jobs import Job

COMMAND_SECONDS = 120.0
#: Variables that Slurm's commands do not get. Most could hide live jobs or change a submission.
#: The last two would reach the job: a secret that Slurm stores, and a folder of this host only.
_WITHHELD = re.compile(
    r"(SQUEUE|SCANCEL|SACCT)_.*|SLURM_TIME_FORMAT|SBATCH_(WAIT|ARRAY_INX|ERROR)|BEARER_TOKEN|TMPDIR"
)
#: bootstrap.sh ends a job at its runtime. Slurm's limit is this much later, to save the log.
_GRACE_MINUTES = 2


def cluster_name() -> str:
    config = _answer("scontrol", "show", "config")
    found = re.search(r"^ClusterName\s*= (\S+)", config, re.M)
    if not found:
        raise BackendUnavailable("The answer of scontrol names no cluster.")
    return found[1]


def queue(users: Collection[int]) -> dict[str, SlurmRow]:
    """These users' jobs by name, with those that have ended in the last minutes."""
    columns = ("JobID", "State", "exit_code", "EndTime", "Name", "Reason")
    options = (
        f"--user={','.join(map(str, sorted(users)))}",
        f"--Format={','.join(f'{column}:|' for column in columns)}",
    )
    return _rows(_answer("squeue", "--all", "--states=all", "--noheader", *options))


def history(names: Sequence[str], since: float) -> dict[str, SlurmRow]:
    """Returns sacct's rows by job name. Raises BackendUnavailable, also without accounting."""
    rows: dict[str, SlurmRow] = {}
    for chunk in chunks(names):
        options = (
            *("--allusers", "--allocations", "--noheader", "--parsable"),
            "--format=JobIDRaw,State,ExitCode,End,JobName,Reason",
            f"--starttime={time.strftime('%Y-%m-%dT%H:%M:%S', time.localtime(since))}",
            f"--name={','.join(chunk)}",
        )
        rows |= _rows(_answer("sacct", *options))
    return rows


def remove(numbers: Sequence[str]) -> None:
    for chunk in chunks(numbers):
        _answer("scancel", "--quiet", *chunk)


def _rows(text: str) -> dict[str, SlurmRow]:
    lines = (line.split("|") for line in text.splitlines())
    rows = (SlurmRow._make(map(str.strip, fields[:6])) for fields in lines if len(fields) > 6)
    return {row.name: row for row in rows}


def _answer(*command: str) -> str:
    return _run(*command).checked("error: (slurm_load|Problem talking)")


def _run(*command: str) -> CommandResult:
    env = {name: value for name, value in os.environ.items() if not _WITHHELD.fullmatch(name)}
    return run_command(command, COMMAND_SECONDS, env=env)


def job_name(job: Job) -> str:
    """Returns a job's name in Slurm. It holds the token, as squeue and sacct always show names."""
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', job.step)[:60]}.{job.token}"


def sbatch(request: JobRequest, folder: Path, site: SlurmSite) -> CommandResult:
    """Submits a job whose staged files are in `folder`."""
    job = request.job
    minutes = math.ceil(job.runtime / 60) + _GRACE_MINUTES
    if site.max_hours:
        minutes = min(minutes, max(1, round(site.max_hours * 60)))
    options = {
        "partition": site.partition,
        "account": site.account,
        "qos": site.qos,
        # Only an administrator can raise a job's priority.
        "nice": max(-request.options.priority, 0) or None,
        **site.options,
        "job-name": job_name(job),
        "nodes": 1,
        "ntasks": 1,
        "cpus-per-task": request.options.n_cpus,
        "time": minutes,
        "mem": max(job.memory_mb or 0, site.memory_mb or 0) or None,
        "export": "ALL",
        "chdir": "/",
        "output": _literal(str(folder / OUTPUT)),
        "open-mode": "truncate",
        "wrap": f'exec bash {shlex.quote(str(folder / BOOTSTRAP))} "$SLURM_JOB_ID"',
    }
    arguments = [
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in options.items()
        if value is not None and value is not False
    ]
    return _run("sbatch", "--parsable", *arguments)


def _literal(path: str) -> str:
    """Escape a file name for Slurm, which expands % unless the name has a backslash."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")
