"""Does the I/O of the scheduling state machine: performs each action, and reports its result."""

import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from FLAF.engine.backends.contract import Backend, BackendUnavailable, JobRequest, TooManyJobs
from FLAF.engine.core.graph import Deferred, Unit, UnitId
from FLAF.engine.core.jobs import Job, JobStatus
from FLAF.engine.core.machine import messages as m
from FLAF.engine.core.machine.handle import handle
from FLAF.engine.core.machine.state import State
from FLAF.engine.records.history import record_jobs, record_removal, write_costs
from FLAF.engine.records.jobfiles import write_jobs
from FLAF.engine.records.lease import Lease
from FLAF.engine.records.listings import ListingCache
from FLAF.engine.records.manifest import InputRef, Manifest, UnitSpec
from FLAF.engine.runner.assignment import Assignment
from FLAF.engine.runner.backups import Backup
from FLAF.engine.runner.display import Display
from FLAF.engine.runner.joblog import read_outcomes
from FLAF.engine.usercode.packages import dependencies
from FLAF.engine.usercode.read_log import ReadLog
from FLAF.errors import FlafError, StorageUnavailable
from FLAF.registry.backends import BATCH_BACKENDS

_TICK_SECONDS = 0.25


def with_log(backend: Backend, job: Job, status: JobStatus) -> JobStatus:
    """Adds what the worker logged to the status of a job that has ended."""
    if not status.state.is_over:
        return status
    job = replace(job, job_id=job.job_id or status.job_id)
    log = backend.collect(job)
    return replace(status, outcomes=read_outcomes(log.text), log=log.location)


class Shell:
    """The state machine's link with the back ends, the storage and the clock."""

    def __init__(
        self,
        assignment: Assignment,
        state: State,
        lease: Lease,
        backups: Mapping[UnitId, Backup],
        display: Display,
    ) -> None:
        self._assignment = assignment
        self._workspace = assignment.records.workspace
        self._state = state
        self._lease = lease
        self._backups = backups
        self._say = display.say
        self._backends: dict[str, Backend] = {}
        self._woken = threading.Event()
        regrouped = assignment.regrouped([work.unit for work in state.works.values()])
        assignment.records.listings.judge(regrouped)  # now, while storage is known to have answered
        self._regrouped: dict[tuple[str, str, str], list[Unit]] = {}
        for unit in regrouped:
            self._regrouped.setdefault(unit.id[:3], []).append(unit)

    def rounds(self) -> Generator[None, None, None]:
        """Runs the state machine, and yields after each round. Local jobs end when it stops."""
        try:
            while True:
                self._woken.clear()
                self.dispatch(m.Tick(time.time()))
                yield
                if self._state.finished:
                    return
                self._woken.wait(_TICK_SECONDS)
        finally:
            for backend in self._backends.values():
                backend.close()

    def dispatch(self, event: m.Event) -> None:
        """Hands an event to the machine and performs the actions, showing each message once."""
        said = set()
        for action in handle(self._state, event):
            if isinstance(action, m.ShowMessage):
                if action not in said:
                    self._say(action.message, action.unit)
                said.add(action)
            elif answer := self._perform(action):
                self.dispatch(answer)

    def _perform(self, action: m.Action) -> m.Event | None:
        match action:
            case m.Query():
                return self._query(action)
            case m.Check():
                asked = time.time()
                verdicts = self._assignment.records.listings.judge(action.units, afresh=True)
                return m.Checked(time.time(), action.jobs, verdicts, asked)
        self._retrying(self._lease.verify)
        match action:
            case m.Submit():
                return self._submit(action.jobs)
            case m.Save():
                self._retrying(partial(self._save, action))
            case m.Cancel():
                try:
                    self._backend(action.backend).cancel(action.jobs)
                except BackendUnavailable as error:
                    self._say(f"Jobs could not be removed, and will be asked for again. {error}")
            case m.Retire():
                self._retire(action.jobs)
        return None

    def _retrying(self, write: Callable[[], None]) -> None:
        """Retries `write` while the analysis folder is unreachable, as when AFS tokens expire."""
        timeouts, since = self._state.timeouts, None
        while True:
            try:
                if since is not None:
                    self._lease.verify()  # the lease may have expired meanwhile
                write()
                return
            except StorageUnavailable as error:
                if not any(backend.batch for backend in self._state.backends.values()):
                    raise
                if since is None:
                    since = time.time()
                    self._say(f"Waiting for the analysis folder. Has a token expired? {error}")
                if time.time() - since >= timeouts.outage_limit:
                    raise
                time.sleep(timeouts.first_poll)

    def _save(self, file: m.Save) -> None:
        sync = file.backend in BATCH_BACKENDS
        write_jobs(self._workspace, file.step, file.era, file.backend, file.jobs, sync=sync)

    def _backend(self, name: str) -> Backend:
        if name not in self._backends:
            self._backends[name] = self._assignment.backend(name, self._woken.set)
        return self._backends[name]

    def _submit(self, jobs: Sequence[Job]) -> m.Event:
        assignment = self._assignment
        _, options, store = assignment.setup(*jobs[0].stage)
        try:
            self._remove_regrouped(jobs)
            units = (assignment.units[name] for job in jobs for name in job.units)
            assignment.records.reads.refresh(unit.recipe for unit in units)
            requests = [
                JobRequest(job, self._manifest(job, options.n_cpus), options, store) for job in jobs
            ]
            ids = self._backend(jobs[0].backend).submit(requests)
        except FlafError as error:
            uncertain = isinstance(error, BackendUnavailable)
            limit = error.limit if isinstance(error, TooManyJobs) else None
            return m.SubmitFailed(time.time(), jobs, str(error), uncertain, error.transient, limit)
        return m.Submitted(time.time(), ids)

    def _manifest(self, job: Job, threads: int) -> Manifest:
        units, records = self._assignment.units, self._assignment.records
        specs = tuple(
            _restoring(spec_of(units[name], records.listings), self._backups[name])
            if attempt.restores
            else spec_of(units[name], records.listings, records.reads)
            for name, attempt in job.units.items()
        )
        root, data = str(self._workspace.root), str(self._workspace.data)
        return Manifest(root, data, specs, threads, dependencies())

    def _remove_regrouped(self, jobs: Sequence[Job]) -> None:
        for scope in self._regrouped.keys() & {name[:3] for job in jobs for name in job.units}:
            record_removal(self._workspace, (unit.id for unit in self._regrouped[scope]))
            for unit in self._regrouped[scope]:
                self._assignment.records.listings.remove(unit)
            del self._regrouped[scope]

    def _query(self, action: m.Query) -> m.Event:
        backend = self._backend(action.backend)
        asked = time.time()
        try:
            found = backend.query(action.jobs)
        except BackendUnavailable as error:
            return m.PollFailed(time.time(), action.backend, str(error))
        statuses = {job.token: with_log(backend, job, found[job.token]) for job in action.jobs}
        return m.Polled(time.time(), action.backend, statuses, asked)

    def _retire(self, ended: Sequence[m.EndedJob]) -> None:
        record_jobs(self._workspace, ended)
        for era in {item.job.era for item in ended}:
            write_costs(self._workspace, self._state.costs, era)
        for name in {item.job.backend for item in ended}:
            self._backend(name).release([item.job for item in ended if item.job.backend == name])


def _restoring(spec: UnitSpec, backup: Backup) -> UnitSpec:
    action, item, inputs = backup
    return replace(spec, action=action, item=item, inputs=inputs, snapshot=None, files={})


def spec_of(unit: Unit, listings: ListingCache, reads: ReadLog | None = None) -> UnitSpec:
    """Returns `unit` as a worker runs it. Without `reads`, its code is not observed."""
    recipe = unit.recipe
    assert recipe is not None
    return UnitSpec(
        id=unit.id,
        fingerprint=unit.fingerprint,
        parts=unit.parts,
        action=recipe.action,
        settings=recipe.settings,
        item=unit.item.make(unit) if isinstance(unit.item, Deferred) else unit.item,
        in_place=recipe.in_place,
        receipt_base=unit.receipt_base,
        outputs=unit.outputs,
        inputs=tuple(
            InputRef(need.id, listings.receipts(need)[0], tuple(listings.verdict(need).outputs))
            for need in unit.needs
            if not need.is_barrier
        ),
        old_receipts=tuple(listings.receipts(unit)),
        snapshot=recipe.code.snapshot if recipe.code else None,
        files=recipe.code.files if recipe.code else {},
        reads=recipe.reads,
        expected=reads.submit_host(recipe.reads) if reads and recipe.reads else None,
    )
