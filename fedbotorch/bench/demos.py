"""The federation and the training code of the Flower demo."""

from collections.abc import Mapping

import fedbotorch as fb
from fedbotorch.bench.problems.digits import digits
from fedbotorch.privacy.guarantee import DELTA, EPSILON
from fedbotorch.secure import Key, SecureSum

# Each round over Flower starts a process at every site, so there are few.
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
    privacy, space = fb.Privacy(epsilon=EPSILON, delta=DELTA), digits(sites).space
    public = {site: key.public for site, key in keys.items()}
    secure = SecureSum(sites=public, holders=public) if keys else None
    federation = fb.Federation(
        space, sites, _TRIALS, privacy=privacy, schedule=_SCHEDULE, secure=secure
    )
    sources = {site: _TRAIN.format(sites=sites, site=site) for site in federation.sites}
    return federation, sources
