"""The parts of a fingerprint, in the words of the user's files."""

from collections.abc import Sequence

from FLAF.engine.core.graph import Unit
from FLAF.steps.planning.registry import STEPS

_HISTOGRAMS = "plot/histograms.yaml"
_VIEW = f"x_rebin or blinding in {_HISTOGRAMS}, `overflow` or the categories"
_PROCESSES = "the model's processes or their datasets"
_HEADING = "`plots.label`, `luminosity`, `energy` or `simulated_toys`"

#: By the name of a settings record's field: alone, or with the field or the step that it is in.
_FIELDS = {
    "definition of producer": "a `definition` in `payload_producers`",
    "definition of hist_tuple_def": "`histTupleDef`",
    "hist_tuple_def": "`histTupleDef`",
    "definition": "`anaTupleDef`",
    "era": "the era",
    "dataset": "the dataset's name",
    "is_data": "whether the model counts the dataset as data",
    "metadata": "the dataset's own keys in datasets.yaml",
    "variations of HistFromNtupleProducerTask": "`compute_unc_histograms`",
    "variations": "`compute_unc_variations`",
    "tree": "`treeName`",
    "normalization": "`normalization` in datasets.yaml",
    "golden": "`lumiFile` or its content",
    "certified": "`lumiFile` or its content",
    "met_flags": "`MET_flags`",
    "sign_only": "`genWeight_sign_only`",
    "stitch_bins": "the bins of the stitching",
    "max_events of classifier": "`max_events` in `classifiers`",
    "max_events": "--test",
    "luminosity of heading": _HEADING,
    "luminosity": "`luminosity`",
    "cross_sections": "`crossSection` in datasets.yaml, or its value in `crossSectionsFile`",
    "norm": "`norm` in weights.yaml, or `compute_unc_variations`",
    "variables": f"`variables`, or x_bins or expression in {_HISTOGRAMS}",
    "categories": "`categories`, `category_definition` or `custom_regions`",
    "renamed": "a `name` in weights.yaml, or `compute_unc_histograms`",
    "omitted": "`processes` in weights.yaml, or `compute_unc_histograms`",
    "systematics": "the names in weights.yaml, or a `compute_unc_` key",
    "variable": "`variables`",
    "data": _PROCESSES,
    "processes": _PROCESSES,
    "roles": _PROCESSES,
    "sections": _PROCESSES,
    "notes of DatacardTask": "a `compute_unc_` key",
    "notes": "the selection, `to_plot` or `simulated_toys`",
    "views": _VIEW,
    "blinded": f"blinding in {_HISTOGRAMS}",
    "styles": "a process, or its name, colour or `to_plot` in processes.yaml",
    "label": "`plots.label`",
    "toys": "`simulated_toys`",
    "log_x": f"use_log_x in {_HISTOGRAMS}",
    "log_y": f"use_log_y in {_HISTOGRAMS}",
    "signal_scale": "`signal_plot_scale`",
    "samples": "the datasets, their cross sections, `luminosity` or `norm` in weights.yaml",
    "scikit_learn": "the installed release of scikit-learn",
    "reserved": "the names in `payload_producers` or `classifiers`",
    "channels": f"`statistics.channels`, the processes, or x_rebin or blinding in {_HISTOGRAMS}",
    "titles": "the signals, or their names in processes.yaml",
    **{
        key: f"{key} in {_HISTOGRAMS}"
        for key in ("x_title", "y_title", "max_y_sf", "divide_by_bin_width")
    },
}
#: For the other fields of these steps, which are spelt as in their section.
_SECTIONS = {
    "ClassifierTrainTask": "`{}` in `classifiers`",
    "AnalysisCacheTask": "`{}` in `classifiers`",
    "DatacardTask": "`statistics.{}`",
    "LimitTask": "`statistics.{}`",
}
#: What a unit's identity stands for, and what settings that are no record do.
_INPUTS = {
    "InputFileTask": "the list of a dataset's input files, or where they lie",
    "AnaTupleFileTask": "an input file",
    "AnaTupleFileListBuilderTask": "the list of a dataset's input files, or `nEventsPerFile`",
    "AnaTupleMergeTask": "the list of a dataset's input files, or `nEventsPerFile`",
    "HistPlotTask": "`plots.formats`",
}
_OF_WORKFLOW = {
    "input": "a parameter or the branch data of {}, or a file that it is given",
    "setting task": "the module or the name of {}",
}
_PLAIN_SETTINGS = {
    "AnalysisCacheTask": "`sums` in `payload_producers`",
    "LimitTask": "`statistics.confidence_level`",
}


def in_users_words(parts: Sequence[str], unit: Unit) -> list[str]:
    """What changed, each as a phrase. `parts` are names from `Unit.parts`."""
    # Where a whole record came or went, so did each of its fields.
    named = (part for part in parts if f"setting {part.rpartition(' of ')[2]}" not in parts)
    return list(dict.fromkeys(_phrase(part, unit) for part in named))


def _phrase(part: str, unit: Unit) -> str:
    step = unit.id.step
    if part.startswith("file "):
        return part.removeprefix("file ")
    if part.startswith("config key "):
        return f"`{part.removeprefix('config key ').partition(' of ')[0]}`"
    if part == "step revision":
        return f"FLAF's own code for {step}"
    # Unlike a built-in or declared step, a law workflow writes its outputs in place.
    if unit.recipe and unit.recipe.in_place:
        return _OF_WORKFLOW.get(part, "the code of {}").format(step)
    if part == "input":
        return _INPUTS.get(step, f"the files that {step} reads")
    if part == "settings":
        return _PLAIN_SETTINGS.get(step, f"the settings of {step}")
    name, *outer = part.removeprefix("setting ").split(" of ")
    if step not in STEPS:
        return f"`steps.{step}.{name}` in config/steps.yaml"
    for key in (*(f"{name} of {within}" for within in (*outer, step)), name):
        if key in _FIELDS:
            return _FIELDS[key]
    return _SECTIONS.get(step, "`{}`").format(name)
