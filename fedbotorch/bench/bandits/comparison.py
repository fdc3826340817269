"""Run bandit policies side by side."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import networkx as nx

from fedbotorch import checks as check
from fedbotorch.bandits import BanditResult, Rewards, simulate
from fedbotorch.bandits.settings import POLICIES, PRIVATE_UCB
from fedbotorch.bench.comparison import use_one_thread


class Case(NamedTuple):
    """A policy on a graph. `note` tells it from other cases of that policy and ε."""

    policy: str
    epsilon: float | None
    graph: nx.Graph
    note: str = ""
    width: float = 1.0


def lineup(
    policies: Sequence[str], epsilons: Sequence[float], graph: nx.Graph
) -> list[Case]:
    """Each policy at each ε that it can take. Fed_UCB with no noise is Gossip_UCB."""
    found = []
    for policy in policies:
        check.one_of("each of --policy", policy, POLICIES)
        for epsilon in epsilons:
            if policy in ("elimination", *PRIVATE_UCB) and epsilon != math.inf:
                found.append(Case(policy, epsilon, graph))
            else:
                plain = "gossip-ucb" if policy in PRIVATE_UCB else policy
                found.append(Case(plain, None, graph))
    return list(dict.fromkeys(found))


def run(rewards: Rewards, case: Case, **options: Any) -> BanditResult:
    use_one_thread()
    options |= {"policy": case.policy, "epsilon": case.epsilon, "width": case.width}
    return simulate(rewards, case.graph, **options)


def labelled(
    rewards: Rewards, cases: Sequence[Case], **options: Any
) -> dict[str, Case]:
    """Each case is tried for a few steps, so a wrong one is refused at once."""
    options |= {
        "horizon": min(options["horizon"], len(rewards.arms)),
        "runs": 1,
        "deaths": None,
    }
    return {run(rewards, case, **options).label + case.note: case for case in cases}
