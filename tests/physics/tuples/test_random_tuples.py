"""Tuples of random shapes are written, merged, restored and read, and compared with plain lists.

For more seeds, set FLAF_SEEDS.
"""

import json
import os
import zlib
from itertools import pairwise
from random import Random
from types import SimpleNamespace

import awkward as ak
import numpy as np
import pytest
import uproot

from FLAF.physics.tuples import duplicates, merge, reader, tree_writer
from FLAF.physics.tuples.layout import Layout
from FLAF.physics.tuples.reader import open_tuples
from FLAF.physics.tuples.writer import TupleWriter
from FLAF.steps.merging import restore_tuple

WEIGHTS = ("b", "pdf.hessian10.2", "pdf.hessian10.10")
VARIATIONS = ["aUp", "aDown", "bUp", *WEIGHTS[1:]]
IDS = {"run": "u4", "luminosityBlock": "u4", "event": "u8"}
TYPES = ["bool", "i1", "u1", "i4", "u4", "i8", "u8", "f4", "f8"]


def some(random, items):
    return random.sample(items, random.randint(0, min(3, len(items))))


def drawn_rows(random, types, lists):
    def value(name):
        kind = np.dtype(types[name]).kind
        if kind == "b":
            return random.random() < 0.5
        return random.randrange(3) if name in IDS else random.randrange(100) + (kind == "f") / 2

    def cell(name):
        if name.split("__")[0] in lists:
            return [value(name) for _ in range(random.choice([0, 0, 1, 2, 3]))]
        return value(name)

    return [{name: cell(name) for name in types} for _ in range(random.choice([0, 1, 2, 3, 3, 9]))]


def arrays_of(rows, types, lists):
    arrays = {}
    for name, dtype in types.items():
        cells = [row[name] for row in rows]
        if name.split("__")[0] in lists:
            content = np.array([number for cell in cells for number in cell], dtype)
            arrays[name] = ak.unflatten(content, np.array([len(cell) for cell in cells], "i8"))
        else:
            arrays[name] = np.array(cells, dtype)
    return arrays


def write_version_one(path, arrays):
    layout = {"is_data": False, "shifts": ["a"], "weight_variations": WEIGHTS, "normalised": False}
    checksums = {name: zlib.crc32(arrays[name].astype("<u8").tobytes()) for name in IDS}
    with uproot.recreate(path) as file:
        types = {name: ak.Array(array).type.content for name, array in arrays.items()}
        tree = file.mktree("Events", types, counter_name=lambda name: f"{name}__n")
        if len(arrays["event"]):
            tree.extend(arrays)
        record = {"version": 1, "layout": layout, "id_checksums": checksums}
        file["FLAF_layout"] = json.dumps(record)


def write_in_chunks(random, path, arrays):
    rows = len(arrays["event"])
    cuts = sorted(random.randint(0, rows) for _ in range(random.randint(0, 3)))
    with TupleWriter(
        path, Layout(False, ("a",), WEIGHTS), level=random.choice([None, 1])
    ) as writer:
        for start, stop in pairwise([0, *cuts, rows]):
            names = random.sample(list(arrays), len(arrays)) if start else arrays
            writer.write({name: arrays[name][start:stop] for name in names})


def assert_holds(random, path, rows, names):
    """A row without some variation of a column has the nominal value there."""

    def expected(name, start=0, stop=None):
        return [row.get(name, row[name.split("__")[0]]) for row in rows[start:stop]]

    with open_tuples([path]) as tuples:
        assert tuples.rows == len(rows)
        if not rows:
            return
        assert set(tuples.stored) == set(names)
        for name in IDS:
            assert tuples.id_checksums[name] == zlib.crc32(np.array(expected(name), "<u8").data)
        for name in names:
            start, stop = sorted(random.randint(0, len(rows)) for _ in range(2))
            assert tuples.read(name, start, stop).tolist() == expected(name, start, stop)
        for chunk in tuples.chunks(random.choice([None, 2, 3])):
            for column in set(tuples.columns) - set(IDS):
                for variation in random.sample(VARIATIONS, len(VARIATIONS)):
                    wanted = expected(f"{column}__{variation}", chunk.start, chunk.stop)
                    assert chunk.column(column, variation).tolist() == wanted


def assert_uproot_reads(path, rows):
    with uproot.open(path) as file:
        tree, varied = file["Events"], json.loads(str(file["FLAF_layout"]))["variations"]
        for column in (name for name in rows[0] if "__" not in name):
            assert tree[column].array().tolist() == [row[column] for row in rows]
            if column not in varied:
                continue
            table = [[r.get(f"{column}__{v}", r[column]) for v in varied[column]] for r in rows]
            if isinstance(rows[0][column], list):
                lengths = [[len(cell) for cell in row] for row in table]
                assert tree[f"{column}__lengths"].array().tolist() == lengths
                table = [[number for cell in row for number in cell] for row in table]
                longest = tree[f"{column}__variations__n"].member("fLeaves")[0].member("fMaximum")
                assert longest == max(map(len, table))
            assert tree[f"{column}__variations"].array().tolist() == table


@pytest.mark.parametrize("seed", range(int(os.environ.get("FLAF_SEEDS", 25))))
def test_every_value_survives_writing_merging_and_restoring(tmp_path, monkeypatch, seed):
    random = Random(seed)
    # Small limits give a few rows the many baskets, chunks and parts of a large file.
    monkeypatch.setattr(tree_writer, "BASKET_BYTES", random.choice([8, 40, 2**20]))
    monkeypatch.setattr(reader, "CHUNK_ROWS", random.choice([1, 2, 3, 100]))
    monkeypatch.setattr(merge, "COPIED_BYTES", random.choice([0, 0, 150, 10**6]))
    monkeypatch.setattr(duplicates, "BUFFER_ROWS", random.choice([9, 100, 100]))
    columns = ["x", "y", "z"][: random.randint(1, 3)]
    lists, types, paths, files, names = some(random, columns), {}, [], [], set()
    for number in range(random.randint(1, 4)):
        if not types or random.random() < 0.3:
            types = dict(IDS)
            for column in random.sample(columns, len(columns)):
                own = [column, *(f"{column}__{one}" for one in some(random, VARIATIONS))]
                types |= dict.fromkeys(own, random.choice(TYPES))
        files.append(drawn_rows(random, types, lists))
        paths.append(tmp_path / f"{number}.root")
        names |= set(types if files[-1] else ())
        if random.random() < 0.2:
            write_version_one(paths[-1], arrays_of(files[-1], types, lists))
        else:
            write_in_chunks(random, paths[-1], arrays_of(files[-1], types, lists))
        assert_holds(random, paths[-1], files[-1], types)

    rows, drops = [row for own in files for row in own], None
    if random.random() < 0.4:
        inputs = [duplicates.DataTuple("Data", path.name, path) for path in paths]
        counts = duplicates.find_duplicates(inputs, tmp_path / "drops", tmp_path)
        drops = duplicates.read_duplicates(
            tmp_path / "drops", "Data", [path.name for path in paths]
        )
        firsts = {}
        for row in rows:
            firsts.setdefault(tuple(row[name] for name in IDS), row)
        assert counts == {"Data": len(rows) - len(firsts)}
        rows = list(firsts.values())
    merged = tmp_path / "merged.root"
    assert merge.merge(paths, merged, drops) == len(rows)
    assert_holds(random, merged, rows, names)
    if rows:
        assert_uproot_reads(merged, rows)

    if drops is None and merge.are_alike([merge.describe(path) for path in paths]):
        at, restored = random.randrange(len(files)), tmp_path / "restored.root"
        start = sum(map(len, files[:at]))
        inputs = SimpleNamespace(source=lambda: merged), SimpleNamespace(facts={})
        item = start, start + len(files[at])
        restore_tuple(SimpleNamespace(inputs=inputs, item=item, output=lambda: restored), None)
        assert_holds(random, restored, files[at], names)
        merge.merge([*paths[:at], restored, *paths[at + 1 :]], tmp_path / "again.root")
        assert_holds(random, tmp_path / "again.root", rows, names)
