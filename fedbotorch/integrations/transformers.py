"""Tuning a training by the `Trainer` of Transformers."""

import logging
import shutil
from pathlib import Path
from typing import Any

from fedbotorch import checks

checks.extra("transformers", "transformers", "TunerCallback")

from transformers import (  # noqa: E402
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, SaveStrategy  # noqa: E402

from fedbotorch.integrations.evaluations import Evaluations  # noqa: E402
from fedbotorch.trials import RunningTrial  # noqa: E402

__all__ = ["TunerCallback"]

logger = logging.getLogger("fedbotorch.transformers")

# Only a training that goes on needs these files of a checkpoint.
_TRAINING_STATE = ("optimizer*", "scheduler.pt", "scaler.pt", "rng_state*")


class TunerCallback(TrainerCallback):
    """Reports each evaluation to the tuner, and makes the best one the trial's score.

    It stops or pauses the training when the tuner says so. The model that earned the
    score is the folder `best` in the trial's directory, for `from_pretrained`, and the
    latest checkpoint is in `resume/`. The federation's `steps` divide the whole
    training evenly.

    Your own early stopping, checkpoints and `load_best_model_at_end` keep working, also
    across a pause, and a training that runs out of patience is complete.
    `eval_on_start` and evaluations after the training are not reported.

    It changes the `TrainingArguments` so that a trial can resume: `output_dir` becomes
    the trial's directory unless it lies in there, and checkpoints save and restore the
    state of the optimizer and the callbacks.

    Args:
        trial: The objective's running trial.
        monitor: The metric that is the score, in the federation's direction. NaN fails
            the trial. So does a name that the evaluation lacks, and the error lists
            those that it has. Up to 99 of its numbers become the trial's metrics, which
            `limits` and further objectives can name.

    Attributes:
        checkpoint: What to give `train` as `resume_from_checkpoint`. It is None unless
            the trial resumes.
    """

    def __init__(self, trial: RunningTrial, monitor: str) -> None:
        self._evaluations = Evaluations(trial, monitor, left_out=_TRAINING_STATE)
        self._directory = trial.directory
        resumes_from = self._evaluations.resumes_from
        self.checkpoint = None if resumes_from is None else str(resumes_from)
        self._is_training = False
        # With several data sets, one evaluation comes in several parts.
        self._metrics: dict[str, Any] = {}
        # The checkpoints that the Trainer would not have saved without this callback.
        self._extra: set[Path] = set()
        # The step of the last one that it saved apart from an evaluation.
        self._own_step = 0

    def on_init_end(self, args: TrainingArguments, *_: Any, **kwargs: Any) -> None:
        if (
            not Path(args.output_dir or "")
            .resolve()
            .is_relative_to(self._directory.resolve())
        ):
            args.output_dir = str(self._directory)
        args.save_only_model, args.restore_callback_states_from_checkpoint = False, True
        if args.save_strategy == SaveStrategy.BEST:
            # It would overrule `should_save`. The best checkpoint stays all the same.
            args.save_strategy, args.save_steps = SaveStrategy.STEPS, 0

    def on_train_begin(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        **kwargs: Any,
    ) -> None:
        # `add_callback` comes too late for that event.
        self.on_init_end(args)
        if args.eval_strategy == "no":
            checks.refuse(
                "eval_strategy", "'epoch' or 'steps' for a TunerCallback", "no"
            )
        if self.checkpoint and not state.global_step:
            logger.warning(
                "A resumed trial trains again from its start. Call "
                "trainer.train(resume_from_checkpoint=callback.checkpoint)."
            )
        if state.global_step:
            # `EarlyStoppingCallback` would count each resumption against its patience.
            args.eval_on_start = False
        self._is_training = True
        control.should_training_stop = not self._evaluations.begin(args.world_size)

    def on_evaluate(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        **kwargs: Any,
    ) -> None:
        if self._is_training and self._evaluations.is_new(state.global_step):
            self._metrics |= kwargs["metrics"]
            if not control.should_save and self._own_step != state.global_step:
                self._extra.add(_saved(args, state))
            control.should_save = True

    def on_save(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        **kwargs: Any,
    ) -> None:
        evaluations, saved = self._evaluations, _saved(args, state)
        if not self._metrics:
            self._own_step = state.global_step
            self._extra.discard(saved)
            return
        metrics, self._metrics = self._metrics, {}
        # `save_total_limit` may delete the Trainer's own at any later save.
        copy = evaluations.checkpoint(state.global_step)
        evaluations.on_rank_zero(
            lambda: shutil.copytree(saved, copy, dirs_exist_ok=True)
        )
        control.should_training_stop = not evaluations.add(
            state.global_step,
            metrics,
            share=state.global_step / state.max_steps,
            epochs=state.epoch or 0,
            is_last=control.should_training_stop,
        )

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, *_: Any, **kwargs: Any
    ) -> None:
        self._remove_extra(state)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, *_: Any, **kwargs: Any
    ) -> None:
        self._is_training = False
        self._remove_extra(state)
        self._evaluations.end("Let the Trainer evaluate at least once")

    def _remove_extra(self, state: TrainerState) -> None:
        """Delete the extra checkpoints, but for one that the Trainer holds for best."""
        kept = self._extra & {Path(state.best_model_checkpoint or "")}
        if state.is_world_process_zero:
            for path in self._extra - kept:
                shutil.rmtree(path, ignore_errors=True)
        self._extra = kept


def _saved(args: TrainingArguments, state: TrainerState) -> Path:
    return Path(str(args.output_dir), f"{PREFIX_CHECKPOINT_DIR}-{state.global_step}")
