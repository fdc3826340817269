"""The public features in which sites say where their good scores lie."""

import copy
import math
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import NamedTuple

import torch
from torch import Tensor

from fedbotorch.space.encoded import EncodedSpace, levels, reference_points

# A number's effects are its first cosines. They span the middle of a half period, so
# that they still slope at the bounds.
_HARMONICS, _SPAN = 16, 0.8
# Their variances follow a Matérn spectrum with this corner frequency and power.
_CORNER, _DECAY = 2.0, 2.5
# The variance of a choice's contrasts, times the number of its options.
_CHOICE_VARIANCE = 1.6
# A product has up to three factors, and each further one shrinks its variance.
_ORDER, _INTERACTION = 3, 0.12
_MAX_PRODUCTS = 64
# The bowl's share of all the variance.
_BOWL_SHARE = 0.1


class _Effect(NamedTuple):
    """A function of one parameter: a weighted sum of cosines of its columns."""

    parameter: int
    harmonic: int
    weights: dict[int, float]
    variance: float


class Features:
    """The functions ψ, from `... x d` to `... x K`, all in closed form.

    They are the products of the parameters' effects that have the most variance, and
    last a bowl that is highest in the middle of every range.

    Attributes:
        variances: Each function's variance λ, `K`. They sum to 1.
        uses: 1.0 where a product depends on a parameter, `K x parameters`.
        humps: 1.0 for each number's own hump, which peaks in mid-range, `K`.
        reference: The points that stand for the whole domain, `c x d`.
    """

    # With conditions, each cosine's mean where its parameter exists.
    _resting: Tensor | None = None

    def __init__(self, domain: EncodedSpace) -> None:
        self.domain, self.reference = domain, reference_points(domain)
        effects = _effects(domain, self.reference)
        products = _largest_products(effects)
        humps = [effect for effect in effects if effect.harmonic == 2]

        terms = [[effects[factor] for factor in product] for product in products]
        used = [*humps, *(effect for term in terms for effect in term)]
        waves = sorted({(c, each.harmonic) for each in used for c in each.weights})
        rows = {wave: row for row, wave in enumerate(waves)}
        self._columns, harmonics = torch.tensor(waves).long().reshape(-1, 2).unbind(-1)
        self._frequencies = harmonics.double() * math.pi * _SPAN
        self._phases = harmonics.double() * math.pi * (1 - _SPAN) / 2

        # Factor j of function k is `cosines @ mix[:, j, k] + constants[j, k]`.
        mix = torch.zeros(len(waves), _ORDER, len(terms) + 1, dtype=torch.float64)
        self.uses = mix.new_zeros(len(terms) + 1, len(domain.columns))
        self.humps = mix.new_zeros(len(terms) + 1)
        for k, term in enumerate(terms):
            self.humps[k] = len(term) == 1 and term[0].harmonic == 2
            for j, effect in enumerate(term):
                self.uses[k, effect.parameter] = 1
                for column, weight in effect.weights.items():
                    mix[rows[column, effect.harmonic], j, k] = weight
        for hump in humps:
            ((column, weight),) = hump.weights.items()
            mix[rows[column, 2], 0, -1] = weight / math.sqrt(len(humps))
        self._mix, self._order = mix.flatten(1), _ORDER
        if domain.is_conditional:
            exists = domain.active(self.reference)[:, self._columns]
            totals = (self._cosines(self.reference) * exists).sum(0)
            self._resting = totals / exists.sum(0).clamp_min(1)
        # An effect is centred over the domain, and a factor that is absent is 1.
        is_absent = ~mix.any(0) & (torch.arange(_ORDER) > 0)[:, None]
        centres = self._cosines(self.reference).mean(0) @ self._mix
        self._constants = is_absent.flatten().double() - centres

        variances = mix.new_tensor([*map(_variance, terms), 0.0])
        variances[-1] = variances.sum() * _BOWL_SHARE / (1 - _BOWL_SHARE) * bool(humps)
        self.variances = variances / variances.sum().clamp_min(1e-12)

    def __call__(self, X: Tensor) -> Tensor:
        factors = (self._cosines(X) @ self._mix.to(X)).add_(self._constants.to(X))
        return reduce(torch.mul, factors.chunk(self._order, -1))

    def terms_of(self, weights: Tensor) -> Callable[[Tensor], Tensor]:
        """Return terms that sum to ψ·`weights`, and are much faster than ψ.

        Functions that differ only in their first factor merge, and a factor that none
        has is left out.
        """
        rows = torch.cat([self._mix, self._constants[None]]).unflatten(-1, (_ORDER, -1))
        others, group = rows[:, 1:].unique(dim=-1, return_inverse=True)
        first = torch.zeros_like(others[:, :1])
        first.index_add_(-1, group, rows[:, :1] * weights)
        terms = copy.copy(self)
        terms._order = 1 + int(others[:-1].any(0).any(-1).sum())
        rows = torch.cat([first, others], 1)[:, : terms._order].flatten(1)
        terms._mix, terms._constants = rows[:-1], rows[-1]
        return terms

    def _cosines(self, X: Tensor) -> Tensor:
        columns = X.index_select(-1, self._columns.to(X.device))
        waves = torch.addcmul(
            self._phases.to(X), self._frequencies.to(X), columns
        ).cos()
        if self._resting is None:
            return waves
        # So the effects of a parameter that does not exist are 0.
        exists = self.domain.active(X).index_select(-1, self._columns.to(X.device))
        return self._resting.to(X).lerp(waves, exists)


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def features_of(domain: EncodedSpace) -> Features:
    return Features(domain)


def _effects(domain: EncodedSpace, reference: Tensor) -> list[_Effect]:
    """List every parameter's effects. Each has a variance near 1 over the domain."""
    spectrum = [(1 + (k / _CORNER) ** 2) ** -_DECAY for k in range(1, _HARMONICS + 1)]
    # An indicator's first cosine falls by this much from 0 to 1.
    fall = 2 * math.sin(math.pi * _SPAN / 2)
    effects, counts = [], levels(domain, reference)
    for parameter, columns in enumerate(domain.columns):
        start, width = columns.start, columns.stop - columns.start
        if domain.numeric[start]:
            # A column with m values has only m - 1 effects.
            effects += [
                _Effect(parameter, k, {start: -math.sqrt(2)}, power / sum(spectrum))
                for k, power in enumerate(spectrum[: max(counts[start] - 1, 0)], 1)
            ]
            continue
        # Helmert's contrasts, with equal variances, treat all options alike.
        for k in range(1, width):
            unit = math.sqrt(width / (k * (k + 1))) / fall
            weights = dict.fromkeys(range(start, start + k), unit)
            weights[start + k] = -k * unit
            effects.append(_Effect(parameter, 1, weights, _CHOICE_VARIANCE / width))
    return effects


def _variance(factors: list[_Effect]) -> float:
    product = math.prod(effect.variance for effect in factors)
    return product * _INTERACTION ** (len(factors) - 1)


def _largest_products(effects: list[_Effect]) -> list[tuple[int, ...]]:
    """Return the products that are kept, as sorted indices into `effects`.

    Every parameter's leading effects stay, however large the space.
    """
    floor = 0.0

    def largest(products: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
        nonlocal floor
        variances = [_variance([effects[i] for i in each]) for each in products]
        # Products of equal variance stay or go together, so no tie is ever broken.
        floor = max([floor, *sorted(variances)[:-_MAX_PRODUCTS]])
        pairs = zip(products, variances, strict=True)
        return [each for each, variance in pairs if variance > floor * (1 + 1e-9)]

    kept = largest([(index,) for index in range(len(effects))])
    factors = [index for (index,) in kept]
    for order in range(1, _ORDER):
        longer = [
            (*product, index)
            for product in kept
            for index in factors
            if len(product) == order
            and effects[index].parameter > effects[product[-1]].parameter
        ]
        kept = largest(kept + longer)
    leading = {(index,) for index, each in enumerate(effects) if each.harmonic == 1}
    return sorted(leading.union(kept))
