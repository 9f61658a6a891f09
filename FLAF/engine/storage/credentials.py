"""Finds the user's X.509 proxy and bearer token, and says what a job needs of them."""

import base64
import hashlib
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from FLAF.engine.storage.contract import needing_extra, split_url
from FLAF.errors import UsageError

#: The exit code of `remote/probe.py` when a server refuses its credentials.
DENIED = 77
NEW_PROXY = "voms-proxy-init -voms cms -valid 192:00"

_ANY_AUDIENCE = {"https://wlcg.cern.ch/jwt/v1/any", "ANY"}
#: Local paths and unencrypted URLs, which take no credentials.
_PLAIN = ("/", "http://", "dav://")
_PASSED_ON = (
    "FLAF_STORAGE_TIMEOUT",
    "FLAF_STORAGE_RETRIES",
    "FLAF_STORAGE_BACKOFF",
    "FLAF_TOKEN_HOSTS",
    "FLAF_REDIRECTOR",
    "RUCIO_ACCOUNT",
    "RUCIO_CONFIG",
    "RUCIO_HOME",
)


@dataclass(frozen=True)
class JobCredentials:
    """Files to hand to a job through the batch system. Their content goes in no other file."""

    #: The job must find it through X509_USER_PROXY.
    proxy: Path | None = None
    #: The job must find it through BEARER_TOKEN_FILE.
    token_file: Path | None = None
    #: Storage settings for the job's environment. None is secret.
    environment: Mapping[str, str] = field(default_factory=dict)


def job_credentials(needed_roots: Iterable[str], runtime_seconds: float) -> JobCredentials:
    """Return the credentials that jobs need to use these storage addresses for `runtime_seconds`.

    Raises UsageError if a server needs a credential, and none lasts through the wait in the queue
    and the runtime. A server that asks for none, or is down, raises nothing.
    """
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    guarded = {split_url(root)[0]: root for root in needed_roots if not root.startswith(_PLAIN)}
    if not guarded:
        return JobCredentials(environment=environment)
    proxy, token = find_proxy(), find_token()
    proxy_left = proxy_expiry(proxy) - time.time() if proxy else 0
    token_left = _claims(token).get("exp", float("inf")) - time.time() if token else 0
    queue_hours = numeric_variable("FLAF_QUEUE_HOURS", 6)
    needed = 3600 * queue_hours + runtime_seconds
    if proxy_left < needed:
        lasting_token = token if token_left >= needed else None
        for root in guarded.values():
            if denial := _denial(root, lasting_token):
                raise UsageError(
                    f"{denial} Jobs need credentials that last {needed / 3600:.1f} h, of which "
                    f"{queue_hours:g} h are for the queue (FLAF_QUEUE_HOURS). "
                    f"{_lifetime(f'The proxy {proxy}', proxy, proxy_left, 'proxy')} "
                    f"{_lifetime('The bearer token', token, token_left, 'bearer token')} Run "
                    f"`{NEW_PROXY}`, or get a new token."
                )
    return JobCredentials(
        proxy.absolute() if proxy and proxy_left > 0 else None,
        _token_file(token) if token and token_left > 0 else None,
        environment,
    )


def numeric_variable(name: str, default: float) -> float:
    """Return the number in the environment variable `name`. Raises UsageError for other text."""
    text = os.environ.get(name) or default
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= 10_000:
        raise UsageError(f"{name} is {text!r}. Set it to a number from 0 to 10000.")
    return value


def find_proxy() -> Path | None:
    path = Path(os.environ.get("X509_USER_PROXY") or f"/tmp/x509up_u{os.getuid()}")
    return path if os.path.isfile(path) else None


def find_token() -> str | None:
    """Find the bearer token by the WLCG rules. It is read each time, since it gets renewed."""
    token = os.environ.get("BEARER_TOKEN", "").strip()
    if not token and (path := _stored_token()):
        token = path.read_text(errors="replace").strip()
    if not all("!" <= letter <= "~" for letter in token):
        raise UsageError(
            "The bearer token holds spaces or other characters that no token has. Check "
            "BEARER_TOKEN and BEARER_TOKEN_FILE."
        )
    return token or None


def token_for(server: str) -> str | None:
    """Return the bearer token, if it may be sent to this `scheme://host:port`."""
    url = urlsplit(server)
    if url.scheme not in ("davs", "https") or not (token := find_token()):
        return None
    if _claims(token).get("exp", float("inf")) < time.time():
        return None  # A server would turn it away even if the proxy, or nothing, were enough.
    host = url.hostname or ""
    if allowed := os.environ.get("FLAF_TOKEN_HOSTS"):
        meant = any(fnmatch(host, name.strip().lower()) for name in allowed.split(","))
    else:
        audience = _claims(token).get("aud", [])
        names = {audience} if isinstance(audience, str) else set(audience)
        meant = host in {urlsplit(name if "//" in name else f"//{name}").hostname for name in names}
        # https:// may be any web site, whereas davs:// says that this is the user's storage.
        meant |= url.scheme == "davs" and (not names or bool(names & _ANY_AUDIENCE))
    return token if meant else None


def _stored_token() -> Path | None:
    name = f"bt_u{os.getuid()}"
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    named = os.environ.get("BEARER_TOKEN_FILE")
    for path in (named, f"{runtime or '/tmp'}/{name}"):
        if path and os.path.isfile(path) and os.access(path, os.R_OK) and os.path.getsize(path):
            return Path(path)
    return None


def _token_file(token: str) -> Path:
    if not os.environ.get("BEARER_TOKEN", "").strip() and (stored := _stored_token()):
        return stored.absolute()
    # Outside the analysis, so that no bundle can pack it.
    folder = Path.home() / ".flaf"
    folder.mkdir(mode=0o700, exist_ok=True)
    path = folder / f"bt_{hashlib.sha256(token.encode()).hexdigest()[:12]}"
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        file.write(token)
    return path


def _claims(token: str) -> dict[str, Any]:
    """Return the claims of a JSON web token, and none for a token of another kind."""
    try:
        return dict(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    except (IndexError, ValueError, TypeError):
        return {}


def proxy_expiry(path: Path) -> float:
    with needing_extra("xrootd", "cryptography", f"Checking the proxy {path}"):
        from cryptography import x509
    try:
        chain = x509.load_pem_x509_certificates(path.read_bytes())
    except (OSError, ValueError):
        return 0
    return min(certificate.not_valid_after_utc.timestamp() for certificate in chain)


def _lifetime(subject: str, found: object, seconds_left: float, kind: str) -> str:
    if not found:
        return f"There is no {kind}."
    if seconds_left <= 0:
        return f"{subject} has expired or cannot be read."
    return f"{subject} expires in {seconds_left / 3600:.1f} h."


@cache
def _denial(root: str, token: str | None) -> str:
    """Return why the server refuses a client with this token and no proxy, or else ""."""
    # In a process of its own, because XRootD takes its credentials from the environment, once.
    nowhere = os.path.join(os.devnull, "none")
    environment = os.environ | {
        "X509_USER_PROXY": nowhere,
        "X509_USER_CERT": nowhere,
        "BEARER_TOKEN": token or "",
        "BEARER_TOKEN_FILE": nowhere,
        "XDG_RUNTIME_DIR": nowhere,
        "FLAF_STORAGE_RETRIES": "0",
    }
    command = [sys.executable, "-m", "FLAF.engine.storage.remote.probe", root]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    return done.stdout.decode(errors="replace").strip() if done.returncode == DENIED else ""
