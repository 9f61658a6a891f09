"""Checks that a batch system and storage are ready for use, for `flaf check --workflow`."""

import json
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from FLAF.config.records import OUTPUT_STORES
from FLAF.engine.backends.batch.backend import BatchBackend
from FLAF.engine.core.graph import Place, Recipe, Unit, UnitId
from FLAF.engine.core.machine.state import Phase
from FLAF.engine.core.policy import HOUR
from FLAF.engine.runner.driver import Run, cancel
from FLAF.engine.runner.summaries import failure_summary
from FLAF.engine.storage.catalogue.records import InputFile
from FLAF.engine.storage.credentials import NEW_PROXY, find_proxy, job_credentials, proxy_expiry
from FLAF.engine.storage.locations import is_local, open_storage, place_of, read_file
from FLAF.engine.storage.renewal import find_ticket
from FLAF.errors import FlafError, RunStopped
from FLAF.registry.options import Choices, StepOptions
from FLAF.status.worker_check import SiteFinding, run_checks, try_writing
from FLAF.steps.inputs import input_files
from FLAF.steps.launch import assign
from FLAF.steps.planning.plan import Plan
from FLAF.steps.planning.scheduling import sections

#: The test job opens one input file on each of at most this many servers.
_MOST_SERVERS = 8
_STEP = "SiteCheck"
_REPORT = Recipe("FLAF.status.worker_check:report", revision=1)


def check_site(plan: Plan, options: StepOptions, send_job: bool) -> Iterator[SiteFinding]:
    """Check credentials, the batch system and storage, and yield each result as it is known.

    Args:
        plan: A read-only plan of the eras to check.
        options: The back end, and whether its jobs use bundles.
        send_job: Whether to send one small job too, if all else is in order.
    """
    stores, files = _stores(plan), _one_file_per_server(plan)
    roots = [*stores, *(file.replicas[0] for file in files)]
    all_ok = True
    for finding in run_checks(
        partial(_credentials, plan, roots),
        _kerberos,
        partial(_batch_system, plan, options),
        *(partial(try_writing, root) for root in stores),
    ):
        all_ok &= finding.ok
        yield finding
    if send_job and not all_ok:
        yield SiteFinding(False, "No job was sent. Fix the faults above first.")
    elif send_job:
        try:
            yield from _send_job(plan, options, stores, files)
        except FlafError as error:
            yield SiteFinding(False, f"The test job did not succeed. {error}")


def _stores(plan: Plan) -> list[str]:
    """Return every storage root that a production writes to."""
    roots = (
        root
        for era in plan.eras
        for setting in OUTPUT_STORES
        for root in plan.store(era, setting).roots
    )
    return list(dict.fromkeys(roots))


def _one_file_per_server(plan: Plan) -> list[InputFile]:
    files: dict[tuple[str, ...], InputFile] = {}
    for era in plan.eras:
        for dataset in plan.datasets(era):
            with suppress(FlafError):  # The check of the configuration has reported it.
                for file in input_files(plan, era, dataset):
                    files.setdefault(place_of(file.replicas[0]).roots, file)
    return list(files.values())[:_MOST_SERVERS]


def _credentials(plan: Plan, roots: list[str]) -> str:
    scheduling = sections(plan.config(plan.eras[0]))[0]
    job_credentials(roots, scheduling.target_job_hours * scheduling.runtime_safety * HOUR)
    proxy = find_proxy()
    if proxy and (left := proxy_expiry(proxy) - time.time()) > 0:
        return f"The proxy {proxy} is valid for {left / HOUR:.1f} h."
    if all(map(is_local, roots)):
        return "No proxy is needed: all files are on mounted disks."
    return f"There is no valid proxy, and no server asked for one. To get one: `{NEW_PROXY}`."


def _kerberos() -> str:
    ticket, now = find_ticket(), time.time()
    if ticket is None or ticket.end <= now:
        return "There is no valid Kerberos ticket. AFS and EOS need one: `kinit`."
    return (
        f"The Kerberos ticket is valid for {(ticket.end - now) / HOUR:.1f} h, and a run can keep "
        f"it alive for {(ticket.final_end - now) / HOUR:.1f} h."
    )


def _batch_system(plan: Plan, options: StepOptions) -> str:
    assignment = assign(plan, [], lambda _: options, Choices())
    with closing(assignment.backend(options.workflow, lambda: None)) as backend:
        if not isinstance(backend, BatchBackend):
            return ""
        for era in plan.eras:
            backend.check(*assignment.setup(_STEP, era))
        return backend.check_site()


def _send_job(
    plan: Plan, options: StepOptions, stores: list[str], files: list[InputFile]
) -> list[SiteFinding]:
    """Run one job as a production would, in a version of its own that is removed afterwards."""
    era, version = plan.eras[0], f"flaf-check-{uuid.uuid4().hex[:8]}"
    own = Plan(plan.workspace.root, replace(plan.request, eras=(era,), version=version))
    output = own.store(era).join("worker.json")
    unit = Unit(UnitId(_STEP, era), _REPORT, (output,), item=(stores, files))
    options = replace(options, retries=0, max_runtime=1200.0, tasks_per_job=1)
    assignment = assign(own, [unit], lambda _: options, Choices())
    run = Run(lambda: assignment)
    try:
        made = [work for work in run if work.unit is unit and work.phase is Phase.DONE]
    finally:
        if run.live_jobs:
            cancel(assignment)
        # Without its leases, the folder is not taken for a production by other commands.
        shutil.rmtree(own.workspace.data / "leases", ignore_errors=True)
    if not made:
        reasons = [*failure_summary(run.works.values()), run.stopped]
        raise RunStopped("\n".join([f"Its files are in {own.workspace.data}.", *reasons]).strip())
    found = json.loads(read_file(output))
    _remove_folder(own.store(era))
    shutil.rmtree(own.workspace.data)
    return [SiteFinding(ok, f"On the worker: {text}") for ok, text in found]


def _remove_folder(folder: Place) -> None:
    """Remove all files under a folder. On a server, empty folders stay."""
    if all(map(is_local, folder.roots)):
        for root in folder.roots:
            shutil.rmtree(f"{root}/{folder.path}", ignore_errors=True)
        return
    storage = open_storage(folder.roots)
    for name, size in storage.listing(folder.path).sizes.items():
        if size:
            storage.remove(folder.join(name).path)
        else:
            _remove_folder(folder.join(name))
