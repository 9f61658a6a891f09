"""One record for each built-in step. A step's module is imported only when the step is planned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from FLAF.steps.planning.plan import Plan


class Scope(Enum):
    """How often a step's planner is called, and which arguments it gets after the plan."""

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
    """All that FLAF needs to know of a built-in step without planning it."""

    #: "module:function" under FLAF.steps. It returns the units for one scope.
    planner: str
    scope: Scope
    #: The steps that its units may need, for law's tree of requirements.
    upstream: tuple[str, ...] = ()
    #: Patterns of its files below `<fs>/<version>`, all in one top folder, for `Plan.folder` and
    #: YAML steps. A step with none writes to `data/<version>`, on the submit host.
    outputs: tuple[str, ...] = ()
    #: A second top folder, for files that only FLAF's steps read. No YAML step may write there.
    side_folder: str = ""
    #: The field of the global settings that gives its `<fs>`.
    storage: str = "fs_default"
    #: Its law class is in `FLAF.<package>.tasks`.
    package: Literal["AnaProd", "Analysis"] = "Analysis"
    #: The sections of global.yaml that it defines, each with its dataclass as "module:Class", or
    #: as "module:Class{}" where the section maps names to such entries.
    sections: Mapping[str, str] = field(default_factory=dict)
    #: Says whether the step is part of the analysis in an era, which may be "A+B".
    applies: Callable[["Plan", str], bool] = lambda plan, era: True
    #: Whether it works on the variables listed in global.yaml, or on those that --variables chose.
    variables: Literal["listed", "chosen"] | None = None
    #: Whether it makes an end result, which AnalysisTask asks for.
    final: bool = False
    #: Whether it applies the blinding, so that a stale output may show data that are now blinded.
    blinds: bool = False
    #: Whether users read its folders as `*.root`, so that a leftover file would count twice.
    whole_folders: bool = False
    #: Whether removing a file from a dataset makes it stale, although no remaining input changes.
    follows_input_list: bool = False
    #: For each part of the fingerprint, the cause that `flaf why` names when that part changes. A
    #: settings field's own annotation wins. The keys are as in `Unit.parts`: "input" is the unit's
    #: identity, "setting" is any field of the settings, and "settings" those that are no dataclass.
    origins: Mapping[str, str] = field(default_factory=dict)

    @property
    def on_submit_host(self) -> bool:
        return not self.outputs

    @property
    def folder(self) -> str:
        """The top folder of its outputs, such as "AnaTuples"."""
        return self.outputs[0].partition("/")[0]


def _makes_own_tuples(plan: "Plan", era: str) -> bool:
    return plan.request.ana_tuple_version is None


def _has_statistics(plan: "Plan", era: str) -> bool:
    """Whether `statistics` is set and applies: a fit needs all datasets and processes."""
    sections = (plan.config(one).values.get("statistics") for one in era.split("+"))
    return not plan.selection and any(sections)


def _has_fit(plan: "Plan", era: str) -> bool:
    section = plan.config(era.split("+")[0]).values.get("statistics")
    asked = isinstance(section, dict) and section.get("fit") is not None
    return asked and _has_statistics(plan, era)


# The name of a step is that of its law class.
INPUT_FILES = "InputFileTask"
#: The step that makes no result, and runs only when its measurement helps to pack jobs.
PROBE = "AnaTupleCostProbeTask"
TUPLES = "AnaTupleFileTask"
MERGE_GROUPS = "AnaTupleFileListBuilderTask"
FILE_LISTS = "AnaTupleFileListTask"
MERGED_TUPLES = "AnaTupleMergeTask"
TRAINING = "ClassifierTrainTask"
PAYLOADS = "AnalysisCacheTask"
HIST_TUPLES = "HistTupleProducerTask"
SPLIT_HISTOGRAMS = "HistFromNtupleProducerTask"
MERGED_HISTOGRAMS = "HistMergerTask"
PLOTS = "HistPlotTask"
TABLES = "YieldTableTask"
DATACARDS = "DatacardTask"
LIMITS = "LimitTask"
FITS = "FitTask"

# The tasks that are no built-in step.
#: The task that stands for all the final steps.
EVERYTHING = "AnalysisTask"
#: The task that runs any step of config/steps.yaml.
DECLARED = "StepTask"
BUNDLES = "BundleTask"

_GROUPS = "the list of a dataset's input files, or `nEventsPerFile`"

# Upstream steps come first.
STEPS = {
    INPUT_FILES: Step(
        "inputs:plan_catalogue",
        Scope.DATASET,
        package="AnaProd",
        applies=_makes_own_tuples,
        origins={"input": "the list of a dataset's input files, or where they lie"},
    ),
    PROBE: Step(
        "tuples:plan_probe",
        Scope.DATASET,
        (INPUT_FILES,),
        package="AnaProd",
        applies=lambda plan, era: False,
    ),
    TUPLES: Step(
        "tuples:plan_tuples",
        Scope.DATASET,
        (INPUT_FILES,),
        ("AnaTuples_split/{era}/{dataset}/*.root",),
        storage="fs_ana_tuple",
        package="AnaProd",
        applies=_makes_own_tuples,
        origins={"input": "an input file"},
    ),
    MERGE_GROUPS: Step(
        "inputs:plan_groups",
        Scope.DATASET,
        (INPUT_FILES,),
        package="AnaProd",
        applies=_makes_own_tuples,
        follows_input_list=True,
        origins={"input": _GROUPS},
    ),
    FILE_LISTS: Step(
        "file_lists:plan_file_list",
        Scope.DATASET,
        (TUPLES,),
        package="AnaProd",
        follows_input_list=True,
    ),
    MERGED_TUPLES: Step(
        "merging:plan_merges",
        Scope.DATASET,
        (MERGE_GROUPS, FILE_LISTS),
        ("AnaTuples/{era}/{dataset}/*.root",),
        storage="fs_ana_tuple",
        package="AnaProd",
        whole_folders=True,
        origins={"input": _GROUPS},
    ),
    TRAINING: Step(
        "classifiers:plan_trainings",
        Scope.COMBINED,
        (MERGED_TUPLES,),
        ("Classifiers/*/*/fold*/*",),
        sections={"classifiers": "FLAF.physics.ml.settings:ClassifierSection{}"},
        origins={"setting": "`{}` in `classifiers`"},
    ),
    PAYLOADS: Step(
        "payloads:plan_cache",
        Scope.DATASET,
        (MERGED_TUPLES, TRAINING),
        ("AnalysisCache/{era}/{dataset}/*/*",),
        storage="fs_ana_cache_tuple",
        sections={"payload_producers": "typing:Any{}"},
        origins={
            "setting": "`{}` in `classifiers`",
            "settings": "`sums` in `payload_producers`",
            "setting definition of producer": "a `definition` in `payload_producers`",
            "setting luminosity of weights": "`luminosity`",
        },
    ),
    HIST_TUPLES: Step(
        "hist_tuples:plan_hist_tuples",
        Scope.DATASET,
        (MERGED_TUPLES, PAYLOADS),
        ("HistTuples/{era}/{dataset}/*.root",),
        storage="fs_hist_tuple",
        whole_folders=True,
        origins={"setting definition of hist_tuple_def": "`histTupleDef`"},
    ),
    SPLIT_HISTOGRAMS: Step(
        "histograms:plan_splits",
        Scope.DATASET,
        (HIST_TUPLES,),
        (
            "Hists_split/{era}/{dataset}/hists_*.npz",
            "Hists_split/{era}/{dataset}/only_{variable}_*.npz",
        ),
        variables="chosen",
    ),
    MERGED_HISTOGRAMS: Step(
        "histograms:plan_mergers",
        Scope.ERA,
        (SPLIT_HISTOGRAMS,),
        ("Hists_merged/{era}/{variable}/{variable}.root",),
        side_folder="Hists_by_dataset",
        variables="chosen",
    ),
    PLOTS: Step(
        "plots:plan_plots",
        Scope.ERA_AND_COMBINED,
        (MERGED_HISTOGRAMS,),
        ("Plots/{era}/{variable}/{variable}_*", "Plots/{era}/{variable}/{variable}.*"),
        storage="fs_plots",
        sections={"plots": "FLAF.physics.plots.settings:PlotsSection"},
        variables="chosen",
        final=True,
        blinds=True,
        origins={"input": "`plots.formats`"},
    ),
    TABLES: Step(
        "yields:plan_tables",
        Scope.ERA_AND_COMBINED,
        (MERGED_HISTOGRAMS,),
        ("Yields/{era}/*",),
        side_folder="Yields_split",
        variables="listed",
        final=True,
        blinds=True,
    ),
    DATACARDS: Step(
        "statistics.cards:plan_cards",
        Scope.COMBINED,
        (MERGED_HISTOGRAMS,),
        ("Datacards/{era}/*/*",),
        sections={"statistics": "FLAF.physics.statistics.settings:StatisticsSection"},
        applies=_has_statistics,
        blinds=True,
        origins={"setting": "`statistics.{}`"},
    ),
    LIMITS: Step(
        "statistics.limits:plan_limits",
        Scope.COMBINED,
        (DATACARDS,),
        ("Limits/{era}/*", "Limits/{era}/*/limit.json"),
        applies=_has_statistics,
        final=True,
        blinds=True,
        origins={"setting": "`statistics.{}`", "settings": "`statistics.confidence_level`"},
    ),
    FITS: Step(
        "statistics.fits:plan_fits",
        Scope.COMBINED,
        (DATACARDS,),
        ("Fits/{era}/*/*",),
        applies=_has_fit,
        final=True,
        blinds=True,
        origins={"setting": "`statistics.fit`", "input": "`statistics.fit` or `plots.formats`"},
    ),
}

#: The output patterns of each step that writes to storage.
OUTPUTS = {name: step.outputs for name, step in STEPS.items() if step.outputs}


def built_in_tasks() -> dict[str, str]:
    """Returns the name that `law run` takes for each built-in task, by its short name."""
    packages = {name: step.package for name, step in STEPS.items()}
    packages |= {BUNDLES: "AnaProd", DECLARED: "Analysis", EVERYTHING: "Analysis"}
    return {name: f"FLAF.{package}.tasks.{name}" for name, package in packages.items()}
