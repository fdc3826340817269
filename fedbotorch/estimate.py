"""A mean over repeated runs, with its standard error."""

import math
from typing import NamedTuple, Self

from torch import Tensor


class Estimate(NamedTuple):
    """A mean over seeds and its standard error, which is NaN for one seed."""

    mean: float
    error: float

    @classmethod
    def of(cls, samples: Tensor) -> Self:
        spread = samples.std().item() if len(samples) > 1 else math.nan
        return cls(samples.mean().item(), spread / math.sqrt(len(samples)))

    def __str__(self) -> str:
        spread = "" if math.isnan(self.error) else f" ± {self.error:.4f}"
        return f"{self.mean:.4f}{spread}"

    def as_percent(self, digits: int) -> str:
        """Format a relative change. A change from zero gives an empty string."""
        spread = "" if math.isnan(self.error) else f" ± {100 * self.error:.{digits}f}"
        return f"{self.mean:+.{digits}%}{spread}" if math.isfinite(self.mean) else ""
