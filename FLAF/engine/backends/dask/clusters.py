"""The `dask:` section of global.yaml, and starting or reaching the cluster that it names."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from FLAF.engine.storage.contract import needing_extra
from FLAF.errors import ConfigError, suggest
from FLAF.text import one_line

_PACKAGES = "distributed dask-jobqueue cryptography"
_CLASSES = {"htcondor": "HTCondorCluster", "moab": "MoabCluster"}
#: Dask always opens an HTTP port. Ours is on loopback, and serves nothing.
_NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
_OWN_CLUSTER = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Jobs run in other processes, where the profiler sees nothing.
    "distributed.worker.profile.enabled": False,
}


@dataclass(frozen=True)
class NamedCluster:
    """Workers that dask-jobqueue keeps on a batch system for as long as the driver runs."""

    type: Literal["htcondor", "lsf", "moab", "oar", "pbs", "sge", "slurm"]
    #: By default, as many as --workers.
    workers: int | None = None
    #: The keyword arguments of dask-jobqueue's cluster class.
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise ValueError("workers must be at least 1.")


@dataclass(frozen=True)
class DaskSite:
    """With neither `scheduler` nor `cluster`, jobs run on a cluster on this machine."""

    #: The address of a running scheduler.
    scheduler: str | None = None
    #: The name of the entry in `clusters` to start.
    cluster: str | None = None
    clusters: dict[str, NamedCluster] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.scheduler and self.cluster:
            raise ValueError("give either scheduler or cluster, not both.")
        if self.cluster and self.cluster not in self.clusters:
            raise ValueError(
                f"cluster: {self.cluster!r} is not described under dask.clusters."
                + suggest(self.cluster, self.clusters)
            )


@contextmanager
def open_client(site: DaskSite, workers: int) -> Iterator[Any]:
    """Return a client. A cluster that was started for it ends with it, and others keep running."""
    with needing_extra("dask", _PACKAGES, "--workflow dask"):
        import cryptography  # noqa: F401
        import dask
        import distributed

    with ExitStack() as stack:
        if site.scheduler:
            target = site.scheduler
        elif site.cluster:
            named = site.clusters[site.cluster]
            target = stack.enter_context(_batch_cluster(site.cluster, named, workers))
        else:
            with dask.config.set(_OWN_CLUSTER):
                target = stack.enter_context(_local_cluster(workers))
        try:
            client = distributed.Client(target, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise ConfigError(
                f"global.yaml: dask.scheduler: cannot reach {target}: {error}. Start the "
                "scheduler, or remove the key to run on this machine."
            ) from None
        stack.callback(client.close)
        yield client


def _local_cluster(workers: int) -> Any:
    from distributed import LocalCluster

    return LocalCluster(
        # Every job gets a process anyway, so the Dask worker that watches them needs none.
        processes=False,
        n_workers=1,
        threads_per_worker=workers,
        memory_limit=0,
        # Whoever can talk to a scheduler can run code, and a login node has other users.
        security=True,
        host="127.0.0.1",
        protocol="tls",
        scheduler_kwargs=_NO_DASHBOARD,
        silence_logs=logging.CRITICAL,
    )


@contextmanager
def _batch_cluster(name: str, named: NamedCluster, workers: int) -> Iterator[Any]:
    with needing_extra("dask", _PACKAGES, f"The Dask cluster {name}"):
        import dask_jobqueue

    kind = getattr(dask_jobqueue, _CLASSES.get(named.type, f"{named.type.upper()}Cluster"))
    # Not in the analysis: the keys are secret, and dask-jobqueue quotes no path in its script.
    private = Path.home() / ".flaf"
    options = {
        "security": True,
        "shared_temp_directory": str(private),
        "log_directory": str(private / "dask-logs"),
        "silence_logs": logging.CRITICAL,
        **named.options,
        "scheduler_options": _NO_DASHBOARD | named.options.get("scheduler_options", {}),
    }
    count = named.workers or workers
    with ExitStack() as stack:
        try:
            private.mkdir(mode=0o700, exist_ok=True)
            cluster = kind(**options)
            stack.callback(_close, cluster)
            cluster.sync(_submit_workers, cluster, count)
        except (ValueError, TypeError, RuntimeError, OSError) as error:
            reason = one_line(error)
            raise ConfigError(f"global.yaml: dask.clusters.{name} cannot start: {reason}") from None
        # Replaces workers that die or reach their time limit.
        cluster.adapt(minimum=count, maximum=count)
        yield cluster


async def _submit_workers(cluster: Any, count: int) -> None:
    """Submits the workers, and raises if they are refused. `scale` alone would only log that."""
    cluster.scale(count)
    await cluster


def _close(cluster: Any) -> None:
    # After removing the workers, Dask asserts that each is closed. dask-jobqueue's never say so.
    cluster.shutdown_on_close = False  # or it would wait for that again when Python exits
    with suppress(AssertionError):
        cluster.close()
