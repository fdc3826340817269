"""What the two demos run, on scikit-learn's digits."""

from collections.abc import Mapping
from functools import partial

from fedbotorch.bench.comparison import Curves, Entry, Problem, use_one_thread
from fedbotorch.bench.problems.digits import digits
from fedbotorch.federation import Federation
from fedbotorch.privacy.budget import DELTA, EPSILON, Privacy
from fedbotorch.secure import Key, SecureSum
from fedbotorch.simulation.run import Progress

# Each round over Flower starts a process at every site, so there are few.
_SCHEDULE, _TRIALS = (5, 10), 15
_TRAIN = '''\
from fedbotorch.bench.problems.digits import digits

task = digits({sites})


def train(params):
    """Train an MLP on this site's share of the digits, and return its log-loss."""
    return task("{site}", params)
'''


def alone_federated_private(epsilon: float) -> list[Entry]:
    return [
        Entry("alone", "alone"),
        Entry("federated", "shared-gp"),
        Entry("private", "shared-gp", Privacy(epsilon=epsilon, delta=DELTA)),
    ]


def repeat(entry: Entry, problem: Problem, seeds: int, progress: Progress) -> Curves:
    """Unlike `compare`, it reports each trial, since a run here takes long."""

    def report(seed: int, done: int, total: int) -> None:
        progress(seed * total + done, seeds * total)

    use_one_thread()
    runs = [entry.run(problem, seed, partial(report, seed)) for seed in range(seeds)]
    return Curves.of(entry.label, runs, problem.unscored)


def over_flower(
    sites: int, keys: Mapping[str, Key]
) -> tuple[Federation, dict[str, str]]:
    """A federation, with a secure sum if there are keys, and each site's train.py."""
    privacy, space = Privacy(epsilon=EPSILON, delta=DELTA), digits(sites).space
    public = {site: key.public for site, key in keys.items()}
    secure = SecureSum(sites=public, holders=public) if keys else None
    federation = Federation(
        space, sites, _TRIALS, privacy=privacy, schedule=_SCHEDULE, secure=secure
    )
    return federation, {
        site: _TRAIN.format(sites=sites, site=site) for site in federation.sites
    }
