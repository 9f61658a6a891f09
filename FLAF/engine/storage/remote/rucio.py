"""Asks Rucio for the files of a dataset, and for the address of a site."""

import json
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from FLAF.engine.storage.contract import needing_extra
from FLAF.engine.storage.local import write_atomically
from FLAF.engine.storage.remote.server import AccessDenied, retried, timeout
from FLAF.errors import ConfigError, FormatError, InputError, StorageUnavailable, check_version
from FLAF.text import one_line

T = TypeVar("T")

_SCOPE = "cms"
_SITES_VERSION = 1
#: Datasets are listed in threads, and each may add a site to the same file.
_SITES_LOCK = threading.Lock()
# In the order of preference: XRootD reads many baskets in one request.
_SCHEMES = ["root", "davs", "https"]


def dataset_files(das_name: str) -> tuple[list[dict[str, Any]], dict[str, tuple[str, ...]]]:
    """Return Rucio's record of each file of a dataset or block, and their disk replicas by name."""

    def ask(client: Any) -> tuple[list[Any], dict[str, tuple[str, ...]]]:
        return list(client.list_files(_SCOPE, das_name)), _disk_replicas(client, das_name)

    files, replicas = _ask(ask, f"the dataset {das_name}")
    if not files:
        raise InputError(f"Rucio lists no files in {das_name}.")
    if unchecked := [file["name"] for file in files if not file.get("adler32")]:
        raise InputError(f"Rucio has no checksum for {unchecked[0]} of {das_name}.")
    return files, replicas


def file_replicas(name: str) -> tuple[str, ...]:
    """Return the present disk replicas of one file, by its logical name."""
    return _ask(lambda client: _disk_replicas(client, name), f"the file {name}").get(name, ())


def site_url(site: str, path: str, cache: Path, *, refresh: bool, save: bool) -> str:
    """Return the URL of a logical path at a site. Answers are kept in the file `cache`."""
    # Sites map /store/user, /store/mc and so on separately; below that the path is kept.
    parts = [f"/{part}" for part in path.split("/") if part]
    top, rest = "".join(parts[:3]), "".join(parts[3:])
    key = f"{site}:{top}"
    with _SITES_LOCK:
        known = _load_sites(cache)
        if refresh or key not in known:
            url = _ask(lambda client: _site_folder(client, site, top), f"the site {site}")
            if save and known.get(key) != url:
                stored = {"version": _SITES_VERSION, "sites": known | {key: url}}
                write_atomically(cache, json.dumps(stored, indent=1).encode())
            known[key] = url
    return known[key] + rest


def _site_folder(client: Any, site: str, folder: str) -> str:
    writable = {
        protocol["scheme"]: protocol["domains"]["wan"].get("write")
        for protocol in client.get_protocols(site)
        if protocol["scheme"] in _SCHEMES
    }
    if not writable:
        raise ConfigError(f"The site {site} offers none of {', '.join(_SCHEMES)}.")
    scheme = min(writable, key=lambda s: (not writable[s], writable[s] or 0, _SCHEMES.index(s)))
    operation = "write" if writable[scheme] else "read"
    # A site's rules map files, so ask for one inside the folder.
    answer = client.lfns2pfns(site, [f"{_SCOPE}:{folder}/x"], operation=operation, scheme=scheme)
    return str(next(iter(answer.values()))).removesuffix("/x")


def _load_sites(cache: Path) -> dict[str, str]:
    try:
        stored = json.loads(cache.read_bytes())
        check_version(stored["version"], _SITES_VERSION, cache)
        return dict(stored["sites"])
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError):
        raise FormatError(f"{cache} is damaged. Delete it, and Rucio is asked again.") from None


def _disk_replicas(client: Any, name: str) -> dict[str, tuple[str, ...]]:
    did = {"scope": _SCOPE, "name": name}
    replicas = client.list_replicas([did], schemes=_SCHEMES, ignore_availability=False)
    return {replica["name"]: _on_disk(replica) for replica in replicas}


def _on_disk(replica: dict[str, Any]) -> tuple[str, ...]:
    """Return the URLs of a file's available copies on disk, the preferred ones first."""
    states = replica.get("states", {})
    ranked = [
        (_SCHEMES.index(url.partition(":")[0]), about.get("priority", 0), url)
        for url, about in replica["pfns"].items()
        if about["type"] == "DISK" and states.get(about["rse"], "AVAILABLE") == "AVAILABLE"
    ]
    return tuple(url for _, _, url in sorted(ranked))


def _ask(question: Callable[[Any], T], subject: str) -> T:
    with needing_extra("rucio", "rucio-clients", f"Looking up {subject}"):
        from rucio.client import Client
        from rucio.common import exception

    def connect() -> Any:
        try:
            return Client(timeout=timeout())
        except KeyError:  # How the client says that it found no proxy
            raise AccessDenied(
                f"Looking up {subject} in Rucio needs a proxy. Run `voms-proxy-init -voms cms`."
            ) from None

    def attempt() -> T:
        try:
            return question(connect())
        except (exception.DataIdentifierNotFound, exception.RSENotFound):
            raise ConfigError(f"Rucio does not know {subject}. Check the spelling.") from None
        except (
            exception.ConfigNotFound,
            exception.ConfigLoadingError,
            exception.MissingClientParameter,
        ) as error:
            raise ConfigError(
                f"Looking up {subject} needs Rucio, which is not set up: {_one_line(error)} Set "
                "RUCIO_CONFIG to your experiment's rucio.cfg, and RUCIO_ACCOUNT."
            ) from None
        except (exception.CannotAuthenticate, exception.AccessDenied) as error:
            raise AccessDenied(
                f"Rucio refused to look up {subject}: {_one_line(error)} Check RUCIO_ACCOUNT "
                f"(now {os.environ.get('RUCIO_ACCOUNT', 'not set')}) and your proxy."
            ) from None
        except (exception.RucioException, OSError, ValueError) as error:
            raise StorageUnavailable(
                f"Rucio did not answer about {subject}: {_one_line(error)}"
            ) from None

    return retried(attempt)


def _one_line(error: Exception) -> str:
    return one_line(error).removesuffix(".")[:300] + "."
