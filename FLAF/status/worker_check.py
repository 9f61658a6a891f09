"""The test job of `flaf check --send-job`, which reports what its worker can reach."""

import json
import os
import platform
import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from FLAF.engine.runner.context import Context
from FLAF.engine.storage.catalogue.opening import open_input
from FLAF.engine.storage.catalogue.records import InputFile
from FLAF.engine.storage.contract import closing_source
from FLAF.engine.storage.credentials import find_proxy, proxy_expiry
from FLAF.engine.storage.locations import open_storage
from FLAF.engine.storage.renewal import find_ticket
from FLAF.errors import FlafError, StorageError


class SiteFinding(NamedTuple):
    ok: bool
    text: str


def run_checks(*checks: Callable[[], str]) -> Iterator[SiteFinding]:
    """Yield what each check says, or its error. A check that says nothing is left out."""
    for check in checks:
        try:
            if text := check():
                yield SiteFinding(True, text)
        except FlafError as error:
            yield SiteFinding(False, str(error))


def try_writing(root: str) -> str:
    """Write, list, read and remove a small file under a storage root. Raises StorageError."""
    storage, name = open_storage((root,)), f".flaf-check-{uuid.uuid4().hex}"
    storage.write(name, name.encode())
    try:
        if name not in storage.listing("").sizes or storage.read(name) != name.encode():
            raise StorageError(f"{root} does not show a file that was just written to it.")
    finally:
        storage.remove(name)
    return f"{root} can be written, listed and read."


def report(context: Context, settings: None) -> None:
    """Run the checks on the worker, and write their findings as a JSON list of [ok, text]."""
    stores, files = context.item
    writes = (partial(try_writing, root) for root in stores)
    reads = (partial(_try_reading, file) for file in files)
    findings = list(run_checks(_machine, _credentials, *writes, *reads))
    context.output().write_text(json.dumps(findings))


def _machine() -> str:
    mounted = [path for path in ("/afs", "/eos", "/cvmfs") if os.path.isdir(path)]
    return (
        f"{platform.node()} runs {platform.platform()} and Python {platform.python_version()}. "
        f"Of /afs, /eos and /cvmfs it has {', '.join(mounted) or 'none'}."
    )


def _credentials() -> str:
    proxy, ticket = find_proxy(), find_ticket()
    ends = {
        "proxy": proxy_expiry(proxy) if proxy else 0,
        "Kerberos ticket": ticket.end if ticket else 0,
    }
    hours = {name: (end - time.time()) / 3600 for name, end in ends.items()}
    held = (
        f"a {name} for {left:.1f} h" if left > 0 else f"no {name}" for name, left in hours.items()
    )
    return f"The job has {' and '.join(held)}."


def _try_reading(file: InputFile) -> str:
    with closing_source(open_input(file)) as source:
        return f"{source} can be read."
