import pytest

from tests.engine.backends.batch.production import AWKWARD, Production


@pytest.fixture
def work(condor, condor_folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(condor_folder / "site-packages"))
    return condor_folder


@pytest.fixture
def production(work):
    return Production(work / "analysis")


@pytest.fixture
def awkward(work):
    return Production(work / AWKWARD)
