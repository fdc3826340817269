"""What a diverged training's huge score costs against NaN, for sites that tune alone.

python benchmarks/divergence.py

The loss is a bowl near 1 in three parameters. Training diverges either beyond an edge
near the optimum, or in a fifth of the trials at random. The last rows have no
divergence, and losses that truly span many orders of magnitude.
"""

import argparse
import math
import random
from functools import partial

import functions
import torch

import fedbotorch as fb
from fedbotorch.estimate import Estimate

OPTIMUM = (0.55, 0.3, 0.7)


def distance(params: dict[str, float]) -> float:
    return math.dist(params.values(), OPTIMUM)


def diverging(where: str, score: float, site: str, params: dict[str, float]) -> float:
    is_unlucky = random.Random(f"{site}{params}").random() < 0.2
    diverges = params["x0"] > 0.6 if where == "beyond an edge" else is_unlucky
    return score if diverges else 1 + distance(params) ** 2


def steep(decades: int, site: str, params: dict[str, float]) -> float:
    return 10 ** (decades * distance(params))


def regret(objective: functions.Objective, sites: int, method: str) -> str:
    """Return the mean squared distance of the best trial, over trials 11 to 30."""
    space = functions.unit_space(3)
    federation = fb.Federation(space, sites, 30, privacy=None, method=method)
    result = fb.simulate(federation, objective, seed=0)
    gaps = [[distance(t.params) ** 2 for t in own] for own in result.trials.values()]
    best = result.values.nan_to_num(math.inf).cummin(-1).indices
    mean, error = Estimate.of(torch.tensor(gaps).gather(-1, best)[:, 10:].mean(-1))
    return f"{mean:.4f} ± {error:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=96)
    parser.add_argument("--method", default="alone")
    options = parser.parse_args()
    torch.set_num_threads(1)
    measure = partial(regret, sites=options.sites, method=options.method)
    for where in ("beyond an edge", "at random"):
        for score in (math.nan, 1e30, 1e6):
            print(f"{score:g} {where}: {measure(partial(diverging, where, score))}")
    for decades in (6, 12, 30):
        print(f"{decades} decades: {measure(partial(steep, decades))}")


if __name__ == "__main__":
    main()
