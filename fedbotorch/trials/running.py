"""Running the user's objective."""

from collections.abc import Callable, Iterator
from typing import Any

from fedbotorch.errors import ArgumentError
from fedbotorch.trials.record import TrialRecord, as_value


def run_trial(
    trial: TrialRecord,
    objective: Callable[[dict[str, Any]], Any],
    should_stop: Callable[[TrialRecord], bool],
) -> TrialRecord:
    """Run a pending trial to its end. An exception of the objective fails the trial.

    A generator starts again from its first step, and the steps that `trial` has
    already reported stand.

    Args:
        should_stop: It is called after each new step. Its answer to the last step is
            ignored, so that the generator can run on and save its model.
    """
    # A crash may have come between a step's report and the decision about it.
    if 0 < trial.step < trial.objective.full_cost and should_stop(trial):
        return trial._replace(state="stopped")
    try:
        if trial.step == trial.objective.steps:
            return trial.completed()
        # The copy keeps an objective that pops its arguments from changing the record.
        values = objective(dict(trial.params))
        if not (trial.objective.steps and isinstance(values, Iterator)):
            return trial.with_result(as_value(values))
    except Exception as error:
        return _raised(trial, error)
    try:
        for trial in _steps(trial, values):  # noqa: B020
            stops = trial.state == "pending" and should_stop(trial)
            if stops and trial.step < trial.objective.full_cost:
                trial = trial._replace(state="stopped")
                break
    finally:
        try:
            getattr(values, "close", lambda: None)()
        except Exception as error:
            trial = _raised(trial, error)
    return trial


def _steps(trial: TrialRecord, values: Iterator[Any]) -> Iterator[TrialRecord]:
    """Yield the trial after each new step, and last the complete or failed trial."""
    steps, step = trial.objective.full_cost, 0
    try:
        for step, value in enumerate(values, 1):
            if step > steps:
                raise ArgumentError(
                    f"the objective yielded more than steps={steps} times"
                )
            if step > trial.step:
                yield (trial := trial.with_report(as_value(value)))
            if trial.state == "failed":
                return
        if step < steps:
            raise ArgumentError(
                f"the objective ended after {step} of its {steps} steps"
            )
        yield trial.completed()
    except Exception as error:
        yield _raised(trial, error)._replace(paid=trial.step + 1)


def _raised(trial: TrialRecord, error: Exception) -> TrialRecord:
    return trial.failed(f"{type(error).__name__}: {error}", error)
