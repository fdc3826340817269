"""An Optuna study as one site of a federation."""

from fedbotorch import checks

checks.extra("optuna", "optuna", "FederatedSampler")

from fedbotorch.integrations.optuna.federated_sampler import FederatedSampler  # noqa: E402

__all__ = ["FederatedSampler"]
