"""Adapters for Flower, Lightning, Optuna, Transformers, ZeroMQ and DDP.

All but the last need their own extra.
"""

import lazy_loader as _lazy

# They stay out of `dir()`, so that tab completion does not import a missing extra.
__getattr__, _, _ = _lazy.attach(
    __name__, ["ddp", "flower", "lightning", "optuna", "transformers", "zmq"]
)
