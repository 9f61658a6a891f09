"""The private parts of other libraries that FLAF relies on, as docs/architecture.md lists them.

An override of a method that has been renamed raises nothing, so each name is looked up here.
"""

import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

PAGE = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
SECTION = PAGE.partition("## Private parts of other libraries")[2].partition("\n## ")[0]


@pytest.mark.parametrize(
    "name",
    [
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
    assert [name for name in named if not (Path(__file__).parents[1] / name).is_file()] == []
