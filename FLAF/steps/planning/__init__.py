"""Builds the graph of units for a request, and chooses how to run it."""
