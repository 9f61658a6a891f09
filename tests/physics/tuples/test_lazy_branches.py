"""Branches that are parsed when asked for are those that uproot parses up front."""

import awkward as ak
import numpy as np
import pytest
import uproot

from FLAF.physics.tuples.root_file import LazyBranches, RootFile, branches_of


def described(branch):
    counter = branch.count_branch
    return (
        branch.name,
        branch.typename,
        branch.entry_offsets,
        counter and counter.name,
        branch.index,
    )


def check(path):
    with RootFile(str(path)) as file, uproot.open(path) as plain:
        tree, expected = file.tree("Events"), plain["Events"]
        branches = branches_of(tree)
        assert isinstance(branches, LazyBranches)
        assert list(branches) == expected.keys()
        # From the last, so that each refers to classes and counters that are not yet parsed.
        for name in expected.keys()[::-17]:
            assert described(branches[name]) == described(expected[name])
            assert ak.array_equal(branches[name].array(), expected[name].array(), equal_nan=True)
        assert tree.keys() == expected.keys()


@pytest.mark.parametrize("name", ["nano_dy.root", "nano_tt_v12.root"])
def test_files_that_root_wrote_read_as_in_plain_uproot(shared, name):
    check(shared / "nanoaod" / name)


def test_a_tuple_reads_as_in_plain_uproot(make_tuple):
    check(make_tuple(**{f"x{n}": [[n], []] if n % 3 else np.arange(2) + n for n in range(20)}))


def test_a_tree_in_an_unusual_form_is_left_to_uproot(make_nano):
    name = "x" * 300
    with RootFile(str(make_nano(Events={name: [1, 2]}))) as file:
        assert branches_of(file.tree("Events"))[name].array().tolist() == [1, 2]
