import pytest

from FLAF.engine.core import jobs
from FLAF.engine.core.machine import confirmation, polling, submission
from FLAF.engine.core.machine.state import State
from tests.simulation.seeds import simulate
from tests.simulation.site import Faults


def test_the_promises_hold_under_random_faults():
    for seed in range(200):
        simulate(seed)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_driver_can_be_killed_after_every_single_action(seed):
    actions = simulate(seed, faults=Faults())[1].actions
    for count in range(1, actions + 1):
        assert simulate(seed, faults=Faults(), kill_after=count)[1].drivers >= 2


@pytest.mark.parametrize(
    ("owner", "name", "careless"),
    [
        (confirmation, "_past_grace", lambda *_: True),
        (State, "_adopt", lambda *_: None),
        (jobs, "status_of_copies", lambda copies: copies[0]),
        (polling, "_in_whole_groups", lambda _, alive, chosen: list(filter(chosen, alive))),
        (submission, "_make_group", lambda _: None),
        (confirmation, "_is_at_fault", lambda *_: True),
    ],
)
def test_the_simulation_catches_a_careless_driver(monkeypatch, owner, name, careless):
    monkeypatch.setattr(owner, name, careless)
    with pytest.raises(AssertionError):
        for seed in range(200):
            simulate(seed)
