"""The arguments of sbatch for one job. None passes through a shell unquoted."""

import math
import re
import shlex
from pathlib import Path

from FLAF.engine.backends.batch.staging import BOOTSTRAP, OUTPUT
from FLAF.engine.backends.contract import JobRequest
from FLAF.engine.backends.slurm.site import SlurmSite
from FLAF.engine.core.jobs import Job

#: bootstrap.sh ends a job at its runtime. Slurm's limit is this much later, to save the log.
_GRACE_MINUTES = 2


def job_name(job: Job) -> str:
    """Holds the token: the name is the one free text that both squeue and sacct always keep."""
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', job.step)[:60]}.{job.token}"


def sbatch_arguments(request: JobRequest, folder: Path, site: SlurmSite) -> list[str]:
    """`folder` holds the job's staged files."""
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
    return [
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in options.items()
        if value is not None and value is not False
    ]


def _literal(path: str) -> str:
    """Slurm expands % in a file's name, unless it has a backslash: then it drops those."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")
