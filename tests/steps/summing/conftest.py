import numpy as np
import pytest

from tests.services.analyses import small_analysis
from tests.services.in_process import made_by
from tests.steps.summing.two_eras import CROSS_SECTIONS, FILES, RECORDED


@pytest.fixture(scope="session")
def events():
    random, files = np.random.default_rng(5), {}
    for name in (*CROSS_SECTIONS, "TW_new", "DY_2", "DY_3", *RECORDED, "fake_2"):
        run, first, last = RECORDED.get(name, (1, 1, 1))
        files[name] = {
            "run": np.full(400, run, np.uint32),
            "luminosityBlock": np.resize(np.arange(first, last + 1, dtype=np.uint32), 400),
            "event": random.choice(2**40, 400, replace=False).astype(np.uint64),
            "genWeight": random.choice([-1.0, 1.0, 2.0, 3.0], 400),
            "x": random.uniform(0, 1, 400),
        }
    return files


@pytest.fixture(scope="session")
def produced(events, tmp_path_factory):
    analysis = small_analysis(tmp_path_factory.mktemp("summing"), FILES, events)
    made_by(analysis, "YieldTableTask", "A,B")
    return analysis
