"""The private parts of other libraries that FLAF relies on, as docs/architecture.md lists them.

An override of a method that has been renamed raises nothing, so each name is looked up here.
"""

import re
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text()
SECTION = PAGE.partition("## Private parts of other libraries")[2].partition("\n## ")[0]


@pytest.mark.parametrize(
    "name",
    [
        "abc:ABC._abc_impl",
        "argparse:_ArgumentGroup",
        "bz2:_builtin_open",
        "tarfile:bltn_open",
        "law.task.base:Task._remove_output",
        "law.task.base:Task._repr_flags",
        "law.task.base:Task._repr_params",
        "law.target.base:Target._repr_pairs",
        "law.workflow.base:BaseWorkflow._sanitize_branch_map",
        "luigi:Parameter._parser_kwargs",
        "luigi.cmdline_parser:CmdlineParser._build_parser",
        "luigi.task_register:Register._reg",
        "uproot.compression:_decompress_LZMA",
        "uproot.compression:_decompress_ZLIB",
        "uproot.compression:_decompress_ZSTD",
        "uproot:ReadOnlyFile.class_named",
        "uproot.source.futures:TrivialFuture",
        "sklearn.ensemble:HistGradientBoostingClassifier._parameter_constraints",
        "sklearn.base:BaseEstimator._get_param_names",
        "sklearn.base:BaseEstimator._validate_params",
    ],
)
def test_a_private_name_still_exists_and_is_listed(name):
    assert resolve_name(name) is not None
    assert re.split(r"[.:]", name)[-1] in SECTION


def test_each_test_that_the_page_names_exists():
    named = re.findall(r"`(tests/[\w/]+\.py)`", SECTION)
    assert len(named) > 5
    assert [name for name in named if not (ROOT / name).is_file()] == []


def test_matplotlib_keeps_its_formula_parsers_where_flaf_replaces_them():
    from matplotlib.backend_bases import RendererBase
    from matplotlib.backends.backend_agg import RendererAgg
    from matplotlib.mathtext import MathTextParser

    assert isinstance(RendererAgg(1, 1, 72).mathtext_parser, MathTextParser)
    assert isinstance(RendererBase()._text2path.mathtext_parser, MathTextParser)


def test_each_listed_library_has_an_upper_bound_that_admits_the_locked_versions():
    cells = re.findall(r"^\| ([a-z][\w, -]*) \|", SECTION, re.M)
    libraries = {name for cell in cells for name in cell.split(", ")}
    assert {"law", "matplotlib", "scikit-learn"} <= libraries
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    allowed = {one.name: one.specifier for one in map(Requirement, declared)}
    lock = (ROOT / "requirements.lock").read_text()
    for name in libraries:
        assert "<" in {bound.operator for bound in allowed[name]}, name
        locked = re.findall(rf"^{name}==(\S+)", lock, re.M)
        assert locked and all(version in allowed[name] for version in locked), name
