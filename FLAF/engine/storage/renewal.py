"""Renews the Kerberos ticket and AFS token of a running driver, and warns of what will expire."""

import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import NamedTuple

from FLAF.engine.core.policy import HOUR
from FLAF.engine.storage.credentials import NEW_PROXY, find_proxy, proxy_expiry
from FLAF.errors import FlafError
from FLAF.text import one_line

#: A warning is given once as the time that is left falls below each of these, in hours.
_WARNING_HOURS = (0, 1, 6, 24)
_CHECK_SECONDS = 300.0
_TIME = r"(\d\d/\d\d/\d+ \d\d:\d\d:\d\d)"
_TICKET = re.compile(rf"^{_TIME} +{_TIME} +krbtgt/(\S+)@\3$(?:\s+renew until {_TIME})?", re.M)


class KerberosTicket(NamedTuple):
    """The times of a ticket, in seconds since 1970."""

    start: float
    end: float
    #: When it ends for good, however often it is renewed.
    final_end: float


def find_ticket() -> KerberosTicket | None:
    """Return the user's ticket, which may have expired, or None if there is none."""
    found = _TICKET.search(_run("klist").stdout)
    if found is None:
        return None
    start, end = _seconds(found[1]), _seconds(found[2])
    return KerberosTicket(start, end, _seconds(found[4]) if found[4] else end)


class CredentialKeeper:
    """Renews the credentials that need no password for it. `say` shows each warning, once."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._said: set[tuple[str, float]] = set()
        #: The ticket that the AFS token was last made from.
        self._token_of: KerberosTicket | None = None
        #: The credentials that have been valid during this run. Only these get warnings.
        self._in_use: set[str] = set()

    def check(self, now: float) -> None:
        """Renew what is due at the time `now`, and warn of what cannot be renewed."""
        if ticket := find_ticket():
            self._keep_ticket(ticket, now)
        if proxy := find_proxy():
            with suppress(FlafError):  # Without the library to read a proxy, none is used either.
                advice = f"Run `{NEW_PROXY}` on this host; the run picks it up."
                self._warn(f"The proxy {proxy}", proxy_expiry(proxy) - now, advice)

    def _keep_ticket(self, ticket: KerberosTicket, now: float) -> None:
        end, why = ticket.final_end, "It cannot be renewed beyond that."
        # Early, so that a server that is down for some hours costs nothing.
        is_due = ticket.start + min(HOUR, (ticket.end - ticket.start) / 4) <= now < ticket.end
        if is_due and ticket.end < ticket.final_end:
            reply = _run("kinit", "-R")
            if reply.returncode:
                end, why = ticket.end, f"Renewing it failed: {_one_line(reply)}"
            ticket = find_ticket() or ticket
        if ticket.end <= now:
            end, why = ticket.end, "AFS, EOS and the schedd may refuse this run."
        elif ticket != self._token_of and shutil.which("aklog"):
            # Also after the user's own kinit: a token serves only the session that asked for it.
            reply = _run("aklog")
            if not reply.returncode:
                self._token_of = ticket
            elif self._token_of:
                self._once("aklog", 0, f"The AFS token could not be renewed: {_one_line(reply)}")
        cache = os.environ.get("KRB5CCNAME")
        command = f"KRB5CCNAME={cache} kinit" if cache else "kinit"
        advice = f"{why} Run `{command}` on this host; the run picks it up."
        self._warn("Your Kerberos ticket", end - now, advice)

    def _warn(self, subject: str, seconds_left: float, advice: str) -> None:
        if seconds_left > 0:
            self._in_use.add(subject)
        hours = next((hours for hours in _WARNING_HOURS if seconds_left <= hours * HOUR), None)
        if hours is None:
            self._said = {said for said in self._said if said[0] != subject}
        elif subject in self._in_use:
            state = f"expires in {seconds_left / HOUR:.1f} h" if hours else "has expired"
            self._once(subject, hours, f"{subject} {state}. {advice}")

    def _once(self, subject: str, hours: float, message: str) -> None:
        if (subject, hours) not in self._said:
            self._said.add((subject, hours))
            self._say(message)


@contextmanager
def keeping_credentials(say: Callable[[str], None], *, at_once: bool) -> Iterator[None]:
    """Check the credentials every five minutes, in a thread, since a local job may block for hours.

    `say` shows warnings. `at_once` checks at the start too, which a short local run does not need.
    """
    keeper, ended = CredentialKeeper(say), threading.Event()

    def keep() -> None:
        while not ended.wait(_CHECK_SECONDS):
            keeper.check(time.time())

    if at_once:
        keeper.check(time.time())
    threading.Thread(target=keep, name="credentials", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    """Run a Kerberos or AFS command. One that is absent or hangs counts as having failed."""
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env=os.environ | {"LC_ALL": "C", "TZ": "UTC"},  # for the dates that klist prints
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))


def _one_line(reply: subprocess.CompletedProcess[str]) -> str:
    return one_line(reply.stderr or reply.stdout).removesuffix(".") + "."


def _seconds(text: str) -> float:
    year = "%y" if len(text) == len("01/31/27 12:00:00") else "%Y"
    return datetime.strptime(text, f"%m/%d/{year} %H:%M:%S").replace(tzinfo=UTC).timestamp()
