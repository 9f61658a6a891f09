"""The yield of each process in each bin as a function of the parameters, with its derivatives.

The interpolation is Combine's. A *cell* is one bin of one sample. Its yield is the sample's *norm*,
the product of its rate factors, times the cell's *form*, its content after template morphing. Cells
are ordered by channel, then sample, then bin.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from FLAF.physics.statistics.model import SIGNAL_STRENGTH, Bins, Channel, Model, Parameter

Indices = NDArray[np.intp]

# A morphed bin is clipped at zero. The corner is rounded over this share of the bin's largest
# variation, since a minimiser stalls on a sharp one.
_ROUNDING = 0.01


@dataclass(frozen=True)
class Yields:
    """The yields at one point, and what their derivatives are computed from."""

    norms: Bins
    #: The derivative of each norm, as parameter x sample.
    norm_slopes: Bins
    forms: Bins
    #: The derivative of each form with respect to its value before it was clipped at zero.
    form_slopes: Bins
    #: The derivative of each morphing term (see `_morphing_rows`) with respect to its parameter.
    term_slopes: Bins


@dataclass(frozen=True)
class _Morphing:
    """What the morphing terms that act in one channel add to its cells."""

    cells: slice
    bins: slice
    terms: Indices
    #: As term x cell.
    matrix: Bins


class Expectation:
    """Computes the yields of a model. The signal strength is parameter 0."""

    def __init__(self, model: Model) -> None:
        self.parameters = [Parameter(SIGNAL_STRENGTH, "none", 1.0), *model.nuisances]
        self._index = {parameter.name: k for k, parameter in enumerate(self.parameters)}
        samples = model.samples
        sizes = [len(sample.values) for sample in samples]
        self.nominal = np.concatenate([sample.values for sample in samples], dtype=float)
        self.sample_of_cell = np.repeat(np.arange(len(samples)), sizes)
        self._rates = np.array([sample.rate for sample in samples])
        # Without autoMCStats, Combine scales a clipped template back to its integral.
        self._keeps_rate = np.array(
            [channel.mc_statistics is None for channel in model.channels for _ in channel.samples]
        )
        self._read_norms(model)

        terms: dict[tuple[int, float], int] = {}
        self._morphings = []
        bins_of_cells = []
        cell = self.bin_count = 0
        for channel in model.channels:
            size = len(channel.observed)
            cells = slice(cell, cell + size * len(channel.samples))
            bins = slice(self.bin_count, self.bin_count + size)
            bins_of_cells += [np.arange(bins.start, bins.stop)] * len(channel.samples)
            if rows := self._morphing_rows(channel):
                numbers = np.array([terms.setdefault(key, len(terms)) for key in rows])
                matrix = np.array(list(rows.values())).reshape(len(rows), -1)
                self._morphings.append(_Morphing(cells, bins, numbers, matrix))
            cell, self.bin_count = cells.stop, bins.stop
        self.bin_of_cell = np.concatenate(bins_of_cells)
        self._term_parameter = np.array([k for k, _ in terms], dtype=np.intp)
        self._term_stretch = np.array([stretch for _, stretch in terms], dtype=float)
        self._terms_to_parameters = csr_array(
            (np.ones(len(terms)), (self._term_parameter, np.arange(len(terms)))),
            shape=(len(self.parameters), len(terms)),
        )
        self._rounding = np.full(cell, 1e-100)
        for one in self._morphings:
            self._rounding[one.cells] += _ROUNDING * np.abs(one.matrix).max(axis=0)

    def _read_norms(self, model: Model) -> None:
        samples = model.samples
        logs = np.zeros((2, len(self.parameters), len(samples)))
        multipliers = []
        for p, sample in enumerate(samples):
            if sample.factors:
                rows = [self._index[name] for name in sample.factors]
                logs[:, rows, p] += np.log(list(sample.factors.values())).T
            if sample.shapes:
                rows = [self._index[name] for name in sample.shapes]
                scales = [sample.shape_scales.get(name, 1.0) for name in sample.shapes]
                rates = np.sum(list(sample.shapes.values()), axis=2)
                logs[:, rows, p] += np.log(rates / sample.rate).T * scales
            names = [SIGNAL_STRENGTH] * sample.is_signal + [*sample.multipliers]
            multipliers.append(
                [(self._index[name], 1, 0) for name in names]
                + [(self._index[one.parameter], one.sign, 1) for one in sample.formulas]
            )
        self._log_odd, self._log_even = (logs[1] - logs[0]) / 2, (logs[1] + logs[0]) / 2
        # A factor is sign * (parameter - offset). Short lists are filled with an index past the
        # last parameter, which stands for 1.
        most, one = max(map(len, multipliers)), (len(self.parameters), 1, 0)
        table = np.array([row + [one] * (most - len(row)) for row in multipliers])
        self._multipliers, self._signs, self._offsets = table.T

    def _morphing_rows(self, channel: Channel) -> dict[tuple[int, float], Bins]:
        """Returns the coefficients, as sample x bin, of each term that morphing adds to the forms.

        A term's key is (index of the parameter t, stretch a). Its value is `smooth_abs(t, a)`, or t
        itself if a is 0.
        """
        rows: dict[tuple[int, float], Bins] = {}
        for p, sample in enumerate(channel.samples):
            if not sample.shapes:
                continue
            templates = np.array(list(sample.shapes.values()))
            changes = templates * (sample.rate / templates.sum(axis=2, keepdims=True))
            down, up = (changes - sample.values).transpose(1, 0, 2)
            scales = [sample.shape_scales.get(name, 1.0) for name in sample.shapes]
            least = min(1.0, *scales)
            for name, scale, odd, even in zip(
                sample.shapes, scales, (up - down) / 2, (up + down) / 2, strict=True
            ):
                for stretch, row in ((0.0, odd), (scale / least, even)):
                    key = (self._index[name], stretch)
                    if key not in rows:
                        rows[key] = np.zeros((len(channel.samples), len(row)))
                    rows[key][p] = scale * row
        return rows

    def at(self, values: Bins) -> Yields:
        """Returns the yields for these values of the parameters."""
        even, even_slope = smooth_abs(values, 2.0)
        # The cap only keeps a wild trial step of the minimiser finite.
        smooth = np.exp(np.minimum(values @ self._log_odd + even @ self._log_even, 50))
        factors = self._signs * (np.append(values, 1.0)[self._multipliers] - self._offsets)
        norms = smooth * factors.prod(axis=0)
        slopes = np.zeros((len(values) + 1, len(norms)))
        slopes[:-1] = (self._log_odd + even_slope[:, None] * self._log_even) * norms
        samples = np.arange(len(norms))
        for row, parameters in enumerate(self._multipliers):
            others = factors[:row].prod(axis=0) * factors[row + 1 :].prod(axis=0)
            slopes[parameters, samples] += smooth * others * self._signs[row]

        moved, linear = values[self._term_parameter], self._term_stretch == 0
        terms, term_slopes = smooth_abs(moved, self._term_stretch)
        terms[linear], term_slopes[linear] = moved[linear], 1.0
        forms = self.nominal.copy()
        for one in self._morphings:
            forms[one.cells] += terms[one.terms] @ one.matrix
        form_slopes = np.ones(len(forms))
        if (low := np.flatnonzero(forms < self._rounding)).size:
            form_slopes[low] = np.maximum(forms[low] / self._rounding[low] + 1, 0) / 2
            forms[low] = self._rounding[low] * form_slopes[low] ** 2
            rescale = np.where(self._keeps_rate, self._rates / self.per_sample(forms), 1.0)
            forms *= rescale[self.sample_of_cell]
            form_slopes *= rescale[self.sample_of_cell]
        return Yields(norms, slopes[:-1], forms, form_slopes, term_slopes)

    def gradient(self, yields: Yields, by_norm: Bins, by_form: Bins) -> Bins:
        """Applies the chain rule: from derivatives by norms and forms to those by parameters."""
        gradient: Bins = yields.norm_slopes @ by_norm
        if self._morphings:
            mean = self._keeps_rate * self.per_sample(by_form * yields.forms) / self._rates
            by_cell = (by_form - mean[self.sample_of_cell]) * yields.form_slopes
            by_term = np.zeros(len(self._term_parameter))
            for one in self._morphings:
                by_term[one.terms] += one.matrix @ by_cell[one.cells]
            gradient += sum_by(self._term_parameter, by_term * yields.term_slopes, len(gradient))
        return gradient

    def bin_slopes(self, yields: Yields) -> Bins:
        """Returns the derivative of each bin's total, as parameter x bin.

        It ignores the rescaling of clipped templates, and so serves only to estimate curvatures.
        """
        return self._bin_effects(yields, yields.norm_slopes, yields.term_slopes)

    def even_effects(self, yields: Yields) -> Bins:
        """Returns (up + down) / 2 - nominal of each bin's total, as parameter x bin."""
        return self._bin_effects(yields, self._log_even * yields.norms, self._term_stretch > 0)

    def _bin_effects(self, yields: Yields, of_norms: Bins, of_terms: NDArray[Any]) -> Bins:
        """Turns changes of the norms and of the morphing terms into changes of each bin's total."""
        forms = np.zeros((len(yields.norms), self.bin_count))
        forms[self.sample_of_cell, self.bin_of_cell] = yields.forms
        by_term = np.zeros((len(self._term_parameter), self.bin_count))
        weights = yields.norms[self.sample_of_cell] * yields.form_slopes
        for one in self._morphings:
            shape = (-1, one.bins.stop - one.bins.start)
            by_term[one.terms, one.bins] = np.einsum(
                "jpb,pb->jb",
                one.matrix.reshape(len(one.terms), *shape),
                weights[one.cells].reshape(shape),
            )
        effects: Bins = of_norms @ forms + self._terms_to_parameters @ (by_term * of_terms[:, None])
        return effects

    def per_sample(self, cells: Bins) -> Bins:
        return sum_by(self.sample_of_cell, cells, len(self._rates))

    def per_bin(self, cells: Bins) -> Bins:
        return sum_by(self.bin_of_cell, cells, self.bin_count)


def sum_by(groups: Indices, values: Bins, count: int) -> Bins:
    """Returns the sum of the values in each of `count` groups."""
    return np.bincount(groups, values, count).astype(float, copy=False)


def smooth_abs(t: Bins, stretch: Bins | float) -> tuple[Bins, Bins]:
    """Returns |t| rounded off at 0, t s(stretch t), and its slope. s is Combine's smooth step."""
    x = np.minimum(np.maximum(stretch * t, -1.0), 1.0)
    x2 = x * x
    step = x * (x2 * (3 * x2 - 10) + 15) / 8
    return t * step, step + 15 / 8 * x * (1 - x2) ** 2
