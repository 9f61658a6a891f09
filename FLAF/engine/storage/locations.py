"""Turns storage settings into absolute paths or URLs (roots), and reads and writes files there."""

import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import BinaryIO, TypeVar
from urllib.parse import unquote

from FLAF.engine.core.graph import Place
from FLAF.engine.storage.contract import Listing, Storage, split_url
from FLAF.engine.storage.local import LocalStorage
from FLAF.engine.storage.mirrors import Mirrors
from FLAF.engine.storage.remote import rucio
from FLAF.engine.storage.remote.storage import RemoteStorage
from FLAF.errors import ConfigError, suggest

_SCHEMES = ("root", "roots", "davs", "dav", "https", "http", "file")
_URL = re.compile(r"([A-Za-z][\w+.-]*):/(/?)([^/]*)(.*)", re.DOTALL)
_HOST = re.compile(r"([\w.-]+@)?([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?")
_SITE = re.compile(r"(T\d_\w+):(/.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})")

T = TypeVar("T")

_PARALLEL_REQUESTS = 16


def is_local(root: str) -> bool:
    return root.startswith("/")


def join(root: str, path: str) -> str:
    return f"{root.removesuffix('/')}/{path.lstrip('/')}"


def expand(text: str) -> str:
    """Fill in `~` and environment variables. One that is not set is an error."""

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if not os.environ.get(name):
            raise ConfigError(f"{text} uses the environment variable {name}, which is not set.")
        return os.environ[name]

    if "://" in text and re.search(r"\?.*=|://[^/]*:[^/]*@", text):
        # It would be copied to job files and logs, so the message leaves it out too.
        raise ConfigError(
            f"A {text.partition(':')[0]}:// address holds a password or a query (?name=value). "
            "Remove it, and use a proxy or a bearer token."
        )
    return os.path.expanduser(_VARIABLE.sub(value, text) if "$" in text else text)


def resolve_roots(
    roots: Sequence[str], analysis: Path, *, refresh: bool = False, save: bool = True
) -> tuple[str, ...]:
    """Return the absolute path or URL of each storage address in the configuration.

    Rucio resolves `SITE:/path`. With `save` its answer is cached, and with `refresh` asked anew.
    """
    return tuple(_resolve(expand(root), analysis, refresh, save) for root in roots)


def place_of(address: str) -> Place:
    """Return an absolute path or URL as a `Place` whose root is `/` on its machine."""
    if is_local(address):
        return Place(("/",), address.lstrip("/"))
    server, path = split_url(address)
    return Place((_url(server, "/"),), path.lstrip("/"))


@cache
def open_storage(roots: tuple[str, ...]) -> Storage:
    """Return the storage of some resolved roots, which are mirrors tried in order."""
    if len(roots) > 1:
        return Mirrors({root: open_storage((root,)) for root in roots})
    return LocalStorage(roots[0]) if is_local(roots[0]) else RemoteStorage(roots[0])


def size_of(place: Place) -> int | None:
    return open_storage(place.roots).size(place.path)


def list_folder(place: Place) -> Listing:
    return open_storage(place.roots).listing(place.path)


def read_file(place: Place) -> bytes:
    return open_storage(place.roots).read(place.path)


def open_file(place: Place, adler32: str | None = None) -> Path | BinaryIO:
    return open_storage(place.roots).open(place.path, adler32)


def write_file(place: Place, data: bytes) -> None:
    open_storage(place.roots).write(place.path, data)


def remove_file(place: Place) -> None:
    open_storage(place.roots).remove(place.path)


def _resolve(root: str, analysis: Path, refresh: bool, save: bool) -> str:
    if site := _SITE.fullmatch(root):
        site_cache = analysis / "data" / ".sites.json"
        root = rucio.site_url(site[1], site[2], site_cache, refresh=refresh, save=save)
    url = _URL.fullmatch(root)
    if url is None:
        return str(analysis / root)
    scheme, slash, host, path = url[1].lower(), url[2], url[3], url[4]
    if scheme == "file":
        return str(Path("/", host, unquote(path).lstrip("/")))
    if scheme not in _SCHEMES:
        raise ConfigError(
            f"{root} is not a path, a SITE:/store/... such as T2_CH_CERN:/store/user/me, or a "
            f"root://, davs:// or https:// address.{suggest(scheme, _SCHEMES)}"
        )
    if not slash or not _HOST.fullmatch(host):
        raise ConfigError(f"{root} names no server. Write {scheme}://host:port/path.")
    return _url(f"{scheme}://{host}", path if scheme.startswith("root") else unquote(path))


def _url(server: str, path: str) -> str:
    return f"{server}{'//' if server.startswith('root') else '/'}{path.strip('/')}"


def ask_each(ask: Callable[[Place], T], places: Sequence[Place]) -> list[T]:
    """Return `ask(place)` for each place, in parallel on servers. An error cancels the rest."""
    roots = {root for place in places for root in place.roots}
    if len(places) < 2 or all(map(is_local, roots)):
        return [ask(place) for place in places]
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        return list(pool.map(ask, places))
