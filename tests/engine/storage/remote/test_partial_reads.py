"""uproot on a remote file: the right values, from few requests and few bytes."""

from functools import partial
from unittest.mock import patch

import pytest
import uproot
from hypothesis import given
from hypothesis import strategies as st

from FLAF.engine.storage.locations import open_storage
from FLAF.engine.storage.remote.file import cut, merged
from FLAF.errors import StorageError

BRANCHES = "/^(n?(Muon|Jet)(_pt|_eta|_phi|_mass)?|run|event|genWeight|MET_pt)$/"


def loopback_bytes():
    """What the kernel has carried in this network namespace, headers included."""
    with open("/proc/thread-self/net/dev") as table:
        return next(int(line.split()[1]) for line in table if line.split()[0] == "lo:")


def read_branches(source, meter=lambda: 0):
    with uproot.open(source) as file:
        tree = file["Events"]
        wanted = sum(branch.compressed_bytes for branch in tree.values(filter_name=BRANCHES))
        before = meter()
        arrays = tree.arrays(filter_name=BRANCHES)
        return arrays.Jet_pt.tolist(), wanted, meter() - before


@pytest.fixture
def nano(shared):
    return shared / "nanoaod/NanoAODv5_sample.root"


def test_xrootd_serves_the_baskets_in_one_vector_read_and_little_else(xrootd, nano):
    xrootd.put(nano, "nano.root")
    storage = partial(open_storage, (xrootd.url,))

    def read():
        from XRootD.client import File

        with patch.object(File, "vector_read", autospec=True, side_effect=File.vector_read) as spy:
            result = read_branches(storage().open("nano.root"), loopback_bytes)
        return *result, len(spy.call_args.args[1])

    values, wanted, carried, pieces = xrootd.call(read)
    assert pieces > 1
    assert values == read_branches(nano)[0]
    assert wanted <= carried <= 1.3 * wanted


def test_webdav_serves_little_more_than_the_baskets(webdav, nano):
    def served():
        spans = [r["HTTP_RANGE"][6:].split("-") for r in webdav.requests if "HTTP_RANGE" in r]
        return sum(int(last) + 1 - int(first) for first, last in spans)

    webdav.put(nano, "nano.root")
    values, wanted, carried = read_branches(open_storage((webdav.url,)).open("nano.root"), served)
    assert values == read_branches(nano)[0]
    assert wanted <= carried <= 1.3 * wanted


def test_a_failed_read_leaves_uproot_as_a_storage_error(webdav, nano):
    webdav.put(nano, "nano.root")
    with uproot.open(open_storage((webdav.url,)).open("nano.root")) as file:
        tree = file["Events"]
        webdav.stop()
        with pytest.raises(StorageError, match=r"nano\.root"):
            tree.arrays(["Jet_pt", "Muon_pt"])


def test_more_ranges_than_one_vector_read_takes_all_arrive(xrootd, nano):
    xrootd.put(nano, "nano.root")
    storage = partial(open_storage, (xrootd.url,))
    ranges = [(start, start + 7) for start in range(0, 30_000, 10)] + [(500, 2_900_000)]
    for some in (ranges[:-1], ranges):
        parts = xrootd.call(lambda some=some: storage().open("nano.root").read_ranges(some))
        data = nano.read_bytes()
        assert parts == [data[start:stop] for start, stop in some]


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 30))), st.integers(0, 50))
def test_merged_ranges_give_back_each_range_and_waste_no_more_than_allowed(pairs, spare):
    data, ranges = bytes(range(256)), [(start, start + size) for start, size in pairs]
    spans = merged(ranges, spare)
    assert cut(ranges, spans, [data[a:b] for a, b in spans]) == [data[a:b] for a, b in ranges]
    assert sum(b - a for a, b in spans) <= len({i for r in ranges for i in range(*r)}) + spare
