"""A production's tuples, histograms, tables and limits, for a notebook or a script."""

from FLAF.results.production import Results, open_results
from FLAF.status.reading import NotCurrent

__all__ = ["NotCurrent", "Results", "open_results"]
