"""What a unit will cost: overhead + seconds per event x events, learnt as units finish."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from FLAF.engine.core.graph import Unit, UnitId
from FLAF.engine.core.jobs import ProbeResult
from FLAF.engine.core.policy import StepPolicy


class Basis(StrEnum):
    """What an estimate rests on."""

    MEASURED = "measured"
    PROBED = "probed"
    #: The unit had run this long when its job ran out of time.
    AT_LEAST = "at least"
    GUESSED = "guessed"


_HEADROOM = {Basis.MEASURED: 1.0, Basis.PROBED: 1.25, Basis.AT_LEAST: 2.0, Basis.GUESSED: 3.0}


class CostEstimate(NamedTuple):
    seconds: float
    basis: Basis

    @property
    def padded(self) -> float:
        """The time that packing reserves. A less certain estimate gets a larger margin."""
        return self.seconds * _HEADROOM[self.basis]


@dataclass
class CostRate:
    """The measured speed of one step on one dataset. `recipe` is the digest of what was run."""

    recipe: str
    units: int = 0
    seconds: float = 0.0
    size: float = 0.0
    probed: float | None = None
    #: A lower bound on the seconds per `Unit.size`, from jobs that ran out of time.
    at_least: float = 0.0

    def per_size(self, overhead: float) -> float | None:
        if not self.units:
            return self.probed
        # At least a tenth of the time is put down to size, in case `overhead` is set too high.
        return max(self.seconds - self.units * overhead, 0.1 * self.seconds) / self.size


@dataclass
class CostModel:
    """The measured speeds, by step and era and then by dataset."""

    rates: dict[tuple[str, str], dict[str, CostRate]] = field(default_factory=dict)
    #: The seconds that a unit had run when its job ran out of time.
    timeouts: dict[UnitId, float] = field(default_factory=dict)
    _typical: dict[tuple[str, str, float], float | None] = field(default_factory=dict)

    def estimate(self, unit: Unit, policy: StepPolicy) -> CostEstimate:
        assert unit.recipe is not None
        step, era, dataset, _ = unit.id
        rate = self.rates.get((step, era), {}).get(dataset)
        per_size = rate.per_size(policy.overhead) if rate else None
        basis = Basis.GUESSED
        if rate and per_size is not None and rate.recipe == unit.recipe.digest:
            basis = Basis.MEASURED if rate.units else Basis.PROBED
        if per_size is None:
            per_size = self._typical_rate(step, era, policy.overhead)
        if per_size is None:
            per_size = policy.guess or unit.recipe.guess
        if basis is Basis.GUESSED and unit.recipe.share_of:
            earlier, share = unit.recipe.share_of
            known = self.rates.get((earlier, era), {}).get(dataset)
            per_size = max(per_size, share * ((known and known.per_size(policy.overhead)) or 0.0))
        if rate and not rate.units and rate.at_least > per_size:
            per_size, basis = rate.at_least, Basis.GUESSED
        seconds = policy.overhead + per_size * _size(unit)
        if self.timeouts and unit.id in self.timeouts:
            return CostEstimate(max(seconds, self.timeouts[unit.id]), Basis.AT_LEAST)
        return CostEstimate(seconds, basis)

    def finished(self, unit: Unit, seconds: float) -> None:
        rate = self._rate_of(unit)
        rate.units += 1
        rate.seconds += seconds
        rate.size += _size(unit)
        self.timeouts.pop(unit.id, None)

    def timed_out(self, unit: Unit, seconds: float) -> None:
        rate = self._rate_of(unit)
        rate.at_least = max(rate.at_least, seconds / _size(unit))
        self.timeouts[unit.id] = max(seconds, self.timeouts.get(unit.id, 0.0))

    def calibrate(self, probe: UnitId, found: ProbeResult) -> None:
        rate = self._rate(found.step, probe.era, probe.dataset, found.recipe)
        rate.probed = found.seconds_per_size

    def _rate_of(self, unit: Unit) -> CostRate:
        assert unit.recipe is not None
        return self._rate(unit.id.step, unit.id.era, unit.id.dataset, unit.recipe.digest)

    def _rate(self, step: str, era: str, dataset: str, recipe: str) -> CostRate:
        """Returns the dataset's rate for updating. It starts afresh if the recipe has changed."""
        self._typical.clear()
        rates = self.rates.setdefault((step, era), {})
        if dataset not in rates or rates[dataset].recipe != recipe:
            rates[dataset] = CostRate(recipe)
        return rates[dataset]

    def _typical_rate(self, step: str, era: str, overhead: float) -> float | None:
        """Returns the slowest rate of any dataset, since too low a guess makes a job time out."""
        if (step, era, overhead) not in self._typical:
            rates = self.rates.get((step, era), {}).values()
            known = [value for rate in rates if (value := rate.per_size(overhead)) is not None]
            self._typical[step, era, overhead] = max(known, default=None)
        return self._typical[step, era, overhead]


def _size(unit: Unit) -> float:
    return max(unit.size, 1.0)
