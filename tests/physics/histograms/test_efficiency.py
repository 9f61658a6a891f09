import numpy as np
import pytest
from scipy.stats import binomtest

from FLAF.physics.histograms.efficiency import interval


def of_weights(passing, failing):
    def sums(weights):
        return np.array([[np.sum(weights), np.sum(np.square(weights))]], float)

    return [float(end[0]) for end in interval(sums(passing), sums([*passing, *failing]))]


@pytest.mark.parametrize("weight", [1, 0.037])
@pytest.mark.parametrize(("passed", "events"), [(0, 5), (1, 1), (3, 10), (40, 40), (999, 1000)])
def test_equal_weights_give_the_exact_binomial_interval(weight, passed, events):
    exact = binomtest(passed, events).proportion_ci(0.6826894921370859)
    found = of_weights([weight] * passed, [weight] * (events - passed))
    assert found == pytest.approx([passed / events, *exact])


@pytest.mark.parametrize("truth", [0.5, 0.97])
def test_the_interval_covers_the_truth_for_weights_that_vary_widely(truth):
    random = np.random.default_rng(1)
    weights = random.lognormal(0, 0.8, (4000, 300)) * random.choice(
        [1, -1], (4000, 300), p=[0.97, 0.03]
    )
    passed = random.random(weights.shape) < truth
    both = (np.stack([w.sum(1), (w**2).sum(1)], 1) for w in (weights * passed, weights))
    _, low, high = interval(*both)
    assert 0.66 < np.mean((low <= truth) & (truth <= high)) < 0.8


def test_negative_weights_can_take_the_efficiency_past_one():
    # The variance is (0.25² x 5 + 1.25² x 1) / 4².
    error = np.sqrt(1.875) / 4
    assert of_weights([1] * 5, [-1]) == pytest.approx([1.25, 1.25 - error, 1.25 + error])


def test_a_bin_without_a_positive_denominator_has_no_efficiency():
    assert np.isnan([of_weights([], []), of_weights([1], [-2])]).all()
