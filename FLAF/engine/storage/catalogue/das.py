"""Looks up a DAS name: DBS says which files are valid, and Rucio where their copies are."""

import json
import os
import re
from contextlib import suppress
from typing import Any, NamedTuple

from FLAF.engine.storage.catalogue.identity import by_checksum, by_name
from FLAF.engine.storage.catalogue.records import ListedFile
from FLAF.engine.storage.contract import needing_extra, split_url
from FLAF.engine.storage.remote import rucio
from FLAF.engine.storage.remote.server import retried
from FLAF.errors import ConfigError, FlafError, InputError, StorageError, StorageUnavailable

DBS, REDIRECTOR = "FLAF_DBS_URL", "FLAF_REDIRECTOR"
_DEFAULTS = {DBS: "https://cmsweb.cern.ch/dbs/prod", REDIRECTOR: "root://cms-xrd-global.cern.ch"}
#: A real checksum. Files that users have published may have a placeholder.
_ADLER32 = re.compile(r"(?!deadbeef)[\da-f]{1,8}", re.I)


class DasAnswer(NamedTuple):
    files: list[ListedFile]
    #: The files that are left out because DBS does not list them as valid; None without DBS.
    invalid: list[str] | None


def look_up(das_name: str) -> DasAnswer:
    """Return the valid files of a dataset or block. One without a copy on disk has no replicas."""
    missing = None
    try:
        stored = _rucio_files(das_name)
    except ConfigError as error:
        if not _is_user(das_name):
            raise
        stored, missing = {}, error  # Rucio lacks most datasets that users have published.
    listed = _dbs_files(das_name)
    if not listed:
        if missing:
            raise ConfigError(f"{missing} DBS has no files of it either.")
        return DasAnswer(list(stored.values()), None if listed is None else [])
    # A file that was published without counting its events has 0, which says nothing of its cost.
    files = []
    for name, record in listed.items():
        if not record["is_file_valid"]:
            continue
        if name in stored:
            files.append(stored[name]._replace(events=record["event_count"] or None))
        else:
            files.append(_from_dbs(record, _through_redirector(name) if missing else ()))
    if not files:
        raise InputError(f"DBS marks all files of {das_name} as invalid. Use its successor.")
    invalid = (listed.keys() | stored.keys()) - {file.name for file in files}
    return DasAnswer(files, sorted(invalid))


def without_invalid(das_name: str, files: list[ListedFile]) -> DasAnswer:
    """Ask DBS now, and drop the invalid files from a list that was saved without that check."""
    listed = _dbs_files(das_name)
    if not listed:
        return DasAnswer(files, None if listed is None else [])
    valid = {name for name, record in listed.items() if record["is_file_valid"]}
    invalid = sorted(file.name for file in files if file.name not in valid)
    return DasAnswer([file for file in files if file.name in valid], invalid)


def other_replicas(name: str) -> list[str]:
    """Return where to look for a file that has moved: Rucio's replicas, then the redirector."""
    replicas: tuple[str, ...] = ()
    with suppress(FlafError):  # Rucio is not set up on every worker.
        replicas = rucio.file_replicas(name)
    return [*replicas, *_through_redirector(name)]


def _through_redirector(name: str) -> tuple[str, ...]:
    """Return the URL of a logical file name at the global redirector, unless that is turned off."""
    address = _address(REDIRECTOR)
    if address is None:
        return ()
    return (f"{address}{'/' * address.startswith('root')}{name}",)


def _address(variable: str) -> str | None:
    text = os.environ.get(variable, "").strip() or _DEFAULTS[variable]
    if text.lower() == "none":
        return None
    if not re.match(r"(roots?|davs?|https?)://[^/]", text):
        raise ConfigError(
            f"{variable} is {text!r}. Set it to a URL such as {_DEFAULTS[variable]}, or to `none`."
        )
    return text.rstrip("/")


def _is_user(das_name: str) -> bool:
    return das_name.partition("#")[0].endswith("/USER")


def _rucio_files(das_name: str) -> dict[str, ListedFile]:
    records, replicas = rucio.dataset_files(das_name)
    files = {}
    for record in records:
        name, size = record["name"], record["bytes"]
        identity = by_checksum(size, record["adler32"])
        files[name] = ListedFile(name, replicas.get(name, ()), size, record.get("events"), identity)
    return files


def _from_dbs(record: dict[str, Any], replicas: tuple[str, ...]) -> ListedFile:
    name, size, adler32 = record["logical_file_name"], record["file_size"], record["adler32"] or ""
    identity = by_checksum(size, adler32) if _ADLER32.fullmatch(adler32) else by_name(size, name)
    return ListedFile(name, replicas, size, record["event_count"] or None, identity)


def _dbs_files(das_name: str) -> dict[str, dict[str, Any]] | None:
    """Return DBS's record of each file by name, invalid ones too, or None if DBS is turned off."""
    base = _address(DBS)
    if base is None:
        return None
    with needing_extra("rucio", "httpx cryptography", f"Looking up {das_name} in DBS"):
        from FLAF.engine.storage.remote.http import Http
    server, folder = split_url(base)
    query = {"block_name" if "#" in das_name else "dataset": das_name}
    fields = ("logical_file_name", "is_file_valid", "file_size", "event_count")

    def get(instance: str, api: str, **more: str) -> bytes:
        path = f"{folder.rstrip('/')}/{instance}/DBSReader/{api}"
        headers = {"Accept": "application/json"}
        with Http(server).request("GET", path, "ask", headers, query=query | more) as response:
            return response.read()

    def ask(instance: str) -> dict[str, dict[str, Any]]:
        # The count comes first, since a dataset may grow in between.
        summary, listing = get(instance, "filesummaries"), get(instance, "files", detail="1")
        try:
            count = sum(row["num_file"] or 0 for row in json.loads(summary) if row)
            records = [
                {key: row[key] for key in fields} | {"adler32": row.get("adler32")}
                for row in json.loads(listing)
            ]
        except (ValueError, KeyError, TypeError):
            # DBS reports a failure in the body of an answer that began as a success.
            raise StorageUnavailable(f"The answer of {server} is not a list of files.") from None
        by_file = {record["logical_file_name"]: record for record in records}
        # A file that is missing from the list would be left out as invalid.
        if len(by_file) < count:
            raise StorageUnavailable(f"{server} listed only {len(by_file)} of its {count} files.")
        return by_file

    try:
        found = retried(lambda: ask("phys03")) if _is_user(das_name) else {}
        return found or retried(lambda: ask("global"))
    except StorageError as error:
        raise StorageUnavailable(
            f"DBS did not say which files of {das_name} are valid. {error} To go on with Rucio "
            f"alone, set {DBS}=none."
        ) from None
