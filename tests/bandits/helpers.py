import random
from collections import defaultdict

from fedbotorch import bandits
from fedbotorch.bandits.scenario import Exchanges, Scenario
from fedbotorch.bandits.settings import Settings, Topology

# Each site prefers another arm, and the last is best for all.
BIASED = [[0.9, 0.0, 0.0, 0.8], [0.0, 0.9, 0.0, 0.8], [0.0, 0.0, 0.9, 0.8]]


def stacks(means, seed=0):
    """A function whose nth reward for a site and arm does not depend on the order."""
    streams = defaultdict(random.Random)

    def pull(site, arm):
        if (site, arm) not in streams:
            streams[site, arm].seed(f"{seed} {site} {arm}")
        # Off the grid, and not only 0 or 1.
        return 0.9 * (streams[site, arm].random() < means[site][arm]) + 0.0123

    return pull


def scenario(graph, horizon, *, seed=0, loss=0.0, deaths=(), timeout=1000):
    settings = Settings(Topology(graph), 1, "elimination", horizon, None, timeout)
    rewards = bandits.Rewards.from_means([[0.5]] * len(graph))
    return Scenario(settings, rewards, loss, dict(deaths), seed)


def swap(first, second):
    there, back = first.message(second.site), second.message(first.site)
    second.receive(there)
    first.receive(back)
    return [there, back]


def play(agents, pull, world, *, policy="elimination", between=lambda step: None):
    """Step agents along a simulation's edges, for all their choices and messages."""
    horizon, transcript = world.settings.horizon, []
    pairs, through = Exchanges(world, 0).between(0, horizon)

    def talk(step):
        if through[step]:
            transcript.extend(swap(*(agents[site] for site in pairs[step])))

    for step in range(horizon):
        arms = {
            s: a.choose() for s, a in enumerate(agents) if step < world.lifetimes[s]
        }
        transcript.append(arms)
        # Gossip_UCB averages the estimates from before the step's rewards.
        if policy != "elimination":
            talk(step)
        for site, arm in arms.items():
            agents[site].observe(arm, pull(site, arm))
        if policy == "elimination":
            talk(step)
        between(step)
    return transcript


def agents_on(graph, arms, **options):
    return [bandits.Agent(graph, site, arms, **options) for site in range(len(graph))]
