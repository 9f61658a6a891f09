"""Runs commands on a schedd, HTCondor's job queue, and reads each job's status from its ClassAd."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from FLAF.engine.backends.batch.backend import JOBS_PER_COMMAND, CommandResult, chunks, run_command
from FLAF.engine.backends.batch.script import exit_status, killed_status
from FLAF.engine.backends.contract import BackendUnavailable
from FLAF.engine.core.jobs import Cause, Job, JobState, JobStatus

Ad = dict[str, Any]

QUERY_SECONDS = 120.0
#: What a query that has failed writes to stderr.
COMPLAINT = "(?i)fail|error"
#: How far back the history is read, in jobs of all users.
_HISTORY_SCAN = 50_000
#: One argument of a command may hold 128 kB.
_LONGEST_CONSTRAINT = 100_000
ATTRIBUTES = (
    *("FlafToken", "ClusterId", "ProcId", "JobStatus", "EnteredCurrentStatus", "ServerTime"),
    *("ExitCode", "ExitBySignal", "ExitSignal", "CompletionDate", "RemoveReason"),
    *("HoldReason", "HoldReasonCode", "RequestCpus"),
)
#: A submission that takes longer is ended, so no job is spooling for longer than this.
SUBMIT_SECONDS = 1800.0

IDLE, REMOVED, COMPLETED, HELD = 1, 3, 4, 5
_SPOOLING = 16
_HOLD_CAUSES = {34: Cause.MEMORY, 46: Cause.RUNTIME, 47: Cause.RUNTIME}
_RUNTIME = re.compile(r"FlafRuntime|wall[ _-]?(clock|time)|run[ _-]?time|job duration", re.I)
_MEMORY = re.compile(r"memory|ResidentSetSize", re.I)


def default_schedd() -> str:
    reply = run_command(["condor_q", "-totals", "-constraint", "false"], QUERY_SECONDS)
    found = re.search(r"^-- Schedd: (\S+) :", reply.output, re.M)
    if reply.code or not found:
        raise reply.failure()
    return found[1]


def sends_credentials() -> bool:
    """Whether this pool passes Kerberos tickets on to jobs, as CERN's does."""
    return run_command(["condor_config_val", "SEC_CREDENTIAL_PRODUCER"], QUERY_SECONDS).code == 0


@dataclass(frozen=True)
class Schedd:
    name: str
    #: Commands reach the default schedd without `-name`, which saves a look-up in the collector.
    is_default: bool

    @property
    def option(self) -> list[str]:
        """The arguments that make a command talk to this schedd."""
        return [] if self.is_default else ["-name", self.name]

    def submit(self, description: Path, spool: bool, cwd: Path) -> CommandResult:
        options = ["-terse", *(["-spool"] if spool else []), str(description.relative_to(cwd))]
        return self._run("condor_submit", options, SUBMIT_SECONDS, cwd)

    def queue(self, jobs: Sequence[Job]) -> list[Ad]:
        """The ads of these jobs, and maybe of others."""
        return self._ads("condor_q", ["-allusers", "-constraint", _covering(jobs)])

    def alive(self, prefix: str) -> list[Ad]:
        """The ads of the jobs with this token prefix that have neither ended nor been removed."""
        own = f'substr(FlafToken, 0, {len(prefix)}) == "{prefix}"'
        live = f"JobStatus != {REMOVED} && JobStatus != {COMPLETED} && {own}"
        return self._ads("condor_q", ["-allusers", "-constraint", live])

    def expressions(self, ad: Ad) -> dict[str, str]:
        """Returns the text of all attributes of a queued job, by their names in lower case."""
        job_id = f"{ad['ClusterId']}.{ad['ProcId']}"
        reply = self._run("condor_q", ["-allusers", "-long", job_id], QUERY_SECONDS)
        found = re.findall(r"^(\w+) = (.*)", reply.checked(), re.M)
        return {name.lower(): text for name, text in found}

    def history(self, jobs: Sequence[Job]) -> list[Ad]:
        options = ["-scanlimit", str(_HISTORY_SCAN), "-constraint"]
        if len(jobs) > JOBS_PER_COMMAND:
            return self._ads("condor_history", [*options, _covering(jobs)])
        return self._ads("condor_history", [*options, _exactly(jobs), "-match", str(len(jobs))])

    def remove(self, jobs: Sequence[Job]) -> None:
        for chunk in chunks(jobs):
            reply = self._run("condor_rm", ["-constraint", _exactly(chunk)], QUERY_SECONDS)
            # It also fails when the jobs have left the queue already.
            if reply.code and "all jobs matching constraint" not in reply.errors:
                raise reply.failure()

    def fetch_output(self, jobs: Sequence[Job], cwd: Path) -> None:
        """Brings the output of completed, spooled jobs to their folders, as far as it can."""
        for chunk in chunks(jobs):
            constraint = f"JobStatus == {COMPLETED} && {_exactly(chunk)}"
            self._run("condor_transfer_data", ["-constraint", constraint], SUBMIT_SECONDS, cwd)

    def _ads(self, command: str, options: list[str]) -> list[Ad]:
        options = [*options, "-json", "-attributes", ",".join(ATTRIBUTES)]
        output = self._run(command, options, QUERY_SECONDS).checked(COMPLAINT)
        try:
            ads: list[Ad] = json.loads(output.strip() or "[]", strict=False)
        except ValueError:
            raise BackendUnavailable(f"The output of {command} is incomplete.") from None
        return ads

    def _run(
        self, command: str, options: list[str], limit: float, cwd: Path | None = None
    ) -> CommandResult:
        env = None
        if command == "condor_submit" and not self.is_default:
            # -name moves the jobs, but their Kerberos ticket would still go to the default credd.
            env = os.environ | {"_condor_CREDD_HOST": self.name.rpartition("@")[2]}
        return run_command([command, *self.option, *options], limit, cwd, env)


def _exactly(jobs: Sequence[Job]) -> str:
    import classad2

    return f"member(FlafToken, {{{','.join(classad2.quote(job.token) for job in jobs)}}})"


def _covering(jobs: Sequence[Job]) -> str:
    """Returns a short constraint that matches these jobs, and maybe others of FLAF's."""
    clusters = sorted({job.job_id.partition(".")[0] for job in jobs if job.job_id})
    constraint = f"member(ClusterId, {{{','.join(clusters)}}})"
    if nameless := [job for job in jobs if not job.job_id]:
        constraint += f" || {_exactly(nameless)}"
    return constraint if len(constraint) < _LONGEST_CONSTRAINT else "isString(FlafToken)"


def job_status(ad: Mapping[str, Any], schedd: str, queued: bool) -> JobStatus:
    """Returns the status that an ad shows. `queued` is false for an ad from the history."""
    job_id, status = f"{ad['ClusterId']}.{ad['ProcId']}@{schedd}", ad["JobStatus"]
    if queued and status == HELD:
        return _held(ad, job_id)
    if queued and status != COMPLETED:
        # A removed job stays in the queue for as long as it may be running.
        return JobStatus(JobState.IDLE if status == IDLE else JobState.RUNNING, job_id)
    stopped_at = ad.get("CompletionDate") or ad.get("EnteredCurrentStatus")
    if not ad.get("CompletionDate") and status != COMPLETED:
        reason = ad.get("RemoveReason") or "The job was removed."
        return killed_status(job_id, stopped_at, reason, _cause(reason))
    if ad.get("ExitBySignal") or ad.get("ExitCode") is None:
        reason = f"The job was killed by signal {ad.get('ExitSignal')}."
        return killed_status(job_id, stopped_at, reason)
    return exit_status(job_id, ad["ExitCode"], stopped_at)


def _held(ad: Mapping[str, Any], job_id: str) -> JobStatus:
    reason, code = ad.get("HoldReason") or "", ad.get("HoldReasonCode", 0)
    if code == _SPOOLING:
        if ad.get("ServerTime", 0) - ad.get("EnteredCurrentStatus", 0) <= SUBMIT_SECONDS:
            return JobStatus(JobState.IDLE, job_id)
        reason = "Its submission broke off before its input files were spooled."
    return JobStatus(JobState.HELD, job_id, None, _HOLD_CAUSES.get(code) or _cause(reason), reason)


def _cause(reason: str) -> Cause | None:
    """Guesses from a pool's own wording whether a limit was hit. Paths in it are ignored."""
    words = re.sub(r"(?<!\w)/\S+", "", reason)
    if _MEMORY.search(words):
        return Cause.MEMORY
    return Cause.RUNTIME if _RUNTIME.search(words) else None
