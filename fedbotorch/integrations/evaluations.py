"""What the callbacks for Lightning and Transformers do with each evaluation."""

import atexit
import json
import math
import shutil
import weakref
from collections.abc import Callable, Mapping
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from torch import distributed

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, FedBoTorchError
from fedbotorch.formats.writing import write
from fedbotorch.trials import RunningTrial
from fedbotorch.trials.objective import Metrics

T = TypeVar("T")

_ONE_TRAINING = (
    "a TunerCallback follows one training in each trial. For several, such as folds, "
    "leave it out and return their mean score"
)
# Each trial's step and score when its first callback was made.
_started: weakref.WeakKeyDictionary[RunningTrial, Any] = weakref.WeakKeyDictionary()


class Evaluation(NamedTuple):
    """The latest evaluation whose checkpoint is whole.

    Attributes:
        batch: How many batches had been trained.
        best: The metrics of the best evaluation so far, or None if none was finite.
        is_best: Whether that is this one.
        is_last: Whether the training ended here of its own accord.
    """

    batch: int
    step: int
    metrics: Metrics
    best: Metrics | None
    is_best: bool
    is_last: bool


class Evaluations:
    """Reports a training's evaluations, and keeps its latest and best checkpoints.

    One file names the latest evaluation, and everything else follows from that file:
    the best checkpoint, the score and the report. So a resumed trial can finish what
    a kill interrupted. Under DDP, every rank calls each method, and rank 0 acts.

    Args:
        suffix: That of a checkpoint's name.
        left_out: Patterns for the files of a checkpoint that the best one can omit.
    """

    def __init__(
        self,
        trial: RunningTrial,
        monitor: str,
        suffix: str = "",
        left_out: tuple[str, ...] = (),
    ) -> None:
        self._trial = check.instance("trial", trial, RunningTrial)
        self._monitor = check.text("monitor", monitor)
        self._suffix, self._left_out = suffix, left_out
        progress = trial.step, trial.score
        if repr(_started.setdefault(trial, progress)) != repr(progress):
            raise ArgumentError(_ONE_TRAINING)
        named = trial.direction
        directions = {"value": named} if isinstance(named, str) else named
        if len(directions) > 1:
            check.one_of("monitor, with several objectives,", monitor, directions)
        self._name = monitor if monitor in directions else next(iter(directions))
        self._sign = 1 if directions[self._name] == "maximize" else -1
        self._folder = trial.directory / "resume"
        self._record = self._folder / "evaluation.json"
        self._latest: Evaluation | None = None
        if progress != (0, None) and self._record.exists():
            self._latest = Evaluation(**json.loads(self._record.read_bytes()))
        self.resumes_from = self._latest and self.checkpoint(self._latest.batch)
        self._batch = self._latest.batch if self._latest else 0
        self._ranks, self._goes_on, self._has_ended = 1, True, False
        trial.share()

    def checkpoint(self, batch: int) -> Path:
        """Return where to save the checkpoint of an evaluation, before `add`."""
        return self._folder / f"{batch}{self._suffix}"

    def begin(self, ranks: int) -> bool:
        """Return whether the training should go on, which a resumed one may not."""
        if self._has_ended:
            raise ArgumentError(_ONE_TRAINING)
        self._ranks = ranks
        if len(set(self._gather(self._folder))) > 1:
            raise ArgumentError(
                "the ranks of this training are running different trials, as each has "
                "a tuner of its own. See fedbotorch.integrations.ddp.on_every_rank"
            )
        self._goes_on = self.on_rank_zero(self._settle)
        return self._goes_on

    def is_new(self, batch: int) -> bool:
        """Tell an evaluation that counts from one that a restart or a stop brings."""
        return self._goes_on and batch > self._batch

    def add(
        self,
        batch: int,
        logged: Mapping[str, Any],
        *,
        share: float | None,
        epochs: float,
        is_last: bool,
    ) -> bool:
        """Take an evaluation, and return whether the training should go on.

        Args:
            share: How much of the full training is done, or None if that has no end.
        """

        def commit() -> bool:
            if (steps := self._trial.steps) is None:
                step = self._latest.step + 1 if self._latest else 1
            else:
                done = round(min(steps, epochs if share is None else share * steps), 6)
                step = math.ceil(done) if is_last else math.floor(done)
            metrics, best = self._metrics(logged), self._latest and self._latest.best
            score = self._sign * metrics[self._name]
            is_best = math.isfinite(score) and (
                not best or score > self._sign * best[self._name]
            )
            best = metrics if is_best else best
            self._latest = Evaluation(batch, step, metrics, best, is_best, is_last)
            write(self._record, json.dumps(self._latest._asdict()), force=True)
            return self._settle()

        self._batch, self._goes_on = batch, self.on_rank_zero(commit)
        return self._goes_on

    def end(self, advice: str) -> None:
        """Refuse a training that was never evaluated, with `advice` on how to."""
        self._has_ended = True
        if self._ranks > 1:
            atexit.register(_close_gloo)
        if not self._batch:
            raise ArgumentError(
                f"the training ended with no evaluation of {self._monitor!r}. {advice}"
            )

    def on_rank_zero(self, function: Callable[[], T]) -> T:
        """Call `function` once all ranks are here, and give each the outcome."""
        if self._ranks == 1:
            return function()
        self._gather(None)
        if distributed.get_rank() > 0:
            result, reason = self._gather(None)[0]
            if reason is not None:
                raise FedBoTorchError(f"rank 0 failed: {reason}")
            return result
        try:
            result = function()
        except Exception as error:
            self._gather((None, str(error)))
            raise
        self._gather((result, None))
        return result

    def _gather(self, own: Any) -> list[Any]:
        gathered = [own] * self._ranks
        if self._ranks > 1:
            distributed.all_gather_object(gathered, own)
        return gathered

    def _metrics(self, logged: Mapping[str, Any]) -> Metrics:
        """Return the logged numbers, with the monitored one as the score."""
        values = {name: check.unwrap(value) for name, value in logged.items()}
        numbers = {n: float(v) for n, v in values.items() if isinstance(v, Real)}
        if self._monitor not in numbers:
            raise ArgumentError(
                f"monitor is {self._monitor!r}, but the evaluation has only "
                f"{sorted(numbers)}{check.nearest_hint(self._monitor, numbers)}"
            )
        if self._name in numbers and self._name not in (self._monitor, "value"):
            check.refuse("monitor", f"the objective, {self._name!r}", self._monitor)
        kept = dict(islice(numbers.items(), check.MAX_METRICS - 1))
        return kept | {self._name: numbers[self._monitor]}

    def _settle(self) -> bool:
        """Do all that follows from the latest evaluation. A repeat changes nothing."""
        trial, latest = self._trial, self._latest
        if latest is None:
            self._folder.mkdir(exist_ok=True)
            return True
        checkpoint = self.checkpoint(latest.batch)
        for path in set(self._folder.iterdir()) - {self._record, checkpoint}:
            _remove(path)
        if not math.isfinite(latest.metrics[self._name]):
            return trial.report(max(latest.step, trial.step + 1), latest.metrics)
        if latest.is_best:
            self._keep_as_best(checkpoint)
            trial.set_score(latest.best)
        goes_on = latest.step <= trial.step or trial.report(latest.step, latest.metrics)
        return goes_on and not latest.is_last

    def _keep_as_best(self, checkpoint: Path) -> None:
        draft = self._folder / "draft"
        best = self._folder.parent / f"best{self._suffix}"
        if checkpoint.is_dir():
            ignore = shutil.ignore_patterns(*self._left_out)
            shutil.copytree(checkpoint, draft, ignore=ignore)
        else:
            shutil.copyfile(checkpoint, draft)
        _remove(best)
        draft.rename(best)


def _close_gloo() -> None:
    """End gloo's threads before Python shuts down, which neither library does.

    One that frees its last tensors any later aborts the rank. Under `ddp_spawn`, that
    would fail a trial whose training had succeeded.
    """
    if distributed.is_initialized() and distributed.get_backend() == "gloo":
        distributed.destroy_process_group()


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
