"""Private federated Bayesian optimisation on PyTorch and BoTorch."""

import lazy_loader as _lazy

from fedbotorch import pickles as _pickles

__version__ = "0.1.0"

# The names in __init__.pyi load on first use, because importing torch takes seconds.
__getattr__, __dir__, _names = _lazy.attach_stub(__name__, __file__)
# `import *` leaves out the modules that are for an extra.
__all__ = [name for name in _names if name not in ("integrations", "plots")]

_pickles.install()
