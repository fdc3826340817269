"""Differential privacy for a whole site: the budget, the mechanisms and the ledger."""

from fedbotorch.privacy.accounting import epsilon, noise_multiplier
from fedbotorch.privacy.guarantee import Privacy

__all__ = ["Privacy", "epsilon", "noise_multiplier"]
