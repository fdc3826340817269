"""The public features in which sites say where their good scores lie."""

import copy
import math
from collections.abc import Callable
from functools import lru_cache, reduce
from itertools import zip_longest
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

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
        places = {wave: place for place, wave in enumerate(waves)}
        self._columns, harmonics = torch.tensor(waves).long().reshape(-1, 2).unbind(-1)
        turns = harmonics.double()[:, None] * math.pi
        self._frequencies = turns * _SPAN * one_hot(self._columns, domain.dim)
        self._phases = turns * (1 - _SPAN) / 2

        # The factors are `mix @ cosines + constants`: the effects that are in use, then
        # the bowl, and last a 1 that fills up the shorter products.
        factors = sorted({factor for product in products for factor in product})
        rows = {factor: row for row, factor in enumerate(factors)}
        bowl, one = len(rows), len(rows) + 1
        self._mix = mix = torch.zeros(one + 1, len(waves), dtype=torch.float64)
        for row, effect in enumerate(effects[factor] for factor in factors):
            for column, weight in effect.weights.items():
                mix[row, places[column, effect.harmonic]] = weight
        for hump in humps:
            ((column, weight),) = hump.weights.items()
            mix[bowl, places[column, 2]] = weight / math.sqrt(len(humps))
        members = [*([rows[factor] for factor in each] for each in products), [bowl]]
        # Entry k of each of these is the row of one factor of function k.
        self._products = list(map(torch.tensor, zip_longest(*members, fillvalue=one)))

        if domain.is_conditional:
            exists = domain.active(self.reference).T[self._columns]
            totals = (self._cosines(self.reference) * exists).sum(-1, keepdim=True)
            self._resting = totals / exists.sum(-1, keepdim=True).clamp_min(1)
        # An effect is centred over the domain.
        self._constants = -mix @ self._cosines(self.reference).mean(-1, keepdim=True)
        self._constants[one] = 1

        self.uses = mix.new_zeros(len(terms) + 1, len(domain.columns))
        for k, term in enumerate(terms):
            self.uses[k, [effect.parameter for effect in term]] = 1
        is_hump = [len(term) == 1 and term[0].harmonic == 2 for term in terms]
        self.humps = mix.new_tensor([*is_hump, False])
        variances = mix.new_tensor([*map(_variance, terms), 0.0])
        variances[-1] = variances.sum() * _BOWL_SHARE / (1 - _BOWL_SHARE) * bool(humps)
        self.variances = variances / variances.sum().clamp_min(1e-12)

    def __len__(self) -> int:
        return self._products[0].shape[0]

    def __call__(self, X: Tensor) -> Tensor:
        # With the points along the last dimension, picking a factor copies a whole row.
        cosines = self._cosines(X.reshape(-1, X.shape[-1]))
        factors = torch.addmm(self._constants.to(X), self._mix.to(X), cosines)
        picked = (factors.index_select(0, each.to(X.device)) for each in self._products)
        return reduce(torch.mul, picked).T.reshape(*X.shape[:-1], len(self))

    def terms_of(self, weights: Tensor) -> Callable[[Tensor], Tensor]:
        """Return terms that sum to ψ·`weights`, and are fewer than the functions ψ.

        Functions that differ only in their first factor merge into one term.
        """
        first, *others = self._products
        # The zeros put all functions into one group if none has a second factor.
        keys = torch.stack([torch.zeros_like(first), *others])
        keys, group = keys.unique(dim=-1, return_inverse=True)
        rows = torch.cat([self._mix, self._constants], -1)
        merged = rows.new_zeros(keys.shape[-1], rows.shape[-1])
        merged.index_add_(0, group, weights[:, None] * rows[first])
        kept, places = keys[1:].unique(return_inverse=True)
        rows, terms = torch.cat([merged, rows[kept]]), copy.copy(self)
        terms._mix, terms._constants = rows[:, :-1], rows[:, -1:]
        terms._products = [torch.arange(len(merged)), *(places + len(merged))]
        return terms

    def _cosines(self, X: Tensor) -> Tensor:
        """Map `c x d` points to `waves x c`."""
        waves = torch.addmm(self._phases.to(X), self._frequencies.to(X), X.T).cos_()
        if self._resting is None:
            return waves
        # So the effects of a parameter that does not exist are 0.
        exists = self.domain.active(X).T.index_select(0, self._columns.to(X.device))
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
