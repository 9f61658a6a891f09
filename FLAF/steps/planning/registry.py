"""The built-in steps by name. A step's module is imported only when the step is planned."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from pkgutil import resolve_name
from typing import Any

from FLAF.engine.core.graph import Unit


class Scope(Enum):
    """What a step's planner is called for, and so its arguments after the plan."""

    #: (era, dataset), for each dataset of the model.
    DATASET = auto()
    #: (era,)
    ERA = auto()
    #: (era,) for each era and, in a run over several, for all as one: "A+B".
    ERA_AND_COMBINED = auto()
    #: (era,) once: "A+B" in a run over several.
    COMBINED = auto()


@dataclass(frozen=True)
class Step:
    #: "module:function" under FLAF.steps. It returns the units for one scope.
    planner: str
    scope: Scope
    #: The steps that its units may need, for law's tree of requirements.
    upstream: tuple[str, ...] = ()
    #: Whether it writes to `data/<version>`, and so runs on the submit host.
    on_submit_host: bool = False

    @property
    def plan(self) -> Callable[..., list[Unit]]:
        planner: Callable[..., Any] = resolve_name(f"FLAF.steps.{self.planner}")
        return planner


# Upstream steps come first.
STEPS = {
    "InputFileTask": Step("inputs:plan_catalogue", Scope.DATASET, on_submit_host=True),
    "AnaTupleCostProbeTask": Step(
        "tuples:plan_probe", Scope.DATASET, ("InputFileTask",), on_submit_host=True
    ),
    "AnaTupleFileTask": Step("tuples:plan_tuples", Scope.DATASET, ("InputFileTask",)),
    "AnaTupleFileListBuilderTask": Step(
        "inputs:plan_groups", Scope.DATASET, ("InputFileTask",), on_submit_host=True
    ),
    "AnaTupleFileListTask": Step(
        "file_lists:plan_file_list", Scope.DATASET, ("AnaTupleFileTask",), on_submit_host=True
    ),
    "AnaTupleMergeTask": Step(
        "merging:plan_merges",
        Scope.DATASET,
        ("AnaTupleFileListBuilderTask", "AnaTupleFileListTask"),
    ),
    "ClassifierTrainTask": Step(
        "classifiers:plan_trainings", Scope.COMBINED, ("AnaTupleMergeTask",)
    ),
    "AnalysisCacheTask": Step(
        "payloads:plan_cache", Scope.DATASET, ("AnaTupleMergeTask", "ClassifierTrainTask")
    ),
    "HistTupleProducerTask": Step(
        "hist_tuples:plan_hist_tuples", Scope.DATASET, ("AnaTupleMergeTask", "AnalysisCacheTask")
    ),
    "HistFromNtupleProducerTask": Step(
        "histograms:plan_splits", Scope.DATASET, ("HistTupleProducerTask",)
    ),
    "HistMergerTask": Step("histograms:plan_mergers", Scope.ERA, ("HistFromNtupleProducerTask",)),
    "HistPlotTask": Step("plots:plan_plots", Scope.ERA_AND_COMBINED, ("HistMergerTask",)),
    "YieldTableTask": Step("yields:plan_tables", Scope.ERA_AND_COMBINED, ("HistMergerTask",)),
    "DatacardTask": Step("statistics:plan_cards", Scope.COMBINED, ("HistMergerTask",)),
    "LimitTask": Step("statistics:plan_limits", Scope.COMBINED, ("DatacardTask",)),
}
