"""Runs units: the driver that schedules the jobs, the worker that runs them, and the display."""
