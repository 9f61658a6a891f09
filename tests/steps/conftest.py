import shutil

import pytest


@pytest.fixture
def analysis(produced, tmp_path):
    """A copy of the module's `produced` analysis, for a test to change."""
    return type(produced)(shutil.copytree(produced.root, tmp_path / "analysis"))
