import errno
import json
import os
import shutil

import pytest

from FLAF.engine.storage.catalogue import identity
from FLAF.engine.storage.catalogue.discovery import discover
from FLAF.engine.storage.catalogue.opening import open_input
from FLAF.engine.storage.catalogue.records import InputFolder, InputSource
from FLAF.errors import ConfigError, FormatError, InputError, StorageUnavailable


def make(top, *paths):
    for path in paths:
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).write_text(f"content of {path}")


def find(top, *files, refresh=False, save=True, **fields):
    entries = tuple((entry,) if isinstance(entry, str) else entry for entry in files)
    options = {"memory": top / "memory.json", "refresh": refresh, "save": save, "what": "TT"}
    return discover(InputSource(entries, **fields), analysis=top, **options)


def keys(files):
    return [file.key for file in files]


def marks(files):
    return [(file.key, file.identity) for file in files]


def fail_stat(monkeypatch, name, number):
    real = os.stat

    def stat(path, **options):
        if str(path).endswith(name):
            raise OSError(number, os.strerror(number))
        return real(path, **options)

    monkeypatch.setattr(os, "stat", stat)


def test_paths_and_globs_give_files_sorted_by_key(tmp_path):
    make(tmp_path, "z.root", "in/b.root", "in/x/y/a.root", "in/.hidden.root", "in/b.log")
    files = find(tmp_path, "z.root", "in/**/*.root")
    assert keys(files) == ["a", "b", "z"]
    assert (files[1].name, files[1].size, files[1].events) == ("in/b.root", 20, None)
    assert open_input(files[1]) == tmp_path / "in/b.root"


@pytest.mark.parametrize("pattern", [r"nano_.*\.root", "nano_", r"^nano_\d\.root$"])
def test_a_folder_pattern_takes_no_backups_or_other_files(tmp_path, pattern):
    make(tmp_path, *(f"fs/TT/{n}" for n in ("nano_1.root", "nano_1.root.bak", "old_nano_2.root")))
    files = find(tmp_path, directories=(InputFolder(("fs",), "TT", pattern),))
    assert keys(files) == ["nano_1"]


def test_a_file_listed_twice_is_used_once(tmp_path):
    make(tmp_path, "in/a.root")
    (tmp_path / "link.root").symlink_to(tmp_path / "in/a.root")
    shutil.copytree(tmp_path / "in", tmp_path / "copy")
    spellings = ["in/a.root", "./in/../in/a.root", f"file://{tmp_path}/in/a.root", "in/*", "*.root"]
    assert len(find(tmp_path, *spellings, "copy/a.root")) == 1


def test_keys_are_safe_and_get_a_hash_only_where_they_clash(tmp_path):
    make(tmp_path, "0/nano.root", "1/nano.root", "1/Nano.root", "0/-a $(b),'c'.root", "0/x.root")
    found = keys(find(tmp_path, "*/*.root"))
    assert len({key.lower() for key in found}) == 5
    assert [key for key in found if "ano_" not in key] == ["_a___b___c_", "x"]


def test_keys_and_identities_survive_touch_a_move_and_a_mirror(tmp_path):
    make(tmp_path / "one", "in/0/nano.root", "in/1/nano.root")
    before = marks(find(tmp_path / "one", "in/*/nano.root"))
    os.utime(tmp_path / "one/in/0/nano.root", (1, 1))
    assert marks(find(tmp_path / "one", "in/*/nano.root")) == before
    shutil.copytree(tmp_path / "one/in", tmp_path / "mirror")
    assert marks(find(tmp_path / "two", ("gone/*/*.root", f"{tmp_path}/mirror/*/*.root"))) == before


@pytest.mark.parametrize("position", [0, 299_999])
def test_a_replacement_of_equal_size_and_time_is_noticed_and_refused(tmp_path, position):
    path = tmp_path / "a.root"
    path.write_bytes(bytes(300_000))
    (planned,) = find(tmp_path, "a.root")
    times = path.stat()
    (tmp_path / "new").write_bytes(bytes(position) + b"x" + bytes(299_999 - position))
    os.utime(tmp_path / "new", ns=(times.st_atime_ns, times.st_mtime_ns))
    (tmp_path / "new").replace(path)
    assert find(tmp_path, "a.root")[0].identity != planned.identity
    with pytest.raises(InputError, match=r"a\.root has changed"):
        open_input(planned)


def test_an_unchanged_dataset_is_neither_read_nor_written_again(tmp_path, monkeypatch):
    make(tmp_path, "a.root")
    find(tmp_path, "*.root", save=False)
    assert not (tmp_path / "memory.json").exists()
    first = find(tmp_path, "*.root")
    written = (tmp_path / "memory.json").stat().st_ino
    monkeypatch.setattr(identity, "by_ends", None)
    assert find(tmp_path, "*.root") == first
    assert (tmp_path / "memory.json").stat().st_ino == written


def test_an_absent_listed_file_fails_only_when_it_is_opened(tmp_path):
    make(tmp_path, "a.root")
    _, absent, other = find(tmp_path, "a.root", "b.root", "c.root")
    assert (absent.key, other.key) == ("b", "c")
    with pytest.raises(InputError, match=r"b\.root does not exist"):
        open_input(absent)
    make(tmp_path, "b.root")
    with pytest.raises(InputError, match="has changed"):
        open_input(absent)


def test_incomplete_mirrors_add_up_and_are_tried_in_order(tmp_path):
    make(tmp_path, "full/a.root", "full/b.root")
    (tmp_path / "part").mkdir()
    shutil.copy(tmp_path / "full/a.root", tmp_path / "part")
    a, b = find(tmp_path, ("part/*.root", "full/*.root"))
    assert [open_input(a), open_input(b)] == [tmp_path / "part/a.root", tmp_path / "full/b.root"]
    (tmp_path / "part/a.root").write_text("damaged")
    assert open_input(a) == tmp_path / "full/a.root"


def test_vanished_files_stop_every_run_until_a_refresh(tmp_path):
    make(tmp_path, "a.root", "b.root", "more/c.root")
    find(tmp_path, "*.root")
    (tmp_path / "b.root").unlink()
    for entries in (["*.root"], ["*.root"], ["*.root", "more/*.root"]):
        with pytest.raises(InputError, match=r"TT: 1 .* vanished.* b\.root.*--refresh-inputs"):
            find(tmp_path, *entries)
    assert keys(find(tmp_path, "*.root", refresh=True)) == keys(find(tmp_path, "*.root")) == ["a"]


def test_new_renamed_and_dropped_files_need_no_refresh(tmp_path):
    make(tmp_path, "a.root", "in/b.root", "in/bad.root")
    find(tmp_path, "**/*.root")
    make(tmp_path, "c.root")
    drop = {"drop_files": ("bad*",), "max_dropped_fraction": 0.5}
    (tmp_path / "a.root").rename(tmp_path / "d.root")
    assert keys(find(tmp_path, "**/*.root", **drop)) == ["b", "c", "d"]
    (tmp_path / "in/bad.root").unlink()
    assert keys(find(tmp_path, "**/*.root", **drop)) == ["b", "c", "d"]


def test_only_a_stated_share_of_a_dataset_may_be_dropped(tmp_path):
    make(tmp_path, *(f"{n}.root" for n in range(10, 30)))
    assert len(find(tmp_path, "*.root", drop_files=("10.root",))) == 19
    with pytest.raises(InputError, match=r"2 of its 20 files, 10\.0% .* allows 5\.0%"):
        find(tmp_path, "*.root", drop_files=("1[01].root",))


def test_a_disk_that_fails_is_an_error_and_a_lost_permission_changes_nothing(tmp_path, monkeypatch):
    make(tmp_path, "a.root")
    before = marks(find(tmp_path, "a.root"))
    fail_stat(monkeypatch, "a.root", errno.EACCES)
    assert marks(find(tmp_path, "a.root")) == before
    fail_stat(monkeypatch, "a.root", errno.EIO)
    with pytest.raises(StorageUnavailable, match=r"TT: .*a\.root"):
        find(tmp_path, "a.root")


def test_brackets_in_a_real_name_are_not_a_pattern(tmp_path):
    make(tmp_path / "[x]", "a[1].root", "a1.root")
    assert [file.name for file in find(tmp_path / "[x]", "a[1].root")] == ["a[1].root"]
    assert len(find(tmp_path / "[x]", "*.root")) == 2


def test_faulty_entries_are_named(tmp_path):
    make(tmp_path, "in/a.root")
    with pytest.raises(InputError, match=r"TT: no file matches typo/\*\.root"):
        find(tmp_path, "in/a.root", "typo/*.root")
    with pytest.raises(ConfigError, match=r"write in/\*\.root"):
        find(tmp_path, "in")
    with pytest.raises(ConfigError, match="not a regular expression"):
        find(tmp_path, directories=(InputFolder((".",), "in", "*.root"),))
    with pytest.raises(InputError, match="no input files"):
        find(tmp_path)


def test_a_damaged_memory_is_rebuilt_on_request_and_a_newer_one_never(tmp_path):
    make(tmp_path, "a.root")
    (tmp_path / "memory.json").write_text("")
    with pytest.raises(FormatError, match="--refresh-inputs"):
        find(tmp_path, "a.root")
    assert keys(find(tmp_path, "a.root", refresh=True)) == ["a"]
    (tmp_path / "memory.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(FormatError, match="newer"):
        find(tmp_path, "a.root", refresh=True)
