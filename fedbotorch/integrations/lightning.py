"""Tuning a Lightning training."""

from fedbotorch import checks

checks.extra("lightning", "lightning", "TunerCallback")

from lightning.pytorch import Callback, LightningModule, Trainer  # noqa: E402
from lightning.pytorch.callbacks import Checkpoint  # noqa: E402

from fedbotorch.integrations.evaluations import Evaluations  # noqa: E402
from fedbotorch.trials import RunningTrial  # noqa: E402

__all__ = ["TunerCallback"]


class TunerCallback(Callback):
    """Reports each validation to the tuner, and makes the best one the trial's score.

    It stops or pauses the training when the tuner says so, and a resumed trial goes on
    from its last validation. The checkpoint that earned the score is `best.ckpt` in
    the trial's directory, and the latest one is in `resume/`. The federation's `steps`
    divide `max_epochs` or `max_steps` evenly. With `max_epochs=-1` and no `max_steps`,
    a step is an epoch.

    Your own `EarlyStopping` and `ModelCheckpoint` keep working, also across a pause,
    and a training that runs out of patience is complete. The tuner's stop overrules
    `min_epochs`. The sanity check and validations after the training are not reported.

    Args:
        trial: The objective's running trial.
        monitor: The logged metric that is the score, in the federation's direction.
            NaN fails the trial. So does a name that was not logged, and the error lists
            those that were. Up to 99 logged numbers become the trial's metrics, which
            `limits` and further objectives can name.
    """

    def __init__(self, trial: RunningTrial, monitor: str) -> None:
        self._evaluations = Evaluations(trial, monitor, ".ckpt")

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        if not self._evaluations.begin(trainer.world_size):
            _stop(trainer)
        if checkpoint := self._evaluations.resumes_from:
            # `fit` has read its `ckpt_path` before any hook, so no public way is left.
            trainer._checkpoint_connector.resume_start(checkpoint, weights_only=False)
        trainer.callbacks.append(_Reporter(self._evaluations))


class _Reporter(Checkpoint):
    """Does the work after every other callback, as Lightning calls a `Checkpoint` last.

    So its checkpoints hold what `EarlyStopping` and `ModelCheckpoint` have just seen.
    """

    def __init__(self, evaluations: Evaluations) -> None:
        self._evaluations, self._is_due = evaluations, False

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking or trainer.state.fn != "fit":
            return
        # A checkpoint from the very end of an epoch resumes with nothing redone.
        self._is_due = trainer.is_last_batch
        if not self._is_due:
            self._report(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_due or not trainer.enable_validation:
            self._is_due = False
            self._report(trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.callbacks.remove(self)
        self._evaluations.end("Let the Trainer validate at least once")

    def _report(self, trainer: Trainer) -> None:
        batches = trainer.fit_loop.epoch_loop.batch_progress
        if not self._evaluations.is_new(batch := batches.total.ready):
            return
        part = batches.current.ready / trainer.num_training_batches
        epochs = trainer.current_epoch + (1 if trainer.is_last_batch else part)
        ends = [
            (epochs, trainer.max_epochs or -1),
            (trainer.global_step, trainer.max_steps),
        ]
        shares = [done / end for done, end in ends if end > 0]
        may_end = epochs >= (trainer.min_epochs or 0) and trainer.global_step >= (
            trainer.min_steps or 0
        )
        trainer.save_checkpoint(self._evaluations.checkpoint(batch), weights_only=False)
        if not self._evaluations.add(
            batch,
            trainer.callback_metrics,
            share=max(shares, default=None),
            epochs=epochs,
            is_last=trainer.should_stop and may_end,
        ):
            _stop(trainer)


def _stop(trainer: Trainer) -> None:
    """End the training even before `min_epochs`, as nothing would pay for the rest."""
    trainer.should_stop = True
    trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = 0
