"""Plots, which take and return matplotlib axes. They need the extra `plot`."""

from fedbotorch.plots.bandits import gossip_graph, regret
from fedbotorch.plots.priors import prior
from fedbotorch.plots.simulations import convergence, privacy_utility
from fedbotorch.plots.trials import curves, front

__all__ = [
    "convergence",
    "curves",
    "front",
    "gossip_graph",
    "prior",
    "privacy_utility",
    "regret",
]
