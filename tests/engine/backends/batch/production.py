"""Hand-made jobs for tests of batch back ends. Each unit runs a few lines of Python."""

import shutil
import time
import uuid
from dataclasses import replace
from pathlib import Path

import zlib_ng

from FLAF.engine.backends.contract import JobRequest
from FLAF.engine.bundles.environment import Environment
from FLAF.engine.core.graph import Place, UnitId
from FLAF.engine.core.jobs import Attempt, Job, JobState
from FLAF.engine.records.manifest import Manifest, UnitSpec
from FLAF.engine.records.workspace import Workspace
from FLAF.registry.options import JobOptions

AWKWARD = 'my "best" analysis, it\'s $(touch pwned) $$(Memory) `id` #1 ü\\'
STEP, ERA = "SomeTask", "Run3_2022"
WRITE = "context.output().write_text('made')"
_ACTION = """
import os, pathlib, sys, time
def run(context, code):
    exec(code, globals() | {"context": context})
"""


class Production:
    def __init__(self, root, store=None):
        self.workspace = Workspace(root, "v1")
        self.store = Place((str(store or root / "output"),), "v1")
        #: A test that sets this to the stage's must record its jobs, as the driver does.
        self.token_prefix = ""
        #: The jobs' action. Workers import it as they would an installed package.
        self.packages = root.parent / "site-packages"
        self.packages.mkdir(exist_ok=True)
        (self.packages / "job_action.py").write_text(_ACTION)
        snapshot = self.workspace.data / "snapshots" / "abc"
        snapshot.mkdir(parents=True)
        (snapshot / "note.txt").write_text("from the snapshot")

    def request(self, code=WRITE, *, runtime=60, memory_mb=None, inputs=(), **options):
        token = self.token_prefix + uuid.uuid4().hex[:20]
        unit = UnitId(STEP, ERA, "dataset", token)
        output = self.store.join("results", ERA, f"{token}.txt")
        spec = UnitSpec(
            id=unit,
            fingerprint="f" * 16,
            parts={},
            action="job_action:run",
            settings=code,
            item=None,
            in_place=False,
            receipt_base=output,
            outputs=(output,),
            inputs=tuple(inputs),
            old_receipts=(),
            snapshot="abc",
            files={},
        )
        data = self.workspace.data
        manifest = Manifest(str(self.workspace.root), str(data), (spec,))
        units = {unit: Attempt(spec.fingerprint)}
        job = Job(token, "batch", STEP, ERA, units, "0To1", 1, runtime, memory_mb, time.time())
        return JobRequest(job, manifest, JobOptions(**options), self.store)


def small_environment(packages):
    """An environment of this interpreter that holds one folder, with what a worker needs."""
    shutil.copytree(Path(zlib_ng.__file__).parent, packages / "zlib_ng", dirs_exist_ok=True)
    return replace(
        Environment.in_use(), prefix=packages.parent / "env", package_folders=(packages,)
    )


def submit(backend, *requests):
    """Submits as the driver does, and returns the jobs."""
    ids = backend.submit(requests)
    for request in requests:
        request.job.job_id = ids[request.job.token]
    return [request.job for request in requests]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return result


def wait_for(backend, jobs, state=JobState.ENDED):
    """The jobs' statuses, once all are in this state. None may be held or absent on the way."""

    def reached():
        statuses = backend.query(jobs)
        for status in statuses.values():
            assert status.state in (state, JobState.IDLE, JobState.RUNNING, JobState.ENDED), status
        done = all(status.state is state for status in statuses.values())
        return done and [statuses[job.token] for job in jobs]

    return wait_until(reached)
