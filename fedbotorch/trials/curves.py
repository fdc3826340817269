"""What a site's early scores say about its final ones."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.special import log_ndtr, ndtri, softmax

from fedbotorch.trials.objective import Measurement, Vector

# A stopped trial is credited with this quantile of what others gained after its step.
_GAIN_QUANTILE = 0.3
# A trial has diverged if it lost this many times the size of its early score.
_DIVERGED = 1e3
# How early scores may correlate with final ones, and how likely each is beforehand.
_CORRELATIONS = np.array([-0.3, 0.0, 0.4, 0.7, 0.9])
_ODDS = np.array([1.0, 1.0, 1.0, 2.0, 3.0])
# An estimate's noise variance is that of a regression on the early score, times this.
_NOISE_SCALE = 0.2
_MIN_CORRELATION = 0.15
# A trial fell if it ends this many standard deviations below its early rank.
_FALL = 1.0
# Where trials pause, many more reach a later rung, and their falls show soon if early
# scores mislead. So a site starts out surer, heeds smaller falls, and gives less weight
# to the order of its few complete trials.
_ODDS_WITH_PAUSES = np.array([0.2, 0.2, 1.0, 2.0, 3.0])
_FALL_WITH_PAUSES, _ORDER_WEIGHT_WITH_PAUSES = 0.2, 0.3


def estimates(trials: Mapping[int, Measurement], is_pruned: bool) -> dict[int, Vector]:
    """Return the final scores and margins to expect of each stopped trial, by id."""
    finals = {key: each.final for key, each in trials.items() if each.final}
    stops = {key: max(t.curve) for key, t in trials.items() if t.is_stopped}
    # The later stops come first, so that they inform the earlier ones.
    for step in sorted(set(stops.values()), reverse=True):
        gains = [
            _gain(trials[key].curve[step], final)
            for key, final in finals.items()
            if step in trials[key].curve
        ]
        stopped = [key for key, stop in stops.items() if stop == step]
        last = np.array([trials[key].curve[step] for key in stopped])
        gain = [_low_gain(each) for each in zip(*gains, strict=True)] or 0.0
        finals.update(zip(stopped, map(tuple, (last + gain).tolist()), strict=True))
    expected = {key: finals[key] for key in stops}
    return _lowered(expected, trials) if is_pruned else expected


def _gain(early: Vector, final: Vector) -> np.ndarray:
    """Return what a trial gained, or NaN where it diverged and so tells nothing."""
    gain, size = np.subtract(final, early), np.abs(early)
    return np.where((size > 0) & (gain < -_DIVERGED * size), np.nan, gain)


def _low_gain(gains: Iterable[float]) -> float:
    known = list(filter(math.isfinite, gains))
    return float(np.quantile(known, _GAIN_QUANTILE)) if known else 0.0


def _lowered(
    expected: dict[int, Vector], trials: Mapping[int, Measurement]
) -> dict[int, Vector]:
    """Rank a stopped trial below the complete ones if none of them reported its step.

    Lowering the others too would keep the search away from the optimum, where a pruner
    stops good trials.
    """
    complete = [each.final[0] for each in trials.values() if each.final]
    known = {step for each in trials.values() if each.final for step in each.curve}
    blind = {k: v for k, v in expected.items() if max(trials[k].curve) not in known}
    if not complete or not blind:
        return expected
    scores = [vector[0] for vector in blind.values()]
    everything = complete + scores
    gap = (max(everything) - min(everything)) / len(everything) or 1.0
    excess = max(scores) - min(complete)
    drop = excess + gap if excess >= 0 else 0.0
    return expected | {k: (score - drop, *rest) for k, (score, *rest) in blind.items()}


def correlation(trials: Iterable[Measurement], step: int, objectives: int) -> float:
    """Estimate the lowest correlation of a score after `step` with its final value."""
    reached = [each for each in trials if step in each.curve]
    return min(_correlation(reached, step, column) for column in range(objectives))


def _correlation(reached: Sequence[Measurement], step: int, column: int) -> float:
    early = np.sort([each.curve[step][column] for each in reached])
    pairs = [(t.curve[step][column], t.final[column]) for t in reached if t.final]
    first, final = np.reshape(pairs, (-1, 2)).T
    evidence = _order_evidence(_normal_ranks(first, early), final)
    odds, fall = _ODDS, _FALL
    if paused := [each.curve for each in reached if each.is_paused]:
        odds, fall = _ODDS_WITH_PAUSES, _FALL_WITH_PAUSES
        evidence *= _ORDER_WEIGHT_WITH_PAUSES
        pairs += [(c[step][column], c[max(c)][column]) for c in paused if max(c) > step]
    ranks, ends = _normal_ranks(np.reshape(pairs, (-1, 2)).T, early)
    evidence += _fall_evidence(ranks, ends, fall)
    return float(softmax(np.log(odds) + evidence) @ _CORRELATIONS)


def _normal_ranks(scores: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    places = ordered.searchsorted(scores) + ordered.searchsorted(scores, "right")
    return ndtri((places + 1) / (2 * len(ordered) + 2))


def _order_evidence(ranks: np.ndarray, finals: np.ndarray) -> np.ndarray:
    """Return each correlation's log-likelihood, given the order of the final scores.

    Only the best trials at a step went on, so their order alone would understate the
    correlation. Each pair therefore counts by how far apart it ranked among all trials.
    """
    leads = np.subtract.outer(ranks, ranks)[np.greater.outer(finals, finals)]
    slopes = _CORRELATIONS / np.sqrt(2 * (1 - _CORRELATIONS**2))
    # Pairs share their trials, so together they count for less.
    return log_ndtr(np.outer(slopes, leads)).sum(1) * 3 / (len(finals) + 1)


def _fall_evidence(ranks: np.ndarray, ends: np.ndarray, fall: float) -> np.ndarray:
    """Return each correlation's log-likelihood, given the trials whose rank fell.

    A rise is no evidence, since training improves every trial.
    """
    fell, correlations = ends < ranks - fall, _CORRELATIONS[:, None]
    surprise = (ends[fell] - correlations * ranks[fell]) / np.sqrt(1 - correlations**2)
    return log_ndtr(surprise).sum(1)


def noise_var(correlation: float) -> float:
    """Return an estimate's noise variance, relative to the variance of final scores."""
    return _NOISE_SCALE * (1 / max(correlation, _MIN_CORRELATION) ** 2 - 1)
