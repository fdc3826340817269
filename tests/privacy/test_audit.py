"""A short run of benchmarks/audit.py, with seeded draws in place of the system's."""

import runpy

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
