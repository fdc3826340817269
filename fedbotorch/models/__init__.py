"""GPyTorch kernels and BoTorch models. Higher is better, and inputs lie in [0, 1]."""

from fedbotorch.models.features import RandomFeatureKernel, RandomFeatures
from fedbotorch.models.gp import SharedPriorGP
from fedbotorch.models.linear import BayesianLinearModel
from fedbotorch.models.scores import warp

__all__ = [
    "BayesianLinearModel",
    "RandomFeatureKernel",
    "RandomFeatures",
    "SharedPriorGP",
    "warp",
]
