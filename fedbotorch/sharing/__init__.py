"""Ways of sharing: what leaves a site, and what comes back to it as a prior."""

from fedbotorch.sharing.alone import Alone
from fedbotorch.sharing.ballots import Ballots
from fedbotorch.sharing.base import Method, Sharing
from fedbotorch.sharing.federated_ts import FederatedTS
from fedbotorch.sharing.registry import register_method
from fedbotorch.sharing.shared_gp import SharedGP
from fedbotorch.sharing.shared_prior import SharedPrior

__all__ = [
    "Alone",
    "Ballots",
    "FederatedTS",
    "Method",
    "SharedGP",
    "SharedPrior",
    "Sharing",
    "register_method",
]
