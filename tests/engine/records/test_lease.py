import json
import multiprocessing
import os
import time

import pytest

from FLAF.engine.records.lease import EXPIRY_SECONDS, Lease, LeaseHolder, current_holder
from FLAF.engine.records.workspace import Workspace
from FLAF.errors import RunStopped, StorageUnavailable


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path, "v1")


def held_elsewhere(workspace, number, age):
    path = workspace.data / f"leases/A/{number}.lease"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(LeaseHolder("login7", 4711, 4711, 0, "")))
    os.utime(path, (time.time() - age,) * 2)


def test_a_lease_covers_its_version_and_eras_and_ends_with_its_block(workspace):
    with Lease(workspace, ["A+B"]):
        with pytest.raises(RunStopped, match="era B is being run"), Lease(workspace, ["0", "B"]):
            pass
        with Lease(workspace, ["0"]), Lease(Workspace(workspace.root, "v2"), ["A"]):
            assert current_holder(workspace, "A", time.time()).pid == os.getpid()
    assert current_holder(workspace, "A", time.time()) is None


def test_a_driver_on_another_host_holds_until_its_heartbeat_stops(workspace):
    held_elsewhere(workspace, 1, age=EXPIRY_SECONDS - 30)
    with pytest.raises(RunStopped, match="process 4711 on login7"), Lease(workspace, ["A"]):
        pass
    held_elsewhere(workspace, 1, age=EXPIRY_SECONDS + 1)
    with Lease(workspace, ["A"]) as lease:
        lease.verify()
        held_elsewhere(workspace, 3, age=0)
        with pytest.raises(RunStopped, match="has taken over"):
            lease.verify()


def _contend(workspace, barrier, results):
    barrier.wait()
    try:
        with Lease(workspace, ["A"]):
            results.put(True)
            barrier.wait()
    except RunStopped:
        results.put(False)
        barrier.wait()


def test_of_many_drivers_that_find_a_dead_one_exactly_one_takes_over(workspace):
    held_elsewhere(workspace, 1, age=1000)
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(6), context.Queue()
    processes = [
        context.Process(target=_contend, args=(workspace, barrier, results)) for _ in range(6)
    ]
    for process in processes:
        process.start()
    assert sum(results.get(timeout=60) for _ in processes) == 1
    for process in processes:
        process.join()


def test_a_disk_without_hard_links_gets_a_message(workspace, monkeypatch):
    def refuse(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(RunStopped, match="hard links"), Lease(workspace, ["A"]):
        pass


def test_an_expired_token_is_storage_that_does_not_answer(workspace, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    with (
        Lease(workspace, ["A"]) as lease,
        pytest.raises(StorageUnavailable, match="denied"),
        monkeypatch.context() as patch,
    ):
        for name in ("stat", "listdir", "scandir"):
            patch.setattr(os, name, refuse)
        lease.verify()
