"""Keeps credentials out of archives, which lie on storage that a whole collaboration may read."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from FLAF.engine.bundles.members import Member
from FLAF.engine.storage.credentials import find_proxy

#: The usual names of proxies, tokens and keys. Rucio looks for its settings, which may hold a
#: password, in the environment's `etc`.
_NAMES = re.compile(r"x509up_u.*|bt_u\d.*|.*\.proxy|userkey\.pem|rucio\.cfg")


def without_secrets(members: Iterable[Member]) -> list[Member]:
    named = (find_proxy(), os.environ.get("BEARER_TOKEN_FILE"))
    in_use = {Path(path).read_bytes() for path in named if path and os.path.isfile(path)}
    sizes = {len(content) for content in in_use if content}

    def is_secret(member: Member) -> bool:
        if not member.is_folder and _NAMES.fullmatch(member.name.rpartition("/")[2]):
            return True
        # By content, since a snapshot holds a copy.
        may_be = member.is_file and member.info is not None and member.info.st_size in sizes
        return may_be and Path(member.source).read_bytes() in in_use

    return [member for member in members if not is_secret(member)]
