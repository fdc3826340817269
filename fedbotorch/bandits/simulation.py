"""Simulates all the agents of a federated bandit in one process."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import torch

from fedbotorch import checks as check
from fedbotorch.bandits.elimination_run import run_elimination
from fedbotorch.bandits.result import BanditResult
from fedbotorch.bandits.rewards import Rewards
from fedbotorch.bandits.scenario import Exchanges, Scenario
from fedbotorch.bandits.settings import GOSSIPING, Settings, Topology
from fedbotorch.bandits.ucb import run_ucb
from fedbotorch.devices import on_cpu
from fedbotorch.errors import ArgumentError

# Runs are simulated together up to this many runs x sites x arms.
_BATCH = 2**16
_MAX_CELLS = 250_000


@on_cpu
def simulate(
    rewards: Any,
    graph: nx.Graph,
    *,
    policy: str = "elimination",
    horizon: int = 100_000,
    epsilon: float | None = None,
    runs: int = 1,
    seed: int = 0,
    loss: float = 0.0,
    deaths: Mapping[Any, int] | None = None,
    timeout: int | None = None,
    width: float = 1.0,
    lead: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> BanditResult:
    """Simulate sites that gossip on a graph to find the arm with the best mean.

    At each step every agent pulls one arm, and the two ends of one random edge talk.
    The noise is seeded, so a simulation shows the utility but is not private.

    These are the policies, for N sites, a horizon T, and n pulls of an arm at step t:

    - "elimination" drops arms by shared records, each with Laplace(1/ε) noise if
      `epsilon` is given.
    - "gossip-ucb" is the policy of Zhu et al. (2021), with no noise. Neighbours average
      their estimates, and the confidence width is √(2N ln t / n).
    - "fed-ucb" is its private form. It reads the sums of a binary tree of
      L = ⌊log₂ T⌋ + 1 levels, with Laplace(L/ε) noise on each node. Its width is so
      large that it is close to random at ε = 1.
    - "laplace-ucb" adds Laplace(1/ε) to each reward, which gives the same guarantee.
    - "naive-ucb", the paper's baseline, adds Laplace(T/ε) to each reward, which covers
      a site's whole history.
    - "local-ucb" shares nothing, and "central-ucb" pools everything at a server.

    The limits are 5,000 sites, 1,000 arms, 250,000 pairs of them, a horizon of 10⁹, and
    ε from 0.0001 to 1,000,000. The UCB policies run in one batch on the device of the
    means, which is untested on a GPU. Elimination runs on the CPU, and returns tensors
    on that device. With hundreds of sites, most of its regret arises while the first
    records spread, since a step has only one exchange.

    Args:
        rewards: A `Rewards`, or a `sites x arms` tensor or list of Bernoulli means.
        graph: Connected and undirected. Its nodes are the sites' names or the numbers
            from 0. For sites without names, any nodes do, in the graph's order.
        policy: One of the names above.
        horizon: The number of pulls that each agent makes.
        epsilon: The privacy budget of any one reward. None adds no noise.
        runs: Independent repeats. Each depends on `seed` and its own number alone.
        loss: The chance that an exchange is lost.
        deaths: For each site that dies, its last step. From then on, regret is against
            the best arm for the survivors.
        timeout: Elimination drops a member after this many steps without its heartbeat.
            The default suits the graph, and is at least 1,000.
        width: A factor on a UCB policy's confidence width. Below 1 it may lower the
            regret, but gives up the guarantee of finding the best arm. It does not
            affect privacy.
        lead: Elimination pulls a rival that it has not ruled out once the leader has
            this many times its pulls. That proves the best arm sooner, at more regret.
            None lets such a rival wait, often to the horizon.
        progress: Called with the work done and the total.

    Examples:
        >>> import networkx as nx
        >>> means = [[0.9, 0.0, 0.8], [0.0, 0.9, 0.8]]
        >>> result = fb.bandits.simulate(means, nx.path_graph(2), epsilon=1.0)
        >>> result.choices.tolist()
        [[2, 2]]
    """
    if not isinstance(rewards, Rewards):
        rewards = Rewards.from_means(rewards)
    names = [site for site in rewards.sites if isinstance(site, str)]
    topology = Topology(graph, names or None)
    if len(topology.sites) != len(rewards.sites):
        raise ArgumentError(
            f"graph has {len(topology.sites)} nodes, but rewards has "
            f"{len(rewards.sites)} sites"
        )
    arms = len(rewards.arms)
    settings = Settings(topology, arms, policy, horizon, epsilon, timeout, width, lead)
    cells = check.integer("sites · arms", rewards.means.numel(), 1, _MAX_CELLS)
    runs = check.integer("runs", runs, 1, min(100_000, 100 * _MAX_CELLS // cells))
    if progress is not None and not callable(progress):
        check.refuse("progress", "callable", progress)
    scenario = Scenario(settings, rewards, loss, {} if deaths is None else deaths, seed)
    return _run(scenario, runs, progress)


def _run(
    scenario: Scenario, runs: int, progress: Callable[[int, int], None] | None
) -> BanditResult:
    settings, done = scenario.settings, 0

    def on_steps(steps: int) -> None:
        nonlocal done
        done += steps
        if progress:
            progress(done, runs * settings.horizon)

    run = run_elimination if settings.policy == "elimination" else run_ucb
    size = max(1, _BATCH // (len(settings.sites) * settings.arms))
    survivors = scenario.lifetimes == settings.horizon
    batches = []
    for first in range(0, runs, size):
        batch = range(runs)[first : first + size]
        regret, pulls, choices = run(scenario, batch, on_steps)
        curve = regret[..., survivors].mean(-1).cumsum(-1)
        batches.append((regret.sum(1), curve, pulls, choices))
    regret, curve, pulls, choices = map(np.concatenate, zip(*batches, strict=True))
    if settings.policy in GOSSIPING:
        messages = [2 * Exchanges(scenario, each).count() for each in range(runs)]
    elif settings.policy == "central-ucb":
        # The server hears from each site, and answers it.
        messages = [2 * int(scenario.lifetimes.sum())] * runs
    else:
        messages = [0] * runs
    tensor = partial(torch.tensor, device=scenario.rewards.means.device)
    without_noise = 0.0 if settings.policy == "local-ucb" else math.inf
    return BanditResult(
        policy=settings.policy,
        epsilon=settings.epsilon or without_noise,
        sites=settings.sites,
        arms=scenario.rewards.arms,
        regret=tensor(regret),
        pulls=tensor(pulls),
        choices=tensor(choices),
        steps=tensor(scenario.checkpoints),
        curve=tensor(curve),
        messages=tensor(messages),
        survivors=tensor(survivors),
        means=scenario.rewards.means,
        lambda2=settings.topology.lambda2,
    )
