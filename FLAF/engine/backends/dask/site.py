"""The `dask:` section of global.yaml: which cluster runs the jobs."""

from dataclasses import dataclass, field
from typing import Any, Literal

from FLAF.errors import suggest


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
    #: The one of `clusters` to start.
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
