"""All sites and the server in one process."""

import lazy_loader as _lazy

# Names load on first use: a worker process imports `task`, and need not wait for torch.
__getattr__, __dir__, __all__ = _lazy.attach_stub(__name__, __file__)
