"""What a simulation of bandits gives back."""

import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Tensor

from fedbotorch.bandits.settings import Labels
from fedbotorch.devices import on_cpu
from fedbotorch.formats.export import counted, data_frame, text_table, write_csv
from fedbotorch.privacy.budget import upper_bound

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = 12


@on_cpu
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BanditResult:
    """The runs of one `bandits.simulate`. It prints as a table.

    Attributes:
        policy: What was run.
        epsilon: The cost to one reward: 0.0 if nothing was shared, and infinity if it
            was shared without privacy.
        sites: Their names.
        arms: Their names, or their numbers.
        means: The true means, `sites x arms`.
        regret: `runs x sites`. Over an agent's pulls, the sum of how far the arm's
            global mean lies below the best. NaN if the means are unknown.
        pulls: `runs x sites x arms`.
        choices: `runs x sites`, the number of the arm that each holds best at the end.
        steps: `points`, at which `curve` is taken.
        curve: `runs x points`, the regret so far, averaged over the survivors.
        survivors: `sites`, False for those that died.
        messages: `runs`, how many arrived. An exchange is two.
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
        """The share of survivors, over all runs, whose choice is the best for them."""
        means = self.means[self.survivors].mean(0)
        gaps = (means.max() - means)[self.choices[:, self.survivors]]
        return math.nan if gaps.isnan().any() else (gaps < 1e-12).double().mean().item()

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write a row for each run and site: its regret, choice and pulls."""
        write_csv(path, *self._rows())

    def to_pandas(self) -> "pd.DataFrame":
        """The rows of `to_csv`."""
        return data_frame(*self._rows())

    def __repr__(self) -> str:
        rows = [("site", "regret", "choice", "its share of pulls", "best there")]
        for site, name in enumerate(self.sites[:_SHOWN]):
            choice = int(self.choices[:, site].cpu().mode().values)
            pulls, means = self.pulls[:, site], self.means[site]
            rows.append(
                (
                    name if self.survivors[site] else f"{name} (died)",
                    with_error(self.regret[:, site]),
                    str(self.arms[choice]),
                    f"{pulls[:, choice].sum() / pulls.sum().clamp(min=1):.1%}",
                    "?" if means.isnan().any() else str(self.arms[means.argmax()]),
                )
            )
        lines = [text_table(rows)]
        if len(self.sites) > _SHOWN:
            lines.append(f"and {len(self.sites) - _SHOWN:,} more sites")
        runs = counted(len(self.regret), "run")
        title = f"{self.label}: {runs} of {self.steps[-1]:,} steps"
        lines.insert(0, f"{title}, λ₂ = {self.lambda2:.4f}")
        if not math.isnan(self.found):
            lines.append(
                f"mean regret {with_error(self.curve[:, -1])}; "
                f"{self.found:.0%} of the choices are the best arm for all"
            )
        return "\n".join(lines)

    @property
    def label(self) -> str:
        """The policy, with its ε if it is private."""
        is_private = 0 < self.epsilon < math.inf
        return (
            f"{self.policy}, ε = {upper_bound(self.epsilon, 6)}"
            if is_private
            else self.policy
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
    """The mean over runs, and its standard error if there are several."""
    mean = samples.mean().item()
    if math.isnan(mean):
        return "unknown"
    digits = int(mean < 1000)
    if len(samples) == 1:
        return f"{mean:,.{digits}f}"
    return f"{mean:,.{digits}f} ± {samples.std() / len(samples) ** 0.5:,.{digits}f}"
