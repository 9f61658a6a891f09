"""Gathers the content of a report. It only reads, and changes nothing."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from FLAF.engine.core.freshness import Freshness
from FLAF.engine.records.history import read_history
from FLAF.engine.records.workspace import Workspace
from FLAF.registry.steps import STEPS
from FLAF.report.failures import Failures, find_failures
from FLAF.report.provenance import Provenance, find_provenance
from FLAF.report.sections import ResultSection, find_results
from FLAF.report.timing import RuntimeAccuracy, Timeline, accuracies, timeline
from FLAF.status.reading import reasons_by_unit
from FLAF.status.reasons import AffectedUnits, reasons_to_run
from FLAF.status.stages import Stages
from FLAF.status.status import Status, status_of
from FLAF.status.versions import stages_of
from FLAF.steps.planning.plan import Request


@dataclass(frozen=True)
class Report:
    workspace: Workspace
    request: Request
    made_at: float
    status: Status
    #: How many stale units each change accounts for.
    changes: dict[str, int]
    results: dict[str, dict[str, ResultSection]]
    failures: Failures
    timeline: Timeline
    accuracies: list[RuntimeAccuracy]
    provenance: Provenance


def build_report(
    root: Path, request: Request, job_eras: Collection[str], now: float, max_plots: int
) -> Report:
    """Gather the content of a report. `job_eras` is as for `status_of`."""
    workspace = Workspace(root, request.version, request.test)
    status = status_of(root, request, job_eras, now)
    changes = _changes(status.stages)
    order = {step: position for position, step in enumerate(STEPS)}
    recorded = sorted(stages_of(workspace, job_eras), key=lambda s: order.get(s[0], len(order)))
    jobs = {stage: read_history(workspace, *stage).jobs for stage in recorded}
    return Report(
        workspace,
        request,
        now,
        status,
        {reason: len(one.direct) + len(one.downstream) for reason, one in changes.items()},
        find_results(status.stages, reasons_by_unit(changes), max_plots),
        find_failures(status.attempts, status.failures),
        timeline(jobs),
        accuracies(jobs),
        find_provenance(root, request, status.stages),
    )


def _changes(stages: Stages) -> dict[str, AffectedUnits]:
    """Return the changes that have made units stale, each with those units."""
    if stages.plan is None:
        return {}
    verdict = stages.plan.records.listings.verdict
    stale = {unit: None for unit in stages.all_units() if verdict(unit).state is Freshness.STALE}
    found = {}
    for reason, affected in reasons_to_run(stages.plan, list(stale))[1].items():
        direct, downstream = (
            [unit for unit in units if unit in stale]
            for units in (affected.direct, affected.downstream)
        )
        if direct or downstream:
            found[reason] = AffectedUnits(direct, downstream)
    return found
