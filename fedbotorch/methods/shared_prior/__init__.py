"""The shared prior.

`basis` and `summary` fix what its messages mean, so they never change. `evidence` and
`prior` decode the broadcasts.
"""

from fedbotorch.methods.shared_prior.method import SharedPrior

__all__ = ["SharedPrior"]
