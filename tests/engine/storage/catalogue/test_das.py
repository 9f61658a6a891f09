"""DAS names, looked up in a real Rucio server and in a stand-in for DBS."""

import json
import socket
import zlib

import pytest

from FLAF.engine.storage.catalogue.discovery import FROM_RUCIO, NOT_VALIDATED, discover
from FLAF.engine.storage.catalogue.on_servers import ServerStatus
from FLAF.engine.storage.catalogue.opening import open_input
from FLAF.engine.storage.catalogue.records import InputSource
from FLAF.engine.storage.locations import resolve_roots
from FLAF.errors import ConfigError, FlafError, InputError, StorageUnavailable
from tests.services.tiny import Tiny

DAS = "/TTto2L2Nu/Run3Summer22NanoAODv12-v{}/NANOAODSIM"
USER = "/Signal/me-nano-0123/USER"


@pytest.fixture
def find(tmp_path):
    def find(*names, refresh=False, save=True, servers=None, **source):
        source, memory = InputSource(das_names=names, **source), tmp_path / "memory.json"
        options = {"refresh": refresh, "save": save, "servers": servers}
        return discover(source, analysis=tmp_path, memory=memory, what="TT", **options)

    return find


class Dataset:
    """A new dataset at a new site. A file holds its own name."""

    def __init__(self, rucio, dbs, server):
        self.rucio, self.dbs, self.server = rucio, dbs, server
        self.name, self.folder = rucio.unique(DAS), rucio.unique("/store/mc/{}")
        self.site = rucio.add_site(server.url)

    def add(self, key, events=1, content=None, sites=None, **in_dbs):
        name, content = f"{self.folder}/{key}.root", content or key.encode()
        put(self.server, name, content)
        self.dbs.add_file(self.name, name, content, events, **in_dbs)
        if sites != []:
            self.rucio.add_file(self.name, name, content, *(sites or [self.site]))
        return name


@pytest.fixture
def dataset(rucio, dbs, webdav):
    return Dataset(rucio, dbs, webdav)


def put(server, name, content):
    (server.folder / name[1:]).parent.mkdir(parents=True, exist_ok=True)
    (server.folder / name[1:]).write_bytes(content)


def content(file):
    with open_input(file) as stream:
        return stream.read()


def test_rucio_gives_checksums_and_disk_replicas_and_dbs_the_events(dataset, rucio, webdav, find):
    tape = rucio.add_site(webdav.url + "tape", tape=True)
    name = dataset.add("a", 1200, sites=[tape, dataset.site])
    (file,) = find(dataset.name, dataset.name + "#1")
    identity = f"1:adler32:{zlib.adler32(b'a'):08x}"
    assert file == ("a", name, (webdav.url + name[1:],), 1, 1200, identity)
    assert content(file) == b"a"

    dataset.add("b", 5)
    assert find(dataset.name) == [file]
    assert [file.events for file in find(dataset.name, refresh=True)] == [1200, 5]


def test_runs_and_status_name_invalid_files_and_the_age_of_the_answer(dataset, tmp_path):
    dataset.add("good")
    bad = dataset.add("bad", is_file_valid=0)
    tiny = Tiny(tmp_path / "analysis")
    tiny.configure(S=("", {"files": None, "nanoAOD": dataset.name}))
    tiny.make("InputFileTask")
    listed = json.loads((tiny.root / "data/v1/InputFileTask/E/S.json").read_text())
    assert [file["key"] for file in listed] == ["good"]

    memory = tiny.root / "data/v1/InputFileTask/E/answers/S.json"
    stored = json.loads(memory.read_text())
    stored["asked"][dataset.name] -= 12.5 * 86400
    memory.write_text(json.dumps(stored))
    said = " ".join(tiny.flaf("status", "--era", "E", "--version", "v1").split())
    assert "dataset S of E are as they were listed 12 days ago. --refresh-inputs" in said
    assert f"DBS does not list 1 of its files as valid, and they are left out: {bad}" in said


def test_a_local_copy_of_a_file_that_another_dataset_has_from_rucio_is_refused(dataset, tmp_path):
    tiny = Tiny(tmp_path / "analysis")
    tiny.nano("a")
    dataset.add("a", content=(tiny.root / "a.root").read_bytes())
    tiny.configure(S=("", {"files": None, "nanoAOD": dataset.name}), T=("a", {}))
    with pytest.raises(FlafError, match=r"a\.root of T is also in S"):
        tiny.make("InputFileTask")


def test_a_valid_file_on_tape_or_unknown_to_rucio_is_an_error(dataset, rucio, webdav, find):
    dataset.add("a")
    dataset.add("b", sites=[rucio.add_site(webdav.url + "tape", tape=True)])
    dataset.add("c", sites=[])
    with pytest.raises(InputError, match=r"2 of its 3 files.*tape only.*/b\.root, .*/c\.root"):
        find(dataset.name)
    (file,) = find(dataset.name, drop_files=("[bc].root",), max_dropped_fraction=0.7)
    assert file.key == "a"


def test_a_moved_file_is_found_through_rucio_and_then_the_redirector(
    dataset, rucio, start_webdav, find, monkeypatch, configure_rucio
):
    name = dataset.add("a")
    (file,) = find(dataset.name)
    (dataset.server.folder / name[1:]).unlink()
    with pytest.raises(InputError, match="does not exist"):
        content(file)

    other = start_webdav()
    put(other, "/site" + name, b"a")
    rucio.add_file(None, name, b"a", rucio.add_site(other.url + "site"))
    assert content(file) == b"a"

    (other.folder / "site").rename(other.folder / "anywhere")
    monkeypatch.setenv("FLAF_REDIRECTOR", other.url + "anywhere/")
    assert content(file) == b"a"
    configure_rucio(None)  # as on a worker that cannot see the driver's configuration
    monkeypatch.setenv("RUCIO_CONFIG", str(other.folder / "absent.cfg"))
    assert content(file) == b"a"
    put(other, "/anywhere" + name, b"another file")
    with pytest.raises(InputError, match="has changed"):
        content(file)


@pytest.mark.parametrize("checksum", [{}, {"adler32": "deadbeef"}, {"adler32": None}])
def test_a_user_dataset_is_listed_by_dbs_and_read_through_the_redirector(
    configure_rucio, dbs, cluster, find, monkeypatch, checksum
):
    configure_rucio(None)
    monkeypatch.setenv("FLAF_REDIRECTOR", cluster.url)
    dbs.add_file(USER, "/store/a.root", b"events", 7, "phys03", **checksum)
    cluster.put(1, "store/a.root", b"events")
    (file,) = find(USER)
    assert (file.replicas, file.events) == ((cluster.url + "store/a.root",), 7)
    assert cluster.call(lambda: content(file)) == b"events"


def test_an_answer_of_the_first_release_loses_its_invalid_files_and_nothing_else(
    dbs, find, tmp_path
):
    url = "root://localhost//store/{}.root"
    old = [[f"/store/{k}.root", [url.format(k)], 1, None, f"1:adler32:{k}", None] for k in "ab"]
    stored = {"version": 1, "local": {}, "remote": {DAS: old}}
    (tmp_path / "memory.json").write_text(json.dumps(stored))
    dbs.add_file(DAS, "/store/a.root", b"a", 5)
    dbs.add_file(DAS, "/store/b.root", b"b", 5, is_file_valid=0)
    dbs.failure, servers = '[{"logical_file_name": "/store/a.r', ServerStatus()
    both = find(DAS, servers=servers)
    assert ([file.key for file in both], list(servers.remembered)) == (["a", "b"], [NOT_VALIDATED])

    for dbs.failure in (None, "DBS is not asked again"):
        servers = ServerStatus()
        assert find(DAS, servers=servers) == both[:1]
        assert (servers.invalid, list(servers.remembered)) == (
            {"TT": ["/store/b.root"]},
            [FROM_RUCIO],
        )


def test_a_failure_of_dbs_is_an_error_that_names_the_way_round_it(dataset, dbs, find, monkeypatch):
    dataset.add("a")
    dbs.failure = '[{"error": {"reason": "database is down"}, "type": "HTTPError"}]'
    with pytest.raises(StorageUnavailable, match="FLAF_DBS_URL=none"):
        find(dataset.name)
    monkeypatch.setenv("FLAF_DBS_URL", "none")
    assert [(file.key, file.events) for file in find(dataset.name)] == [("a", None)]


@pytest.mark.parametrize("most", [0, 1])
def test_a_list_of_dbs_that_ends_early_drops_no_file(dataset, dbs, find, most):
    dataset.add("a")
    dataset.add("b")
    dbs.most = most
    with pytest.raises(StorageUnavailable, match=f"listed only {most} of its 2 files"):
        find(dataset.name)
    dbs.most = None
    assert [file.key for file in find(dataset.name)] == ["a", "b"]


def test_a_wrong_name_a_refusal_and_an_outage_of_rucio_are_told_apart(rucio, configure_rucio, find):
    name = rucio.unique(DAS)
    with pytest.raises(ConfigError, match=f"does not know the dataset {name}"):
        find(name)
    configure_rucio(rucio.url, password="another")
    with pytest.raises(StorageUnavailable, match=r"refused.*RUCIO_ACCOUNT"):
        find(name)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        configure_rucio(f"http://127.0.0.1:{closed.getsockname()[1]}", password="third")
        with pytest.raises(StorageUnavailable, match="did not answer"):
            find(name)


def test_rucio_without_a_proxy_or_a_configuration_says_what_to_do(
    rucio, configure_rucio, find, monkeypatch
):
    monkeypatch.setenv("RUCIO_AUTH_TYPE", "x509_proxy")
    with pytest.raises(ConfigError, match="proxy"):
        find(DAS)
    configure_rucio(None)
    with pytest.raises(ConfigError, match="RUCIO_CONFIG"):
        find(DAS)


def test_a_site_is_resolved_once_and_again_on_a_refresh(rucio, configure_rucio, tmp_path):
    site = rucio.add_site("davs://localhost:2880/cms", "root://localhost:1094//cms")
    roots, found = [f"{site}:/store/user/me/out/"], ("davs://localhost:2880/cms/store/user/me/out",)
    assert resolve_roots(roots, tmp_path) == found
    with pytest.raises(ConfigError, match="does not know the site T2_XX_Typo"):
        resolve_roots(["T2_XX_Typo:/store"], tmp_path)
    configure_rucio(None)
    assert resolve_roots(roots, tmp_path) == found
    with pytest.raises(ConfigError, match="RUCIO_CONFIG"):
        resolve_roots(roots, tmp_path, refresh=True)
