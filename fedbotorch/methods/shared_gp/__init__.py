"""The shared GP.

`features` and `summary` fix what its messages mean, so they never change. `decoding`
and `prior` read the broadcasts, and `guidance` steers a site's search by them.
"""

from fedbotorch.methods.shared_gp.method import SharedGP

__all__ = ["SharedGP"]
