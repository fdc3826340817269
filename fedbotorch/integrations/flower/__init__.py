"""Runs a federation's server and sites as a Flower app. See docs/deployment.md.

The app that the operator sends contains no code, but a node cannot insist on that app.
Flower's only check, `--trusted-entities`, admits any app that a listed key has signed.
It takes signatures only from Flower's hub, so it refuses an app that is run from a
folder. A site's refusals therefore guard against mistakes, and not against an operator
who sends other code.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fedbotorch import checks
from fedbotorch.integrations.flower.programs import turn_off_telemetry

if TYPE_CHECKING:
    from fedbotorch.integrations.flower.client import client_app
    from fedbotorch.integrations.flower.server import server_app

# `flwr run` reads this list from the source, to check that the two apps exist.
__all__ = ["client_app", "server_app"]

turn_off_telemetry()


def __getattr__(name: str) -> Any:
    """Import an app on first use, so that `init --flower` works without Flower."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    checks.extra("flwr", "flower", "The Flower integration")
    module = importlib.import_module(f"{__name__}.{name.removesuffix('_app')}")
    return getattr(module, name)
