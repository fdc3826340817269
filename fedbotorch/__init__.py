"""Private federated Bayesian optimisation on PyTorch and BoTorch."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from fedbotorch import acquisition, bandits, models, privacy
    from fedbotorch import integrations as integrations
    from fedbotorch import plots as plots
    from fedbotorch.errors import BudgetError, FedBoTorchError, PrivacyWarning
    from fedbotorch.federation import Federation
    from fedbotorch.messages import Broadcast, Update
    from fedbotorch.methods import (
        Alone,
        FederatedTS,
        Method,
        SharedPrior,
        register_method,
    )
    from fedbotorch.privacy import Privacy
    from fedbotorch.server import Ledger, Server
    from fedbotorch.simulation import SimulationResult, simulate
    from fedbotorch.space import Choice, Float, Int, SearchSpace
    from fedbotorch.trial import Trial
    from fedbotorch.tuner import Tuner

__all__ = [
    "Alone",
    "Broadcast",
    "BudgetError",
    "Choice",
    "FedBoTorchError",
    "FederatedTS",
    "Federation",
    "Float",
    "Int",
    "Ledger",
    "Method",
    "Privacy",
    "PrivacyWarning",
    "SearchSpace",
    "Server",
    "SharedPrior",
    "SimulationResult",
    "Trial",
    "Tuner",
    "Update",
    "acquisition",
    "bandits",
    "models",
    "privacy",
    "register_method",
    "simulate",
]

# Names load on first use, because importing torch takes seconds.
_SUBMODULES = ("acquisition", "bandits", "integrations", "models", "plots", "privacy")
_HOMES = {
    "errors": ("BudgetError", "FedBoTorchError", "PrivacyWarning"),
    "federation": ("Federation",),
    "messages": ("Broadcast", "Update"),
    "methods": ("Alone", "FederatedTS", "Method", "SharedPrior", "register_method"),
    "privacy": ("Privacy",),
    "server": ("Ledger", "Server"),
    "simulation": ("SimulationResult", "simulate"),
    "space": ("Choice", "Float", "Int", "SearchSpace"),
    "trial": ("Trial",),
    "tuner": ("Tuner",),
}


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return _import_module(f"{__name__}.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(_import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list({*__all__, *_SUBMODULES, "__version__"})
