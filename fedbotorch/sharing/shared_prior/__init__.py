"""The shared prior.

`basis` fixes what its messages mean, so it never changes. `decoding` reads the
broadcasts, and is free to improve.
"""

from fedbotorch.sharing.shared_prior.method import SharedPrior

__all__ = ["SharedPrior"]
