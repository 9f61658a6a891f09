"""Hashes and encrypts the environment variables that the code reads. No plain value is stored."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Mapping
from functools import cache

#: The variable in which the batch system hands a job the key to the values in its manifest.
KEY_VARIABLE = "FLAF_VARIABLES_KEY"
#: The encryption key. It is new for each driver, and shared with the processes forked from it.
KEY = secrets.token_hex(16)

#: These describe the host, the session or the job, and differ between runs of the same analysis.
_OF_THE_HOST = re.compile(
    r"HOME|TMPDIR|TE?MP|USER|LOGNAME|HOST(NAME)?|(OLD)?PWD|SHELL|TERM|DISPLAY|LANG|COLUMNS|LINES"
    r"|(PYTHON|LD_LIBRARY_|ANALYSIS_|FLAF_)?PATH|VIRTUAL_ENV|CUDA_VISIBLE_DEVICES|\w+_NUM_THREADS"
    rf"|_|SHLVL|FLAF_DATA|FLAF_NO_INSTALL|{KEY_VARIABLE}"
    r"|(LC_|XDG_|SSH_|CONDA_|KRB5|X509_|BEARER_TOKEN|_CONDOR_|SLURM_|LAW_)\w*"
)
#: This variable's value is not fingerprinted, so its folder can move. The files read there are.
CORRECTIONS_PATH = "CORRECTIONS_PATH"


def is_of_the_host(name: str) -> bool:
    """Whether a variable describes the machine or the session, and so never makes a unit stale."""
    return _OF_THE_HOST.fullmatch(name) is not None


@cache
def value_digest(name: str, value: str) -> str:
    """Hashes a value slowly, as for a password, so that it is hard to guess from the hash."""
    if name == CORRECTIONS_PATH:
        return "set"
    salt = os.fsencode(f"FLAF variable {name}")
    return hashlib.scrypt(os.fsencode(value), salt=salt, n=2**12, r=8, p=1, dklen=8).hex()


def encrypt(values: Mapping[str, str]) -> bytes:
    """Returns `values` encrypted with this process's key, and exports the key for submissions.

    The manifest lies on disk and the key in the batch system's queue. Neither tells a value alone.
    """
    os.environ[KEY_VARIABLE] = KEY
    return encrypt_with(values, KEY)


def encrypt_with(values: Mapping[str, str], key: str) -> bytes:
    """Returns `values` encrypted for a job that is handed this key."""
    nonce = secrets.token_bytes(16)
    return nonce + _masked(json.dumps(values).encode(), key, nonce)


def decrypt(data: bytes) -> dict[str, str]:
    """Returns what `encrypt` was given, or nothing in a job that was not handed the key."""
    try:
        return dict(json.loads(_masked(data[16:], os.environ[KEY_VARIABLE], data[:16])))
    except (KeyError, ValueError, TypeError):
        return {}


def _masked(data: bytes, key: str, nonce: bytes) -> bytes:
    mask = hashlib.shake_256(key.encode() + nonce).digest(len(data))
    return bytes(a ^ b for a, b in zip(data, mask, strict=True))
