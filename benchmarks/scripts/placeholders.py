"""Stands in for 100,000 tuples, which neither status nor a poll ever opens.

placeholders ERA VERSION         gives each AnaTupleFileTask unit a one-byte output and its receipt
placeholders ERA VERSION chain   does so for every step, and records the jobs that made them
"""

import sys
import time
from pathlib import Path

from FLAF.engine.core.graph import Unit
from FLAF.engine.core.jobs import Attempt, Job, JobState, JobStatus, Outcome
from FLAF.engine.core.machine.messages import EndedJob
from FLAF.engine.records.history import record_jobs
from FLAF.engine.records.jobfiles import write_jobs
from FLAF.engine.records.manifest import UnitSpec
from FLAF.engine.records.receipts import PublishedFile, Receipt, write_receipt
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.locations import open_storage


def finish(spec: UnitSpec | Unit) -> None:
    for place in spec.outputs:
        open_storage(place.roots).write(place.path, b"0")
    outputs = tuple(PublishedFile(place, 1, None) for place in spec.outputs)
    receipt = Receipt(spec.id, spec.fingerprint, spec.parts, outputs, 60.0, time.time(), {})
    write_receipt(receipt, spec.receipt_base)


def record(workspace: Workspace, units: list[Unit]) -> None:
    """Writes the history of batch jobs of 25 units each."""
    (step, era), ended = units[0].id[:2], []
    for first in range(0, len(units), 25):
        attempts = {unit.id: Attempt(unit.fingerprint) for unit in units[first : first + 25]}
        job = Job(f"{step}{first}", "htcondor", step, era, attempts, "", 1, 1, None, time.time())
        outcomes = dict.fromkeys(attempts, Outcome(time.time(), 60.0))
        status = JobStatus(JobState.ENDED, exit_code=0, stopped_at=time.time(), outcomes=outcomes)
        ended.append(EndedJob(job, status, list(attempts), {}))
    write_jobs(workspace, step, era, "htcondor", (), sync=False)
    record_jobs(workspace, ended)


def main(era: str, version: str, chain: str = "") -> None:
    from FLAF.status.stages import plan_stages
    from FLAF.steps.planning.plan import Plan, Request

    plan = Plan(Path.cwd(), Request((era,), version))
    stages = plan_stages(plan).units.values() if chain else [plan.selected("AnaTupleFileTask", era)]
    for units in stages:
        verdicts = plan.records.listings.judge(units)
        todo = [unit for unit in units if not verdicts[unit.id].done]
        for unit in todo:
            finish(unit)
        if chain and todo:
            record(plan.workspace, todo)
        plan.records.branches.save(unit.id for unit in units)


if __name__ == "__main__":
    main(*sys.argv[1:])
