"""Figures of limits and fits."""
