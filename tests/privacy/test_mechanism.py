import math
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fedbotorch as fb
from fedbotorch import keyed
from fedbotorch.privacy import discrete
from fedbotorch.privacy.guarantee import Charge
from fedbotorch.privacy.mechanism import Aggregation, release
from tests.helpers import PRIVACY, SQUARE


def aggregation(method, sites, round_=0):
    federation = fb.Federation(
        SQUARE, sites, 60, privacy=PRIVACY, method=method, schedule=range(1, 61)
    )
    return federation.round(round_).aggregation()


def before_noise(updates, rule):
    """What a real release adds its noise to, with every site in the sample."""
    everyone = replace(rule, weights=rule.weights / rule.sample_rate, sample_rate=1.0)
    with patch.object(discrete, "noise", lambda std, count: torch.zeros(count).long()):
        return release(updates, everyone, 1.0, None)


@given(
    sites=st.integers(1, 12),
    regions=st.integers(1, 7),
    round_=st.integers(0, 45),
    rate=st.floats(0.05, 1),
    clip=st.floats(0.1, 50),
    exponent=st.integers(-300, 300) | st.integers(-1, 3),
    seed=st.integers(0, 1000),
)
def test_zeroing_a_site_moves_the_sum_by_at_most_the_sensitivity(
    sites, regions, round_, rate, clip, exponent, seed
):
    method = fb.FederatedTS(regions=regions, sample_rate=rate, clip_norm=clip)
    rule = aggregation(method, sites, round_)
    updates = keyed.normal((seed,), sites, 5) * 10.0**exponent
    stated = clip * rule.weights.max().item() / rate
    assert rule.sensitivity == pytest.approx(stated)
    for site in range(sites):
        twin = updates.index_fill(0, torch.tensor(site), 0)
        moved = before_noise(updates, rule)[0] - before_noise(twin, rule)[0]
        assert moved.norm() <= stated


@pytest.mark.parametrize("method", [fb.FederatedTS(), "shared-prior"])
@pytest.mark.parametrize("size", [1e9, 1e300])
def test_a_huge_update_attains_the_sensitivity_under_equal_weights(method, size):
    rule = aggregation(method, 8, round_=39)
    updates = torch.zeros(8, 3, dtype=torch.float64)
    updates[2] = size
    total, _, clipped = before_noise(updates, rule)
    assert total.norm().item() == pytest.approx(rule.sensitivity, rel=1e-5)
    assert clipped == 1 / 8


def test_the_noise_is_normal_independent_and_of_the_stated_size():
    # Box 1 has seven sites, so the largest weight is 1/7.
    rule = aggregation(fb.FederatedTS(sample_rate=0.35, clip_norm=22), 29)
    zeros = torch.zeros(29, 5000)
    first, second = (release(zeros, rule, 1.5, (0, round_)) for round_ in range(2))
    noise = torch.cat([first.vectors, second.vectors]) / (1.5 * 22 / 7 / 0.35)
    assert first.charge == Charge(noise_multiplier=1.5, sample_rate=0.35)
    assert noise.std().item() == pytest.approx(1, abs=0.012)
    assert stats.kstest(noise.flatten(), "norm").pvalue > 0.01
    assert (noise.corrcoef() - torch.eye(8)).abs().max() < 0.05


def test_sites_are_kept_independently_at_the_sample_rate_and_rescaled():
    rule = Aggregation(torch.ones(1, 50, dtype=torch.float64), 1.0, 0.2)
    rounds = [release(torch.eye(50), rule, 1e-6, (r,)).vectors for r in range(400)]
    shares = torch.cat(rounds).round()
    assert set(shares.unique().tolist()) == {0, 5}
    counts = shares.sum(-1) / 5
    assert counts.mean().item() == pytest.approx(50 * 0.2, abs=0.5)
    assert counts.var().item() == pytest.approx(50 * 0.2 * 0.8, rel=0.25)


def test_an_empty_subsample_releases_the_same_noise_as_a_silent_roster():
    rule = Aggregation(torch.ones(1, 3, dtype=torch.float64), 1.0, 1e-9)
    empty = release(torch.ones(3, 100), rule, 1.0, (0,)).vectors
    assert torch.equal(empty, release(torch.zeros(3, 100), rule, 1.0, (0,)).vectors)
    assert empty.std().item() == pytest.approx(1e9, rel=0.3)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("noise", [0.0, 1.0])
def test_an_update_that_is_not_finite_counts_as_zero(bad, noise):
    rule = aggregation(fb.FederatedTS(sample_rate=1), 4)
    updates, twin = torch.ones(4, 3), torch.ones(4, 3)
    updates[1, 0], twin[1] = bad, 0
    released, expected = (
        release(u, rule, noise, (0,)).vectors for u in (updates, twin)
    )
    assert torch.equal(released, expected)


def test_seeded_numbers_lie_on_a_public_grid_with_unsigned_zeros():
    rule = Aggregation(torch.ones(1, 1, dtype=torch.float64), 1.0, 1.0)
    vectors = release(torch.full((1, 50_000), 1e-3), rule, 1.1, (0,)).vectors
    assert torch.equal(vectors * 1024, (vectors * 1024).round())
    assert not torch.equal(vectors * 512, (vectors * 512).round())
    zeros = vectors[vectors == 0]
    assert len(zeros)
    assert not zeros.signbit().any()


@pytest.mark.parametrize("noise", [1e-320, 1e300])
def test_noise_that_float64_cannot_carry_is_refused(noise):
    with pytest.raises(fb.FedBoTorchError, match="noise_multiplier"):
        release(torch.ones(4, 3), aggregation("fts", 4), noise, (0,))


def test_without_privacy_the_release_is_the_plain_weighted_mean():
    updates = 1e3 * keyed.normal((0,), 6, 4)
    vectors = release(updates, aggregation("fts", 6), 0.0, (0,)).vectors
    assert torch.allclose(vectors[0], updates.mean(0))


def test_the_weights_of_distributed_exploration_follow_the_paper():
    for round_, a in [(0, 16), (9, 16), (10, 15.5), (24, 8.5), (39, 1), (59, 1)]:
        weights = aggregation("fts-de", 6, round_).weights
        own = torch.tensor([math.exp(a if n % 4 == 1 else 1) for n in range(6)])
        assert torch.allclose(weights[1].float(), own / own.sum())
        assert torch.allclose(weights.sum(-1), weights.new_ones(4))


@pytest.mark.parametrize("noise", [1.5, 1e15])
def test_real_noise_is_normal_of_the_stated_size_on_a_grid(noise):
    rule = aggregation(fb.FederatedTS(sample_rate=0.35, clip_norm=22), 29)
    vectors = release(torch.ones(29, 2500), rule, noise, None).vectors
    standard = (vectors - vectors.mean(-1, keepdim=True)) / (noise * 22 / 7 / 0.35)
    # The noise cannot be seeded, so the bounds are wide: six standard errors.
    assert standard.std().item() == pytest.approx(1, abs=0.043)
    assert stats.kstest(standard.flatten(), "norm").pvalue > 1e-8
    steps = vectors / rule.sensitivity * discrete.STEPS
    assert (steps - steps.round()).abs().max() <= 1e-6 * noise


def test_a_real_sum_is_the_weighted_mean_within_the_rounding():
    updates = 0.1 * keyed.normal((0,), 40, 9)
    rule = aggregation("shared-gp", 40)
    error = before_noise(updates, rule).vectors[0] - updates.mean(0)
    assert 0 < error.abs().max() < 2**-20


def test_drawing_noise_leaves_opendps_flags_as_they_were():
    from opendp import mod

    discrete.noise(123.456, 1)
    assert not mod.GLOBAL_FEATURES


def test_the_default_doubles_the_noise_and_states_the_cost_of_replacement():
    def federation(**terms):
        privacy = fb.Privacy(epsilon=3.0, delta=1e-5, **terms)
        return fb.Federation(SQUARE, 2, 12, privacy=privacy, method="shared-gp")

    weak, strict = federation(neighbours="zero"), federation()
    assert federation(neighbours="replace") == strict != weak
    assert fb.Federation.from_json(strict.to_json()) == strict
    assert strict.noise_multiplier == 2 * weak.noise_multiplier
    ledger = fb.Ledger(None, delta=1e-5)
    servers = [fb.Server(weak, insecure_seed=0), fb.Server(strict, insecure_seed=0)]
    first, second = (server.release(0, min_updates=0).vectors for server in servers)
    assert second.allclose(2 * first)
    server = fb.Server(strict, ledger=ledger)
    for round_ in range(3):
        server.release(round_, min_updates=0)
    costs = [server.epsilon, server.replacement_epsilon, ledger.spent]
    assert costs == pytest.approx([3] * 3, abs=1e-3)
    with pytest.raises(fb.FedBoTorchError, match="did you mean 'replace'"):
        federation(neighbours="replaced")
