from pathlib import Path

import pytest

from FLAF.engine.storage.locations import resolve_roots
from FLAF.errors import ConfigError


@pytest.mark.parametrize(
    ("typed", "resolved"),
    [
        ("output/", "/analysis/output"),
        ("~/out", "/home/me/out"),
        ("$AREA/a/${AREA}", "/eos/a/eos"),
        ("a $(b), c", "/analysis/a $(b), c"),
        ("file:///data/a%20b", "/data/a b"),
        ("root://host:1094//eos/me/", "root://host:1094//eos/me"),
        ("ROOT://host/eos/me", "root://host//eos/me"),
        ("root://host/$AREA", "root://host//eos"),
        ("davs://host:443/a%20b/", "davs://host:443/a b"),
    ],
)
def test_roots_are_resolved_as_people_type_them(typed, resolved, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("AREA", "/eos")
    assert resolve_roots([typed], Path("/analysis")) == (resolved,)


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [
        ("$FLAF_NOT_SET/out", "FLAF_NOT_SET, which is not set"),
        ("xroot://host//a", "Did you mean 'root'"),
        ("root:/host//a", "names no server"),
        ("davs:///a", "names no server"),
        ("CERN:/store/user/me", "T2_CH_CERN"),
        ("davs://host/a?authz=SECRET", "password or a query"),
        ("https://me:SECRET@host/a", "password or a query"),
    ],
)
def test_a_faulty_root_is_never_taken_for_a_local_folder(typed, complaint):
    with pytest.raises(ConfigError, match=complaint) as caught:
        resolve_roots([typed], Path("/analysis"))
    assert "SECRET" not in str(caught.value)
