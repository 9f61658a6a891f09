"""Turns users' own law workflows into units, which FLAF's driver runs like any others."""
