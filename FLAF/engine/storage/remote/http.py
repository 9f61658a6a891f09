"""Sends HTTP requests with grid credentials, and turns their failures into storage errors."""

import os
import ssl
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

import httpx

from FLAF.engine.storage.credentials import find_proxy, proxy_expiry, token_for
from FLAF.engine.storage.remote.server import AccessDenied, FileAbsent, TransferDamaged, timeout
from FLAF.errors import StorageError, StorageUnavailable

_GRID_AUTHORITIES = (
    "/etc/grid-security/certificates",
    "/cvmfs/grid.cern.ch/etc/grid-security/certificates",
)
_MAX_REDIRECTS = 10

Headers = Mapping[str, Any]


class Http:
    def __init__(self, address: str) -> None:
        self.address = address
        self._origin = "http" + address[3:] if address.startswith("dav") else address

    def destination(self, path: str, *, escaped: bool) -> bytes:
        """Return a MOVE request's Destination header, with as few escapes as possible."""
        text = quote(path, "/+=,@:!$&'()*", errors="surrogateescape") if escaped else path
        return os.fsencode(self._origin + text)

    def redirected_to(self, response: httpx.Response) -> bytes:
        """Return the host and port that answered, or nothing if that was this server itself."""
        host = response.url.netloc
        return host if host != httpx.URL(self._origin).netloc else b""

    @contextmanager
    def request(
        self,
        method: str,
        path: str,
        verb: str,
        headers: Headers | None = None,
        body: BinaryIO | None = None,
        accept: Collection[int] = (),
        query: Mapping[str, str] | None = None,
    ) -> Iterator[httpx.Response]:
        """Yield the streamed response, if it is a success or has a status in `accept`."""
        failure = f"Cannot {verb} {self.address}{path}"
        try:
            url = httpx.URL(self._origin + quote(path, errors="surrogateescape"), params=query)
            with closing(self._send(method, url, headers or {}, body)) as response:
                if not response.is_success and response.status_code not in accept:
                    raise _status_error(failure, response)
                yield response
        except httpx.HTTPError as error:
            raise _transport_error(failure, error) from None

    def _send(
        self, method: str, url: httpx.URL, headers: Headers, body: BinaryIO | None
    ) -> httpx.Response:
        # httpx would follow a redirect with GET whatever the method was, and without the body.
        client, token, home = _client(), token_for(self.address), (url.scheme, url.netloc)
        for _ in range(_MAX_REDIRECTS):
            sent = {"Accept-Encoding": "identity", **headers}
            if token and (url.scheme, url.netloc) == home:
                sent["Authorization"] = f"Bearer {token}"
            if body:
                body.seek(0)
            request = client.build_request(
                method, url, headers=sent, content=body, timeout=timeout()
            )
            response = client.send(request, stream=True)
            if not response.has_redirect_location:
                break
            response.close()
            url = url.join(response.headers["Location"])
        return response


def _client() -> httpx.Client:
    named = os.environ.get("X509_CERT_DIR")
    folders = tuple(filter(os.path.isdir, [named] if named else _GRID_AUTHORITIES))
    proxy = find_proxy()
    return _client_with(folders, proxy, proxy.stat().st_mtime_ns if proxy else 0, os.getpid())


@lru_cache(maxsize=4)
def _client_with(
    authorities: tuple[str, ...], proxy: Path | None, renewed: int, process: int
) -> httpx.Client:
    """Return a cached client. A renewed proxy gets a new one, and so does a forked child."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    for folder in authorities:
        context.load_verify_locations(capath=folder)
    # A server that needs no proxy would still turn away an expired one.
    if proxy and proxy_expiry(proxy) > time.time():
        try:
            context.load_cert_chain(proxy, password="")
        except OSError:
            raise AccessDenied(f"{proxy} is not a proxy. Run `voms-proxy-init`.") from None
    return httpx.Client(verify=context)


def _status_error(failure: str, response: httpx.Response) -> StorageError:
    status = response.status_code
    # The body is left out: a server may repeat the request's token in it.
    message = f"{failure}: HTTP {status} {httpx.codes.get_reason_phrase(status)}."
    if status in (404, 410):
        return FileAbsent(message)
    if status in (401, 403):
        return AccessDenied(f"{message} Check your proxy, or your token and FLAF_TOKEN_HOSTS.")
    if status == 507:
        return StorageError(f"{message} The disk or the quota is full.")
    temporary = status >= 500 or status < 400 or status in (408, 423, 429)
    return (StorageUnavailable if temporary else StorageError)(message)


def _transport_error(failure: str, error: httpx.HTTPError) -> StorageError:
    text = str(error) or type(error).__name__
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return AccessDenied(
            f"{failure}: the server's certificate is not trusted ({text}). Set X509_CERT_DIR to "
            "the folder of the grid's certificate authorities."
        )
    if "ALERT_CERTIFICATE" in text or "ALERT_UNKNOWN_CA" in text:
        return AccessDenied(f"{failure}: the server wants a valid proxy ({text}).")
    if "without sending complete message body" in text:
        return TransferDamaged(f"{failure}: the download is truncated ({text}).")
    return StorageUnavailable(f"{failure}: the server did not answer ({text}).")
