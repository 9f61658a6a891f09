"""The built-in tasks by name, without importing law."""

from FLAF.steps.planning.registry import STEPS

#: The task that stands for all that an analysis configures.
EVERYTHING = "AnalysisTask"
_ANA_PROD = ("InputFileTask", "AnaTuple", "BundleTask")


def built_in_tasks() -> dict[str, str]:
    """The name that `law run` takes, by short name."""
    return {
        name: f"FLAF.{'AnaProd' if name.startswith(_ANA_PROD) else 'Analysis'}.tasks.{name}"
        for name in (*STEPS, "BundleTask", "StepTask", EVERYTHING)
    }
