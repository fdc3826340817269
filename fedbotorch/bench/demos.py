"""The federation and the training code of the Flower demo."""

from collections.abc import Mapping
from typing import Any

import fedbotorch as fb
from fedbotorch.bench.problems.digits import digits
from fedbotorch.privacy.guarantee import DELTA, EPSILON
from fedbotorch.secure import Key, SecureSum

# Each round over Flower starts a process at every site, so a secure sum has few.
_SCHEDULE, _TRIALS = (5, 10), 15
_TRAIN = '''\
from fedbotorch.bench.problems.digits import digits

task = digits({sites})


def train(params):
    """Train an MLP on this site's share of the digits, and return its log-loss."""
    return task("{site}", params)
'''


def over_flower(
    sites: int, keys: Mapping[str, Key]
) -> tuple[fb.Federation, dict[str, str]]:
    """Return the federation and each site's train.py. `keys` make it a secure sum."""
    terms: dict[str, Any] = {"privacy": fb.Privacy(epsilon=EPSILON)}
    if public := {site: key.public for site, key in keys.items()}:
        terms = {
            "privacy": fb.Privacy(epsilon=EPSILON, delta=DELTA),
            "secure": SecureSum(sites=public, holders=public),
            "schedule": _SCHEDULE,
        }
    federation = fb.Federation(digits(sites).space, sites, _TRIALS, **terms)
    sources = {site: _TRAIN.format(sites=sites, site=site) for site in federation.sites}
    return federation, sources
