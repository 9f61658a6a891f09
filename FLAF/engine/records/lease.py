"""The lease: a lock that lets only one driver, on any host, run a version and era at a time.

File locks do not reach across hosts on every network file system, so a lease is a numbered file.
The file with the highest number names the holder, and only one driver can create the next.
"""

import json
import multiprocessing
import os
import socket
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import psutil

from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.local import LocalStorage, replacing, temporary_name, write_atomically
from FLAF.errors import RunStopped

_HEARTBEAT_SECONDS = 10.0
#: A holder on another host counts as dead after this long without a heartbeat.
EXPIRY_SECONDS = 90.0


class LeaseHolder(NamedTuple):
    """The driver that has a lease."""

    host: str
    #: The process that the user started; luigi may have forked the driver from it.
    shown_pid: int
    pid: int
    started: float
    #: The PID namespace. Only a process in the same one can check whether `pid` is alive.
    pid_space: str

    def __str__(self) -> str:
        return f"process {self.shown_pid} on {self.host}"


class Lease:
    """Locks the eras within a `with` block. Raises RunStopped if a live driver holds one."""

    def __init__(self, workspace: Workspace, eras: Iterable[str]) -> None:
        self._workspace = workspace
        self._eras = sorted({single for era in eras for single in era.split("+")})
        self._held: list[Path] = []
        self._released = threading.Event()

    def __enter__(self) -> Self:
        try:
            for era in self._eras:
                self._held.append(self._acquire(era))
        except BaseException:
            self.__exit__()
            raise
        threading.Thread(target=self._beat, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        for path in self._held:
            # The file stays, so that numbers never repeat.
            with suppress(Exception):
                write_atomically(path, b"null")

    def verify(self) -> None:
        """Raises if another driver took over, as it may while this one is suspended."""
        for path in self._held:
            if (newest := _newest(path.parent)) != path and newest is not None:
                raise RunStopped(
                    f"Another driver ({_read(newest) or 'now ended'}) has taken over version "
                    f"{self._workspace.prefix}, era {path.parent.name}. This one stops."
                )

    def _acquire(self, era: str) -> Path:
        folder = _folder(self._workspace, era)
        while True:
            with replacing(folder / "clock") as part:
                part.touch()
            newest = _newest(folder)
            # Both times come from the file server, so hosts need not agree on the time.
            if newest and (holder := _living(newest, (folder / "clock").stat().st_mtime)):
                raise RunStopped(
                    f"Version {self._workspace.prefix}, era {era} is being run by {holder}. Wait "
                    "for it or stop it. If it has died on another host, its lease ends by itself "
                    f"within {EXPIRY_SECONDS:.0f} seconds."
                )
            mine = folder / f"{int(newest.stem) + 1 if newest else 1}.lease"
            if _create(mine) and _newest(folder) == mine:
                for older in list(folder.glob("*.lease")):
                    if int(older.stem) < int(mine.stem):
                        older.unlink(missing_ok=True)
                return mine

    def _beat(self) -> None:
        while not self._released.wait(_HEARTBEAT_SECONDS):
            for path in self._held:
                with suppress(OSError):  # `verify` notices if the lease is lost
                    os.utime(path)


def current_holder(workspace: Workspace, era: str, now: float) -> LeaseHolder | None:
    """The live driver of an era, if any. Changes nothing."""
    newest = _newest(_folder(workspace, era))
    return _living(newest, now) if newest else None


def _folder(workspace: Workspace, era: str) -> Path:
    return workspace.data / "leases" / era


def _newest(folder: Path) -> Path | None:
    names = LocalStorage(str(folder)).listing("").sizes
    leases = (folder / name for name in names if name.endswith(".lease"))
    return max(leases, key=lambda path: int(path.stem), default=None)


def _create(path: Path) -> bool:
    parent = multiprocessing.parent_process()
    shown = parent.pid if parent and parent.pid else os.getpid()
    me = LeaseHolder(
        socket.gethostname(), shown, os.getpid(), _started(os.getpid()) or 0, _pid_space()
    )
    part = path.with_name(temporary_name(path.name))
    write_atomically(part, json.dumps(me).encode())
    try:
        os.link(part, path)  # unlike a rename it fails if the name is taken
    except FileExistsError:
        return False
    except OSError as error:
        raise RunStopped(
            f"Cannot take the lease {path}: {error.strerror}. The analysis's `data` folder must "
            "be on a file system with hard links; it may be a link to one."
        ) from None
    finally:
        part.unlink()
    return True


def _read(path: Path) -> LeaseHolder | None:
    try:
        return LeaseHolder(*json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None  # released, or cut short by a crash of its host


def _living(path: Path, now: float) -> LeaseHolder | None:
    holder = _read(path)
    if holder is None:
        return None
    if (holder.host, holder.pid_space) == (socket.gethostname(), _pid_space()):
        started = _started(holder.pid)
        return holder if started is not None and abs(started - holder.started) < 1 else None
    try:
        return holder if now - path.stat().st_mtime < EXPIRY_SECONDS else None
    except FileNotFoundError:
        return None


def _started(pid: int) -> float | None:
    """Return a process's start since boot, which survives clock changes, or None if it is dead."""
    try:
        process = psutil.Process(pid)
        dead = process.status() == psutil.STATUS_ZOMBIE
        return None if dead else process.create_time() - psutil.boot_time()
    except psutil.NoSuchProcess:
        return None


def _pid_space() -> str:
    return os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
