"""Randomised response against its closed form."""

import math
import random

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from fedbotorch import keyed
from fedbotorch.privacy import response


def chances(answer, options, epsilon):
    weights = np.where(np.arange(options) == answer, math.exp(epsilon), 1.0)
    return weights / weights.sum()


@pytest.mark.parametrize(("options", "epsilon"), [(2, 0.5), (3, 3.0), (8, 1.0)])
def test_real_and_simulated_answers_have_warners_distribution(options, epsilon):
    count = 3_000
    real = [response.respond(1, options, epsilon) for _ in range(count)]
    draws = keyed.uniform(("coins",), count, 2)
    simulated = response.simulated(torch.ones(count).long(), options, epsilon, draws)
    for answers in (real, simulated):
        found = np.bincount(answers, minlength=options)
        # The real draws are not seeded, so this fails by chance once in 10⁹ runs.
        assert chisquare(found, count * chances(1, options, epsilon)).pvalue > 1e-9


@pytest.mark.parametrize("options", [2, 3, 7, 32])
@pytest.mark.parametrize("epsilon", [1e-9, 0.01, 1.0, 3.0, 20.0, 36.0, 50.0, 1e6])
def test_opendp_certifies_no_more_than_the_stated_epsilon(options, epsilon):
    certified = response._mechanism(options, epsilon).map(1)
    assert 0.9 * min(epsilon, 30) <= certified <= epsilon


def test_no_seed_repeats_the_real_draws():
    def draws():
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        torch.manual_seed(0)
        return [response.respond(0, 3, 0.1) for _ in range(60)]

    assert draws() != draws()


def test_the_figures_that_the_docs_quote():
    assert round(response.truth_chance(3, 3), 2) == 0.91
    assert round(response.best_guess(3), 2) == 0.95
    assert response.respond(2, 3, math.inf) == 2
