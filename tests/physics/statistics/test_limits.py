from math import log, sqrt

import numpy as np
import pyhf
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

from FLAF.physics.statistics.cards.writing import workspace
from FLAF.physics.statistics.fitting import minimiser
from FLAF.physics.statistics.fitting.best_fit import Fit
from FLAF.physics.statistics.fitting.limits import Limit, asymptotic_limit, open_bands
from FLAF.physics.statistics.fitting.minimiser import FitError
from FLAF.physics.statistics.fitting.profile import Profile
from tests.physics.statistics.models import likelihood_of, sample, with_shapes


@pytest.mark.parametrize(("n", "s", "b"), [(25, 4.0, 20.0), (12, 4.0, 20.0), (0, 1.0, 0.5)])
def test_a_counting_limit_matches_the_closed_formulae(n, s, b):
    def nll(mu, count):
        return mu * s + b - count * log(mu * s + b)

    def root_qa(mu):
        return sqrt(2 * (nll(mu, b) - nll(0, b)))

    best = max((n - b) / s, 0)

    def cls(mu):
        q, a = 2 * (nll(mu, n) - nll(best, n)), root_qa(mu)
        if q <= a * a:
            return norm.sf(sqrt(q)) / norm.cdf(a - sqrt(q))
        return norm.sf((q + a * a) / (2 * a)) / norm.sf((q - a * a) / (2 * a))

    def expected(k):
        return brentq(lambda mu: norm.sf(root_qa(mu) - k) / norm.cdf(k) - 0.05, 0.01, 50)

    limit = asymptotic_limit(likelihood_of(([n], [sample("S", [s]), sample("B", [b])])))
    bands = norm.ppf([0.025, 0.16, 0.5, 0.84, 0.975])
    assert limit.expected == pytest.approx([*map(expected, bands)], rel=3e-4)
    assert limit.observed == pytest.approx(
        brentq(lambda mu: cls(mu) - 0.05, best + 0.01, 20), rel=3e-4
    )
    assert limit.best_fit == pytest.approx(best, abs=3e-3)


def test_pyhf_finds_cls_near_five_percent_in_the_exported_workspace():
    likelihood = with_shapes([75, 48, 13], threshold=0)
    limit = asymptotic_limit(likelihood)
    theirs = pyhf.Workspace(workspace(likelihood.model))
    model = theirs.model()
    cls = pyhf.infer.hypotest(limit.observed, theirs.data(model), model)
    assert cls == pytest.approx(0.05, rel=0.05)


@pytest.mark.parametrize("strength", [0.7, 40.0])
def test_an_injected_signal_strength_is_recovered(strength):
    limit = asymptotic_limit(with_shapes([70, 39, 10] + strength * np.array([1.0, 6, 3])))
    assert limit.best_fit == pytest.approx(strength, rel=3e-3)
    assert limit.best_fit_interval[0] < strength < limit.best_fit_interval[1] < limit.observed


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_limit_does_not_depend_on_how_the_signal_is_normalised(scale):
    plain = asymptotic_limit(with_shapes([75, 48, 13]))
    scaled = asymptotic_limit(with_shapes([75, 48, 13], scale))
    assert np.array([scaled.observed, *scaled.expected]) * scale == pytest.approx(
        [plain.observed, *plain.expected], rel=1e-3
    )


def test_a_blind_result_is_the_expected_limit_of_the_nominal_backgrounds_alone():
    full = asymptotic_limit(with_shapes([70, 39, 10]))
    assert full.observed == pytest.approx(full.expected[2], rel=1e-3)
    blind = asymptotic_limit(with_shapes([500, 0, 90], blind=True))
    assert blind == Limit(pytest.approx(full.expected, rel=1e-3))


def test_a_signal_of_two_simulated_events_has_no_limit():
    likelihood = likelihood_of(([20], [sample("S", [4], [8]), sample("B", [20], [1])]))
    with pytest.raises(FitError, match=r"only 2 effective simulated events.*Simulate more"):
        asymptotic_limit(likelihood)


@pytest.mark.parametrize(("events", "bands"), [(5, 3), (10, 4), (13, 4), (14, 5)])
def test_a_signal_of_few_simulated_events_has_the_limits_that_exist(events, bands):
    samples = [sample("S", [100], [100**2 / events]), sample("B", [1e6], [1e6])]
    likelihood = likelihood_of(([1e6], samples))
    limit = asymptotic_limit(likelihood)
    # With so many events all is Gaussian: q = s² / (2e6 + s² / events) for s signal events.
    levels = np.array([1.063, 1.415, 1.960, 2.722, 3.619])[:bands] ** 2
    by_hand = np.sqrt(2e6 * levels / (1 - levels / events)) / 100
    assert limit.expected[:bands] == pytest.approx(by_hand, rel=0.02)
    assert limit.expected[bands:] == (None,) * (5 - bands)
    assert limit.observed == pytest.approx(limit.expected[2], rel=1e-3)
    notes = open_bands(limit, likelihood.model)
    assert [f"only {events} effective" in note for note in notes] == [True] * (bands < 5)


def test_a_strength_without_an_interval_names_the_cause():
    samples = [sample("S", [100], [100**2 / 0.8]), sample("B", [1e6], [1e6])]
    likelihood = likelihood_of(([1e6], samples))
    with pytest.raises(FitError, match=r"do not bound .* The signal has only 0\.8 effective"):
        Profile(Fit(likelihood, likelihood.observed)).interval()


def test_a_minimiser_that_stops_early_gives_no_limit(monkeypatch):
    real = minimiser.minimize
    monkeypatch.setattr(
        minimiser, "minimize", lambda f, x, **_: real(lambda x: 0.0, x[:1], jac=np.zeros_like)
    )
    with pytest.raises(FitError, match="did not converge"):
        asymptotic_limit(with_shapes([75, 48, 13]))


def test_a_nuisance_with_equal_up_and_down_is_not_left_on_its_saddle():
    """Its slope is zero where every fit starts. Either sign of it makes room for the signal."""
    shapes = {"a": ([1000, 900, 1100],) * 2}
    samples = [sample("S", [0, 50, 0]), sample("B", [1000] * 3, shapes=shapes)]
    likelihood = likelihood_of(([0] * 3, samples), blind=True)
    limit = asymptotic_limit(likelihood).expected[2]
    asimov, points = likelihood.prefit_asimov(0), np.linspace(0, 1, 201)
    rises = [likelihood.at(np.array([limit, a]), asimov).deviance for a in points]
    assert min(rises) == pytest.approx(1.96**2, abs=0.01)
    assert rises[0] > 1.2 * min(rises)
