from itertools import count

import numpy as np
import pytest
import uproot

from FLAF.physics.tuples.generator import Bookkeeper
from FLAF.physics.tuples.layout import Layout
from FLAF.physics.tuples.reader import open_tuples
from FLAF.physics.tuples.settings import TupleSettings
from FLAF.physics.tuples.writer import TupleWriter


@pytest.fixture
def new_path(tmp_path):
    numbers = count()
    return lambda: tmp_path / f"file{next(numbers)}.root"


@pytest.fixture
def make_tuple(new_path):
    def make(layout=None, **columns):
        path = new_path()
        with TupleWriter(path, layout or Layout(is_data=False)) as writer:
            writer.write(columns)
        return path

    return make


@pytest.fixture
def read_all():
    def read(*sources):
        with open_tuples(sources) as tuples:
            return {name: tuples.read(name).tolist() for name in tuples.stored}

    return read


@pytest.fixture
def make_nano(new_path):
    def make(**trees):
        path = new_path()
        with uproot.recreate(path) as file:
            for name, branches in trees.items():
                file.mktree(name, {key: np.asarray(values) for key, values in branches.items()})
        return path

    return make


@pytest.fixture
def summarise():
    """Counts a file as a producer would. `preserved` and `cut` are functions of `read`."""

    def run(path, step=7, preserved=lambda read: {}, cut=None, is_data=False, **options):
        def reader(tree, start, stop):
            return lambda name: np.asarray(tree[name].array(entry_start=start, entry_stop=stop))

        with uproot.open(path) as file:
            tree = file["Events"]
            book = Bookkeeper(
                TupleSettings("", "", "Sample", is_data, **options), file, tree, path.name
            )
            for start in range(0, book.entries, step):
                stop = min(start + step, book.entries)
                read = reader(tree, start, stop)
                chunk = book.open_chunk(stop - start, read, preserved(read))
                if cut:
                    chunk.record_cut("cut", cut(read))
            return book.finish(book.entries, lambda *where: preserved(reader(*where)))

    return run
