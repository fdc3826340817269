"""Short runs of benchmarks/audit.py. Those on noised sums have seeded draws."""

import runpy
from contextlib import nullcontext
from functools import partial

import pytest
import torch

import fedbotorch as fb
from fedbotorch.privacy import discrete
from tests.manual import ROOT


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(ROOT / "benchmarks" / "audit.py"))


@pytest.mark.parametrize("method", ["shared-gp", "secure", "shared-prior"])
def test_one_changed_label_moves_every_update_as_far_as_any_can(script, method):
    privacy = fb.Privacy(epsilon=3, delta=1e-5)
    terms = script["METHODS"][method] | {"privacy": privacy}
    federation = fb.Federation(script["SPACE"], script["SITES"], 30, **terms)
    pair = (script["from_data"](federation, label) for label in (True, False))
    moves = [(a.vector - b.vector).norm().item() for a, b in zip(*pair, strict=True)]
    assert moves == pytest.approx([2, 2, 2])


@pytest.mark.slow
def test_the_attack_passes_the_claim_only_with_the_noise_for_zeroing(
    script, monkeypatch
):
    generator = torch.Generator().manual_seed(0)

    def seeded(std, count):
        draws = torch.randn(count, generator=generator, dtype=torch.float64)
        return (std * draws).round().long()

    monkeypatch.setattr(discrete, "noise", seeded)
    cases = script["cases"]("shared-gp")
    default, zero = (
        script["audit"]("shared-gp", cases[label], runs=300)
        for label in ("one label changed", 'neighbours="zero"')
    )
    assert default < 3 < zero


@pytest.mark.parametrize(("terms", "cost"), [({}, 3), ({"neighbours": "zero"}, 6.71)])
def test_what_the_attack_on_a_secure_sum_tends_to(script, monkeypatch, terms, cost):
    """Real holders are too slow to sample, so compare the move with their noise."""
    variances = []

    def none(std, count):
        variances.append((std / discrete.STEPS) ** 2)
        return torch.zeros(count, dtype=torch.int64)

    monkeypatch.setattr(discrete, "noise", none)
    privacy, sites = fb.Privacy(epsilon=3, delta=1e-5, **terms), script["SITES"]
    federation = fb.Federation(
        script["SPACE"], sites, 30, privacy=privacy, secure=script["SECURE"]
    )
    first, second = (
        torch.stack(script["servers_view"](federation, sent))
        for sent in (script["from_data"](federation, label) for label in (True, False))
    )
    noise = (sum(variances) / (2 * len(federation.rounds))) ** 0.5
    move = len(sites) * (first - second).norm().item()
    found = fb.privacy.epsilon(noise / move, 1.0, 1, 1e-5, accountant="exact")
    assert found == pytest.approx(cost, abs=0.01)


def drawn_again(script, federation, label, runs):
    """One site's real trials, and many draws from them. Whole sites take too long."""
    site = fb.Tuner(federation, "target")
    site.optimize(partial(script["squared_error"], label), until=federation.initial)
    X = federation.space.encode([trial.params for trial in site.trials])
    Y = X.new_tensor([-trial.value for trial in site.trials])
    copies = {"X": X.expand(runs, -1, -1), "Y": Y.expand(runs, -1)}
    batch = federation.batch(["target"] * runs, **copies)
    return [ballot.choice for ballot in federation.ballot_round.updates(batch)]


def bound_on_ballots(script, fault, runs):
    """The draws are the system's, so only a high confidence rules out bad luck."""
    return script["audit_ballots"](fault, runs, 1 - 1e-6, partial(drawn_again, script))


def test_whole_sites_publish_each_labels_own_winner_through_the_mechanism(script):
    exact = fb.Federation(script["SPACE"], script["SITES"], 30, privacy=None)
    xs = [params["x"] for params in exact.public_settings("target")]
    choices = [script["published"](exact, label, 1)[0] for label in (0, 1)]
    assert [xs[choice] for choice in choices] == [min(xs), max(xs)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(script["response"], "respond", lambda a, k, _: (a + 1) % k)
        assert script["published"](exact, 0, 1) == [(choices[0] + 1) % 3]


def test_the_attack_on_ballots_passes_the_claim_only_when_the_lies_are_uneven(script):
    faults = nullcontext, script["one_false_answer"]
    real, broken = (bound_on_ballots(script, fault, 700) for fault in faults)
    assert 1.3 < real < 3 < broken


@pytest.mark.slow
def test_the_attack_on_ballots_comes_within_a_tenth_of_the_claim(script):
    assert 2.7 < bound_on_ballots(script, nullcontext, 20_000) < 3
    assert bound_on_ballots(script, script["two_option_chance"], 8_000) > 3
