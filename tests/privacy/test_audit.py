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


@pytest.mark.parametrize(
    "method", ["shared-gp", pytest.param("secure", marks=pytest.mark.slow)]
)
def test_the_attack_passes_the_claim_only_with_the_noise_for_zeroing(
    script, method, monkeypatch
):
    generator = torch.Generator().manual_seed(0)

    def seeded(std, count):
        draws = torch.randn(count, generator=generator, dtype=torch.float64)
        return (std * draws).round().long()

    monkeypatch.setattr(discrete, "noise", seeded)
    cases = script["cases"](method)
    default, zero = (
        script["audit"](method, cases[label], runs=300)
        for label in ("one label changed", 'neighbours="zero"')
    )
    assert default < 3 < zero
