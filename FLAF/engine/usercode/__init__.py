"""Fingerprints and freezes the analyst's code, and observes what it reads while it runs."""
