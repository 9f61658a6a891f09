"""davs:// and https://. A plain web server can be read from, but not listed or written to."""

import io
import posixpath
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import BinaryIO
from urllib.parse import unquote
from xml.etree import ElementTree

import httpx

from FLAF.engine.storage.remote.http import Http
from FLAF.engine.storage.remote.http_reader import WANT_DIGEST, HttpFile, RedirectedFile, adler32_in
from FLAF.engine.storage.remote.server import CATCH_UP_SECONDS, FileAbsent, Stat, wrong_checksum
from FLAF.errors import StorageError, StorageUnavailable, UsageError

_PROPERTIES = (
    b'<?xml version="1.0"?><propfind xmlns="DAV:">'
    b"<prop><getcontentlength/><resourcetype/><getlastmodified/><getetag/></prop></propfind>"
)
#: The HTTP statuses with which a server that lacks WebDAV answers a WebDAV request.
_NO_WEBDAV = (400, 403, 405, 501)
#: A listed name with such a character was not URL-escaped by its server, as with XRootD 5.
_UNESCAPED = re.compile(r'[^!-~]|["#<>]')
_MAX_COPIES = 64
_FURTHER_LISTINGS = 8


class WebDav:
    def __init__(self, address: str) -> None:
        self._http = Http(address)
        #: Whether the answers so far came from XRootD, and through a redirector.
        self._is_xrootd = self._is_redirector = False
        #: Whether two servers behind that redirector have shown the same files.
        self._has_one_disk = False

    def data_servers(self, path: str) -> list[str]:
        return []  # HTTP has no such request.

    def stat(self, path: str) -> Stat:
        if found := self._properties(path, "0", _NO_WEBDAV)[1]:
            return found[0][1]
        with self._http.request("HEAD", path, "look at") as response:
            if "Content-Length" not in response.headers:
                raise StorageError(f"{self._http.address}{path} has no size. Is it a file?")
            headers = response.headers
            modified = _seconds(headers.get("Last-Modified", ""))
            return Stat(int(headers["Content-Length"]), False, modified, headers.get("ETag", ""))

    def entries(self, folder: str, strict: bool) -> dict[str, Stat]:
        host, entries = self._list(folder)
        if self._is_redirector and not self._has_one_disk:
            if strict:
                self._require_second_listing(folder, host, entries)
            elif _files(entries):
                self._refuse_separate_disks(folder, host, _files(entries))
        return entries

    def _require_second_listing(self, folder: str, host: bytes, entries: dict[str, Stat]) -> None:
        """Raise unless another data server shows the same names, as on a shared file system."""
        for attempt in range(_FURTHER_LISTINGS):
            # The redirector may name the first server that has the folder before others answer.
            time.sleep(0.02 * attempt)
            other, again = self._list(folder)
            if other != host and again.keys() == entries.keys():
                self._has_one_disk = bool(_files(entries))
                return
        raise StorageError(
            f"Cannot list {self._http.address}{folder}: over WebDAV a redirector shows the files "
            "of only one of its servers, so the list may be incomplete. Use the root:// address."
        )

    def _refuse_separate_disks(self, folder: str, host: bytes, files: set[str]) -> None:
        """Raise if another data server has only other files: a redirector lists just one server."""
        for _ in range(_FURTHER_LISTINGS):
            other, entries = self._list(folder)
            if other == host or not _files(entries):
                continue
            if files.isdisjoint(entries):
                raise StorageError(
                    f"Cannot list {self._http.address}{folder}: its files are spread over several "
                    "servers, and WebDAV shows those of only one. Use the root:// address."
                )
            self._has_one_disk = files == _files(entries)
            return

    def _list(self, folder: str) -> tuple[bytes, dict[str, Stat]]:
        host, found = self._properties(folder, "1", (405, 501))
        if not found:
            raise StorageError(
                f"Cannot list {self._http.address}{folder}: the server does not speak WebDAV. "
                "Name each file."
            )
        # The folder itself is among the answers, under a path that a proxy may have changed.
        itself = min(found, key=lambda entry: len(entry[0]))
        return host, {posixpath.basename(one[0]): one[1] for one in found if one is not itself}

    def checksum(self, path: str) -> str | None:
        return adler32_in(self._digest(path))

    def file(self, path: str, adler32: str | None = None) -> HttpFile:
        if adler32:
            reply = self._digest(path)
            found = adler32_in(reply)
            if found and _is_from_xrootd(reply) and self._http.redirected_to(reply):
                return RedirectedFile(self._http, path, adler32)
            if found not in (adler32, None):
                raise wrong_checksum(self._http.address + path, found, adler32)
        return HttpFile(self._http, path, partial(self.stat, path))

    def _digest(self, path: str) -> httpx.Response:
        with self._http.request("HEAD", path, "look at", WANT_DIGEST, accept=(400, 405, 501)) as r:
            return r

    def upload(self, source: BinaryIO, size: int, path: str) -> None:
        self._make_folder(posixpath.dirname(path))
        with self._http.request("PUT", path, "write", {"Content-Length": str(size)}, source) as put:
            put.read()

    def rename(self, path: str, target: str) -> None:
        with suppress(FileAbsent):
            self._refuse_folder(target, "write")
            if self._is_redirector:
                self.remove(target)
        if self._is_xrootd and "?" in target:
            raise UsageError(f"XRootD cannot address {target}, whose name holds a '?'. Rename it.")
        # XRootD 5 does not decode the destination, and would name the file after its escapes.
        destination = self._http.destination(target, escaped=not self._is_xrootd)
        headers = {"Destination": destination, "Overwrite": "T"}
        with self._http.request("MOVE", path, "rename", headers) as response:
            response.read()

    def remove(self, path: str) -> None:
        self._refuse_folder(path, "remove")
        # A redirector passes each request on to only one of the servers that have a copy, and for
        # a moment it may still pick one that has just lost it.
        pauses = list(CATCH_UP_SECONDS)
        for _ in range(_MAX_COPIES if self._is_redirector else 1):
            with self._http.request("DELETE", path, "remove", accept=(404, 410)) as response:
                response.read()
            if not response.is_success:
                if not (pauses and self._is_redirector and self._http.redirected_to(response)):
                    return
                time.sleep(pauses.pop(0))

    def _refuse_folder(self, path: str, verb: str) -> None:
        # WebDAV would delete the folder with all that is in it.
        if self.stat(path).is_folder:
            raise StorageError(f"Cannot {verb} {self._http.address}{path}: it is a folder.")

    def _make_folder(self, folder: str) -> None:
        try:
            self.stat(folder)
        except FileAbsent:
            if folder == "/":
                raise
            self._make_folder(posixpath.dirname(folder))
            # 405: another job has just made it.
            with self._http.request("MKCOL", folder, "create", accept=(405,)) as response:
                response.read()

    def _properties(
        self, path: str, depth: str, accept: Sequence[int]
    ) -> tuple[bytes, list[tuple[str, Stat]]]:
        """Return the host redirected to, and each entry's path and `Stat` (none without WebDAV)."""
        verb = "look at" if depth == "0" else "list"
        headers = {"Depth": depth, "Content-Type": "application/xml"}
        body = io.BytesIO(_PROPERTIES)
        with self._http.request("PROPFIND", path, verb, headers, body, accept) as response:
            text = response.read()
        self._is_xrootd = _is_from_xrootd(response)
        host = self._http.redirected_to(response)
        self._is_redirector |= self._is_xrootd and bool(host)
        if response.status_code != 207:
            return host, []
        try:
            return host, list(map(_entry, ElementTree.fromstring(text).iter("{DAV:}response")))
        except (ElementTree.ParseError, ValueError):
            raise StorageUnavailable(
                f"Cannot {verb} {self._http.address}{path}: the server's answer is incomplete."
            ) from None


def _is_from_xrootd(response: httpx.Response) -> bool:
    return bool(response.headers.get("Server", "").lower().startswith("xrootd"))


def _files(entries: dict[str, Stat]) -> set[str]:
    """Return the names of the visible files. Hidden ones, uploads and receipts, come and go."""
    return {name for name, stat in entries.items() if not stat.is_folder and name[:1] != "."}


def _entry(response: ElementTree.Element) -> tuple[str, Stat]:
    path = re.sub(r"^\w+://[^/]*", "", response.findtext("{DAV:}href", "").strip()).rstrip("/")
    if not _UNESCAPED.search(path):
        path = unquote(path)
    if response.find(".//{DAV:}resourcetype/{DAV:}collection") is not None:
        return path, Stat(0, True)
    sizes = [size.text for size in response.iter("{DAV:}getcontentlength") if size.text]
    modified = _seconds(response.findtext(".//{DAV:}getlastmodified", ""))
    tag = response.findtext(".//{DAV:}getetag", "")
    return path, Stat(int("".join(sizes[:1])), False, modified, tag)


def _seconds(date: str) -> float:
    """Return an HTTP date in seconds since 1970, or 0 if there is none."""
    parsed = parsedate_tz(date)
    return mktime_tz(parsed) if parsed else 0
