"""What a simulation gives back."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import pad

from fedbotorch import checks as check
from fedbotorch.devices import on_cpu
from fedbotorch.federation import Federation
from fedbotorch.formats import export
from fedbotorch.formats.export import counted
from fedbotorch.messages import Broadcast
from fedbotorch.privacy.guarantee import upper_bound
from fedbotorch.simulation.tables import best_trials, every_trial
from fedbotorch.trials import Trial

if TYPE_CHECKING:
    import pandas as pd


@on_cpu
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SimulationResult:
    """The trials and broadcasts of one run of `simulate`. It prints as a table.

    Attributes:
        federation: What was run.
        trials: Each site's trials, in order.
        broadcasts: One for each round.
        clipped: For each round, the share of sites above the clip norm. It is for the
            server's operator, and is not covered by the guarantee.

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> federation = fb.Federation(space, sites=3, trials=8, privacy=None)
        >>> result = fb.simulate(federation, lambda site, params: params["x"])
        >>> result.best_values.shape, len(result.broadcasts), result.epsilon
        (torch.Size([3, 8]), 3, inf)
    """

    federation: Federation
    trials: dict[str, list[Trial]]
    broadcasts: list[Broadcast]
    clipped: list[float]

    @cached_property
    def values(self) -> Tensor:
        """The scores as the objective returned them, `sites x trials` in float64.

        NaN marks a trial that is not complete, or that lies beyond a site's last.
        """
        return self._table(lambda trial: True)

    @cached_property
    def best_values(self) -> Tensor:
        """The best score so far, `sites x trials`; NaN until there is a `best`."""
        objective = self.federation.objective
        scores = objective.sign * (
            self._table(objective.is_feasible) if objective.limits else self.values
        )
        best = scores.nan_to_num(-torch.inf).cummax(-1).values
        return objective.sign * best.where(best.isfinite(), torch.nan)

    def best_values_at(self, costs: Sequence[float]) -> Tensor:
        """Return the best score at each cost in full trainings, `sites x costs`."""
        costs = [check.finite("each cost", c) for c in check.ordered("costs", costs)]
        wanted, rows = self.values.new_tensor(costs), []
        for best, trials in zip(self.best_values, self.trials.values(), strict=True):
            spent = wanted.new_tensor([trial.cost for trial in trials]).cumsum(0)
            finished = torch.searchsorted(spent, wanted + 1e-9)
            rows.append(pad(best, (1, 0), value=torch.nan)[finished])
        return torch.stack(rows)

    @cached_property
    def best(self) -> dict[str, Trial | None]:
        """Each site's best complete trial that meets the limits, or None."""
        objective = self.federation.objective
        return {site: objective.best(trials) for site, trials in self.trials.items()}

    @cached_property
    def fronts(self) -> dict[str, list[Trial]]:
        """Each site's complete trials that meet the limits, on its Pareto front."""
        objective = self.federation.objective
        return {site: objective.front(trials) for site, trials in self.trials.items()}

    @property
    def epsilon(self) -> float:
        """The ε spent: 0.0 if nothing was shared, infinity if shared without privacy.

        It holds for the `neighbours` of the federation's `Privacy`.
        """
        return self.federation.cost(len(self.broadcasts))

    @property
    def replacement_epsilon(self) -> float:
        """The ε for replacing one site's data by any other data."""
        return self.federation.replacement_cost(len(self.broadcasts))

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write a row for each trial of each site.

        The columns are `site`, `trial`, `state`, `value`, `source`, `reason` and the
        parameters; then `cost`, with `steps`, and the metrics. A parameter or a metric
        whose name is taken gets the prefix `params_` or `metrics_`.
        """
        export.write_csv(path, *every_trial(self.federation, self.trials))

    def to_pandas(self) -> "pd.DataFrame":
        """Return the rows of `to_csv`, with NaN for a trial that has no value."""
        frame = export.data_frame(*every_trial(self.federation, self.trials))
        return frame.astype({"value": float})

    def __repr__(self) -> str:
        rows, more = best_trials(self.federation, self.trials)
        return "\n".join(filter(None, [self._title, export.text_table(rows), more]))

    def _repr_html_(self) -> str:
        rows, more = best_trials(self.federation, self.trials)
        note = more and f"<p>{more}</p>"
        return f"<p>{self._title}</p>{export.html_table(rows)}{note}"

    def _table(self, counts: Callable[[Trial], bool]) -> Tensor:
        longest = max(self.federation.trials, *map(len, self.trials.values()))
        values = torch.full((len(self.trials), longest), torch.nan, dtype=torch.float64)
        for row, trials in zip(values, self.trials.values(), strict=True):
            scores = [
                t.value if t.value is not None and counts(t) else torch.nan
                for t in trials
            ]
            row[: len(trials)] = values.new_tensor(scores)
        return values

    @property
    def _title(self) -> str:
        epsilon, objective = self.epsilon, self.federation.objective
        return ", ".join(
            [
                counted(len(self.trials), "site"),
                counted(sum(map(len, self.trials.values())), "trial"),
                counted(len(self.broadcasts), "broadcast"),
                "no privacy"
                if epsilon == math.inf
                else f"epsilon = {upper_bound(epsilon)}",
                f"{'higher' if objective.sign > 0 else 'lower'} is better"
                if objective.name
                else counted(len(objective.signs), "objective"),
            ]
        )
