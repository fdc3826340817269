"""What a simulation gives back."""

import math
import os
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.devices import on_cpu
from fedbotorch.estimate import Estimate
from fedbotorch.federation import Federation
from fedbotorch.formats import export
from fedbotorch.formats.export import counted
from fedbotorch.messages import Broadcast
from fedbotorch.privacy.guarantee import upper_bound
from fedbotorch.simulation.tables import best_trials, every_trial
from fedbotorch.site import SiteEngine
from fedbotorch.trials import History, Trial, TrialRecord
from fedbotorch.trials.objective import setting_of

if TYPE_CHECKING:
    import pandas as pd


@on_cpu
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SimulationResult:
    """The trials and broadcasts of one run of `simulate`.

    It prints as a table of the first 12 sites' best trials, with up to 6 parameters.

    Attributes:
        federation: What was run.
        trials: Each site's trials, in order.
        broadcasts: One for each round.
        clipped: For each round, the share of sites above the clip norm. It is for the
            server's operator, and is not covered by the guarantee.
        spent: For each trial, what its site had spent when it last ended, in full
            trainings.

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> federation = fb.Federation(space, sites=3, trials=8, privacy=None)
        >>> result = fb.simulate(federation, lambda site, params: params["x"])
        >>> result.best_values.shape, len(result.broadcasts), result.epsilon
        (torch.Size([3, 8]), 1, inf)
    """

    federation: Federation
    trials: dict[str, list[Trial]]
    broadcasts: list[Broadcast]
    clipped: list[float]
    spent: dict[str, list[float]] | None = None

    @cached_property
    def values(self) -> Tensor:
        """The scores as the objective returned them, `sites x trials` in float64.

        NaN marks a trial that is not complete, or that lies beyond a site's last.
        """
        return self._table([[t.value for t in own] for own in self.trials.values()])

    @cached_property
    def best_values(self) -> Tensor:
        """The score of `best` so far, `sites x trials`; NaN until there is one."""
        rows = [self._bests(own) for own in self.trials.values()]
        return self._table(
            [row[1:] + row[-1:] * (self._longest - len(row) + 1) for row in rows]
        )

    def best_values_at(self, costs: Sequence[float]) -> Tensor:
        """Return the best score at each cost in full trainings, `sites x costs`."""
        costs = [check.finite("each cost", c) for c in check.ordered("costs", costs)]
        rows = []
        for site, trials in self.trials.items():
            # A result that an earlier release pickled has no `spent`.
            in_turn = list(accumulate(trial.cost for trial in trials))
            spent = self.spent[site] if self.spent else in_turn
            order = sorted(range(len(trials)), key=spent.__getitem__)
            bests, ends = self._bests([trials[n] for n in order]), sorted(spent)
            rows.append([bests[bisect_right(ends, cost + 1e-9)] for cost in costs])
        return self.values.new_tensor(rows)

    def estimate(
        self, site: str, params: Mapping[str, Any]
    ) -> Estimate | dict[str, Estimate]:
        """Do `Tuner.estimate` with a site's trials."""
        federation, objective = self.federation, self.federation.objective
        federation.checked_site(site)
        engine, trials = SiteEngine(federation), self.trials[site]
        history = History(site, *objective.widths)
        points = federation.space.encode([each.params for each in trials]).tolist()
        for trial, x in zip(trials, points, strict=True):
            record = TrialRecord.of(objective, trial, x)
            history.finish(trial.id, x, record.measurement(engine.rungs))
        found = engine.estimates(history, {}, params, objective.signs.values())
        named = dict(zip(objective.signs, found, strict=True))
        return named[objective.name] if objective.name else named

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
        whose name is taken gets the prefix `params_` or `metrics_`. Text that a
        spreadsheet would run as a formula gets an apostrophe before it.
        """
        export.write_csv(path, *every_trial(self.federation, self.trials))

    def to_pandas(self) -> "pd.DataFrame":
        """Return the rows of `to_csv`, with NaN for a trial that has no value.

        pandas comes with the extra `tutorials`.
        """
        frame = export.data_frame(*every_trial(self.federation, self.trials))
        return frame.astype({"value": float})

    def __repr__(self) -> str:
        rows, more = best_trials(self.federation, self.trials)
        return "\n".join(filter(None, [self._title, export.text_table(rows), more]))

    def _repr_html_(self) -> str:
        rows, more = best_trials(self.federation, self.trials)
        note = more and f"<p>{more}</p>"
        return f"<p>{self._title}</p>{export.html_table(rows)}{note}"

    def _bests(self, trials: Sequence[Trial]) -> list[float]:
        """Return the score of `best` before any of the trials, and after each."""
        objective, bests = self.federation.objective, [math.nan]
        sign, seen, has_repeats = objective.sign, set(), False
        for count, trial in enumerate(trials, 1):
            best = bests[-1]
            if trial.value is not None:
                has_repeats = has_repeats or setting_of(trial) in seen
                seen.add(setting_of(trial))
                if has_repeats:
                    best = getattr(objective.best(trials[:count]), "value", math.nan)
                elif math.isnan(best) or sign * trial.value > sign * best:
                    best = trial.value if objective.is_feasible(trial) else best
            bests.append(best)
        return bests

    @property
    def _longest(self) -> int:
        return max(self.federation.trials, *map(len, self.trials.values()))

    def _table(self, rows: Sequence[Sequence[float | None]]) -> Tensor:
        table = torch.full((len(rows), self._longest), torch.nan, dtype=torch.float64)
        for row, own in zip(table, rows, strict=True):
            scores = [torch.nan if each is None else each for each in own]
            row[: len(own)] = table.new_tensor(scores)
        return table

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
