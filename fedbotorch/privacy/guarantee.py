"""A federation's privacy budget, and the ε that its releases cost."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.privacy import accounting

# The defaults of `init`, `budget`, the demos and the benchmarks.
EPSILON, DELTA = 3.0, 1e-5
# Replacing a site's updates moves a release twice as far as zeroing them can.
REPLACEMENT = 2.0
_MAX_DELTA = 1e-3


@dataclass(frozen=True, kw_only=True)
class Privacy:
    """A differential privacy guarantee for a whole site, over a whole campaign.

    Ballots need only `epsilon`. A method that releases noised sums needs `delta` too,
    and it alone reads the other arguments.

    Args:
        epsilon: The budget. The noise is calibrated to it.
        delta: The chance that the bound fails. Keep it far below 1 / sites. A value
            above that, or above 0.001, gets a `PrivacyWarning`.
        noise_multiplier: Fixes the noise, in place of `epsilon`. A server or a
            simulation's result then reports the cost.
        accountant: `"exact"`, `"rdp"`, `"prv"` or `"moments"`; see
            `fedbotorch.privacy.epsilon`. The default depends on the method: it is
            `"exact"` for the shared GP, and `"rdp"` for all others.
        neighbours: What ε is stated for. By default, `"replace"`, it holds when any
            part of a site's data is replaced by any other. Even a small change can
            reverse an update, so the noise is calibrated to twice an update's largest
            norm, which is conservative when the server subsamples. `"zero"` takes half
            the noise, and covers only replacing a site's updates by zeros.

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> privacy = fb.Privacy(epsilon=3.0, delta=1e-5)
        >>> method = "shared-gp"
        >>> federation = fb.Federation(space, 30, 20, privacy=privacy, method=method)
        >>> federation.privacy.accountant, round(federation.noise_multiplier, 2)
        ('exact', 4.82)
    """

    epsilon: float | None = None
    delta: float | None = None
    noise_multiplier: float | None = None
    accountant: str | None = None
    neighbours: str = "replace"

    def __post_init__(self) -> None:
        if (self.epsilon is None) == (self.noise_multiplier is None):
            raise ArgumentError(
                "Privacy takes exactly one of epsilon (the budget) and "
                "noise_multiplier (the noise). For no privacy, pass privacy=None"
            )
        given = "epsilon" if self.noise_multiplier is None else "noise_multiplier"
        check.assign(self, **{given: check.positive(given, getattr(self, given))})
        if self.delta is not None:
            check.assign(self, delta=check.fraction("delta", self.delta))
        if self.accountant is not None:
            check.one_of("accountant", self.accountant, accounting.ACCOUNTANTS)
        check.one_of("neighbours", self.neighbours, ("replace", "zero"))

    @property
    def describes_noise(self) -> bool:
        """Whether it has a setting that only a noised sum can honour."""
        is_given = self.noise_multiplier is not None or self.accountant is not None
        return is_given or self.neighbours == "zero"


def sensitivity_factor(privacy: Privacy | None) -> float:
    """Return 2 if ε is stated for replacing a site's data, and 1 for zeroing it."""
    return REPLACEMENT if privacy and privacy.neighbours == "replace" else 1.0


def replacement_sensitivity(privacy: Privacy | None) -> float:
    """Return the `sensitivity` at which `spent` gives the ε of replacing a site."""
    return REPLACEMENT / sensitivity_factor(privacy)


@dataclass(frozen=True)
class Charge:
    """The cost of one release.

    Attributes:
        noise_multiplier: It is relative to the sensitivity under the campaign's
            `neighbours`. A sum whose multiplier is 0 has no privacy.
        epsilon: A ballot's pure ε, which stands in place of the other two.
    """

    noise_multiplier: float
    sample_rate: float
    epsilon: float | None = None


def calibrate(privacy: Privacy, sample_rate: float, rounds: int) -> float:
    """Return the noise multiplier that `privacy` requires for `rounds` releases."""
    if privacy.epsilon is None:
        assert privacy.noise_multiplier is not None
        return privacy.noise_multiplier
    assert privacy.delta is not None
    return sensitivity_factor(privacy) * accounting.noise_multiplier(
        privacy.epsilon,
        sample_rate,
        rounds,
        privacy.delta,
        accountant=privacy.accountant or "rdp",
    )


def spent(
    privacy: Privacy | None, charges: Sequence[Charge], *, sensitivity: float = 1.0
) -> float:
    """Return the ε of one campaign's charges.

    `sensitivity` multiplies the sensitivity that the charges were recorded for.
    """
    if not charges:
        return 0.0
    if privacy is None:
        return math.inf
    accountant = privacy.accountant or "rdp"
    return compose(charges, privacy.delta, accountant, sensitivity=sensitivity)


def compose(
    charges: Sequence[Charge],
    delta: float | None,
    accountant: str,
    *,
    sensitivity: float = 1.0,
) -> float:
    """Return the ε of any charges together. Ballots add theirs, and need no δ."""
    pure = math.fsum(each.epsilon for each in charges if each.epsilon is not None)
    history = sorted(
        (charge.noise_multiplier / sensitivity, charge.sample_rate, count)
        for charge, count in Counter(charges).items()
        if charge.epsilon is None
    )
    if not history:
        return pure
    assert delta is not None
    return pure + accounting.composed(tuple(history), delta, accountant)


def delta_warning(delta: float | None, sites: int) -> str | None:
    """Return a warning if δ is too large for this many sites, and otherwise None."""
    ceiling = min(_MAX_DELTA, 1 / sites)
    if delta is None or delta <= ceiling:
        return None
    return (
        f"delta={delta:.3g} is above {ceiling:.3g}, the lesser of {_MAX_DELTA} and "
        "1 / sites. A guarantee this weak allows a site's data to be exposed outright "
        "with that probability"
    )


def upper_bound(epsilon: float, digits: int = 3) -> str:
    """Format ε rounded up, so that a guarantee is never overstated."""
    rounded = Context(digits, ROUND_CEILING).create_decimal(repr(float(epsilon)))
    return "∞" if math.isinf(epsilon) else f"{float(rounded):g}"
