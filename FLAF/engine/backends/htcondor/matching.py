"""Finds out whether any machine of the pool could ever take an idle job, and if not, why."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from textwrap import shorten

from FLAF.engine.backends.batch.backend import run_command
from FLAF.engine.backends.contract import BackendUnavailable
from FLAF.engine.backends.htcondor.schedd import COMPLAINT, IDLE, QUERY_SECONDS, Ad, Schedd
from FLAF.engine.core.jobs import Cause, Job, JobStatus

#: The seconds that a job must be idle before FLAF asks why.
IDLE_SECONDS = 20
#: How long to remember that a kind of job fits some machine, and that it fits none.
_FITS_SECONDS, _FITS_NONE_SECONDS = 1800, 60
#: The most machines whose START expression is tested on a job. Each needs its whole ClassAd.
_SAMPLE = 100
#: A job's request for these is compared with a slot's total, not with what is free at the moment.
_RESOURCES = ("memory", "cpus", "disk", "gpus")
_KEYWORDS = ("true", "false", "undefined", "error", "is", "isnt")
_TEXT = r'"(?:[^"\\]|\\.)*"'
_REFERENCE = re.compile(rf"{_TEXT}|(?<![\w.])(?:(MY|TARGET)\.)?([A-Za-z_]\w*)\b(?!\s*\()", re.I)
_ADVICE = "Check --n-cpus, request_memory_mb, and the `htcondor` section of global.yaml."


class MatchChecker:
    """Finds out why jobs stay idle. Jobs with the same requirements share one cached answer."""

    def __init__(self) -> None:
        #: By kind of job: until when the finding holds, its cause, and its reason.
        self._findings: dict[tuple[object, ...], tuple[float, Cause | None, str]] = {}

    def explain(self, schedd: Schedd, job: Job, ad: Ad, status: JobStatus) -> JobStatus:
        """Returns the status, with the reason added if the job is idle and no machine fits it."""
        waited = ad.get("ServerTime", 0) - ad.get("EnteredCurrentStatus", 0)
        if ad["JobStatus"] != IDLE or waited < IDLE_SECONDS:
            return status
        hours = job.runtime // 3600  # a site's requirements may depend on the runtime
        kind = (schedd, job.step, job.site, job.memory_mb, hours, ad.get("RequestCpus"))
        if time.monotonic() >= self._findings.get(kind, (0.0,))[0]:
            cause, reason = None, ""
            with suppress(BackendUnavailable):
                cause, reason = _why_idle(schedd.expressions(ad))
            keep = _FITS_NONE_SECONDS if reason else _FITS_SECONDS
            self._findings[kind] = time.monotonic() + keep, cause, reason
        _, cause, reason = self._findings[kind]
        return replace(status, cause=cause, reason=reason)


def _why_idle(job: Mapping[str, str]) -> tuple[Cause | None, str]:
    requirements = job.get("requirements", "true")
    if _has_machine(fitting := on_machines(requirements, job)):
        return None, _refusal_by_policy(fitting, job)
    if not _has_machine("true"):
        return None, "The pool has no machines at present."
    if run_command(["condor_config_val", "FLOCK_TO"], QUERY_SECONDS).output.strip():
        return None, "No machine of this pool fits them. They wait for the pools in FLOCK_TO."
    unmet = [one for one in clauses(requirements) if not _has_machine(on_machines(one, job))]
    what = " or ".join(_with_values(one, job) for one in unmet) or f"all of {requirements}"
    return Cause.REFUSED, f"No machine in the pool, busy or free, meets {what}. {_ADVICE}"


def _refusal_by_policy(fitting: str, job: Mapping[str, str]) -> str:
    """Returns a reason if the machines that fit a job all refuse it by their START expression.

    The run goes on all the same, since START may depend on the time of day or on a machine's load.
    """
    import classad2

    old = classad2.ParserType.Old
    text = _machines(f"DynamicSlot =!= true && ({fitting})", _SAMPLE, "-long")
    machines = list(classad2.parseAds(text, old))
    ad = classad2.parseOne("\n".join(f"{name} = {value}" for name, value in job.items()), old)
    for machine in machines:
        for name in _RESOURCES:
            if f"TotalSlot{name}" in machine:
                machine[name] = machine[f"TotalSlot{name}"]
        machine["Requirements"] = classad2.ExprTree("START")
        if "START" not in machine or ad.matches(machine):
            return ""
    if not machines:
        return ""
    which = "Every machine" if len(machines) < _SAMPLE else f"Each of the first {_SAMPLE} machines"
    policy = min(str(machine.lookup("START")) for machine in machines)
    return (
        f"{which} that fits them refuses them by its own policy, such as `START = "
        f"{shorten(policy, 300)}`. They wait in case that changes; `flaf cancel` removes them."
    )


def _has_machine(constraint: str) -> bool:
    return bool(_machines(constraint, 1, "-af", "Name").strip())


def _machines(constraint: str, limit: int, *options: str) -> str:
    command = ["condor_status", "-limit", str(limit), "-constraint", constraint, *options]
    return run_command(command, QUERY_SECONDS).checked(COMPLAINT)


def on_machines(expression: str, job: Mapping[str, str]) -> str:
    """Rewrites an expression of a job as a constraint on machines, taken as if they were empty.

    `job` has the text of each of the job's attributes, by its name in lower case.
    """

    def rewritten(found: re.Match[str]) -> str:
        scope, name = (found[1] or "").upper(), (found[2] or "").lower()
        if not name or name in _KEYWORDS:
            return found[0]
        if scope != "TARGET" and name in job:
            others = {key: text for key, text in job.items() if key != name}
            return f"({on_machines(job[name], others)})"
        if scope == "MY":
            return "undefined"
        return f"(TotalSlot{found[2]} ?: {found[2]})" if name in _RESOURCES else found[2]

    return _REFERENCE.sub(rewritten, expression)


def clauses(expression: str) -> list[str]:
    """Splits an expression into the conditions that its outermost && operators join."""
    text = expression.strip()
    depth, cuts, first_close = 0, [], None
    for found in re.finditer(rf"{_TEXT}|&&|\|\||[?()]|=\?=", text):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if depth == 0 and found[0] in ("||", "?"):
            return [text]
        if depth == 0 and found[0] == "&&":
            cuts.append(found.start())
        if depth == 0 and found[0] == ")" and first_close is None:
            first_close = found.end()
    if cuts:
        bounds = zip([-2, *cuts], [*cuts, len(text)], strict=True)
        return [one for start, end in bounds for one in clauses(text[start + 2 : end])]
    return clauses(text[1:-1]) if text[0] == "(" and first_close == len(text) else [text]


def _with_values(clause: str, job: Mapping[str, str]) -> str:
    names = dict.fromkeys(re.findall(r"\bRequest\w+", clause))
    values = [f"{name} = {job[name.lower()]}" for name in names if name.lower() in job]
    return f"`{clause}`" + (f" with {', '.join(values)}" if values else "")
