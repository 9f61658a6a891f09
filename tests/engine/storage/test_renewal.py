"""Tickets from a real KDC are renewed, and what cannot be renewed is announced in time."""

import os
import time

import pytest

from FLAF.engine.storage import renewal
from FLAF.engine.storage.renewal import CredentialKeeper, find_ticket, keeping_credentials

HOUR = 3600


@pytest.fixture
def aklog(kdc, tmp_path, monkeypatch):
    """Stands in for AFS's command. The file that is returned has one line for each call."""
    (tmp_path / "aklog").write_text(f"#!/bin/sh\necho >> {tmp_path}/tokens\n")
    (tmp_path / "aklog").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return tmp_path / "tokens"


def test_a_ticket_outlives_its_lifetime_and_each_renewal_gives_a_token(kdc, aklog, monkeypatch):
    monkeypatch.setattr(renewal, "_CHECK_SECONDS", 0.3)
    kdc.kinit("-l", "8s", "-r", "5d")
    first, said = find_ticket(), []
    with keeping_credentials(said.append, at_once=True):
        while len(aklog.read_text()) < 2:
            assert time.time() < first.end + 5, "it was not renewed"
            time.sleep(0.1)
    assert find_ticket().end > first.end
    assert said == []


def test_the_times_of_a_ticket_are_read_in_any_time_zone(kdc, monkeypatch):
    assert find_ticket() is None
    monkeypatch.setenv("TZ", "CET-1")
    kdc.kinit("-l", "25h", "-r", "5d")
    expected = [time.time() + hours * HOUR for hours in (0, 25, 120)]
    assert list(find_ticket()) == pytest.approx(expected, abs=60)


def test_a_ticket_that_cannot_be_renewed_is_announced_a_day_ahead_and_as_it_ends(kdc):
    kdc.kinit("-l", "25h")
    start, said = time.time(), []
    keeper = CredentialKeeper(said.append)
    for hours in (0, 2, 3, 20, 21, 24.5, 26, 27):
        keeper.check(start + hours * HOUR)
    states = ["expires in 23.0 h", "expires in 5.0 h", "expires in 0.5 h", "has expired"]
    assert [line.split(". ")[0] for line in said] == [f"Your Kerberos ticket {s}" for s in states]
    assert f"KRB5CCNAME={os.environ['KRB5CCNAME']} kinit" in said[0]


def test_a_renewal_that_fails_is_announced_with_its_reason(kdc):
    kdc.kinit("-l", "25h", "-r", "5d")
    kdc.stop()
    said = []
    CredentialKeeper(said.append).check(time.time() + 2 * HOUR)
    assert "expires in 23.0 h. Renewing it failed: kinit: Cannot contact any KDC" in said[0]


def test_a_proxy_is_announced_before_it_ends_and_an_old_one_is_not(make_proxy):
    said = []
    keeper = CredentialKeeper(said.append)
    make_proxy(-1)
    keeper.check(time.time())
    proxy = make_proxy(30)
    keeper.check(time.time())
    assert said == []
    keeper.check(time.time() + 10 * HOUR)
    assert said[0].startswith(f"The proxy {proxy} expires in 20.0 h. Run `voms-proxy-init")
