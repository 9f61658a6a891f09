"""The step that docs/contributing.md shows."""

import re
import sys
from pathlib import Path
from types import ModuleType

from FLAF.registry import steps as registry
from FLAF.status.stages import plan_stages
from FLAF.steps.planning.plan import Plan, Request
from tests.services.in_process import made_by

PAGE = (Path(__file__).parents[2] / "docs/contributing.md").read_text()


def test_a_module_and_one_entry_make_a_step_that_runs_and_has_a_status(dimuon, monkeypatch):
    code, entry = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[:2]
    module = ModuleType("FLAF.steps.sizes")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(code, vars(module))
    names = dict(vars(registry))
    exec(f"added = {{{entry}}}", names)
    monkeypatch.setitem(registry.STEPS, *names["added"].popitem())

    made_by(dimuon, "TupleSizeTask")
    written = sorted(dimuon.root.glob("output/v1/TupleSizes/*/*.txt"))
    assert written
    for file in written:
        tuples = dimuon.root.glob(f"output/v1/AnaTuples/{file.parent.name}/{file.stem}/*.root")
        assert int(file.read_text()) == sum(one.stat().st_size for one in tuples)
    assert made_by(dimuon, "TupleSizeTask") == []
    plan = Plan(dimuon.root, Request(("Run2_2018",), "v1"), read_only=True)
    assert ("TupleSizeTask", "Run2_2018") in plan_stages(plan).units
    assert registry.built_in_tasks()["TupleSizeTask"] == "FLAF.Analysis.tasks.TupleSizeTask"
