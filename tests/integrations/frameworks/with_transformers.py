import torch
import transformers as hf

from fedbotorch.integrations.transformers import TunerCallback
from tests.integrations.frameworks.tuning import BATCHES, EPOCHS, note

LOSS, GAIN = "eval_loss", "eval_gain"
CONFIG = hf.BertConfig(
    vocab_size=4,
    hidden_size=8,
    num_hidden_layers=1,
    num_attention_heads=1,
    intermediate_size=8,
    max_position_embeddings=4,
    hidden_dropout_prob=0.0,
    attention_probs_dropout_prob=0.0,
    num_labels=1,
)


def rows(label, count):
    return [{"input_ids": [1, 2], "labels": label}] * count


class Notes(hf.TrainerCallback):
    def __init__(self, before_batch):
        self.before_batch = before_batch

    def on_step_begin(self, args, state, control, **kwargs):
        if self.before_batch:
            self.before_batch(state.global_step)
        note("batches", args.process_index, state.global_step)

    def on_evaluate(self, args, state, control, metrics, **kwargs):
        if state.global_step and LOSS in metrics:
            note("scores", args.process_index, metrics[LOSS])


def train(
    params,
    trial,
    monitor=LOSS,
    every=BATCHES,
    patience=None,
    before_batch=None,
    ranks=1,
    launcher=None,
    validation=None,
    resumes=True,
    **options,
):
    """Evaluate after `every` batches, and note the score of the model at the end."""
    hf.set_seed(0)
    strategy = "epoch" if every == BATCHES else "steps"
    usual = {
        "eval_strategy": strategy,
        "save_strategy": strategy,
        "save_steps": every,
        "save_total_limit": 1,
        "load_best_model_at_end": True,
        "metric_for_best_model": "loss",
        "eval_on_start": True,
    }
    args = hf.TrainingArguments(
        "shared-by-all-trials",
        **usual | options,
        eval_steps=every,
        num_train_epochs=EPOCHS,
        learning_rate=0.015 * params["speed"],
        per_device_train_batch_size=1,
        # It would multiply the loss of this model by the number of ranks.
        average_tokens_across_devices=False,
        use_cpu=True,
        disable_tqdm=True,
        report_to="none",
    )
    callback = TunerCallback(trial, monitor=monitor)
    stopping = [hf.EarlyStoppingCallback(patience)] if patience else []
    trainer = hf.Trainer(
        hf.BertForSequenceClassification(CONFIG),
        args,
        train_dataset=rows(1.0, BATCHES * ranks),
        eval_dataset=validation or rows(0.5, ranks),
        compute_metrics=lambda p: {"gain": -((p.predictions - 0.5) ** 2).mean()},
        callbacks=[callback, Notes(before_batch), *stopping],
    )
    assert args.world_size == ranks
    trainer.train(resume_from_checkpoint=callback.checkpoint if resumes else None)
    note("own", args.process_index, score_of(trainer.model))
    # As scripts do, and it must not count.
    trainer.evaluate(rows(9.0, ranks), metric_key_prefix="test")


def score_of(model):
    return (model(torch.tensor([[1, 2]])).logits.item() - 0.5) ** 2


def best_score(directory):
    return score_of(
        hf.BertForSequenceClassification.from_pretrained(directory / "best")
    )
