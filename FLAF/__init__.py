"""FLAF takes a CMS analysis from NanoAOD to histograms, plots and limits.

The public names load on first use, so that a status query imports no physics library and a
worker imports no law.
"""

from importlib import import_module
from typing import Any

_PUBLIC = {
    "FlafError": "FLAF.errors",
    "Members": "FLAF.physics.producer.api",
    "Producer": "FLAF.physics.producer.api",
    "Varied": "FLAF.physics.producer.api",
    "Workflow": "FLAF.lawbridge.workflows.task",
    "corrections": "FLAF.corrections",
    "directory_target": "FLAF.lawbridge.files",
    "eager": "FLAF.lawbridge.workflows.task",
    "fit_datacard": "FLAF.physics.statistics.standalone",
    "graph": "FLAF.graph",
    "open_results": "FLAF.results",
    "target": "FLAF.lawbridge.files",
    "untracked": "FLAF.engine.usercode.callers",
}

__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'FLAF' has no attribute {name!r}")
    module = import_module(_PUBLIC[name])
    return module if module.__name__ == f"FLAF.{name}" else getattr(module, name)
