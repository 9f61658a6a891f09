import base64
import json
import logging
import os
import time

import pytest

from FLAF.engine.storage.credentials import JobCredentials, find_token, job_credentials, token_for
from FLAF.engine.storage.locations import open_storage
from FLAF.errors import StorageUnavailable, UsageError

HOUR = 3600


def jwt(**claims):
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().strip('=')}.c2ln"


def guard(server, key):
    """Makes the server turn away requests whose WSGI environment lacks `key`."""

    def check(app, environ, start_response):
        if environ.get(key):
            return app(environ, start_response)
        start_response("401 Unauthorized", [("Content-Length", "0")])
        return []

    server.fault = check


def tokens_seen(server):
    return {request.get("HTTP_AUTHORIZATION") for request in server.requests}


def test_tokens_are_discovered_in_the_wlcg_order(no_credentials, tmp_path, monkeypatch):
    assert find_token() is None
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    (tmp_path / f"bt_u{os.getuid()}").write_text("runtime\n")
    assert find_token() == "runtime"
    (tmp_path / "named").write_text(" named\r\n")
    monkeypatch.setenv("BEARER_TOKEN_FILE", str(tmp_path / "named"))
    assert find_token() == "named"
    monkeypatch.setenv("BEARER_TOKEN", "direct")
    assert find_token() == "direct"


@pytest.mark.parametrize(
    ("audience", "hosts", "server", "sent"),
    [
        ("https://wlcg.cern.ch/jwt/v1/any", "", "davs://se.example", True),
        ("https://wlcg.cern.ch/jwt/v1/any", "", "https://blog.example", False),
        ("https://se.example:443", "", "https://se.example", True),
        (["https://se.example"], "", "davs://other.example", False),
        ("se.example", "se.example", "http://se.example", False),
        ("se.example", "se.example", "dav://se.example", False),
        ([], "*.example, b.org", "https://se.example", True),
        ([], "b.org", "davs://se.example", False),
    ],
)
def test_a_token_goes_only_where_it_is_meant_to(audience, hosts, server, sent, monkeypatch):
    monkeypatch.setenv("BEARER_TOKEN", jwt(aud=audience))
    monkeypatch.setenv("FLAF_TOKEN_HOSTS", hosts)
    assert (token_for(server) is not None) == sent


def test_an_expired_token_is_not_sent(no_credentials, monkeypatch):
    monkeypatch.setenv("BEARER_TOKEN", jwt(exp=time.time() - 1))
    assert token_for("davs://se.example") is None


def test_a_token_follows_no_redirect_and_reaches_no_log(start_webdav, monkeypatch, caplog):
    door, pool = start_webdav(), start_webdav(tls=False)
    monkeypatch.setenv("BEARER_TOKEN", "SECRET")
    caplog.set_level(logging.DEBUG, "httpx")
    caplog.set_level(logging.DEBUG, "httpcore")

    def redirect(app, environ, start_response):
        if environ["REQUEST_METHOD"] not in ("GET", "PUT"):
            return app(environ, start_response)
        location = pool.url.replace("dav", "http") + environ["PATH_INFO"][1:]
        start_response("307 Elsewhere", [("Location", location), ("Content-Length", "0")])
        return []

    door.fault, storage = redirect, open_storage((door.url,))
    for server in (door, pool):
        (server.folder / "file").write_bytes(b"data")
    assert storage.read("file") == b"data"
    assert (tokens_seen(door), tokens_seen(pool)) == ({"Bearer SECRET"}, {None})
    pool.stop()
    with pytest.raises(StorageUnavailable) as caught:
        storage.read("file")
    assert "SECRET" not in caplog.text + str(caught.value)


def test_a_proxy_opens_a_guarded_server_and_must_outlast_jobs(start_webdav, authority, make_proxy):
    server = start_webdav(client_authority=authority)
    guard(server, "SSL_CLIENT_CERT")
    with pytest.raises(StorageUnavailable, match="401"):
        open_storage((server.url,)).size("file")
    with pytest.raises(UsageError, match=r"There is no proxy.*voms-proxy-init"):
        job_credentials([server.url], 6 * HOUR)
    make_proxy(7)
    assert open_storage((server.url,)).size("file") is None
    with pytest.raises(UsageError, match=r"last 12\.0 h, of which 6 h.*queue.*expires in 7\.0 h"):
        job_credentials([server.url], 6 * HOUR)
    proxy = make_proxy(13)
    assert job_credentials([server.url], 6 * HOUR).proxy == proxy


def test_an_open_server_needs_no_proxy_and_minds_no_old_one(start_webdav, authority, make_proxy):
    server = start_webdav(client_authority=authority)
    make_proxy(-1)
    assert job_credentials([server.url], HOUR).proxy is None
    assert open_storage((server.url,)).size("file") is None


def test_local_jobs_get_no_credentials(make_proxy):
    make_proxy(100)
    credentials = job_credentials(["/data"], HOUR)
    assert credentials == JobCredentials(environment=credentials.environment)
    assert credentials.environment["FLAF_STORAGE_RETRIES"] == "1"


def test_a_token_reaches_jobs_as_a_private_file_if_it_lasts(webdav, tmp_path, monkeypatch):
    guard(webdav, "HTTP_AUTHORIZATION")
    token = jwt(exp=time.time() + 2 * HOUR)
    monkeypatch.setenv("FLAF_QUEUE_HOURS", "0.5")
    monkeypatch.setenv("BEARER_TOKEN", token)
    monkeypatch.setenv("HOME", str(tmp_path))
    credentials = job_credentials([webdav.url], HOUR)
    assert credentials.token_file.read_text() == token
    assert credentials.token_file.stat().st_mode & 0o777 == 0o600
    with pytest.raises(UsageError, match=r"token expires in 2\.0 h") as caught:
        job_credentials([webdav.url], 3 * HOUR)
    assert token not in repr(credentials) + str(caught.value)


def test_only_an_xrootd_server_that_refuses_us_stops_a_submission(no_credentials, xrootd):
    url = xrootd.url
    assert xrootd.call(lambda: job_credentials([url + "open"], HOUR)).proxy is None
    xrootd.stop()
    (xrootd.top / "rules").write_text("u someone / a\n")
    xrootd.start(f"ofs.authorize\nacc.authdb {xrootd.top}/rules")
    with pytest.raises(UsageError, match="voms-proxy-init"):
        xrootd.call(lambda: job_credentials([url + "guarded"], HOUR))
