"""The driver's shell, the worker, and what a run shows."""
