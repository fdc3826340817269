"""Thin layers over other people's engines. Each needs its extra."""

import lazy_loader as _lazy

# They stay out of `dir()`, whose readers would load an extra that may be missing.
__getattr__, _, _ = _lazy.attach(__name__, ["flower", "optuna", "zmq"])
