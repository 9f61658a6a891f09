"""From merged AnaTuples to histograms, plots, tables and limits."""

from typing import Any

import FLAF.AnaProd.tasks  # noqa: F401 - luigi knows --<Task>-<parameter> only of imported tasks
from FLAF.lawbridge.builtin import AnalysisTask as AnalysisTask
from FLAF.lawbridge.builtin import BuiltInTask, no_such_task
from FLAF.lawbridge.builtin import StepTask as StepTask


class ClassifierTrainTask(BuiltInTask):
    """Trains each classifier, once for each cross-validation fold."""


class AnalysisCacheTask(BuiltInTask):
    """Adds the columns of each payload producer and classifier to each merged AnaTuple."""


class HistTupleProducerTask(BuiltInTask):
    """Gives each event its final weights, and runs histTupleDef."""


class HistFromNtupleProducerTask(BuiltInTask):
    """Fills the histograms of each dataset."""


class HistMergerTask(BuiltInTask):
    """Adds up each variable's histograms by process."""


class HistPlotTask(BuiltInTask):
    """Plots each variable, per era and for the eras combined."""


class YieldTableTask(BuiltInTask):
    """Writes cutflows, yields and the processed luminosity sections."""


class DatacardTask(BuiltInTask):
    """Writes Combine datacards and pyhf workspaces."""


class LimitTask(BuiltInTask):
    """Computes asymptotic CLs limits."""


class FitTask(BuiltInTask):
    """Fits the signal strength, with impacts, post-fit plots and a goodness of fit."""


def __getattr__(name: str) -> Any:
    raise no_such_task(__name__, name)
