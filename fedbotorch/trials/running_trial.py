"""The trial as a running objective sees it."""

import copy
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from fedbotorch import checks as check
from fedbotorch.errors import FedBoTorchError
from fedbotorch.trials import directories, relay
from fedbotorch.trials.values import Value, as_value

if TYPE_CHECKING:
    from fedbotorch.trials.running import Run


class RunningTrial:
    """What an objective with a parameter named `trial` is given while it trains.

    The trial's score is what the objective returns. If that is None, it is what
    `set_score` was last given, and else the last report. So to be judged by your best
    epoch, return its score. With `resume=True`, give it to `set_score` instead, and
    read it back as `score` after a pause.

    A trial is complete only once its objective has ended. One that ends early by its
    own patience is complete too, and pays for the steps that it reported. One that
    reports nothing pays for a full training. If the objective gives NaN, lacks a
    required metric or raises, the trial fails and keeps its other metrics. The
    exception's traceback is kept only as text, so that the model's memory is freed.

    It can be pickled for other processes, such as the ranks of a DDP training. A copy
    has the attributes as they were then, and can report from the same machine. Let one
    rank report, and pass its answer on to the others.

    Attributes:
        number: The trial's `id`, which stays the same when it resumes.
        params: The setting to train with.
        direction: The federation's: `"minimize"`, `"maximize"`, or a dict of those by
            metric.
        steps: The federation's length of a full training. If it is None, no trial is
            stopped and each costs one training.

    Examples:
        >>> def train(params, trial):
        ...     for epoch in range(trial.step + 1, 10):
        ...         loss = (params["x"] - 0.3) ** 2 + 1 / epoch
        ...         (trial.directory / "last.txt").write_text(str(epoch))
        ...         if not trial.report(epoch, loss):
        ...             break
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> federation = fb.Federation(space, 1, 3, privacy=None, steps=9)
        >>> tuner = fb.Tuner(federation, "0")
        >>> tuner.optimize(train, resume=True)
        >>> (tuner.best.directory / "last.txt").read_text()
        '9'
    """

    def __init__(self, run: "Run") -> None:
        trial = run.trial
        self.number, self.params = trial.id, dict(trial.params)
        self.direction = copy.copy(trial.objective.direction)
        self.steps = trial.objective.steps
        self._directory, self._progress = str(trial.directory), run.progress
        self._run: Run | None = run
        self._process = os.getpid()
        self._address: relay.Address | None = None

    @property
    def directory(self) -> Path:
        """The trial's own folder, which `Trial.directory` names once it has ended."""
        return directories.made(self._directory)

    @property
    def step(self) -> int:
        """The last reported step. At the start it is 0, unless the trial resumes."""
        return self._now()[0]

    @property
    def score(self) -> Value | None:
        """What `set_score` was last given, even before a pause or a crash, or None."""
        return copy.copy(self._now()[1])

    @property
    def paused(self) -> bool:
        """Whether `report` has asked for a pause, which needs a checkpoint of `step`.

        It is False if the trial is over for good, or should go on.
        """
        return self._now()[2]

    def report(self, step: int, value: Any) -> bool:
        """Store the score after a step, and return whether the training should go on.

        The answer is False when the trial is stopped or paused, when the score fails
        it, and from step `steps` on. The objective should then save and return.

        Args:
            step: How many steps are done, where 0 is a validation before training. If
                steps are left out, the trial is judged at its first report at or past a
                rung. A repeated step is paid once and keeps its first score, with a
                warning if the new one differs. Scores past `steps` count at no further
                cost, but a step past `2 * steps + 1` ends the whole run with an error.
            value: A number, or a dict of metrics. None, NaN and infinity fail it.
        """
        return self._call("report", check.integer("step", step, 0), as_value(value))

    def set_score(self, value: Any) -> None:
        """Store the trial's score, such as that of its best epoch so far.

        Args:
            value: A number, or a dict of metrics.
        """
        self._call("set_score", as_value(value))

    def share(self) -> None:
        """Let processes that are forked from now on report. Pickling does this too."""
        if self._run is not None and self._process == os.getpid():
            self._address = self._run.listen()

    def _now(self) -> tuple[int, Value | None, bool]:
        if self._run is not None and self._process == os.getpid():
            self._progress = self._run.progress
        return self._progress

    def _call(self, *arguments: Any) -> Any:
        if self._run is not None and self._process == os.getpid():
            return self._run.call(*arguments)[0]
        if self._address is None:
            raise FedBoTorchError(
                f"trial {self.number} runs in another process, or has ended. To report "
                "from a forked process, call trial.share() before the fork"
            )
        try:
            answer, self._progress = relay.call(self._address, *arguments)
        except (OSError, EOFError) as error:
            raise FedBoTorchError(
                f"trial {self.number} has ended, or runs on another machine"
            ) from error
        return answer

    def __getstate__(self) -> dict[str, Any]:
        self.share()
        return vars(self) | {"_progress": self._now(), "_run": None}

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<RunningTrial {self.number}, at step {self.step}>"
