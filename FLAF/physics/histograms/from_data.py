"""Estimates a background from data: data minus simulation in a control region, times a factor.

Each variation of the simulation is subtracted in turn, in the transfer factor too. The statistical
errors of the measured bins stay in sumw2. The transfer factor's error moves all bins together, so
it becomes a systematic. Each subtracted process also adds a "probe" variation: see `members.py`.
"""

from dataclasses import replace

import numpy as np

from FLAF.composition import DataDriven, TransferRatio, overlap_fault
from FLAF.errors import ConfigError
from FLAF.physics.histograms.members import PROBE_STEP, probe_of
from FLAF.physics.histograms.results import NOMINAL, Floats, Histograms, Sums
from FLAF.physics.histograms.split_file import EVENTS
from FLAF.physics.tuples.layout import variations_of


class _Difference:
    """Data minus simulation in some categories, added up one process at a time."""

    def __init__(self, estimate: DataDriven, categories: list[str], data_errors: bool) -> None:
        self._estimate, self._data_errors = estimate, data_errors
        self.at = {name: at for at, name in enumerate(dict.fromkeys(categories))}
        self.sums: Sums | None = None

    def add(self, process: str, histograms: Histograms) -> None:
        sums = histograms.only(list(self.at)).processes[EVENTS]
        # The factors of sumw and sumw2.
        scale = np.array(
            [-1, 1] if process in self._estimate.subtracted else [1, self._data_errors]
        )
        sums = replace(sums, bins=scale * sums.bins, yields=scale * sums.yields)
        if process in self._estimate.subtracted:
            sums = sums.with_rows([*sums.variations, probe_of(process)])
            sums.bins[:, -1, :, 0] *= 1 + PROBE_STEP
            sums.yields[:, -1, 0] *= 1 + PROBE_STEP
        self.sums = sums if self.sums is None else self.sums + sums


class Subtraction:
    """Computes the background from data `name`, from the other processes as they are merged.

    Without `data_errors`, sumw2 is that of the subtracted simulation alone.
    """

    def __init__(self, name: str, estimate: DataDriven, data_errors: bool) -> None:
        self.name, self.estimate = name, estimate
        each = estimate.extrapolations.values()
        self._measured = _Difference(estimate, [one.measured_in for one in each], data_errors)
        self._transfers = _Difference(
            estimate, [c for one in each for c in one.categories[1:]], True
        )
        # Any process that was added. The estimate has the same categories and bins.
        self._example: Histograms | None = None

    def add(self, process: str, histograms: Histograms) -> None:
        """Take in a process's ordinary histograms, unless the estimate does not use them."""
        if process not in (*self.estimate.data, *self.estimate.subtracted):
            return
        self._example = histograms
        for predicted, extrapolation in self.estimate.extrapolations.items():
            for used in extrapolation.categories:
                if histograms.shared_events(predicted, used):
                    raise self._error(overlap_fault(predicted, used))
        self._transfers.add(process, histograms)
        if self.estimate.factor is None:
            self._measured.add(process, histograms)

    def add_weighted(self, process: str, histograms: Histograms) -> None:
        """Take in a process's histograms that were filled with the `weight` of the `from_data`."""
        self._measured.add(process, histograms)

    def result(self, is_test: bool) -> Sums:
        """Return the estimate in all categories. It is zero in those where it is not predicted.

        With `is_test`, a transfer factor that cannot be measured is zero instead of an error, since
        a test run subtracts simulation for the full luminosity from only a few events of data.
        """
        assert self._example is not None
        categories, example = self._example.categories, self._example.processes[EVENTS]
        extrapolations, measured = self.estimate.extrapolations, self._measured.sums
        ratios = [
            e.transfer for e in extrapolations.values() if isinstance(e.transfer, TransferRatio)
        ]
        parts = [one for one in (measured, self._transfers.sums if ratios else None) if one]
        varied = (name for one in parts for name in one.variations)
        own = variations_of(one.systematic for one in ratios)
        names = tuple(dict.fromkeys((NOMINAL, *varied, *own)))
        shape = len(categories), len(names)
        bins, yields = np.zeros((*shape, *example.bins.shape[2:])), np.zeros((*shape, 2))
        shared, nans = np.zeros_like(example.shared), np.zeros(shape, np.int64)
        for predicted, extrapolation in extrapolations.items():
            assert measured is not None
            at, source = categories.index(predicted), self._measured.at[extrapolation.measured_in]
            if isinstance(transfer := extrapolation.transfer, TransferRatio):
                factors = self._ratio(transfer, names, is_test)
            else:
                factors = np.full(len(names), transfer)
            rows, scale = measured.rows(names), np.stack([factors, factors**2], axis=-1)
            bins[at] = measured.bins[source, rows] * scale[:, None]
            yields[at] = measured.yields[source, rows] * scale
            shared[at, at], nans[at] = measured.shared[source, source], measured.nans[source, rows]
        return Sums(names, bins, yields, shared, nans)

    def _ratio(self, ratio: TransferRatio, names: tuple[str, ...], is_test: bool) -> Floats:
        """Return a transfer factor under each of the variations `names`."""
        sums, at = self._transfers.sums, self._transfers.at
        assert sums is not None
        above, below = (
            sums.yields[at[name], sums.rows(names)] for name in (ratio.numerator, ratio.denominator)
        )
        # Under a variation the numerator may be negative, like any bin of the estimate.
        for category, sumw in ((ratio.numerator, above[:1, 0]), (ratio.denominator, below[:, 0])):
            for row in np.flatnonzero(sumw <= 0):
                if is_test:
                    return np.zeros(len(names))
                raise self._error(
                    f"in {category}, data less simulation is {sumw[row]:.4g}"
                    f"{f' under {names[row]}' if row else ''}, so no transfer factor can be "
                    "measured there. For that category, take the ratio of wider ones or give a "
                    "number, as in `transfer: { CATEGORY: 0.9, other: [ C, D ] }`."
                )
        factors: Floats = above[:, 0] / below[:, 0]
        error = np.sqrt(sum(sumw2 / sumw**2 for sumw, sumw2 in (above[0], below[0])))
        up, down = map(names.index, variations_of([ratio.systematic]))
        factors[up] *= 1 + error
        factors[down] /= 1 + error
        return factors

    def _error(self, message: str) -> ConfigError:
        return ConfigError(f"processes.yaml: {self.name}.from_data: {message}")
