"""The exact accountant, against the privacy loss integrated numerically."""

import math
import random

import pytest
from scipy.integrate import quad
from scipy.stats import norm

import fedbotorch as fb
from tests.helpers import SQUARE


def delta_of(epsilon, noises):
    """The hockey-stick divergence. The privacy losses are normal, and they add."""
    variance = sum(noise**-2 for noise in noises)
    loss = norm(variance / 2, math.sqrt(variance))
    return quad(
        lambda value: -math.expm1(epsilon - value) * loss.pdf(value),
        epsilon,
        epsilon + 12 * loss.std(),
        epsabs=0,
    )[0]


@pytest.mark.parametrize("seed", range(20))
def test_it_is_the_least_epsilon_that_holds(seed):
    draw = random.Random(seed)
    noise, rounds = 10 ** draw.uniform(-0.5, 2), draw.randint(1, 50)
    delta = 10 ** draw.uniform(-12, -3)
    epsilon = fb.privacy.epsilon(noise, 1, rounds, delta, accountant="exact")
    assert 0.9999 * delta < delta_of(epsilon, [noise] * rounds) <= delta
    assert epsilon < fb.privacy.epsilon(noise, 1, rounds, delta, accountant="rdp")


def test_three_releases_need_seven_percent_less_noise():
    exact, rdp = (
        fb.privacy.noise_multiplier(3, 1, 3, 1e-5, accountant=name)
        for name in ("exact", "rdp")
    )
    assert (exact, rdp) == pytest.approx((2.409, 2.586), abs=1e-3)


def test_subsampled_releases_go_by_renyi_dp():
    exact, rdp = (
        fb.privacy.epsilon(1, 0.3, 9, 1e-5, accountant=n) for n in ("exact", "rdp")
    )
    assert exact == rdp


def test_the_extremes():
    assert fb.privacy.epsilon(1e5, 1, 1, 1e-3, accountant="exact") == 0
    assert (
        5e11 < fb.privacy.epsilon(1e-3, 1, 10**6, 1e-5, accountant="exact") < 5.001e11
    )


def release_all(ledger, epsilon, method="shared-gp", **terms):
    privacy = fb.Privacy(epsilon=epsilon, delta=1e-5)
    federation = fb.Federation(SQUARE, 5, 10, privacy=privacy, method=method, **terms)
    server = fb.Server(federation, ledger=ledger)
    for round_ in range(len(federation.schedule)):
        server.release(round_, min_updates=0)
    # Replacing an update moves the sum by twice its norm.
    return [federation.noise_multiplier / 2] * len(federation.schedule)


def test_a_ledger_with_the_campaigns_own_budget_allows_its_last_round(tmp_path):
    release_all(ledger := fb.Ledger(tmp_path / "ledger.db", epsilon=3, delta=1e-5), 3)
    assert 2.99 < ledger.spent <= 3


def test_a_ledger_composes_campaigns_of_both_shared_methods_exactly(tmp_path):
    ledger = fb.Ledger(tmp_path / "ledger.db", delta=1e-5)
    noises = release_all(ledger, 3, method="shared-prior") + release_all(ledger, 1)
    assert delta_of(ledger.spent, noises) == pytest.approx(1e-5, rel=1e-4)


def test_a_small_subsampled_campaign_adds_little_to_an_exact_one(tmp_path):
    ledger = fb.Ledger(tmp_path / "ledger.db", delta=1e-5)
    release_all(ledger, 3)
    release_all(ledger, 0.3, method="fts", schedule=[5])
    # By Rényi DP the first campaign alone would cost 3.25.
    assert 3 < ledger.spent < 3.1
