"""Lists and hashes the members (entries) of an archive, and keeps credentials out of it."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from FLAF.engine.storage.credentials import find_proxy
from FLAF.engine.storage.local import TEMPORARY_SUFFIX
from FLAF.errors import ConfigError, StorageUnavailable

#: Part of each archive's name. Increase it when jobs must unpack the same files differently.
_LAYOUT = 1
_NEVER_PACKED = {".git", ".mypy_cache", ".pytest_cache", ".ruff_cache"}

#: The usual names of proxies, tokens and keys. Rucio looks for its settings, which may hold a
#: password, in the environment's `etc`.
_SECRET_NAMES = re.compile(r"x509up_u.*|bt_u\d.*|.*\.proxy|userkey\.pem|rucio\.cfg")


class Member(NamedTuple):
    """An entry of an archive: a folder, a link, a file on disk, or a file made from `data`."""

    #: The path in the archive.
    name: str
    #: The file or folder on disk, and its state when it was listed.
    source: str = ""
    info: os.stat_result | None = None
    link: str = ""
    data: bytes | None = None
    executable: bool = False

    @property
    def is_folder(self) -> bool:
        return self.info is not None and stat.S_ISDIR(self.info.st_mode) and not self.link

    @property
    def is_file(self) -> bool:
        """Whether the content is to be read from `source`."""
        return self.data is None and not self.link and not self.is_folder


def walk(source: str | Path, name: str, skip: Collection[str] = ()) -> Iterator[Member]:
    """Yield a file, or a folder and all in it. Only `source` itself is followed as a link."""
    try:
        yield from _walk(os.path.realpath(source), name, skip)
    except OSError as error:
        raise StorageUnavailable(f"Cannot pack {error.filename}: {error.strerror}.") from None


def _walk(top: str, top_name: str, skip: Collection[str]) -> Iterator[Member]:
    pending = [(top, top_name)]
    while pending:
        path, name = pending.pop()
        if name in skip or "/__pycache__/" in f"/{name}/":
            continue
        info = os.lstat(path)
        if stat.S_ISLNK(info.st_mode):
            yield Member(name, path, info, link=os.readlink(path))
        elif stat.S_ISREG(info.st_mode):
            yield Member(name, path, info, executable=bool(info.st_mode & stat.S_IXUSR))
        elif stat.S_ISDIR(info.st_mode):
            yield Member(name, path, info)
            pending += [
                (f"{path}/{entry}", f"{name}/{entry}")
                for entry in os.listdir(path)
                if entry not in _NEVER_PACKED and not entry.endswith(TEMPORARY_SUFFIX)
            ]


def in_order(members: Iterable[Member]) -> list[Member]:
    """Sort members by name. Of two with one name, the later is kept."""
    by_name = {member.name: member for member in members}
    return [by_name[name] for name in sorted(by_name)]


def relink(members: list[Member], packed: Iterable[Member], analysis: Path) -> list[Member]:
    """Makes the symbolic links in `members` point at their targets' copies among `packed`.

    A link out of the analysis folder, such as to CVMFS, is kept. A link to an analysis file that no
    bundle packs raises ConfigError, since every job would read it from the submit host.
    """
    if not any(member.link and member.source for member in members):
        return members
    names = {member.source: member.name for member in packed if not member.link}
    result = []
    for member in members:
        if member.link and member.source:
            target = os.path.realpath(member.source)
            if target in names:
                link = os.path.relpath(f"/{names[target]}", f"/{os.path.dirname(member.name)}")
            elif Path(target).is_relative_to(analysis.resolve()):
                wanted = Path(target).relative_to(analysis.resolve())
                raise ConfigError(
                    f"global.yaml: bundles: {member.name} is a link to {target}, which no bundle "
                    f"of this job packs. Add {str(wanted)!r} to the patterns, or remove the link."
                )
            else:
                # The spelling of a link to CVMFS may matter: 'latest' differs between machines.
                written = Path(member.link)
                is_direct = written.is_absolute() and not written.is_relative_to(analysis)
                link = member.link if is_direct else target
            member = member._replace(link=link)
        result.append(member)
    return result


def listing_stamp(member: Member) -> str:
    """Return a text that changes whenever the file is written, even if its mtime is restored."""
    assert member.info
    return f"{member.info.st_size} {member.info.st_mtime_ns} {member.info.st_ctime_ns}"


def members_digest(members: Iterable[Member], stamp: Callable[[Member], str]) -> str:
    """Return a hash of an archive's members. `stamp(file)` is hashed in place of its content."""
    digest = hashlib.sha256(str(_LAYOUT).encode())
    for member in members:
        content = stamp(member) if member.is_file else member.data
        digest.update(ascii((member.name, member.link, member.executable, content)).encode())
    return digest.hexdigest()[:12]


def without_secrets(members: Iterable[Member]) -> list[Member]:
    """Leave out grid proxies, tokens and private keys.

    They are recognised by their usual names. A copy of the proxy or token that is in use is also
    recognised by its content.
    """
    named = (find_proxy(), os.environ.get("BEARER_TOKEN_FILE"))
    in_use = {Path(path).read_bytes() for path in named if path and os.path.isfile(path)}
    sizes = {len(content) for content in in_use if content}

    def is_secret(member: Member) -> bool:
        if not member.is_folder and _SECRET_NAMES.fullmatch(member.name.rpartition("/")[2]):
            return True
        # A snapshot may hold a copy under any name.
        may_be = member.is_file and member.info is not None and member.info.st_size in sizes
        return may_be and Path(member.source).read_bytes() in in_use

    return [member for member in members if not is_secret(member)]
