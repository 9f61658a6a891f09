"""The likelihood against direct minimisations over every parameter, and against its own slopes."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import kl_div

from FLAF.physics.statistics.fitting.best_fit import Fit
from FLAF.physics.statistics.fitting.profile import Profile
from FLAF.physics.statistics.model import Parameter
from tests.physics.statistics.models import likelihood_of, sample


def lowest(function, start, bounds):
    return 2 * minimize(function, start, bounds=bounds, method="SLSQP", tol=1e-12).fun


@pytest.mark.parametrize("count", [0, 1, 9])
@pytest.mark.parametrize("strength", [0.0, 0.7, 6.0])
def test_a_bin_of_few_simulated_events_has_a_parameter_per_process(count, strength):
    samples = [
        sample("S", [2], [0.01]),  # 400 effective events: a Gaussian
        sample("A", [1.5], [0.8]),  # 2.8, rounded to 3: a Poisson factor
        sample("B", [0.9], [0.81]),  # 1
        sample("C", [0.1], [0.09]),  # under 1: a Gaussian again
    ]
    likelihood = likelihood_of(([count], samples))

    def direct(x):
        mean = strength * (2 + 0.1 * x[0]) + 1.5 * x[1] + 0.9 * x[2] + 0.1 + 0.3 * x[3]
        constraints = x[0] ** 2 / 2 + kl_div(3, 3 * x[1]) + kl_div(1, x[2]) + x[3] ** 2 / 2
        return kl_div(count, max(mean, 1e-9)) + constraints

    expected = lowest(direct, [0, 1, 1, 0], [(-7, 7), (0.01, 9), (0.01, 9), (-7, 7)])
    found = likelihood.at(np.array([strength]), likelihood.observed).deviance
    assert found == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("events", [0, 4])
def test_a_gamma_and_a_log_uniform_nuisance_are_profiled(events):
    samples = [
        sample("S", [2]),
        sample("A", [0.5], multipliers=("side",)),
        sample("B", [3], factors={"loose": (1 / 1.5, 1.5)}),
    ]
    parameters = (
        Parameter("side", "poisson", events, range=(0, np.inf)),
        Parameter("loose", "none", range=(-1, 1)),
    )
    likelihood = likelihood_of(([12], samples), parameters=parameters)
    profile = Profile(Fit(likelihood, likelihood.observed))
    for strength in (0.0, 1.0, 9.0):

        def direct(x, r=strength):
            return kl_div(12, 2 * r + 0.5 * x[0] + 3 * 1.5 ** x[1]) + kl_div(events, x[0])

        expected = lowest(direct, [2, 0], [(1e-9, 50), (-1, 1)])
        assert profile.checked_rise(strength) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("threshold", "expected"), [(0, [0, 16]), (None, [0, 12])])
def test_a_clipped_template_keeps_its_integral_only_without_mc_statistics(threshold, expected):
    samples = [sample("S", [1, 1]), sample("B", [2, 10], shapes={"a": ([4, 8], [0, 12])})]
    likelihood = likelihood_of(([1, 1], samples), threshold=threshold)
    assert likelihood.expectation.at(np.array([0.0, 3.0])).forms[2:] == pytest.approx(expected)


@pytest.mark.parametrize("threshold", [None, 0, 10])
def test_the_gradient_is_exact(threshold):
    rng = np.random.default_rng(3)

    def channel():
        samples = []
        for name in "SAB":
            values = rng.exponential([30, 3, 1, 0.3])
            shapes = {k: values * rng.uniform(0.1, 1.9, (2, 4)) for k in ("a", "b")}
            factors = {"c": tuple(rng.uniform(0.7, 1.3, 2)), "a": (0.9, 1.2)}
            free = {"S": ("n",), "A": ("n", "side"), "B": ()}[name]
            samples.append(sample(name, values, values / 2, factors, shapes, free))
            samples[-1].shape_scales["b"] = rng.choice([0.5, 1, 2])
        return [50, 0, 3, 0], samples

    parameters = Parameter("n", "none", 1), Parameter("side", "poisson", 3)
    likelihood = likelihood_of(channel(), channel(), threshold=threshold, parameters=parameters)
    for _ in range(10):
        toy = likelihood.toy(likelihood.prefit_asimov(1), rng)
        values = np.array([rng.uniform(-0.1, 2), *rng.uniform(0.5, 2, 2), *rng.normal(0, 1.3, 3)])
        ends = [
            [likelihood.at(values + s * u, toy).deviance for s in (-1e-6, 1e-6)] for u in np.eye(6)
        ]
        slopes = np.diff(ends).ravel() / 4e-6
        assert likelihood.at(values, toy).gradient == pytest.approx(slopes, rel=1e-3, abs=1e-3)
