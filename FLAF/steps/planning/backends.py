"""Makes a back end from its name and the configuration. Each is imported only when it is used."""

from collections.abc import Callable
from functools import partial
from typing import Any

from FLAF.engine.backends.contract import Backend
from FLAF.engine.bundles.bundle_store import Bundles
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.runner.worker import run_logged
from FLAF.steps.planning.bundles import bundles_for_jobs
from FLAF.steps.planning.plan import Plan


def make_backend(
    plan: Plan,
    name: str,
    wake: Callable[[], None],
    *,
    in_process: bool,
    workers: int = 1,
    reuse: bool = True,
) -> Backend:
    """Site settings are those of the run's first era. `in_process` is for local jobs."""
    section, bundles = plan.config(plan.eras[0]).section, bundles_for_jobs(plan)
    return open_backend(
        plan.workspace,
        section,
        name,
        wake,
        in_process=in_process,
        workers=workers,
        reuse=reuse,
        bundles=bundles,
    )


def open_backend(
    workspace: Workspace,
    section: Callable[[str, type[Any]], Any],
    name: str,
    wake: Callable[[], None],
    *,
    in_process: bool,
    workers: int,
    bundles: Bundles | None = None,
    reuse: bool = True,
) -> Backend:
    """`section` reads a site's settings by their key. Without `reuse`, no process runs two jobs."""
    if name == "htcondor":
        from FLAF.engine.backends.htcondor.backend import HTCondorBackend
        from FLAF.engine.backends.htcondor.site import CondorSite

        return HTCondorBackend(workspace, section("htcondor", CondorSite), bundles)
    if name == "slurm":
        from FLAF.engine.backends.slurm.backend import SlurmBackend
        from FLAF.engine.backends.slurm.site import SlurmSite

        return SlurmBackend(workspace, section("slurm", SlurmSite), bundles)
    if name == "dask":
        from FLAF.engine.backends.dask.backend import DaskBackend
        from FLAF.engine.backends.dask.clusters import open_client
        from FLAF.engine.backends.dask.site import DaskSite

        connect = partial(open_client, section("dask", DaskSite), workers)
        return DaskBackend(workspace, run_logged, wake, connect, reuse=reuse)
    if in_process:
        from FLAF.engine.backends.sequential import SequentialBackend

        return SequentialBackend(workspace, run_logged, wake)
    from FLAF.engine.backends.pool import PoolBackend

    return PoolBackend(workspace, run_logged, wake, reuse=reuse)
