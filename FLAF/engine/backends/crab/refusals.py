"""Checks that jobs can run on the grid, made before they are submitted."""

import os
from collections.abc import Sequence
from dataclasses import replace

from FLAF.engine.backends.batch.backend import texts_in
from FLAF.engine.backends.contract import JobRequest
from FLAF.engine.backends.crab.site import CrabSite
from FLAF.engine.backends.crab.task import CORES, MAX_RUNTIME, max_memory_mb
from FLAF.engine.bundles.environment import Environment
from FLAF.engine.core.graph import Place
from FLAF.engine.core.policy import HOUR, StepPolicy
from FLAF.engine.records.manifest import SubmitHost
from FLAF.engine.storage.locations import is_local
from FLAF.engine.usercode import variables
from FLAF.errors import ConfigError, UsageError

#: Encrypts the environment variables of CRAB jobs. Anyone can decrypt them, so none may be secret.
PUBLIC_KEY = "public"


def check_limits(site: CrabSite, policy: StepPolicy, n_cpus: int) -> None:
    """Raises if the user asks for more than the CRAB server gives a job."""
    if n_cpus > CORES[-1]:
        raise UsageError(f"--n-cpus {n_cpus}: a CRAB job has at most {CORES[-1]} cores.")
    asked = {
        "crab.memory_mb": site.memory_mb,
        "anaTuple_scheduling.request_memory_mb": policy.memory_mb or 0,
    }
    for key, memory_mb in asked.items():
        if memory_mb > max_memory_mb(n_cpus):
            raise ConfigError(
                f"global.yaml: {key} is {memory_mb}, and with --n-cpus {n_cpus} CRAB allows "
                f"{max_memory_mb(n_cpus)} MB. Lower it, or raise --n-cpus: each core adds 2500 MB."
            )
    if (policy.max_runtime or 0) > MAX_RUNTIME:
        raise UsageError(f"--max-runtime: a CRAB job may run for {MAX_RUNTIME // HOUR:g} hours.")


def check_interpreter(site: CrabSite) -> None:
    """Raises if bundles would leave out an interpreter that grid workers may lack."""
    environment = Environment.in_use()
    if environment.base.is_relative_to("/usr") and not site.allow_system_python:
        raise UsageError(
            f"The environment uses this host's {environment.interpreter}, which bundles leave out "
            "and grid workers may lack. Make it again with FLAF_PYTHON set to an interpreter on "
            "/cvmfs or from conda. If the workers do have it, set crab.allow_system_python."
        )


def require_remote(place: Place) -> None:
    if any(map(is_local, place.roots)):
        raise ConfigError(
            f"CRAB jobs cannot reach {place}, which is on this host's disks. In global.yaml, set "
            "fs_default and any other fs_* to remote storage, such as root://eosuser.cern.ch//eos/"
            "user/..., or run this step with another --workflow."
        )


def require_remote_files(requests: Sequence[JobRequest]) -> None:
    """Raises if a job needs this host's disks, except for the files in `data` that it is sent."""
    for request in requests:
        for spec in request.manifest.specs:
            inputs = (place for source in spec.inputs for place in source.outputs)
            sent = (request.manifest.data,)
            for place in (*spec.outputs, *(place for place in inputs if place.roots != sent)):
                require_remote(place)
            for text in texts_in(spec.item):
                is_file = text.startswith("/") and text.endswith(".root") and os.path.isfile(text)
                if is_file and not text.startswith("/cvmfs/"):
                    raise ConfigError(
                        f"CRAB jobs cannot reach {text}, the input of {spec.id}. Give the dataset "
                        "by its DAS name or by root:// addresses, or use another --workflow."
                    )


def with_public_variables(requests: Sequence[JobRequest], site: CrabSite) -> list[JobRequest]:
    """Re-encrypts the jobs' environment variables with PUBLIC_KEY. Raises if one may be a secret.

    Other CMS members can read a task's sandbox and arguments, and often the storage too. So the
    driver's own key, which also guards the jobs of other back ends, never goes to CRAB.
    """
    public: dict[SubmitHost | None, SubmitHost] = {}
    for spec in (spec for request in requests for spec in request.manifest.specs):
        if spec.expected and spec.expected.values and spec.expected not in public:
            values = variables.decrypt(spec.expected.values)
            if private := values.keys() - {*site.public_variables, variables.CORRECTIONS_PATH}:
                raise ConfigError(
                    f"The code of {spec.id.step} reads the environment variables "
                    f"{', '.join(sorted(private))}, and CRAB has no private way to send their "
                    "values. If they are no secrets, list them under crab.public_variables in "
                    "global.yaml. Otherwise run this step with --workflow htcondor."
                )
            encrypted = variables.encrypt_with(values, PUBLIC_KEY)
            public[spec.expected] = replace(spec.expected, values=encrypted)

    def converted(request: JobRequest) -> JobRequest:
        specs = (
            replace(spec, expected=public.get(spec.expected, spec.expected))
            for spec in request.manifest.specs
        )
        return replace(request, manifest=replace(request.manifest, specs=tuple(specs)))

    return list(map(converted, requests))
