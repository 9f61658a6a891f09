"""Writes the submit description for the jobs of one submission."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from FLAF.engine.backends.batch.staging import BOOTSTRAP, MANIFEST, OUTPUT, SCRIPT
from FLAF.engine.backends.contract import JobRequest
from FLAF.engine.backends.htcondor.site import CondorSite
from FLAF.engine.core.fingerprint import digest_text
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.usercode.variables import KEY_VARIABLE
from FLAF.errors import UsageError

#: bootstrap.sh ends a job at its runtime. The pool removes it this much later if that fails, which
#: leaves time to save the log.
GRACE_SECONDS = 300
#: A link to the user's bearer token, whose own path may not fit in a list of files.
TOKEN = "bearer_token"
#: Room for a unit's inputs and outputs, beyond the bundles.
_SCRATCH_KB = 1_000_000


class SubmitExtras(NamedTuple):
    proxy: Path | None = None
    #: Whether each job's folder has a link named TOKEN.
    token: bool = False
    send_credential: bool = False
    #: The space that bundles take on the worker; 0 without them.
    disk_bytes: int = 0


def scope(workspace: Workspace) -> str:
    """Return the attribute value that tells this production's jobs from others in the queue."""
    return f"{workspace.prefix}:{digest_text(str(workspace.root))}"


def describe(
    requests: Sequence[JobRequest],
    workspace: Workspace,
    staged: Path,
    site: CondorSite,
    extras: SubmitExtras,
) -> str:
    """Return the submit description, which condor_submit reads in `workspace.data`.

    Each job has the folder `staged/<token>`. A job without a memory request inherits the first
    job's, so such jobs must come first.
    """
    import htcondor2

    job, options = requests[0].job, requests[0].options
    inputs = [BOOTSTRAP, SCRIPT] + ([MANIFEST] if options.spool or not options.bundle else [])
    if extras.token:
        inputs.append(TOKEN)
    commands = {
        "executable": "/bin/bash",
        "transfer_executable": "false",
        "arguments": f"{BOOTSTRAP} $(ClusterId).$(ProcId)",
        **_folder_commands(staged, workspace.data, options.spool),
        "should_transfer_files": "YES",
        "when_to_transfer_output": "ON_EXIT",
        "transfer_input_files": ", ".join(inputs),
        "transfer_output_files": '""',
        "output": OUTPUT,
        "error": OUTPUT,
        "notification": "never",
        "request_cpus": str(options.n_cpus),
        "priority": str(options.priority),
        "periodic_remove": "(JobStatus == 2 || JobStatus == 7)"
        f" && time() - JobCurrentStartDate > FlafRuntime + {GRACE_SECONDS}",
        "MY.JobBatchName": text_value(f"{job.step} {job.era} {workspace.prefix}"),
        "MY.FlafScope": text_value(scope(workspace)),
        "MY.FlafToken": '"$(flaf_token)"',
        "MY.FlafRuntime": "$(flaf_runtime)",
    }
    if extras.disk_bytes:
        commands["request_disk"] = str(extras.disk_bytes // 1024 + _SCRATCH_KB)
    if extras.proxy:
        proxy = commands["x509userproxy"] = str(extras.proxy)
        if re.search(r"[$,\r\n]", proxy):
            raise UsageError(
                f"HTCondor cannot pass on {proxy!r}. Move it to a path without $ or a comma."
            )
        # By default a delegated proxy lasts one day, however long the user's does.
        commands["delegate_job_GSI_credentials_lifetime"] = "0"
    if any(spec.expected and spec.expected.values for r in requests for spec in r.manifest.specs):
        commands["getenv"] = KEY_VARIABLE
    if extras.send_credential:
        commands["MY.SendCredential"] = "true"
    commands |= _site_commands(site)
    jobs = [request.job for request in requests]
    columns = {
        "flaf_token": [job.token for job in jobs],
        "flaf_runtime": [str(math.ceil(job.runtime)) for job in jobs],
        "flaf_limit": [str(math.ceil(job.runtime) + GRACE_SECONDS) for job in jobs],
    }
    if any(job.memory_mb for job in jobs):
        usual = commands.get("request_memory", "")
        columns["flaf_memory"] = [str(job.memory_mb or usual) for job in jobs]
        commands["request_memory"] = "$(flaf_memory)"
    rows = "".join(",".join(row) + "\n" for row in zip(*columns.values(), strict=True))
    head = str(htcondor2.Submit(commands)).rstrip().removesuffix("queue")
    return f"{head}queue {','.join(columns)} from (\n{rows})\n"


def text_value(text: str) -> str:
    """An expression for a submit file that evaluates to exactly this line of text."""
    import classad2

    def literal(piece: str) -> str:
        # Submit files are in the old syntax, where a last backslash would escape the quote.
        if piece.endswith("\\"):
            return f"substr({literal(piece + ' ')}, 0, -1)"
        return str(classad2.ClassAd({"a": piece}).printOld()).strip().removeprefix("a = ")

    # $(x) is expanded by condor_submit, and $$(x) at matching in any string of the job.
    pieces = [literal(piece) for piece in re.split(r"(?<=\$)", text)]
    return pieces[0] if len(pieces) == 1 else f"strcat({', '.join(pieces)})"


def _folder_commands(staged: Path, data: Path, spool: bool) -> dict[str, str]:
    if re.search(r"[\r\n]", str(staged)):
        raise UsageError(f"HTCondor cannot work in {str(staged)!r}: rename it to be on one line.")
    if re.fullmatch(r"[\w/.+@-]+", str(staged), re.ASCII):
        return {"initialdir": f"{staged}/$(flaf_token)"}
    # initialdir cannot quote odd characters. HTCondor's commands run in `data`, so /proc/self/cwd
    # stands for it. The schedd itself reads the files of unspooled jobs, and needs the real path.
    commands = {"initialdir": f"/proc/self/cwd/{staged.relative_to(data)}/$(flaf_token)"}
    if not spool:
        commands["MY.Iwd"] = f'strcat({text_value(str(staged))}, "/$(flaf_token)")'
    return commands


def _site_commands(site: CondorSite) -> dict[str, str]:
    commands = {}
    if site.runtime_attribute:
        commands[f"MY.{site.runtime_attribute.lstrip('+')}"] = "$(flaf_limit)"
    if site.requirements:
        commands["requirements"] = " ".join(site.requirements.splitlines())
    if site.container_image:
        commands["container_image"] = site.container_image.replace("$", "$(DOLLAR)")
    for name, value in site.classads.items():
        commands[f"MY.{name.lstrip('+')}"] = (
            text_value(value) if isinstance(value, str) else str(value)
        )
    for name, value in site.submit.items():
        key = f"MY.{name[1:]}" if name.startswith("+") else name
        commands[key.lower() if "." not in key else key] = " ".join(str(value).splitlines())
    return commands
