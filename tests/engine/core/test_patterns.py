from fnmatch import fnmatchcase
from functools import cache
from itertools import combinations_with_replacement, product

import pytest

from FLAF.engine.core.patterns import PatternIndex, fault_in, matches, shared_file


def spelt(alphabet, longest, joint=""):
    return [joint.join(c) for n in range(1, longest + 1) for c in product(alphabet, repeat=n)]


def reference(pattern, path):
    """fnmatch, name by name."""

    def fits(parts, names):
        if not parts or not names:
            return not parts and not names
        if parts[0] == "**":
            return fits(parts[1:] or ["*"], names) or fits(parts, names[1:])
        return fnmatchcase(names[0], parts[0]) and fits(parts[1:], names[1:])

    names = path.split("/")
    return all(name and name[0] != "." for name in names) and fits(pattern.split("/"), names)


@pytest.mark.parametrize(
    ("patterns", "paths"),
    [
        (spelt(["a", "b", ".", "*", "?", "[!a]"], 3), spelt("ab.", 6)),
        (spelt(["[a-c]", "[!b-d]", "[!a-y]", "[.c]", "*"], 2), spelt("abcdez.", 3)),
        (spelt(["a", "b*", "*a", "**"], 3, "/"), spelt(["a", "b", "ba"], 5, "/")),
    ],
    ids=["names", "ranges", "folders"],
)
def test_overlap_agrees_with_trying_every_path(patterns, paths):
    good = [pattern for pattern in patterns if fault_in(pattern) is None]

    @cache
    def matched(pattern):
        return {path for path in paths if reference(pattern, path)}

    index = PatternIndex((pattern, pattern) for pattern in good)
    neighbours = {one: {other for other, _ in index.overlapping(one)} for one in good}
    for pattern in good:
        assert {path for path in paths if matches(pattern, path)} == matched(pattern), pattern
    answers = set()
    for first, second in combinations_with_replacement(good, 2):
        file = shared_file(first, second)
        answers.add(file is None)
        assert (file is None) == matched(first).isdisjoint(matched(second)), (first, second)
        assert file is None or (reference(first, file) and reference(second, file))
        assert (second in neighbours[first]) == (first in neighbours[second]) == bool(file)
    assert answers == {True, False}


def test_patterns_overlap_although_neither_matches_the_other():
    assert shared_file("TT_*.root", "*_up.root") == "TT_up.root"


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("../x", "leaves the store"),
        ("/etc/x", "leaves the store"),
        ("a/../../x", "leaves the store"),
        ("root://host//x", "leaves the store"),
        ("plots/", "names no file"),
        ("a/.x", "dot"),
        ("a**b", "within a name"),
        ("a[b", "not closed"),
        ("[z-a]", "no file"),
        ("a\\b", "backslash"),
        ("a" * 501, "500"),
    ],
)
def test_a_bad_pattern_is_explained(pattern, words):
    assert words in fault_in(pattern)
