"""What units have cost, kept per step and era for later runs."""

from collections.abc import Iterable
from pathlib import Path

from FLAF.engine.core.cost import CostModel, Rate
from FLAF.engine.core.graph import UnitId
from FLAF.engine.records.documents import decoded, encode
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.local import write_atomically

COSTS_FORMAT = 1


def read_costs(workspace: Workspace, eras: Iterable[str]) -> CostModel:
    model = CostModel()
    for era in eras:
        path = _path(workspace, era)
        if not path.exists():
            continue
        advice = "Delete it, and costs are measured anew."
        with decoded(path.read_bytes(), COSTS_FORMAT, path, advice) as document:
            for step, rates in document["rates"].items():
                model.rates[step, era] = {name: Rate(**rate) for name, rate in rates.items()}
            for step, dataset, key, seconds in document["timeouts"]:
                model.timeouts[UnitId(step, era, dataset, key)] = seconds
    return model


def write_costs(workspace: Workspace, model: CostModel, era: str) -> None:
    rates = {
        step: {dataset: vars(rate) for dataset, rate in by_dataset.items()}
        for (step, of_era), by_dataset in model.rates.items()
        if of_era == era
    }
    timeouts = [
        (unit.step, unit.dataset, unit.key, seconds)
        for unit, seconds in model.timeouts.items()
        if unit.era == era
    ]
    content = encode(COSTS_FORMAT, {"rates": rates, "timeouts": timeouts})
    write_atomically(_path(workspace, era), content)


def _path(workspace: Workspace, era: str) -> Path:
    return workspace.data / "costs" / f"{era}.json"
