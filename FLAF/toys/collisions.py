"""Toy collisions with two muons. They have the gross features of each process, and no more."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MAX_JETS = 4
HIGGS_MASS = 125.0
Z_MASS, Z_WIDTH = 91.19, 2.5
DRELL_YAN_MASSES = (105.0, 160.0)


@dataclass(frozen=True)
class ToyProcess:
    #: The shares of events with 0, 1, ... jets.
    jets: tuple[float, ...]
    #: The mean pt of a jet above the threshold of 20 GeV, and the spread of its eta.
    jet_pt: float
    jet_eta: float
    #: The spread of the muon pair's rapidity.
    rapidity: float
    #: The spread of each component of the momentum that neutrinos take away.
    invisible: float = 0.0


PROCESSES = {
    "DY": ToyProcess((0.68, 0.22, 0.07, 0.023, 0.007), jet_pt=28, jet_eta=2.0, rapidity=1.8),
    "TT": ToyProcess((0, 0, 0.5, 0.33, 0.17), jet_pt=48, jet_eta=1.3, rapidity=0.9, invisible=55),
    "ggH": ToyProcess((0.42, 0.34, 0.16, 0.06, 0.02), jet_pt=45, jet_eta=1.9, rapidity=1.3),
    "VBF": ToyProcess((0, 0, 0.8, 0.16, 0.04), jet_pt=55, jet_eta=2.0, rapidity=1.1),
}


@dataclass(frozen=True)
class ToyObjects:
    """Toy muons or jets, as tables with a row per event. A pt of zero means no object."""

    pt: Floats
    eta: Floats
    phi: Floats

    def transverse(self) -> NDArray[np.complex128]:
        """Each event's total transverse momentum, as x + iy."""
        return np.asarray((self.pt * np.exp(1j * self.phi)).sum(axis=1))


@dataclass(frozen=True)
class Collisions:
    #: The negative muon comes first.
    muons: ToyObjects
    jets: ToyObjects
    invisible: NDArray[np.complex128]

    @property
    def partons(self) -> NDArray[np.int64]:
        """The number of jets, capped at two, which stands in for LHE_NpNLO."""
        return np.asarray(np.minimum(np.count_nonzero(self.jets.pt, axis=1), 2))


def collide(rng: Generator, name: str, size: int, min_partons: int = 0) -> Collisions:
    process = PROCESSES[name]
    shares = np.array(process.jets) * (np.arange(MAX_JETS + 1) >= min_partons)
    counts = rng.choice(MAX_JETS + 1, size, p=shares / shares.sum())
    shape = (size, MAX_JETS)
    pt = 20 + process.jet_pt * rng.gamma(0.8, 1.25, shape)
    eta = rng.normal(0, process.jet_eta, shape)
    if name == "VBF":
        eta[:, :2] = rng.normal((-2.3, 2.3), 1.0, (size, 2))
    filled = np.arange(MAX_JETS) < counts[:, None]
    jets = ToyObjects(pt * filled, eta, rng.uniform(-np.pi, np.pi, shape))

    invisible = transverse_noise(rng, process.invisible, size)
    recoil = transverse_noise(rng, rng.gamma(3, 3, size), size) - jets.transverse() - invisible
    rapidity = rng.normal(0, process.rapidity, size)
    muons = _decay(rng, _masses(rng, name, size), recoil, rapidity, spin_one=name == "DY")
    return Collisions(muons, jets, invisible)


def transverse_noise(rng: Generator, width: float | Floats, size: int) -> NDArray[np.complex128]:
    return np.asarray(width * (rng.normal(size=size) + 1j * rng.normal(size=size)))


def _masses(rng: Generator, name: str, size: int) -> Floats:
    if name == "TT":
        return 10 + rng.gamma(2.6, 40, size)
    if name == "DY":
        grid = np.linspace(*DRELL_YAN_MASSES, 1000)
        density = 1 / ((grid**2 - Z_MASS**2) ** 2 + (Z_MASS * Z_WIDTH) ** 2) + 1 / grid**4
        return _drawn(rng, grid, density, size)
    # Now and then a photon takes some of the mass away.
    return HIGGS_MASS - rng.exponential(4, size) * (rng.random(size) < 0.12)


def _drawn(rng: Generator, grid: Floats, density: Floats, size: int) -> Floats:
    cumulative = np.cumsum(density)
    return np.interp(rng.uniform(cumulative[0], cumulative[-1], size), cumulative, grid)


def _decay(
    rng: Generator, mass: Floats, pt: NDArray[np.complex128], rapidity: Floats, spin_one: bool
) -> ToyObjects:
    """Two massless muons, back to back in the frame of their pair."""
    size, grid = len(mass), np.linspace(-1, 1, 1000)
    cos = _drawn(rng, grid, 1 + spin_one * grid**2, size)
    across = np.sqrt(1 - cos**2) * np.exp(1j * rng.uniform(-np.pi, np.pi, size))
    at_rest = mass / 2 * np.array([across.real, across.imag, cos])
    transverse_mass = np.hypot(mass, abs(pt))
    pair = np.array([pt.real, pt.imag, transverse_mass * np.sinh(rapidity)])
    energy = transverse_mass * np.cosh(rapidity)
    first = at_rest + pair * (0.5 + (at_rest * pair).sum(axis=0) / (mass * (energy + mass)))
    x, y, z = np.stack([first, pair - first], axis=-1)
    return ToyObjects(np.hypot(x, y), np.arcsinh(z / np.hypot(x, y)), np.arctan2(y, x))
