import math
import subprocess
import sys

import pytest
from scipy.optimize import brentq
from scipy.stats import norm

import fedbotorch as fb

ACCOUNTANTS = ["rdp", "prv", "moments"]


@pytest.mark.parametrize(
    ("rate", "noise", "paper", "rdp", "prv"),
    [
        (0.15, 1.0, 5.93, 4.850, 3.974),
        (0.25, 1.0, 9.91, 8.362, 7.065),
        (0.5, 1.0, 20.12, 17.906, 15.721),
        (0.25, 1.2, 7.39, 6.110, 5.163),
        (0.25, 1.5, 5.22, 4.262, 3.608),
    ],
)
def test_the_papers_table(rate, noise, paper, rdp, prv):
    def cost(**accountant):
        return fb.privacy.epsilon(noise, rate, 40, 200**-1.1, **accountant)

    assert cost(accountant="moments") == pytest.approx(paper, abs=0.01)
    assert cost() == pytest.approx(rdp, abs=0.001)
    assert cost(accountant="prv") == pytest.approx(prv, abs=0.001)


def exact_gaussian_epsilon(noise, rounds, delta):
    """Balle and Wang (2018), for rounds without subsampling."""
    mu = math.sqrt(rounds) / noise

    def excess(eps):
        second = math.exp(eps + norm.logcdf(-mu / 2 - eps / mu))
        return norm.cdf(mu / 2 - eps / mu) - second - delta

    return brentq(excess, 0, 1e5)


@pytest.mark.parametrize("noise", [0.05, 0.7, 2.5, 100])
def test_every_accountant_bounds_the_exact_epsilon(noise):
    exact = exact_gaussian_epsilon(noise, 3, 1e-5)
    rdp, prv, moments = (
        fb.privacy.epsilon(noise, 1, 3, 1e-5, accountant=name) for name in ACCOUNTANTS
    )
    assert exact <= prv <= rdp <= moments
    assert prv <= exact * 1.05


@pytest.mark.parametrize(
    ("target", "rate", "rounds", "accountant"),
    [
        (3, 1, 3, "rdp"),
        (3, 1, 3, "prv"),
        (3, 0.35, 60, "moments"),
        (0.01, 1, 3, "rdp"),
        (0.01, 0.35, 25, "rdp"),
        (1000, 0.35, 25, "rdp"),
        (1000, 1, 3, "prv"),
    ],
)
def test_calibration_finds_the_least_noise_within_budget(
    target, rate, rounds, accountant
):
    setting = (rate, rounds, 1e-5)
    noise = fb.privacy.noise_multiplier(target, *setting, accountant=accountant)
    assert fb.privacy.epsilon(noise, *setting, accountant=accountant) <= target
    assert fb.privacy.epsilon(noise * 0.999, *setting, accountant=accountant) > target


def test_an_unreachable_budget_says_what_can_be_reached():
    with pytest.raises(ValueError, match=r"epsilon=0.01 .*'moments'.* 0.36"):
        fb.privacy.noise_multiplier(0.01, 0.5, 10, 1e-5, accountant="moments")


@pytest.mark.parametrize("accountant", ACCOUNTANTS)
def test_the_edges(accountant):
    def cost(*setting):
        return fb.privacy.epsilon(*setting, accountant=accountant)

    assert cost(1, 0.5, 0, 1e-5) == 0
    assert cost(0, 0.5, 1, 1e-5) == cost(1e-200, 0.5, 1, 1e-5) == math.inf
    assert 0 <= cost(50, 0.1, 1, 0.1) < 0.1  # Opacus gives less than 0 here.
    assert 0 <= cost(1e200, 0.1, 1, 1e-5) < 0.4
    assert 5 < cost(1, 0.5, 5, 1e-30) < 100
    assert fb.privacy.noise_multiplier(1, 0.5, 0, 1e-5, accountant=accountant) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fb.privacy.epsilon(math.nan, 0.5, 1, 1e-5), "noise_multiplier"),
        (lambda: fb.privacy.epsilon(-1, 0.5, 1, 1e-5), "noise_multiplier"),
        (lambda: fb.privacy.epsilon(1, 1.5, 1, 1e-5), "sample_rate"),
        (lambda: fb.privacy.epsilon(1, 0.5, -1, 1e-5), "rounds"),
        (lambda: fb.privacy.epsilon(1, 0.5, 1, 1), "delta"),
        (lambda: fb.privacy.noise_multiplier(0, 0.5, 1, 1e-5), "epsilon"),
        (lambda: fb.Privacy(epsilon=0, delta=1e-5), "epsilon"),
        (lambda: fb.Privacy(epsilon=math.nan, delta=1e-5), "epsilon"),
        (lambda: fb.Privacy(epsilon=math.inf, delta=1e-5), "epsilon"),
        (lambda: fb.Privacy(epsilon=1, delta=0), "delta"),
        (lambda: fb.Privacy(noise_multiplier=0, delta=1e-5), "noise_multiplier"),
        (lambda: fb.Privacy(delta=1e-5), "exactly one of epsilon"),
        (lambda: fb.Privacy(epsilon=1, noise_multiplier=1, delta=1e-5), "exactly one"),
        (lambda: fb.Privacy(epsilon=1, delta=1e-5, accountant="RDP"), "mean 'rdp'"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(fb.FedBoTorchError, match=message):
        call()


@pytest.mark.processes
def test_accounting_leaves_the_users_logging_alone():
    program = (
        "import logging, fedbotorch as fb; fb.privacy.epsilon(1, 1, 1, 1e-5); "
        "print(logging.root.handlers)"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"[]"
