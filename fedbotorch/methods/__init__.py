"""The tuning algorithms: tensors in and tensors out, batched over sites."""

from fedbotorch.methods.alone import Alone
from fedbotorch.methods.base import Method
from fedbotorch.methods.federated_ts import FederatedTS
from fedbotorch.methods.registry import register_method
from fedbotorch.methods.shared_gp import SharedGP
from fedbotorch.methods.shared_prior import SharedPrior

__all__ = [
    "Alone",
    "FederatedTS",
    "Method",
    "SharedGP",
    "SharedPrior",
    "register_method",
]
