"""Intervals, their parts, post-fit yields and the goodness of fit, against closed formulae."""

from dataclasses import replace
from math import hypot, sqrt

import numpy as np
import pytest
from scipy.stats import binom, chi2

from FLAF.physics.statistics.fitting.best_fit import Fit
from FLAF.physics.statistics.fitting.minimiser import FitError
from FLAF.physics.statistics.fitting.predictions import BACKGROUND, TOTAL
from FLAF.physics.statistics.fitting.profile import Profile
from FLAF.physics.statistics.fitting.results import best_fit, complete_fit, compute_share
from FLAF.physics.statistics.model import Formula, Parameter
from FLAF.physics.statistics.settings import FitSettings
from tests.physics.statistics.models import likelihood_of, sample, with_shapes

NO_TOYS = FitSettings(toys=0)


def quietly(title, done, count):
    pass


@pytest.fixture(scope="module")
def gaussian():
    """One bin, in which counting, `xs` and MC statistics are worth 1000, 2000 and 500 events."""
    samples = [sample("S", [1e4]), sample("B", [1e6], [500**2], {"xs": (1 / 1.002, 1.002)})]
    return complete_fit(likelihood_of(([1e6], samples), groups={"theory": ("xs",)}), NO_TOYS)


def test_the_uncertainty_splits_into_its_sources(gaussian):
    parts = gaussian.uncertainty | gaussian.uncertainty_by_group
    expected = {"statistical": 0.1, "theory": 0.2, "autoMCStats": 0.05}
    expected |= {"systematic": hypot(0.2, 0.05), "total": hypot(0.1, 0.2, 0.05)}
    assert {name: np.mean(pair) for name, pair in parts.items()} == pytest.approx(
        expected, rel=0.01
    )
    assert gaussian.parameters["xs"].impact == pytest.approx((0.2, -0.2), rel=0.01)
    assert gaussian.correlation[0][1] == pytest.approx(-0.2 / expected["total"], rel=0.01)
    parabola = (np.array(gaussian.scan.strengths) / expected["total"]) ** 2
    assert gaussian.scan.total == pytest.approx(parabola, rel=0.01, abs=1e-3)


def test_bands_allow_for_the_correlations_of_the_fit(gaussian):
    (channel,) = gaussian.channels.values()
    assert channel.prefit[BACKGROUND].error == pytest.approx(hypot(2000, 500), rel=0.01)
    assert channel.postfit[BACKGROUND].error == pytest.approx(hypot(2000, 500), rel=0.01)
    # With a free signal the total is as uncertain as the count, though its parts are more so.
    assert channel.postfit[TOTAL].error == pytest.approx(1000, rel=0.01)
    assert channel.postfit["S"].error == pytest.approx(hypot(1000, 2000, 500), rel=0.01)


def test_a_control_region_measures_a_free_background_and_channels_add_up():
    def top(values):
        return sample("B", values, multipliers=("n",))

    likelihood = likelihood_of(
        ([320], [sample("S", [10]), top([200])]),
        ([600], [top([400])]),
        ([300], [top([200])]),
        parameters=(Parameter("n", "none", 1, range=(0, 10)),),
    )
    fit = complete_fit(likelihood, NO_TOYS, sums={"control": ["c1", "c2"]})
    assert (fit.best_fit, fit.parameters["n"].value) == pytest.approx((2, 1.5), abs=0.005)
    control = fit.channels["control"]
    assert (control.data, control.prefit["B"].total) == ((900,), 600)
    assert (control.postfit["B"].total, control.postfit["B"].error) == pytest.approx(
        (900, 30), rel=0.002
    )


def two_sided(counts):
    """Both variations of `a` tilt the background the same way, but only one adds to the peak."""
    shapes = {"a": ([1100, 1000, 900], [1050, 1100, 850])}
    return likelihood_of(
        (counts, [sample("S", [0, 50, 0]), sample("B", [1000] * 3, shapes=shapes)])
    )


@pytest.mark.parametrize("counts", [[1110, 1100, 850], [1090, 1100, 840], [1070, 1100, 860]])
def test_the_interval_and_scan_follow_the_lower_of_two_minima(counts):
    likelihood = two_sided(counts)
    fit = complete_fit(likelihood, NO_TOYS)

    def brute_force(strength):
        points = (np.array([strength, a]) for a in np.linspace(-2, 2, 161))
        return min(likelihood.at(x, likelihood.observed).deviance for x in points)

    strengths = [*fit.best_fit_interval, *fit.scan.strengths[::4]]
    rises = np.array([*map(brute_force, strengths)]) - fit.goodness_of_fit.statistic
    assert rises == pytest.approx([1, 1, *fit.scan.total[::4]], abs=0.02)
    assert any("second minimum" in note for note in fit.notes)


def test_the_best_fit_stops_where_an_empty_bin_would_turn_negative():
    fit = complete_fit(likelihood_of(([0], [sample("S", [2]), sample("B", [3])])), NO_TOYS)
    # -2 ln L is 2 (3 + 2 r).
    assert (fit.best_fit, fit.best_fit_interval[1]) == pytest.approx((-1.5, -1.25), abs=0.01)
    assert fit.significance == 0


def test_a_model_without_nuisances_has_no_systematic_uncertainty():
    fit = complete_fit(likelihood_of(([3], [sample("S", [1.47]), sample("B", [0.92])])), NO_TOYS)
    assert (fit.uncertainty["systematic"], fit.parameters) == ((0, 0), {})


def test_a_free_background_that_looks_like_the_signal_is_named():
    samples = [sample("S", [2]), sample("B", [3], multipliers=("n",))]
    likelihood = likelihood_of(([6], samples), parameters=(Parameter("n", "none", 1),))
    with pytest.raises(FitError, match="cannot tell r and n apart"):
        complete_fit(likelihood, NO_TOYS)


def test_shares_give_the_results_of_one_job():
    likelihood, settings = with_shapes([75, 48, 13]), FitSettings(toys=6)
    shares = [
        compute_share(best_fit(likelihood, settings), settings, n, 2, quietly) for n in (0, 1)
    ]
    whole, joined = complete_fit(likelihood, settings), complete_fit(likelihood, settings, shares)
    assert list(joined.parameters) == list(whole.parameters)
    assert sorted(joined.goodness_of_fit.toys) == pytest.approx(sorted(whole.goodness_of_fit.toys))
    # A share from a higher minimum is not believed.
    astray = replace(shares[0], deviance=shares[0].deviance + 1, toys=(99.0,) * 3)
    assert max(complete_fit(likelihood, settings, [astray, shares[1]]).goodness_of_fit.toys) < 99


def test_the_p_value_of_many_events_is_that_of_chi_square():
    counts = 1e4 + np.array([150, -100, 60, -120, 0, 110])
    samples = [
        sample("S", [0, 0, 0, 0, 50, 100]),
        sample("B", [1e4] * 6, [2e3] * 6, {"a": (0.99, 1.01)}),
    ]
    goodness = complete_fit(
        likelihood_of((counts, samples)), FitSettings(False, 300)
    ).goodness_of_fit
    assert np.mean(goodness.toys) == pytest.approx(5, abs=3 * sqrt(10 / 300))
    assert goodness.p_value == pytest.approx(chi2.sf(goodness.statistic, 5), abs=0.08)


def test_intervals_cover_the_true_strength_in_seeded_toys():
    likelihood, rng, toys = with_shapes([0, 0, 0]), np.random.default_rng(7), 150
    truth, covered = likelihood.prefit_asimov(3.0), 0
    for _ in range(toys):
        fit = Fit(likelihood, likelihood.toy(truth, rng))
        low, high = fit.settled(lambda fit=fit: Profile(fit).interval(0.01))
        covered += low < 3 < high
    least, most = binom.interval(0.99, toys, 0.6827)
    assert least <= covered <= most


def test_an_estimate_that_a_free_normalisation_moves_far_is_noted():
    def notes(control):
        part = replace(sample("QCD_falls", [10]), formulas=(Formula("n", -1),), part_of="QCD")
        search = [sample("S", [5]), sample("QCD", [20]), part]
        top = [sample("TT", [100], multipliers=("n",))]
        free = (Parameter("n", "none", 1, range=(0, 10)),)
        likelihood = likelihood_of(([20], search), ([control], top), parameters=free)
        return " ".join(complete_fit(likelihood, FitSettings(toys=0)).notes)

    assert "QCD subtracts moves it by -25% in c0" in notes(150)
    assert "QCD" not in notes(120)
