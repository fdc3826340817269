"""Optimizers, which choose a site's next setting from its trials and a prior."""

from fedbotorch.optimizers.base import Optimizer
from fedbotorch.optimizers.batch import PublicContext, SiteBatch
from fedbotorch.optimizers.botorch import BoTorchOptimizer
from fedbotorch.optimizers.gp import GPOptimizer

__all__ = ["BoTorchOptimizer", "GPOptimizer", "Optimizer", "PublicContext", "SiteBatch"]
