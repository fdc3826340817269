"""Adapters for Flower, Optuna and ZeroMQ. Each needs its own extra."""

import lazy_loader as _lazy

# They stay out of `dir()`, so that tab completion does not import a missing extra.
__getattr__, _, _ = _lazy.attach(__name__, ["flower", "optuna", "zmq"])
