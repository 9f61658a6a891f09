"""The files of one CRAB task, and the limits that the server sets on it."""

import math
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from FLAF.engine.backends.batch.staging import BOOTSTRAP, SCRIPT
from FLAF.engine.backends.crab.site import CrabSite
from FLAF.engine.core.jobs import Job

MAX_JOBS = 10_000
CORES = (1, 2, 4, 8)
_MIN_MINUTES, _MAX_MINUTES = 60, 2750
#: bootstrap.sh ends a job at its runtime. CRAB's limit is this much later, to save the log.
_GRACE_MINUTES = 15
MAX_RUNTIME = (_MAX_MINUTES - _GRACE_MINUTES) * 60.0

_JOBS, _WRAPPER, _PSET = "flaf_jobs", "flaf_job.sh", "PSet.py"

#: CRAB requires a CMSSW configuration, although it runs the wrapper instead.
_PSET_TEXT = """\
import FWCore.ParameterSet.Config as cms

process = cms.Process("FLAF")
process.source = cms.Source("EmptySource")
process.maxEvents = cms.untracked.PSet(input=cms.untracked.int32(1))
process.options = cms.untracked.PSet(numberOfThreads=cms.untracked.uint32({cores}))
"""

_WRAPPER_TEXT = r"""#!/bin/bash
# CRAB runs this with the job's number and request=NAME.
number=$1 request=${2#request=} top=$PWD

# The job brings its own software, which CMSSW's programs and libraries would shadow.
for name in PATH LD_LIBRARY_PATH; do
  kept=
  IFS=: read -ra entries <<< "${!name}"
  for entry in "${entries[@]}"; do
    [[ $entry/ == */"$SCRAM_ARCH"/* || $entry/ == "${CMSSW_BASE:-//}"/* ]] || kept+=:$entry
  done
  export "$name=${kept#:}"
done
# The token is CRAB's own. The job uses the user's proxy.
unset BEARER_TOKEN_FILE BEARER_TOKEN PYTHONPATH PYTHON3PATH PYTHONHOME
[[ ${X509_USER_PROXY:-/} == /* ]] || export X509_USER_PROXY=$top/$X509_USER_PROXY
export TMPDIR=$top

cp flaf_jobs/bootstrap.sh "flaf_jobs/$number/"
# CRAB fails a job whose output is not valid UTF-8. The log on storage is left as it is.
bash "flaf_jobs/$number/bootstrap.sh" "$request.$number" 2>&1 | LC_ALL=C sed -u 's/[^\t -~]/?/g'
code=${PIPESTATUS[0]}

# CRAB requires this report, and takes the exit code from nowhere else.
error="<FrameworkError ExitStatus=\"$code\" Type=\"FLAF\">See the log.</FrameworkError>"
[ "$code" != 0 ] || error=
echo "<FrameworkJobReport>$error</FrameworkJobReport>" > "$top/FrameworkJobReport.xml"
exit "$code"
"""


def request_name(job: Job) -> str:
    """Returns the request name of a job's task, by which the task is found after a crash."""
    stage = re.sub(r"[^A-Za-z0-9_-]", "_", f"{job.step}_{job.era}")[:50]
    return f"flaf_{stage}_{job.group}"


def group_of(task: str) -> str:
    """Returns the `Job.group` of a task that FLAF has submitted: the end of the task's name."""
    return task.rpartition("_")[2]


def kill_command(task: str) -> str:
    """Returns the shell command with which a user kills a task that has no project folder."""
    remake = shlex.join(["crab", "remake", "--task", task])
    return f'(cd "$(mktemp -d)" && {remake} && crab kill -d crab_*)'


def cores_for(n_cpus: int) -> int:
    return min(cores for cores in CORES if cores >= n_cpus)


def max_memory_mb(n_cpus: int) -> int:
    return max(3000, 2500 * cores_for(n_cpus))


def write_task(
    folder: Path, first: Job, staged: Sequence[Path], n_cpus: int, site: CrabSite
) -> Path:
    """Writes a task's files in `folder`, and returns the configuration file for `crab submit`.

    `staged` has the folders of jobs 1, 2, ... All get the runtime and memory of the job `first`.
    """
    for number, source in enumerate(staged, start=1):
        (folder / _JOBS / str(number)).mkdir(parents=True)
        shutil.copyfile(source / SCRIPT, folder / _JOBS / str(number) / SCRIPT)
    shutil.copyfile(staged[0] / BOOTSTRAP, folder / _JOBS / BOOTSTRAP)
    (folder / _WRAPPER).write_text(_WRAPPER_TEXT)
    (folder / _WRAPPER).chmod(0o755)
    (folder / _PSET).write_text(_PSET_TEXT.format(cores=cores_for(n_cpus)))
    minutes = math.ceil(first.runtime / 60) + _GRACE_MINUTES
    settings = {
        "General.requestName": request_name(first),
        "General.workArea": "projects",
        "General.transferOutputs": False,
        "General.transferLogs": False,
        "JobType.pluginName": "PrivateMC",
        "JobType.psetName": _PSET,
        "JobType.scriptExe": _WRAPPER,
        "JobType.scriptArgs": [f"request={request_name(first)}"],
        "JobType.inputFiles": [_JOBS],
        "JobType.disableAutomaticOutputCollection": True,
        "JobType.allowUndistributedCMSSW": True,
        "JobType.numCores": cores_for(n_cpus),
        # Retries raise the memory, and a task that asks for too much would be refused.
        "JobType.maxMemoryMB": min(
            max(first.memory_mb or 0, site.memory_mb), max_memory_mb(n_cpus)
        ),
        "JobType.maxJobRuntimeMin": max(minutes, _MIN_MINUTES),
        "Data.splitting": "EventBased",
        "Data.unitsPerJob": 1,
        "Data.totalUnits": len(staged),
        "Data.publication": False,
        "Site.storageSite": site.storage_site,
        "Site.whitelist": list(site.whitelist),
        "Site.blacklist": list(site.blacklist),
    }
    lines = [f"config.{key} = {value!r}\n" for key, value in settings.items() if value != []]
    head = "from CRABClient.UserUtilities import config\n\nconfig = config()\n"
    path = folder / "crab_config.py"
    path.write_text(head + "".join(lines))
    return path
