"""One real site, with its storage."""

import lazy_loader as _lazy

# Names load on first use: `site tell` imports `storage`, and must not wait for torch.
__getattr__, __dir__, __all__ = _lazy.attach_stub(__name__, __file__)
