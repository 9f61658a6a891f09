import os

import pytest

from FLAF.engine.backends.htcondor import sharing
from FLAF.errors import UsageError


@pytest.fixture
def as_root(monkeypatch):
    """Any user can run these tests: their own files count as root's."""
    monkeypatch.setattr(sharing, "_ROOT_UID", os.getuid())
    monkeypatch.setattr(sharing, "_ROOT_GID", os.getgid())


def mode(path):
    return path.stat().st_mode & 0o7777


def test_only_the_way_to_the_jobs_folders_is_opened(as_root, tmp_path):
    (tmp_path / "output/private").mkdir(parents=True, mode=0o700)
    tmp_path.chmod(0o777)
    sharing.share_folders([(tmp_path / "output", tmp_path / "output/v1/a")], tmp_path)
    names = ("output", "output/v1", "output/v1/a", "output/private")
    assert [mode(tmp_path / name) for name in names] == [0o777, 0o777, 0o777, 0o700]


def test_a_closed_folder_stays_closed_even_inside_a_public_scratch_area(as_root, tmp_path):
    (tmp_path / "store").mkdir(mode=0o700)
    tmp_path.chmod(0o1777)
    with pytest.raises(UsageError, match=r"cannot write in .*/store\. Run as an ordinary user"):
        sharing.share_folders([(tmp_path / "store", tmp_path / "store/v1")], tmp_path / "analysis")
    assert mode(tmp_path / "store") == 0o700


def test_a_link_does_not_carry_access_out_of_the_analysis(as_root, tmp_path):
    analysis, elsewhere = tmp_path / "analysis", tmp_path / "elsewhere"
    (analysis / "output").mkdir(parents=True)
    elsewhere.mkdir(mode=0o700)
    for folder in (analysis, analysis / "output"):
        folder.chmod(0o777)
    (analysis / "output/v1").symlink_to(elsewhere)
    with pytest.raises(UsageError):
        sharing.share_folders([(analysis / "output", analysis / "output/v1/a")], analysis)
    assert (mode(elsewhere), list(elsewhere.iterdir())) == (0o700, [])
