"""The loop of a simulation: rounds and trials in turn."""

from collections.abc import Callable, Iterator

import torch

from fedbotorch.errors import ObjectiveError
from fedbotorch.federation import Federation
from fedbotorch.messages import Broadcast
from fedbotorch.methods.steps import next_points, summaries
from fedbotorch.privacy.mechanism import Release, release
from fedbotorch.simulation.evaluation import Evaluator, ExecutorStopped
from fedbotorch.simulation.history import History
from fedbotorch.simulation.result import SimulationResult
from fedbotorch.trial import Trial

Progress = Callable[[int, int], object]


class Simulation:
    """One run. `budgets` and `absences` go by the sites' numbers on the roster."""

    def __init__(
        self,
        federation: Federation,
        evaluator: Evaluator,
        *,
        seed: int,
        budgets: list[int],
        absences: list[set[int]],
    ) -> None:
        self.federation, self.evaluator = federation, evaluator
        self.seed, self.budgets, self.absences = seed, budgets, absences
        self.history = History(federation, max(budgets))
        self.releases: list[Release] = []
        self.broadcasts: list[Broadcast] = []
        # The first exception of each site whose trials have all raised so far.
        self.first_errors: dict[int, Exception] = {}

    def finish(self, report: Progress) -> SimulationResult:
        done, total = 0, sum(self.budgets)
        schedule = set(self.federation.schedule)
        for finished in range(max(self.budgets)):
            try:
                for _ in self.run_trials(finished):
                    done += 1
                    report(done, total)
            except ExecutorStopped as stop:
                message = f"the executor can run no more trials: {stop}"
                raise ObjectiveError(message, result=self.result()) from stop.__cause__
            if finished + 1 == min(self.federation.initial, max(self.budgets)):
                self.stop_if_broken()
            if finished + 1 in schedule:
                self.run_round()
        return self.result()

    def run_trials(self, number: int) -> Iterator[None]:
        """Run trial `number` at each site that has one, yielding after each."""
        federation, history = self.federation, self.history
        active = [site for site, budget in enumerate(self.budgets) if budget > number]
        suggestions = [
            next_points(federation.method, sites, self.broadcasts)
            for sites in history.batches(active)
        ]
        X = torch.cat([points for points, _ in suggestions])
        sources = [source for _, sources in suggestions for source in sources]
        settings = federation.space.decode(X)
        jobs = [(history.names[s], p) for s, p in zip(active, settings, strict=True)]
        for index, outcome in self.evaluator.outcomes(jobs):
            site = active[index]
            trial = Trial(
                id=number,
                params=settings[index],
                value=outcome.value,
                state=outcome.state,
                reason=outcome.reason,
                metadata={"source": sources[index]},
            )
            history.record(site, X[index], trial)
            if outcome.error is None:
                self.first_errors.pop(site, None)
            elif number == 0:
                self.first_errors[site] = outcome.error
            yield

    def stop_if_broken(self) -> None:
        if not self.first_errors:
            return
        site, error = min(self.first_errors.items())
        reason = self.history.trials[site][0].reason
        raise ObjectiveError(
            f"the objective raised in every initial trial of site "
            f"{self.history.names[site]!r}, first {reason}",
            result=self.result(),
        ) from error

    def run_round(self) -> None:
        method, campaign = self.federation.method, self.federation._campaign
        _, length = self.federation._broadcast_shape
        round_ = len(self.broadcasts)
        present = [s for s, missed in enumerate(self.absences) if round_ not in missed]
        updates = torch.zeros(campaign.size, length, dtype=torch.float64)
        for sites in self.history.batches(present):
            updates[sites.numbers] = summaries(method, sites, round_)
        released = release(
            updates,
            self.federation._aggregation(round_),
            campaign.noise_multiplier,
            key=(self.seed, "server", round_),
        )
        self.releases.append(released)
        self.broadcasts.append(self.federation._broadcast(round_, released.vectors))

    def result(self) -> SimulationResult:
        return SimulationResult(
            federation=self.federation,
            trials=self.history.by_name(),
            broadcasts=self.broadcasts,
            clipped=[released.clipped for released in self.releases],
            _charges=[released.charge for released in self.releases],
        )
