"""Combine's likelihood, and the fits, limits and tests that are made with it."""
