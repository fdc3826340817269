"""Converts between the noise and the ε of the Gaussian mechanism.

Releases with no subsampling have a closed form. All other bounds come from Opacus,
which takes seconds to import, so it is imported only when needed.
"""

import logging
import math
import warnings
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib import import_module
from types import ModuleType

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError

# Outside this range Opacus's series lose their precision or take very long.
_MIN_NOISE, _MAX_NOISE = 1e-3, 1e5
# Opacus's binomial coefficients overflow soon after 1024.
_HIGH_ORDERS = [round(64 * 2 ** (k / 8)) for k in range(33)]
_MAX_PRV_GRID = 4e6
# A normal tail beyond this many standard deviations is below the smallest float.
_FAR = 40.0
# The closed form is a difference of close numbers. This share of δ covers its rounding.
_ROUNDING = 1e-7

# Groups of identical releases, as (noise multiplier, sample rate, count).
History = tuple[tuple[float, float, int], ...]


def epsilon(
    noise_multiplier: float,
    sample_rate: float,
    rounds: int,
    delta: float,
    *,
    accountant: str = "rdp",
) -> float:
    """Return the ε that `rounds` releases cost. It is never negative.

    There are four accountants:

    - `"exact"` gives the true ε of releases with no subsampling, which together are one
      Gaussian mechanism (Balle and Wang, 2018). At a sample rate below 1 it is `"rdp"`.
    - `"rdp"` is Opacus's Rényi DP, with orders up to 1,024 where a small ε needs them.
      At δ = 1e-5 it reaches an ε of about 0.004.
    - `"prv"` is Opacus's numerical composition, which is nearly exact at any rate, and
      slower. It gives the RDP bound where that is lower, or where its grid would be too
      large, as for an ε in the hundreds or a tiny ε over many rounds.
    - `"moments"` is the looser bound of the DP-FTS-DE paper, at the orders 2 to 33. It
      cannot reach an ε below ln(1/δ)/32.

    Args:
        noise_multiplier: The noise's standard deviation over the sensitivity. Under the
            default `neighbours`, that is half of a `Federation`'s `noise_multiplier`.
        sample_rate: The chance that a site's update is used in a round.
        rounds: The number of releases. Zero releases cost 0.
        delta: The δ of the (ε, δ) guarantee.
        accountant: One of the four above.

    Returns:
        An upper bound on ε; infinity for a noise multiplier below 0.001.
    """
    if check.finite("noise_multiplier", noise_multiplier) < 0:
        check.refuse("noise_multiplier", "at least 0", noise_multiplier)
    rate, rounds, delta, accountant = _checked(sample_rate, rounds, delta, accountant)
    if rounds == 0:
        return 0.0
    return composed(((float(noise_multiplier), rate, rounds),), delta, accountant)


def noise_multiplier(
    epsilon: float,
    sample_rate: float,
    rounds: int,
    delta: float,
    *,
    accountant: str = "rdp",
) -> float:
    """Return the least noise, to 0.01%, that keeps `rounds` releases within `epsilon`.

    The other arguments are those of `fedbotorch.privacy.epsilon`. A budget that is out
    of reach is refused, and the error gives the least ε that can be reached.

    Examples:
        >>> setting = dict(sample_rate=1.0, rounds=3, delta=1e-5, accountant="exact")
        >>> noise = fb.privacy.noise_multiplier(3.0, **setting)
        >>> round(noise, 3), fb.privacy.epsilon(noise, **setting) <= 3.0
        (2.409, True)
    """
    setting = _checked(sample_rate, rounds, delta, accountant)
    return _calibrate(check.positive("epsilon", epsilon), *setting)


def _checked(
    sample_rate: float, rounds: int, delta: float, accountant: str
) -> tuple[float, int, float, str]:
    return (
        check.fraction("sample_rate", sample_rate, allow_one=True),
        check.integer("rounds", rounds, 0, 10**9),
        check.fraction("delta", delta),
        check.one_of("accountant", accountant, ACCOUNTANTS),
    )


@lru_cache(maxsize=1024)
def composed(history: History, delta: float, accountant: str) -> float:
    """Return the ε of all the releases in `history` together."""
    if not history:
        return 0.0
    if min(noise for noise, _, _ in history) < _MIN_NOISE:
        return math.inf
    history = tuple((min(z, _MAX_NOISE), rate, rounds) for z, rate, rounds in history)
    with warnings.catch_warnings():
        # Opacus warns of its range of orders and of log(0); its bounds still hold.
        warnings.simplefilter("ignore")
        bound = ACCOUNTANTS[accountant](history, delta)
    return max(float(bound), 0.0)


@lru_cache(maxsize=256)
def _calibrate(
    target: float, rate: float, rounds: int, delta: float, accountant: str
) -> float:
    from scipy.optimize import brentq

    def cost(noise: float) -> float:
        return composed(((noise, rate, rounds),), delta, accountant)

    if rounds == 0:
        return 0.0
    low = high = 2.0
    while cost(high) > target:
        if high == _MAX_NOISE:
            raise ArgumentError(
                f"epsilon={target:g} is out of reach: with delta={delta:g} the "
                f"{accountant!r} accountant certifies no less than {cost(high):.3g}, "
                "whatever the noise. Raise epsilon or delta, or change the accountant"
            )
        low, high = high, min(4 * high, _MAX_NOISE)
    while cost(low) <= target:
        if low == _MIN_NOISE:
            return low
        low, high = max(low / 2, _MIN_NOISE), low
    noise = brentq(
        lambda z: math.log1p(cost(z)) - math.log1p(target), low, high, rtol=2e-5
    )
    # The root may lie on either side, and only one is within the budget.
    while cost(noise) > target:
        noise *= 1 + 4e-5
    return float(noise)


@cache
def _opacus() -> ModuleType:
    """Import Opacus's accountants, and keep it from adding a root logging handler."""
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        return import_module("opacus.accountants")
    finally:
        logging.root.removeHandler(placeholder)


def _renyi(history: History, orders: Sequence[float]) -> list[float]:
    compute_rdp = _opacus().analysis.rdp.compute_rdp
    costs = [
        compute_rdp(q=rate, noise_multiplier=noise, steps=rounds, orders=orders)
        for noise, rate, rounds in history
    ]
    return [sum(at_order) for at_order in zip(*costs, strict=True)]


def _moments(history: History, delta: float) -> float:
    orders = range(2, 34)
    pairs = zip(orders, _renyi(history, orders), strict=True)
    return min(cost - math.log(delta) / (order - 1) for order, cost in pairs)


def _rdp(history: History, delta: float) -> float:
    defaults = _opacus().RDPAccountant.DEFAULT_ALPHAS
    get_privacy_spent = _opacus().analysis.rdp.get_privacy_spent

    def best(orders: Sequence[float]) -> tuple[float, float]:
        costs = _renyi(history, orders)
        return get_privacy_spent(orders=orders, rdp=costs, delta=delta)

    bound, order = best(defaults)
    if order == defaults[-1]:
        # A small ε needs orders beyond Opacus's defaults.
        bound = min(bound, best(_HIGH_ORDERS)[0])
    return bound


def _prv(history: History, delta: float) -> float:
    """Return the PRV bound, or the RDP bound if that is lower or PRV has no answer."""
    ceiling = _rdp(history, delta)
    if ceiling <= 0:
        return ceiling
    error = min(0.01, ceiling / 50)
    # Opacus's grid spans a little more than ±ε, and it takes exp() of each point.
    extent = _rdp(history, delta / 4000) + 3
    rounds = sum(rounds for _, _, rounds in history)
    mesh = error / math.sqrt(rounds * math.log(12_000 / delta) / 2)
    if extent > 300 or 2 * extent / mesh > _MAX_PRV_GRID:
        return ceiling
    accountant = _opacus().PRVAccountant()
    accountant.history = list(history)
    try:
        bound = accountant.get_epsilon(delta, eps_error=error)
    except (RuntimeError, ValueError):
        return ceiling
    return min(bound, ceiling) if math.isfinite(bound) else ceiling


def _exact(history: History, delta: float) -> float:
    """Return the true ε of releases with no subsampling, and otherwise the RDP bound.

    Together they are one Gaussian mechanism of sensitivity μ.
    Its δ is Φ(−t) − exp(ε)·Φ(−t − μ), at ε = μ·(t + μ/2) (Balle and Wang, 2018).
    """
    from scipy.optimize import brentq
    from scipy.special import erfcx, ndtr

    if any(rate < 1 for _, rate, _ in history):
        return _rdp(history, delta)
    mu = math.sqrt(sum(rounds / noise**2 for noise, _, rounds in history))

    def excess(t: float) -> float:
        # In this form exp(ε) cannot overflow.
        second_term = math.exp(-t * t / 2) * erfcx((t + mu) / math.sqrt(2)) / 2
        return ndtr(-t) - second_term - delta * (1 - _ROUNDING)

    if excess(lowest := max(-mu / 2, -_FAR)) <= 0:
        return 0.0
    return mu * (brentq(excess, lowest, _FAR, xtol=1e-13) + mu / 2)


ACCOUNTANTS: dict[str, Callable[[History, float], float]] = {
    "rdp": _rdp,
    "exact": _exact,
    "prv": _prv,
    "moments": _moments,
}
