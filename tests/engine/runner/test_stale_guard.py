import pytest

from FLAF.engine.core.cost import CostModel
from FLAF.engine.core.freshness import find_backlog
from FLAF.engine.core.policy import HOUR, StepPolicy
from FLAF.engine.records.listings import ListingCache
from FLAF.engine.runner.assignment import RunOptions
from FLAF.engine.runner.safeguards import guard_stale
from FLAF.errors import RunStopped
from tests.simulation.seeds import unit


def test_live_jobs_that_an_edit_would_remove_count_as_stale_work():
    expensive, listings = unit("tuple", "A", "x", 0, guess=101 * HOUR), ListingCache()

    def guard(in_flight, options):
        backlog = find_backlog([expensive], [expensive], listings.judge, in_flight)
        return guard_stale(
            options, listings, backlog, CostModel(), {("tuple", "A"): StepPolicy("")}
        )

    assert guard({expensive.id: expensive.fingerprint}, RunOptions()) == {}
    with pytest.raises(RunStopped, match="about 101 CPU hours"):
        guard({expensive.id: "before the edit"}, RunOptions())
    assert guard({expensive.id: "before the edit"}, RunOptions(redo_stale=True)) == {}
