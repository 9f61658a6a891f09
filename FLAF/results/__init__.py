"""A production's tuples, histograms, tables and limits, for a notebook or a script."""

from FLAF.results.freshness import NotCurrent
from FLAF.results.production import Results, open_results

__all__ = ["NotCurrent", "Results", "open_results"]
