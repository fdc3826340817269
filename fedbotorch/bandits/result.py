"""The result of a bandit simulation."""

import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Tensor

from fedbotorch.bandits.settings import Labels
from fedbotorch.devices import on_cpu
from fedbotorch.formats.export import counted, data_frame, text_table, write_csv
from fedbotorch.privacy.guarantee import upper_bound

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = 12


@on_cpu
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BanditResult:
    """Holds the runs of one call to `bandits.simulate`, and prints as a table.

    Attributes:
        policy: The name of the policy.
        epsilon: The privacy cost of one reward. It is 0.0 if nothing was shared, and
            infinity if rewards were shared without noise.
        sites: The sites' names.
        arms: The arms' names, or their numbers.
        means: The true means, `sites x arms`.
        regret: `runs x sites`. Over an agent's pulls, the sum of how far the arm's
            global mean lies below the best. NaN if the means are unknown.
        pulls: `runs x sites x arms`.
        choices: `runs x sites`, the index of the arm that each site ends up preferring.
        steps: `points`, the steps at which `curve` is recorded.
        curve: `runs x points`, the regret so far, averaged over the survivors.
        survivors: `sites`, False for those that died.
        messages: `runs`, the number of messages delivered. An exchange has two.
        lambda2: The gossip matrix's second eigenvalue. Near 1, news spreads slowly.
    """

    policy: str
    epsilon: float
    sites: tuple[str, ...]
    arms: Labels
    means: Tensor
    regret: Tensor
    pulls: Tensor
    choices: Tensor
    steps: Tensor
    curve: Tensor
    survivors: Tensor
    messages: Tensor
    lambda2: float

    @property
    def found(self) -> float:
        """The share of survivors, over all runs, that chose the survivors' best arm."""
        means = self.means[self.survivors].mean(0)
        gaps = (means.max() - means)[self.choices[:, self.survivors]]
        return math.nan if gaps.isnan().any() else (gaps < 1e-12).double().mean().item()

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write a row for each run and site: its regret, choice and pulls."""
        write_csv(path, *self._rows())

    def to_pandas(self) -> "pd.DataFrame":
        """Return the rows of `to_csv` as a data frame."""
        return data_frame(*self._rows())

    def __repr__(self) -> str:
        rows = [("site", "regret", "choice", "its share of pulls", "best there")]
        rows += map(self._site_row, range(min(len(self.sites), _SHOWN)))
        runs = f"{counted(len(self.regret), 'run')} of {self.steps[-1]:,} steps"
        lines = [f"{self.label}: {runs}, λ₂ = {self.lambda2:.4f}", text_table(rows)]
        if len(self.sites) > _SHOWN:
            lines.append(f"and {len(self.sites) - _SHOWN:,} more sites")
        if not math.isnan(self.found):
            lines.append(
                f"mean regret {with_error(self.curve[:, -1])}; "
                f"{self.found:.0%} of the choices are the best arm for all"
            )
        return "\n".join(lines)

    @property
    def label(self) -> str:
        """The policy, with its ε if it is private."""
        if 0 < self.epsilon < math.inf:
            return f"{self.policy}, ε = {upper_bound(self.epsilon, 6)}"
        return self.policy

    def _site_row(self, site: int) -> tuple[str, str, str, str, str]:
        choice = int(self.choices[:, site].cpu().mode().values)
        pulls, means = self.pulls[:, site], self.means[site]
        return (
            self.sites[site] + ("" if self.survivors[site] else " (died)"),
            with_error(self.regret[:, site]),
            str(self.arms[choice]),
            f"{pulls[:, choice].sum() / pulls.sum().clamp(min=1):.1%}",
            "?" if means.isnan().any() else str(self.arms[means.argmax()]),
        )

    def _rows(self) -> tuple[list[str], list[list[Any]]]:
        header = ["run", "site", "regret", "choice", *(f"pulls {a}" for a in self.arms)]
        runs = (each.tolist() for each in (self.regret, self.choices, self.pulls))
        return header, [
            [run, site, regret, self.arms[choice], *pulls]
            for run, columns in enumerate(zip(*runs, strict=True))
            for site, regret, choice, pulls in zip(self.sites, *columns, strict=True)
        ]


def with_error(samples: Tensor) -> str:
    """Format the mean over runs, and its standard error if there are several."""
    mean = samples.mean().item()
    if math.isnan(mean):
        return "unknown"
    digits = int(mean < 1000)
    if len(samples) == 1:
        return f"{mean:,.{digits}f}"
    return f"{mean:,.{digits}f} ± {samples.std() / len(samples) ** 0.5:,.{digits}f}"
