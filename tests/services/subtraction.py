"""Finds out whether a count follows from others by adding and subtracting."""

import numpy as np


def coefficients(shown, wanted):
    """A count is a mask over all kinds of event. Returns how to combine the shown counts to come
    closest to each wanted one, and whether that is exact."""
    wanted = np.array(wanted, float, ndmin=2).T
    shown = np.array([*shown, 0 * wanted[:, 0]], float).T
    solution = np.linalg.lstsq(shown, wanted)[0]
    return solution[:-1].T, np.abs(shown @ solution - wanted).max(axis=0) < 1e-6


def solvable(shown, wanted):
    return coefficients(shown, wanted)[1] if len(wanted) else []
