"""Builds the model from merged histograms, and writes and reads it as a datacard."""
