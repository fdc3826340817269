"""A federation's server and sites as a Flower app. See docs/deployment.md.

`fedbotorch init --flower` writes an app that names these two objects.
"""

from fedbotorch import checks

checks.extra("flwr", "flower", "The Flower integration")

from fedbotorch.integrations.flower.client import client_app  # noqa: E402
from fedbotorch.integrations.flower.server import server_app  # noqa: E402

# `flwr run` reads this list from the source, to see that the two exist.
__all__ = ["client_app", "server_app"]
