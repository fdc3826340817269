"""The shared GP.

`features` and `summary` fix what its messages mean, so they never change. `decoding`
and `prior` read the broadcasts.
"""

from fedbotorch.methods.shared_gp.method import SharedGP

__all__ = ["SharedGP"]
