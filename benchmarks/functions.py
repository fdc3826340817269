"""Cheap families of related functions on the unit cube. Each site's minimum is 0."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from botorch.test_functions import Hartmann
from scipy.optimize import minimize

import fedbotorch as fb

Objective = Callable[[str, dict[str, float]], float]


def unit_space(dim: int) -> fb.SearchSpace:
    return fb.SearchSpace({f"x{column}": fb.Float(0, 1) for column in range(dim)})


def branin(site: str, params: dict[str, float]) -> float:
    """Branin's function, shifted by up to 5% of the square for each site."""
    shift = _shift(site)
    x, y = 15 * (params["x0"] + shift[0]) - 5, 15 * (params["x1"] + shift[1])
    valley = y - 5.1 * x**2 / (4 * math.pi**2) + 5 * x / math.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * (math.cos(x) + 1)


def hills(site: str, params: dict[str, float]) -> float:
    """A 2-D GP sample with lengthscale 0.12; sites share 80% of its variance."""
    surface, lowest = _hills(site)
    return max(float(surface(np.array([params["x0"], params["x1"]]))) - lowest, 0.0)


def hartmann(site: str, params: dict[str, float], dim: int = 3) -> float:
    """Hartmann's function of the first parameters, shifted as `branin` is."""
    x = torch.tensor(_shift(site, dim)) + torch.tensor(list(params.values())[:dim])
    return _hartmann(dim)(x).item() - _hartmann(dim)._optimal_value


@cache
def _hartmann(dim: int) -> Hartmann:
    return Hartmann(dim, bounds=[(-1, 2)] * dim)


@cache
def _shift(site: str, dim: int = 2) -> list[float]:
    return np.random.default_rng(int(site)).uniform(-0.05, 0.05, dim).tolist()


@cache
def _hills(site: str) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    shared, own = np.random.default_rng([0]), np.random.default_rng([1, int(site)])
    frequencies = shared.normal(size=(2, 128)) / 0.12
    phases = shared.uniform(0, 2 * math.pi, 128)
    weights = (0.8**0.5 * shared.normal(size=128) + 0.2**0.5 * own.normal(size=128)) / 8

    def surface(X: np.ndarray) -> np.ndarray:
        return np.cos(X @ frequencies + phases) @ weights

    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 41)] * 2), -1).reshape(-1, 2)
    starts = grid[surface(grid).argsort()[:12]]
    return surface, min(minimize(surface, x, bounds=[(0, 1)] * 2).fun for x in starts)
