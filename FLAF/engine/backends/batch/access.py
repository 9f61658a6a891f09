"""The storage that jobs will use, and the credentials that they need for it."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from FLAF.engine.backends.contract import JobRequest
from FLAF.engine.core.graph import Place
from FLAF.engine.storage.credentials import JobCredentials, job_credentials
from FLAF.engine.storage.locations import is_local


def credentials_for(requests: Sequence[JobRequest]) -> JobCredentials:
    """Raises UsageError if a server wants credentials that are missing or expire too soon."""
    roots = set(requests[0].store.roots)
    for spec in (spec for request in requests for spec in request.manifest.specs):
        inputs = (place for source in spec.inputs for place in source.outputs)
        for place in (spec.receipt_base, *spec.outputs, *inputs):
            roots.update(place.roots)
        roots.update(_urls(spec.item))
    return job_credentials(sorted(roots), max(request.job.runtime for request in requests))


def written_folders(requests: Sequence[JobRequest], logs: Place) -> set[tuple[Path, Path]]:
    """The folders on mounted disks that the jobs write in, each with its storage root."""
    places = {logs} | {
        place.folder
        for request in requests
        for spec in request.manifest.specs
        for place in (spec.receipt_base, *spec.outputs)
    }
    return {(Path(p.roots[0]), Path(p.roots[0], p.path)) for p in places if is_local(p.roots[0])}


def _urls(item: object) -> Iterator[str]:
    """The addresses of external inputs, which each step keeps in a record of its own."""
    if isinstance(item, str):
        if item.startswith(("root://", "roots://", "davs://", "https://")):
            yield item
    elif isinstance(item, Mapping):
        yield from _urls(list(item.values()))
    elif isinstance(item, list | tuple):
        for part in item:
            yield from _urls(part)
    elif dataclasses.is_dataclass(item):
        yield from _urls([getattr(item, field.name) for field in dataclasses.fields(item)])
