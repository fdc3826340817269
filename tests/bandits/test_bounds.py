"""The confidence bounds, against exact tails from convolutions."""

import math
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from fedbotorch.bandits import bounds
from fedbotorch.bandits.bounds import Sample, lower_bound, lower_tail, upper_bound

# The exact laws below lie on multiples of 1 / GRID.
GRID = 4


def noise_tail(level, records):
    """The chance that a sum of Laplace(1) draws exceeds `level`, by quadrature."""

    def density(second):
        log = (records - 1) * math.log(second) - second - math.lgamma(records)
        return math.exp(log) * special.gammaincc(records, level + second)

    spread = 12 * math.sqrt(records) + 40
    limits = max(0, records - level - spread), records + spread
    return integrate.quad(density, *limits, epsabs=0, epsrel=1e-9, limit=200)[0]


def exact_tail(masses, values, sample, total):
    """The chance that a sum with these masses, plus the noise, is at most `total`."""
    if sample.epsilon is None:
        return masses[values <= total].sum()
    levels = (values - total) * sample.epsilon
    chances = bounds._laplace_tail(abs(levels), sample.records)
    return masses @ np.where(levels >= 0, chances, 1 - chances)


@pytest.mark.parametrize("records", [1, 2, 30, 5000])
def test_the_tail_of_the_noise_equals_its_integral(records):
    levels = np.array([0, 0.3, 2, 5, 8]) * math.sqrt(2 * records)
    expected = [noise_tail(level, records) for level in levels]
    assert bounds._laplace_tail(levels, records) == pytest.approx(expected, 1e-6, 0)


@given(
    st.lists(
        st.lists(st.integers(0, 9), min_size=5, max_size=5), min_size=1, max_size=3
    ),
    st.integers(1, 15),
    st.sampled_from([None, 0.1, 1.0, 8.0, 1e6]),
    st.floats(-1, 1),
)
def test_the_tail_bound_holds_for_any_rewards_at_unequal_sites(
    weights, pulls, epsilon, share
):
    laws = [(np.array(each) + 1e-3) ** 3 for each in weights]
    masses = reduce(np.convolve, [law / law.sum() for law in laws] * pulls)
    values = np.arange(len(masses)) / GRID
    sample = Sample(len(laws) * pulls, len(laws), epsilon)
    expected = masses @ values
    total = round(GRID * share * expected) / GRID
    bound = lower_tail(sample, total, min(expected / sample.rewards, 1))
    assert exact_tail(masses, values, sample, total) <= bound * (1 + 1e-9) + 1e-300


@pytest.mark.parametrize(
    ("sample", "least"),
    [
        (Sample(130, 10, 1.0), 0.9),
        (Sample(60, 1, 1.0), 0.75),
        (Sample(2000, 3, 0.1), 0.9),
        (Sample(3000, 60, 3.0), 0.6),
        (Sample(500, 4, None), 1 / 3),
    ],
)
@pytest.mark.parametrize("share", [0.02, 0.5])
@pytest.mark.parametrize("risk", [0.05, 1e-6])
def test_a_bound_uses_most_of_its_risk_for_bernoulli_rewards(
    sample, least, share, risk
):
    total, wins = round(share * sample.rewards), np.arange(sample.rewards + 1)
    upper = upper_bound(sample, total, risk)
    masses = stats.binom.pmf(wins, sample.rewards, upper)
    assert least * risk < exact_tail(masses, wins, sample, total) <= risk
    assert lower_bound(sample, sample.rewards - total, risk) == 1 - upper


@pytest.mark.parametrize(
    "sample",
    [Sample(10**9, 90, None), Sample(10**8, 5000, 1e-4), Sample(10**12, 10**5, 1.0)],
)
def test_a_huge_sample_has_nearly_the_normal_bound(sample):
    noise = 2 * sample.records / (sample.epsilon or math.inf) ** 2
    spread = math.sqrt(0.24 * sample.rewards + noise) / sample.rewards
    width = upper_bound(sample, 0.4 * sample.rewards, 1e-15) - 0.4
    assert 1 < width / spread / stats.norm.isf(1e-15) < 1.02


@pytest.mark.parametrize(("total", "expected"), [(-1e11, 0), (9, 1), (1e11, 1)])
def test_a_sum_at_or_past_the_ends_gives_a_bound_in_range(total, expected):
    assert upper_bound(Sample(10, 2, 1.0), total, 1e-6) == expected
