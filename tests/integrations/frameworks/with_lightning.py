import lightning as L
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch.utils.data import DataLoader

from fedbotorch.integrations.lightning import TunerCallback
from tests.integrations.frameworks.tuning import BATCHES, EPOCHS, note

LOSS, GAIN = "val_loss", "val_gain"


class Model(L.LightningModule):
    def __init__(self, speed=1.0, before_batch=None):
        super().__init__()
        self.speed, self.before_batch = speed, before_batch
        self.level = torch.nn.Parameter(torch.zeros(()))

    def loss(self, target):
        return (self.level - target) ** 2

    def training_step(self, batch):
        if self.before_batch:
            self.before_batch(self.global_step)
        note("batches", self.global_rank, self.global_step)
        return self.loss(1)

    def validation_step(self, batch):
        loss = self.loss(0.5)
        self.log_dict({LOSS: loss, GAIN: -loss}, sync_dist=True)
        if not self.trainer.sanity_checking:
            note("scores", self.global_rank, loss.item())

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.02 * self.speed, momentum=0.5)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]


def train(
    params,
    trial,
    monitor=LOSS,
    every=BATCHES,
    patience=None,
    before_batch=None,
    ranks=1,
    launcher="auto",
    **options,
):
    """Validate after `every` batches, and note the score of Lightning's own best."""
    own = ModelCheckpoint(trial.directory / "own", monitor=LOSS)
    callbacks = [TunerCallback(trial, monitor=monitor), own]
    callbacks += [EarlyStopping(LOSS, patience=patience)] if patience else []
    trainer = L.Trainer(
        **{"max_epochs": EPOCHS, **options},
        callbacks=callbacks,
        check_val_every_n_epoch=max(1, every // BATCHES),
        val_check_interval=min(1.0, every / BATCHES),
        accelerator="cpu",
        devices=ranks,
        strategy=launcher.replace("torchrun", "ddp"),
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    data = DataLoader(range(BATCHES * ranks)), DataLoader(range(ranks))
    trainer.fit(Model(params["speed"], before_batch), *data)
    if own.best_model_path:
        note("own", trainer.global_rank, score_of(own.best_model_path))


def score_of(checkpoint):
    return Model.load_from_checkpoint(checkpoint).loss(0.5).item()


def best_score(directory):
    return score_of(directory / "best.ckpt")
