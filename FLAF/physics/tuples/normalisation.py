"""Computes each event's normalisation factor, from the summaries of the files that are merged."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum

from FLAF.errors import ConfigError, InputError
from FLAF.physics.tuples.layout import NOMINAL
from FLAF.physics.tuples.settings import WeighSettings
from FLAF.physics.tuples.summary import PerBin, Summary, total

# Chance can leave a rare stitching bin empty. But a sample must be missing if empty bins hold more
# than this share of the cross section, or if one should have had more than this many events.
MAX_EMPTY_SHARE = 0.01
MAX_EXPECTED_IN_EMPTY = 5

# The name of the normalised event weight in the expressions of weights.yaml and of `sums`.
FINAL_WEIGHT = "final_weight"

# Luminosity x cross section / sum of weights: under NOMINAL, and each variation with its own sum.
Factors = dict[str, PerBin]


@dataclass(frozen=True)
class CutYield:
    """The events left after a cut: as counted, and as expected for the luminosity."""

    name: str
    count: int
    sumw: float
    sumw2: float


def factors(settings: WeighSettings, own: Summary, others: Sequence[Summary] = ()) -> Factors:
    """Return a dataset's factors, given its summary and those of the datasets stitched with it."""
    if not own.sums:
        return {NOMINAL: (1.0,)}  # data and embedded samples
    together = total([own, *others])
    if len(settings.cross_sections) != len(together.generated):
        raise ConfigError(
            f"The tuples of {settings.dataset!r} were made with {len(together.generated)} "
            f"stitching bin(s), but there are {len(settings.cross_sections)} cross section(s). "
            "Use the stitching that they were made with, or make them again."
        )
    _check_coverage(settings, together)
    _check_sign(settings, own, together)
    return {
        variation: tuple(
            settings.luminosity * cross_section / sumw if cross_section * sumw > 0 else 0.0
            for cross_section, sumw in zip(settings.cross_sections, sums, strict=True)
        )
        for variation, sums in together.sums.items()
    }


def shortfall(settings: WeighSettings, factors: Factors) -> tuple[str, ...]:
    """Return a note on the cross section that is lost in stitching bins without events, if any."""
    empty = _empty_bins(settings, factors[NOMINAL])
    if not empty:
        return ()
    lost = f"{fsum(empty.values()):.3g} pb"
    if len(settings.cross_sections) == 1:
        return (f"no generated events with a usable total weight, so its {lost} are missing",)
    return (f"no events in stitching bin(s) {', '.join(map(str, empty))}, so {lost} are missing",)


def _empty_bins(settings: WeighSettings, per_bin: PerBin) -> dict[int, float]:
    """Map each bin number, from 1, to its cross section if its `per_bin` value is not positive."""
    return {
        position + 1: cross_section
        for position, cross_section in enumerate(settings.cross_sections)
        if cross_section and per_bin[position] <= 0
    }


def normalised_cutflow(summary: Summary, factors: Factors) -> tuple[CutYield, ...]:
    """Return a dataset's cutflow as yields, which can be added to those of any other dataset."""
    nominal = factors[NOMINAL]
    return tuple(
        CutYield(
            row.name,
            row.count,
            fsum(factor * sumw for factor, sumw in zip(nominal, row.sumw, strict=True)),
            fsum(factor**2 * sumw2 for factor, sumw2 in zip(nominal, row.sumw2, strict=True)),
        )
        for row in summary.cutflow
    )


def _check_sign(settings: WeighSettings, own: Summary, together: Summary) -> None:
    """Refuse a sum of weights whose sign is not that of the cross section, which it estimates."""
    if not own.rows:
        return
    for variation, sums in together.sums.items():
        for position, (sumw, pb) in enumerate(zip(sums, settings.cross_sections, strict=True)):
            if not own.generated[position] or (sumw < 0 if pb < 0 else sumw > 0):
                continue
            if len(sums) > 1:
                where, advice = (
                    f" in stitching bin {position + 1}",
                    "Use more events or a wider bin",
                )
            elif pb < 0:
                where, advice = "", "A negative crossSection is for a sample of negative weight"
            else:
                where, advice = "", "Use more events, or a negative crossSection for interference"
            raise InputError(
                f"The {together.generated[position]} generated events of {settings.dataset!r}"
                f"{where} have a total weight of {sumw:g} ({variation}), so they cannot be "
                f"normalised to {pb:g} pb. {advice}."
            )


def _check_coverage(settings: WeighSettings, together: Summary) -> None:
    """Refuse stitching bins without events, unless chance can explain that they are empty."""
    if together.partial or len(settings.cross_sections) == 1:
        return
    empty = _empty_bins(settings, together.sums[NOMINAL])
    lost, whole = fsum(empty.values()), fsum(settings.cross_sections)
    # The tail of a distribution is a tiny share, and may be all the background of a search.
    expected = max(empty.values(), default=0) * sum(together.generated)
    if lost > MAX_EMPTY_SHARE * whole or expected > MAX_EXPECTED_IN_EMPTY * whole:
        raise ConfigError(
            f"The datasets stitched with {settings.dataset!r} have no events, or no positive total "
            f"weight, in stitching bin(s) {', '.join(map(str, empty))}, which hold "
            f"{100 * lost / whole:.3g}% of the cross section. Add a sample that covers them, or "
            "join them to a neighbour in the stitching file, or give them `crossSection: 0`."
        )
