"""k-ary randomised response (Warner, 1965), which protects a ballot's choice.

The choice is all that depends on data, so a ballot holds at most log₂ k bits. Before it
is randomised, a failed training ranks last and ties are broken at random. So a site
whose trainings all failed still votes, and its ballot looks like any other.
"""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from fedbotorch.privacy.discrete import opendp_contrib


def truth_chance(epsilon: float, options: int) -> float:
    """Return the chance of giving the true answer, e^ε / (e^ε + k − 1)."""
    return 1 / (1 + (options - 1) * math.exp(-epsilon))


def kept_chance(epsilon: float, options: int) -> float:
    """Return the chance that an answer is kept, and not replaced by a uniform draw."""
    return (options * truth_chance(epsilon, options) - 1) / (options - 1)


def best_guess(epsilon: float) -> float:
    """Return how often anyone can tell two equally likely data sets apart.

    It is the bound e^ε / (e^ε + 1), which holds for any ε-private release.
    """
    return truth_chance(epsilon, 2)


def respond(answer: int, options: int, epsilon: float) -> int:
    """Randomise one of `range(options)` with the operating system's entropy."""
    if answer not in range(options):
        raise ValueError(f"an answer must be one of {options} options")
    return answer if math.isinf(epsilon) else _mechanism(options, epsilon)(answer)


def simulated(answers: Tensor, options: int, epsilon: float, draws: Tensor) -> Tensor:
    """Randomise `b` answers as `respond` does, by `b x 2` uniform draws.

    Whoever knows the draws learns the answers, so this is for simulations only.
    """
    others = (answers + 1 + (draws[:, 1] * (options - 1)).long()) % options
    return torch.where(draws[:, 0] < truth_chance(epsilon, options), answers, others)


@lru_cache(maxsize=8)
def _mechanism(options: int, epsilon: float) -> Any:
    from opendp.measurements import make_randomized_response

    chance, fair = truth_chance(epsilon, options), math.nextafter(1 / options, 1)
    with opendp_contrib():
        while True:
            mechanism = make_randomized_response([*range(options)], max(chance, fair))
            # OpenDP rounds its ε up, so the chance may have to fall by a few bits.
            if mechanism.map(1) <= epsilon or chance <= fair:
                return mechanism
            chance = math.nextafter(chance, 0)
