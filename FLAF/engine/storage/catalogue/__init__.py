"""Finds the input files of a dataset, and opens them on a worker."""
