import numpy as np
import pytest

from FLAF.errors import FormatError, InputError
from FLAF.physics.tuples import duplicates
from FLAF.physics.tuples.duplicates import DataTuple, find_duplicates, read_duplicates
from FLAF.physics.tuples.layout import EVENT_IDS, Layout
from FLAF.physics.tuples.merge import merge

DATA = Layout(is_data=True)


@pytest.fixture
def data(make_tuple):
    def make(dataset, key, ids):
        columns = np.array(ids, np.uint64).reshape(-1, 3).T
        return DataTuple(
            dataset, key, make_tuple(DATA, **dict(zip(EVENT_IDS, columns, strict=True)))
        )

    return make


@pytest.mark.parametrize("buffer_rows", [50, 2**20])
def test_the_first_copy_of_each_event_is_kept(data, tmp_path, monkeypatch, read_all, buffer_rows):
    monkeypatch.setattr(duplicates, "BUFFER_ROWS", buffer_rows)
    random = np.random.default_rng(1)
    # Event numbers that would be equal in 32 bits, or as floats.
    numbers = [base + n for base in (0, 2**32, 2**53, 2**64 - 10) for n in range(10)]
    files = {
        (dataset, key): [
            (int(random.integers(1, 3)), int(random.integers(1, 3)), numbers[random.integers(40)])
            for _ in range(rows)
        ]
        for dataset, key, rows in [("B", "1", 61), ("B", "2", 0), ("B", "3", 35), ("A", "1", 99)]
    }
    seen, kept, counts = set(), {"A": [], "B": []}, {"A": 0, "B": 0}
    for (dataset, _), ids in files.items():
        for event in ids:
            counts[dataset] += event in seen
            kept[dataset] += [] if event in seen else [event]
            seen.add(event)

    inputs = [data(*name, ids) for name, ids in files.items()]
    scratch, drops = tmp_path / "scratch", tmp_path / "drops.zip"
    scratch.mkdir()
    assert find_duplicates(iter(inputs), drops, scratch) == counts
    assert not list(scratch.iterdir())
    for dataset in "AB":
        own = [one for one in inputs if one.dataset == dataset]
        drop = read_duplicates(drops, dataset, [one.key for one in own])
        merge([one.source for one in own], tmp_path / "merged.root", drop)
        assert list(zip(*read_all(tmp_path / "merged.root").values(), strict=True)) == kept[dataset]


def test_data_without_event_ids_must_be_alone_in_its_era(data, make_tuple, tmp_path):
    bare = DataTuple("A", "1", make_tuple(DATA, x=[1, 1]))
    assert find_duplicates([bare], tmp_path / "drops.zip", tmp_path) == {"A": 0}
    with pytest.raises(InputError, match="only one data set"):
        find_duplicates([bare, data("B", "1", [(1, 1, 1)])], tmp_path / "drops.zip", tmp_path)


def test_drops_fit_only_the_tuple_they_were_made_for(data, tmp_path):
    drops = tmp_path / "drops.zip"
    find_duplicates([data("A", "1", [(1, 1, 1)])], drops, tmp_path)
    other = data("A", "1", [(1, 1, 2)]).source
    with pytest.raises(FormatError, match="other events"):
        merge([other], tmp_path / "merged.root", read_duplicates(drops, "A", ["1"]))
    with pytest.raises(FormatError, match="does not cover"):
        read_duplicates(drops, "A", ["2"])
