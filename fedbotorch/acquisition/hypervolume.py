"""The expected hypervolume improvement, in closed form."""

from collections.abc import Callable

import torch
from botorch.utils.multi_objective.box_decompositions import (
    FastNondominatedPartitioning,
)
from botorch.utils.multi_objective.pareto import is_non_dominated
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fedbotorch.acquisition.improvement import log_unit_improvement

# The volume is measured from this far below the front's worst, as shares of the front's
# extent and of that of all trials.
_BELOW_FRONT, _BELOW_ALL = 0.1, 0.05
# This is beyond any score on a model's scale, so a cell that starts here adds nothing.
_FAR = 1e3
# The most numbers in one tensor.
_CHUNK = 2**21


def log_volume_gain(
    scores: Tensor, counted: Tensor
) -> Callable[[Tensor, Tensor], Tensor]:
    """Return a map from independent means and deviations, `b x c x m`, to the log gain.

    Args:
        scores: Each site's trials, `b x n x m`.
        counted: Which of them may be on its front, `b x n`.
    """
    cells = list(map(_cells, scores, counted))
    bounds = pad_sequence(cells, batch_first=True, padding_value=_FAR)[:, None]

    def gain(mean: Tensor, std: Tensor) -> Tensor:
        mean, std = mean[..., None, :], std[..., None, :]
        low, high = (log_unit_improvement((mean - b) / std) for b in bounds.unbind(-2))
        # The expected length inside a cell is the difference of two improvements.
        sides = std.log() + low + (high - low).expm1().neg().clamp_min(1e-300).log()
        return sides.sum(-1).logsumexp(-1)

    size = max(1, _CHUNK // bounds.numel())
    return lambda mean, std: torch.cat(
        list(map(gain, mean.split(size, 1), std.split(size, 1))), 1
    )


def _cells(scores: Tensor, counted: Tensor) -> Tensor:
    """Partition what the front does not dominate into boxes, `cells x 2 x m`."""
    front = scores[counted][is_non_dominated(scores[counted])]
    low, high = (front if len(front) else scores).aminmax(dim=0)
    extent = scores.amax(0) - scores.amin(0)
    reference = low - _BELOW_FRONT * (high - low) - _BELOW_ALL * extent - 1e-6
    bounds = FastNondominatedPartitioning(reference, front).get_hypercell_bounds()
    return bounds.transpose(0, 1).clamp_max(_FAR)
