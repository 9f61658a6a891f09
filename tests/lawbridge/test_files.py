import law
import luigi
import pytest

import FLAF
from FLAF.engine.core.graph import Place
from FLAF.errors import StorageUnavailable, UsageError


@pytest.fixture(params=["local", "webdav"])
def top(request, tmp_path):
    """An address, and the folder behind it."""
    if request.param == "local":
        return f"{tmp_path}/", tmp_path
    server = request.getfixturevalue("webdav")
    return server.url, server.folder


def test_a_law_task_writes_its_target_and_is_then_complete(top):
    class Count(law.Task):
        def output(self):
            return FLAF.target(top[0] + "out/count.json")

        def run(self):
            self.output().dump({"events": 3})

    assert not Count().complete()
    assert luigi.build([Count()], local_scheduler=True, log_level="ERROR")
    assert Count().complete()
    assert Count().output().load() == {"events": 3}
    Count().output().remove()
    assert list((top[1] / "out").iterdir()) == []


def test_a_failed_block_stores_nothing(top):
    target = FLAF.target(top[0] + "a.txt")
    with pytest.raises(ZeroDivisionError), target.open("w") as file:
        file.write(f"half{file.flush()}")
        file.write(str(1 / 0))
    with pytest.raises(UsageError, match="was not written"), target.localize("w"):
        pass
    assert not target.exists()
    for text in ("one", "two"):
        with target.open("a") as file:
            file.write(text)
    assert (top[1] / "a.txt").read_text() == "onetwo"


def test_a_folder_is_stored_listed_replaced_and_removed(top):
    folder = FLAF.directory_target(top[0] + "plots")
    assert not folder.exists()
    folder.child("old.txt").touch()
    with folder.localize("w") as local:
        local.child("a.txt", type="f").dump("a")
        local.child("sub/b.txt", type="f").dump("b")
    assert folder.exists()
    assert (folder.listdir(), folder.glob("**/*.txt")) == (["a.txt", "sub"], ["a.txt", "sub/b.txt"])
    with folder.localize("r") as local:
        assert local.child("sub/b.txt").load() == "b"
    folder.remove()
    assert not folder.exists()
    assert not [path for path in top[1].rglob("*") if path.is_file()]


def test_a_folder_whose_upload_was_cut_short_does_not_exist(webdav, tmp_path):
    def fail_second(app, environ, start_response):
        if "second" in environ["PATH_INFO"]:
            raise OSError("disk lost")
        return app(environ, start_response)

    for name in ("first", "second"):
        (tmp_path / name).touch()
    folder, webdav.fault = FLAF.directory_target(webdav.url + "plots"), fail_second
    with pytest.raises(StorageUnavailable):
        folder.copy_from_local(tmp_path)
    assert (webdav.folder / "plots/first").exists()
    assert not folder.exists()
    webdav.stop()
    with pytest.raises(StorageUnavailable):
        folder.exists()


def test_a_target_works_over_xrootd(xrootd):
    url = xrootd.url + "a.json"
    xrootd.call(lambda: FLAF.target(url).dump([1]))
    assert xrootd.call(lambda: FLAF.target(url).load()) == [1]
    assert (xrootd.folder / "a.json").exists()


def test_a_relative_path_starts_at_the_analysis_and_mirrors_share_a_name(tmp_path, monkeypatch):
    (tmp_path / "config").mkdir()
    (tmp_path / "config/global.yaml").touch()
    monkeypatch.setenv("ANALYSIS_PATH", str(tmp_path))
    place = FLAF.target(["out/a.txt", "/mirror/a.txt"]).place
    assert place == Place((f"{tmp_path}/out", "/mirror"), "a.txt")
    with pytest.raises(UsageError, match="same file name"):
        FLAF.target(["/a.txt", "/b.txt"])


def test_removing_a_folder_leaves_what_is_behind_a_link_in_it(tmp_path):
    for name in ("out", "real"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    (tmp_path / "out/link").symlink_to(tmp_path / "real")
    FLAF.directory_target(tmp_path / "out").remove()
    assert list((tmp_path / "out").iterdir()) == []
    assert (tmp_path / "real/file").read_text() == "real"
