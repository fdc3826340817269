"""The discrete Laplace mechanism, for sums of rewards in [0, 1].

The low bits of floating-point noise reveal what it was added to. So rewards are
rounded to whole units of 1 / `UNITS`, and the noise is a whole number of units too.
"""

import secrets
from fractions import Fraction
from typing import NamedTuple

from torch import Tensor

UNITS = 2**16


class Noised(NamedTuple):
    """Sums in units, and the ε that they cost each reward in them."""

    sums: Tensor
    epsilon: Fraction


def to_units(rewards: Tensor) -> Tensor:
    return (rewards * UNITS).round()


def release(sums: Tensor, epsilon: Fraction, uniforms: Tensor | None) -> Noised:
    """Add noise z with probability proportional to exp(−ε·|z| / UNITS) to each sum.

    Args:
        sums: Whole numbers in float64, which one reward moves by at most `UNITS`.
        uniforms: None samples exactly, from the operating system's entropy. A
            simulation gives `*sums.shape x 2` draws from [0, 1), and protects no one.
    """
    scale = UNITS / epsilon
    if uniforms is None:
        noised = [float(int(each) + _exact(scale)) for each in sums.flatten().tolist()]
        return Noised(sums.new_tensor(noised).view_as(sums), epsilon)
    first, second = ((1 - uniforms).log_() * -float(scale)).floor_().unbind(-1)
    return Noised(sums + first - second, epsilon)


def _exact(scale: Fraction) -> int:
    """Algorithm 2 of Canonne, Kamath and Steinke (2020), in integers alone."""
    top, bottom = scale.as_integer_ratio()
    while True:
        remainder = secrets.randbelow(top)
        if not _survives(remainder, top):
            continue
        quotient = 0
        while _survives(1, 1):
            quotient += 1
        size = (quotient * top + remainder) // bottom
        if secrets.randbits(1):
            return size
        # Otherwise zero would come twice as often as it should.
        if size:
            return -size


def _survives(top: int, bottom: int) -> bool:
    """True with probability exp(−top / bottom), for top ≤ bottom."""
    tries = 1
    while secrets.randbelow(bottom * tries) < top:
        tries += 1
    return tries % 2 == 1
