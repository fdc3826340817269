"""The shared GP against tuning alone, where only 3 of 12 parameters matter.

python benchmarks/hartmann.py

Each site has Hartmann's function, shifted by up to 5% of the cube.
"""

import argparse
from functools import cache

import functions
import numpy as np
import torch
from botorch.test_functions import Hartmann

import fedbotorch as fb
from fedbotorch.bench.comparison import Curves, Entry, Problem

HARTMANN = Hartmann(3, bounds=[(-1, 2)] * 3)
# The constants were chosen on lower seeds.
FIRST_SEED = 200


@cache
def shift(site: str) -> torch.Tensor:
    return torch.from_numpy(np.random.default_rng(int(site)).uniform(-0.05, 0.05, 3))


def regret(site: str, params: dict[str, float]) -> float:
    x = shift(site) + torch.tensor(list(params.values())[:3])
    return HARTMANN(x).item() - HARTMANN._optimal_value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=12)
    parser.add_argument("--seeds", type=int, default=16)
    options = parser.parse_args()
    torch.set_num_threads(1)
    space = functions.unit_space(12)
    problem = Problem(space=space, objective=regret, sites=options.sites, trials=30)
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)

    def curves(method: str, privacy: fb.Privacy | None = None) -> Curves:
        runs = [Entry("", method, privacy).run(problem, seed) for seed in seeds]
        return Curves.of(method, runs, 5)

    alone = curves("alone")
    for neighbours in ("zero", "replace"):
        privacy = fb.Privacy(epsilon=3, delta=1e-5, neighbours=neighbours)
        change = curves("shared-gp", privacy).change_from(alone)
        print(f"{neighbours}: {1 + change.mean:.2f} ± {change.error:.2f} of alone")


if __name__ == "__main__":
    main()
