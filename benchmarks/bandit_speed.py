"""The bandit simulator's time and memory, on one thread.

python benchmarks/bandit_speed.py [batching] [thousand] [memory]
"""

import math
import random
import time
from collections.abc import Callable
from typing import Any

import networkx as nx
import torch
from memory import apart, peak_megabytes
from parts import run_parts

from fedbotorch import bandits
from fedbotorch.bandits.instances import favourites


def plain_gossip_ucb(
    means: list[list[float]], graph: nx.Graph, horizon: int, seed: int
) -> float:
    """Run Gossip_UCB once with lists and loops, and return its mean regret."""
    rng, edges = random.Random(seed), list(graph.edges)
    size, arms = len(means), range(len(means[0]))
    sums = [[float(rng.random() < mean) for mean in row] for row in means]
    estimates = [row[:] for row in sums]
    pulls, most = ([[1 for _ in arms] for _ in means] for _ in range(2))
    for step in range(len(arms) + 1, horizon + 1):
        scale, choices = 2 * size * math.log(step), []
        for n, top, theta in zip(pulls, most, estimates, strict=True):
            if lagging := [k for k in arms if n[k] < top[k] - size]:
                choices.append(rng.choice(lagging))
            else:
                index = [theta[k] + math.sqrt(scale / n[k]) for k in arms]
                choices.append(index.index(max(index)))
        a, b = rng.choice(edges)
        for k in arms:
            estimates[a][k] = estimates[b][k] = (estimates[a][k] + estimates[b][k]) / 2
            most[a][k] = most[b][k] = max(
                most[a][k], most[b][k], pulls[a][k], pulls[b][k]
            )
        for i, k in enumerate(choices):
            before = sums[i][k] / pulls[i][k]
            sums[i][k] += rng.random() < means[i][k]
            pulls[i][k] += 1
            estimates[i][k] += sums[i][k] / pulls[i][k] - before
    overall = [sum(row[k] for row in means) / size for k in arms]
    return sum(n[k] * (max(overall) - overall[k]) for n in pulls for k in arms) / size


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*args, **kwargs), time.process_time() - start


def batching(horizon: int = 10_000, runs: int = 100) -> None:
    rewards, ring = favourites(), nx.cycle_graph(10)
    means = rewards.means.tolist()
    options = {"policy": "gossip-ucb", "horizon": horizon, "runs": runs}
    plain, slow, fast = [], 0.0, 0.0
    # In turns, so that a busy spell on the machine slows both.
    for seed in range(runs):
        regret, seconds = timed(plain_gossip_ucb, means, ring, horizon, seed)
        plain.append(regret)
        slow += seconds
        if seed % 20 == 10:
            result, seconds = timed(bandits.simulate, rewards, ring, **options)
            fast += seconds * 20 / runs
    print(f"Gossip_UCB on the ring, {runs} runs of {horizon:,} steps")
    print(f"  plain loop: {slow:.1f} s, regret {sum(plain) / runs:.0f}")
    print(f"  batched: {fast:.2f} s, regret {result.regret.mean():.0f}")
    print(f"  {slow / fast:.1f} times as fast")


def sparse(sites: int) -> nx.Graph:
    return nx.random_regular_graph(4, sites, seed=0)


def measure(policy: str, sites: int, horizon: int) -> str:
    torch.set_num_threads(1)
    before = peak_megabytes()
    options = {"policy": policy, "horizon": horizon, "epsilon": 1.0}
    result, seconds = timed(
        bandits.simulate, favourites(sites), sparse(sites), **options
    )
    return (
        f"{policy}, {sites:,} agents, {horizon:,} steps: {seconds:.1f} s, "
        f"{peak_megabytes() - before:.0f} MB above the imports' {before:.0f}, "
        f"regret {result.regret.mean():,.0f}, {result.found:.0%} right"
    )


def thousand(sites: int = 1000, pulls: int = 100_000) -> None:
    print(apart(measure, "elimination", sites, 100_000))
    # Two real agents. One holds, for every other site, the records of `pulls` pulls.
    graph, rng = sparse(sites), random.Random(0)
    first, second = (
        bandits.Agent(graph, site, 10, horizon=100_000, epsilon=1.0)
        for site in next(iter(graph.edges))
    )
    for step in range(pulls):
        first.observe(step % 10, rng.random())
    peer = first._peer
    for origin, log in enumerate(peer._logs):
        if not log and origin != second._peer._own:
            peer._append(origin, peer._logs[peer._own])
    records, sizes = sum(map(len, peer._logs)), []
    while len(sizes) < 2 or sizes[-1] != sizes[-2]:
        message = first.message(second.site)
        second.receive(message)
        first.receive(second.message(first.site))
        sizes.append(len(message))
    print(
        f"messages that bring a neighbour {records:,} records, in bytes: {sizes[:-2]}"
    )
    print(f"a message with no records: {sizes[-1]:,} bytes")


def memory() -> None:
    for horizon in (100_000, 10_000_000):
        print(apart(measure, "elimination", 10, horizon))
    for horizon in (10_000, 40_000):
        print(apart(measure, "fed-ucb", 100, horizon))


if __name__ == "__main__":
    run_parts(__doc__, batching, thousand, memory)
