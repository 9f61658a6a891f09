"""The script that a batch job runs, its exit codes, and the folder of its log."""

import math
import os
import shlex
import site
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from FLAF.engine.backends.contract import WORKER, JobRequest
from FLAF.engine.bundles.bundle_store import ChecksummedFile
from FLAF.engine.bundles.environment import FRAMEWORK
from FLAF.engine.bundles.flavours import ENVIRONMENT
from FLAF.engine.core.graph import Place
from FLAF.engine.core.jobs import Cause, JobState, JobStatus
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.contract import split_url
from FLAF.engine.storage.credentials import token_for
from FLAF.engine.storage.locations import is_local

#: What bootstrap.sh exits with if the worker could not be started, and at the runtime limit.
BOOTSTRAP_EXIT_CODE = 61
RUNTIME_EXIT_CODE = 62
#: What bootstrap.sh exits with when the batch system evicts, holds or removes the job.
STOPPED_EXIT_CODE = 143

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)
#: The only environment variables that a job on shared disks takes from the driver.
_INHERITED = (
    "PATH",
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
    "CORRECTIONS_PATH",
    "X509_CERT_DIR",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
)
_DECOMPRESSORS = {"bz2": "bzip2", "gz": "gzip", "zst": "zstd"}


def killed_status(
    job_id: str, stopped_at: float | None, reason: str, cause: Cause | None = None
) -> JobStatus:
    """The status of a job that ended without an exit code of its own."""
    return JobStatus(JobState.ENDED, job_id, None, cause, reason, stopped_at)


def exit_status(job_id: str, code: int, stopped_at: float | None = None) -> JobStatus:
    """The status of a job whose bootstrap.sh exited by itself."""
    if code == RUNTIME_EXIT_CODE:
        reason = "The job reached its runtime limit."
        return killed_status(job_id, stopped_at, reason, Cause.RUNTIME)
    reason = ""
    if code == BOOTSTRAP_EXIT_CODE:
        reason = "The job failed before its worker started; its log says why."
    return JobStatus(JobState.ENDED, job_id, code, None, reason, stopped_at)


class Downloads(NamedTuple):
    """The files that a job fetches from storage when it cannot see the analysis folder."""

    bundles: Sequence[ChecksummedFile]
    host_files: Sequence[ChecksummedFile]
    #: None if the batch system brings the manifest.
    manifest: ChecksummedFile | None

    @property
    def files(self) -> list[ChecksummedFile]:
        return [*self.bundles, *self.host_files, *([self.manifest] if self.manifest else [])]


def job_script(
    request: JobRequest,
    logs: Place,
    downloads: Downloads | None,
    site_environment: Mapping[str, object],
    token_file: str,
) -> str:
    """Return the settings that bootstrap.sh reads for a job, as a bash script.

    `token_file` locates the bearer token: a path, a name beside the script, or "" for none.
    """
    values = {
        "runtime": str(max(1, math.ceil(request.job.runtime))),
        "log_prefix": request.job.log_name.rpartition("_")[0],
        "worker": WORKER,
        "python": "" if downloads else sys.executable,
        "python_version": "{}.{}".format(*sys.version_info),
        "token_file": token_file,
    }
    exported = {
        **({} if downloads else _host_environment(request)),
        **site_environment,
        **dict.fromkeys(_THREAD_VARIABLES, request.options.n_cpus),
    }
    places = [logs, *(file.place for file in downloads.files)] if downloads else [logs]
    servers = {split_url(root)[0] for place in places for root in place.roots if "://" in root}
    lines = [
        *(f"{name}={shlex.quote(value)}" for name, value in values.items()),
        f"log_folders=({shlex.join(_mirrors(logs))})",
        f"token_servers=({shlex.join(sorted(filter(token_for, servers)))})",
        *(f"export {name}={shlex.quote(str(value))}" for name, value in exported.items()),
        "prepare() {",
        *(f"  {line}" for line in (_preparation(downloads) if downloads else [":"])),
        "}",
    ]
    return "\n".join(lines) + "\n"


def _host_environment(request: JobRequest) -> dict[str, str]:
    values = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    values["PATH"] = f"{os.path.dirname(sys.executable)}:{values.get('PATH', os.defpath)}"
    if "PYTHONPATH" in values:
        values["PYTHONPATH"] = ":".join(map(os.path.abspath, values["PYTHONPATH"].split(":")))
    if site.ENABLE_USER_SITE:
        values["PYTHONUSERBASE"] = site.getuserbase()
    return values | {"ANALYSIS_PATH": request.manifest.analysis, "FLAF_PATH": str(FRAMEWORK)}


def _preparation(downloads: Downloads) -> list[str]:
    lines = [
        f"unpack {folder} {_DECOMPRESSORS[archive.place.name.rpartition('.')[2]]} {_file(archive)}"
        for folder, archives in (("data", downloads.host_files), ("bundle", downloads.bundles))
        for archive in archives
    ]
    if downloads.manifest:
        lines += ["manifest=$PWD/manifest.pickle", f'fetch "$manifest" {_file(downloads.manifest)}']
    return [*lines, f"use_bundles {ENVIRONMENT}"]


def _file(file: ChecksummedFile) -> str:
    return shlex.join([file.sha256, str(file.size), *_mirrors(file.place)])


def _mirrors(place: Place) -> list[str]:
    return [str(Place((root,), place.path)) for root in place.roots]


def log_folder(
    workspace: Workspace, store: Place, step: str, era: str, bundle: bool = False
) -> Place:
    """Where the logs of a step's batch jobs are kept. `store` is `<fs_default>/<version>`."""
    if bundle or not all(map(is_local, store.roots)):
        return store.join("logs", step, era)
    return workspace.data_place.join(step, era)
