"""What the noisy mean of the sites' summaries shows. It reads released values alone."""

from typing import NamedTuple

from torch import Tensor

from fedbotorch.methods.shared_prior.basis import Basis

# The squared norm of related sites' mean summary: in the test for relatedness, and in
# the estimate of that mean.
_TESTED_SIGNAL = 0.15
_SIGNAL = 0.25
# Few parameters matter. Each one's share of the signal has one of these factors.
_IMPORTANCES = (1 / 7, 1.0, 7.0)
_IMPORTANCE_CHANCES = (0.5, 0.35, 0.15)
# Even a little trust in a sharp prior costs trials, so weak evidence must earn none.
_RELATED_LOG_ODDS, _EVIDENCE_WEIGHT = -0.7, 1.9
# Full trust needs this share of the expected signal to stand above the noise.
_CLEAR_SHARE = 0.75


class Evidence(NamedTuple):
    """The mean summary if the sites are related, `K`, and the trust that it earns."""

    signal: Tensor
    trust: Tensor


def weigh(basis: Basis, average: Tensor, noise: float, sites: int) -> Evidence:
    """Weigh the released mean of the summaries, `K`, against its known noise.

    Args:
        noise: The variance of the server's noise in each entry of `average`.
        sites: The size of the roster.
    """
    shares = basis.variances.square() / basis.variances.square().sum()
    by_importance = shares * average.new_tensor(_IMPORTANCES)[:, None]

    # Unrelated sites' summaries do not cancel entirely: λ/N remains.
    unrelated = noise + basis.variances / sites
    related = unrelated + _TESTED_SIGNAL * by_importance
    surprise = average.square() * (1 / unrelated - 1 / related)
    log_ratios = (surprise + (unrelated / related).log()) / 2
    chances = average.new_tensor(_IMPORTANCE_CHANCES)[:, None]
    by_group = chances.log().repeat(1, int(basis.groups.max()) + 1)
    by_group.index_add_(1, basis.groups, log_ratios)
    log_odds = _EVIDENCE_WEIGHT * by_group.logsumexp(0).sum() + _RELATED_LOG_ODDS

    signal = _SIGNAL * by_importance
    posterior = by_group.softmax(0)[:, basis.groups]
    shrinkage = (posterior * signal / (signal + unrelated)).sum(0)
    clear = (shares * _SIGNAL * shares / (_SIGNAL * shares + noise)).sum()
    trust = log_odds.sigmoid() * (clear / _CLEAR_SHARE).clamp_max(1)
    return Evidence(average * shrinkage, trust)
