"""How a trial runs: from what its objective gives to its outcome."""

import json
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any, Self

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.trial.goal import Goal, beats
from fedbotorch.trial.outcome import Metrics, Outcome, Reading, as_reading

_FRESH = Outcome()


@dataclass(frozen=True)
class Course:
    """All that it takes to judge one trial. It is fixed when the trial is asked for.

    Attributes:
        bars: Pairs of a step and scores. If those beat its own there, it is stopped.
    """

    goal: Goal
    bars: Sequence[tuple[int, Sequence[float]]] = ()

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        return cls(Goal(**fields["goal"]), fields["bars"])

    def told(
        self, value: Any, reason: str | None = None, so_far: Outcome = _FRESH
    ) -> Outcome:
        """With a caller's result of the whole training. What is no score is refused."""
        outcome = self._ended(so_far, checked_reading(value))
        if reason is None:
            return outcome
        if outcome.state != "failed":
            check.refuse("reason", "left out unless the trial failed", reason)
        return outcome._replace(reason=check.instance("reason", reason, str))

    def reported(self, value: Any, so_far: Outcome) -> Outcome:
        """With a caller's score for the next step."""
        return self._judged(self._stepped(so_far, checked_reading(value)))

    def follow(
        self, train: Callable[[], Any], so_far: Outcome = _FRESH
    ) -> Generator[Outcome, None, None]:
        """The progress after each new step, and last the outcome, whatever happens.

        A generator starts again from its first step, and the steps of `so_far` stand.
        """
        try:
            outcome = self._judged(so_far)
            if outcome.state == "pending":
                given = train()
                if self.goal.steps and isinstance(given, Iterator):
                    outcome = yield from self._by_steps(given, so_far)
                else:
                    outcome = self._ended(so_far, as_reading(given))
        except Exception as error:
            outcome = so_far.raised(error)
        yield outcome

    def _by_steps(
        self, given: Iterator[Any], progress: Outcome
    ) -> Generator[Outcome, None, Outcome]:
        steps, step = self.goal.full, 0
        try:
            with ExitStack() as stack:
                stack.callback(getattr(given, "close", lambda: None))
                # After the last step the generator runs on, to save its model, say.
                for step, value in enumerate(given, 1):
                    if step > steps:
                        raise ArgumentError(
                            f"the objective yielded more than steps={steps} times"
                        )
                    if step <= len(progress.curve):
                        continue
                    progress = self._stepped(progress, as_reading(value))
                    if progress.state == "pending":
                        yield progress
                    if (
                        step < steps
                        and (end := self._judged(progress)).state != "pending"
                    ):
                        return end
                if step < steps:
                    raise ArgumentError(
                        f"the objective ended after {step} of its {steps} steps"
                    )
            return self._judged(progress)
        except Exception as error:
            return progress.raised(error)._replace(paid=len(progress.curve) + 1)

    def _stepped(self, so_far: Outcome, reading: Reading | None) -> Outcome:
        step = len(so_far.curve) + 1
        if fault := self._fault_in(reading):
            return so_far.failed(f"{fault} at step {step}")._replace(paid=step)
        assert reading is not None
        return so_far._replace(curve=(*so_far.curve, reading), paid=step)

    def _judged(self, progress: Outcome) -> Outcome:
        if progress.state != "pending" or not (step := len(progress.curve)):
            return progress
        if step == self.goal.steps:
            return self._completed(progress)
        scores = self.goal.scores(self.goal.named(progress.curve[-1]))
        if any(at == step and beats(bar, scores) for at, bar in self.bars):
            return progress._replace(state="stopped")
        return progress

    def _ended(self, so_far: Outcome, reading: Reading | None) -> Outcome:
        if fault := self._fault_in(reading):
            return so_far.failed(fault)
        return self._completed(so_far._replace(result=reading, paid=None))

    def _completed(self, outcome: Outcome) -> Outcome:
        if fault := _first_gap(self.goal.metrics(outcome), self.goal.needed):
            return outcome._replace(state="failed", reason=fault)
        return outcome._replace(state="complete")

    def _fault_in(self, reading: Reading | None) -> str | None:
        """Why it fails its trial, if it does. One that lacks a score is refused."""
        if isinstance(reading, dict):
            return _first_gap(reading, list(self.goal.signs))
        if reading is None or not math.isfinite(reading):
            return f"the objective returned {reading}"
        self.goal.named(reading)
        return None


def checked_reading(value: Any) -> Reading | None:
    try:
        return as_reading(value)
    except TypeError:
        wanted = "one number, a dict of numbers, or None for a failed trial"
        check.refuse("value", wanted, value)


def _first_gap(metrics: Metrics, names: Sequence[str]) -> str | None:
    """Names the first metric that is not finite, and refuses one that is missing."""
    for name in names:
        if name not in metrics:
            hint = check.nearest_hint(name, metrics).replace("did you mean", "is it")
            raise ArgumentError(
                f"the objective gave no metric {name!r}, only {list(metrics)}{hint}"
            )
    gaps = (name for name in names if not math.isfinite(metrics[name]))
    return next((f"the objective gave {metrics[n]} for {n!r}" for n in gaps), None)
