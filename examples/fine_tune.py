"""Tune the fine-tuning of a small pretrained model, with pause and resume.

The task is made up here, so only the model is downloaded: tell praise from complaint,
where "not" turns the meaning round, with adjectives that training never saw.

    pip install ".[transformers]"
    python examples/fine_tune.py --trials 6

Run it again after a crash, or with more trials, and it goes on.
"""

import argparse
import itertools
import random

import transformers as hf

import fedbotorch as fb
from fedbotorch.integrations.transformers import TunerCallback

THINGS = ["food", "room", "service", "film", "delivery", "concert"]
FORMS = {
    "The {} was {}.": 0,
    "I found the {} {}.": 0,
    "The {} was not {}.": 1,
    "Nobody would call the {} {}.": 1,
}
TRAINING = ["bad", "awful", "poor", "dull"], ["good", "superb", "lovely", "pleasant"]
VALIDATION = ["dreadful", "mediocre"], ["excellent", "enjoyable"]

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--trials", type=int, default=6, help="full trainings to pay for")
parser.add_argument("--epochs", type=int, default=6)
parser.add_argument("--sentences", type=int, default=192, help="to train on")
parser.add_argument("--store", default="fine-tune.db")
options = parser.parse_args()
tokenizer = hf.AutoTokenizer.from_pretrained(options.model)


def sentences(adjectives: tuple[list[str], list[str]]) -> list[dict]:
    rows = [
        {**tokenizer(form.format(thing, word)), "labels": is_praise ^ is_negated}
        for is_praise, words in enumerate(adjectives)
        for word, thing in itertools.product(words, THINGS)
        for form, is_negated in FORMS.items()
    ]
    return random.Random(0).sample(rows, len(rows))


def train(params: dict, trial: fb.RunningTrial) -> None:
    hf.set_seed(trial.number)
    args = hf.TrainingArguments(
        trial.directory,
        num_train_epochs=options.epochs,
        eval_strategy="epoch",
        save_strategy="no",
        disable_tqdm=True,
        **params,
    )
    callback = TunerCallback(trial, monitor="eval_loss")
    hf.Trainer(
        hf.AutoModelForSequenceClassification.from_pretrained(options.model),
        args,
        train_dataset=sentences(TRAINING)[: options.sentences],
        eval_dataset=sentences(VALIDATION),
        processing_class=tokenizer,
        callbacks=[callback],
    ).train(resume_from_checkpoint=callback.checkpoint)


space = fb.SearchSpace(
    {
        "learning_rate": fb.Float(1e-5, 1e-3, log=True),
        "weight_decay": fb.Float(0, 0.3),
        "per_device_train_batch_size": fb.Choice([8, 16, 32]),
    }
)
federation = fb.Federation(space, ["here"], 6, privacy=None, steps=options.epochs)
tuner = fb.Tuner(federation, "here", storage=options.store, trials=options.trials)
tuner.optimize(train, resume=True, keep=2)

best = tuner.best
print(f"Best validation loss: {best.value:.4f}, with {best.params}")
classify = hf.pipeline("text-classification", str(best.directory / "best"))
for text in ("The hotel was wonderful.", "The hotel was not wonderful."):
    verdict = "praise" if classify(text)[0]["label"] == "LABEL_1" else "complaint"
    print(f"{text} -> {verdict}")
