"""One record for each back end. A back end's module is imported only when it is used."""

from typing import NamedTuple


class BackendType(NamedTuple):
    """How to make a back end. Its name is the value of --workflow, and its config section."""

    #: The class or function that makes it, as "module:name". See `open_backend` for its arguments.
    factory: str
    #: "module:Class" of the dataclass that its section is read as.
    site: str = ""
    #: Whether its jobs outlive the driver, so that `flaf status` and `flaf cancel` ask its queue.
    batch: bool = False
    #: Whether its jobs get all that they need from storage: the bundles, and their manifest.
    remote: bool = False
    #: Whether its jobs run beside the driver, at most --workers at once.
    local: bool = False


_HOME = "FLAF.engine.backends"

BACKENDS = {
    "local": BackendType(f"{_HOME}.pool:open_local", local=True),
    "htcondor": BackendType(
        f"{_HOME}.htcondor.backend:HTCondorBackend", f"{_HOME}.htcondor.site:CondorSite", batch=True
    ),
    "slurm": BackendType(
        f"{_HOME}.slurm.backend:SlurmBackend", f"{_HOME}.slurm.site:SlurmSite", batch=True
    ),
    "crab": BackendType(
        f"{_HOME}.crab.backend:CrabBackend", f"{_HOME}.crab.site:CrabSite", batch=True, remote=True
    ),
    "dask": BackendType(f"{_HOME}.dask.backend:open_dask", f"{_HOME}.dask.clusters:DaskSite"),
}

BATCH_BACKENDS = tuple(name for name, backend in BACKENDS.items() if backend.batch)
#: The schema of each back end's section.
SITES = {name: backend.site for name, backend in BACKENDS.items() if backend.site}
