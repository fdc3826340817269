"""The shared GP.

`features` and `summary` fix what its messages mean, so they never change. `decoding`
reads the broadcasts, and is free to improve.
"""

from fedbotorch.sharing.shared_gp.method import SharedGP

__all__ = ["SharedGP"]
