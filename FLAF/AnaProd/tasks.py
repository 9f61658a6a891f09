"""From NanoAOD files to merged AnaTuples."""

from typing import Any

from FLAF.lawbridge.builtin import BuiltInTask, no_such_task
from FLAF.lawbridge.bundle_task import BundleTask as BundleTask


class InputFileTask(BuiltInTask):
    """Lists each dataset's NanoAOD files."""


class AnaTupleCostProbeTask(BuiltInTask):
    """Measures each dataset's seconds per event, to decide how many files a job gets."""


class AnaTupleFileTask(BuiltInTask):
    """Runs the analysis's Producer over each NanoAOD file."""


class AnaTupleFileListBuilderTask(BuiltInTask):
    """Decides which of a dataset's per-file tuples go into each merged file."""


class AnaTupleFileListTask(BuiltInTask):
    """Sums each dataset's weights, and finds the duplicate events in an era's data."""


class AnaTupleMergeTask(BuiltInTask):
    """Merges the per-file tuples into larger files, and drops duplicate data events."""


def __getattr__(name: str) -> Any:
    raise no_such_task(__name__, name)
