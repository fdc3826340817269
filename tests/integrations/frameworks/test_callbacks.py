"""The callbacks in one process, on the real libraries."""

import json
from functools import partial
from pathlib import Path

import pytest
from pytest import approx  # noqa: PT013

import fedbotorch as fb
from tests.integrations.frameworks.tuning import (
    BATCHES,
    EPOCHS,
    Pausing,
    load,
    noted,
    tuner_of,
)

# Both libraries warn of small data, of few workers and of each other's deprecations.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
close = partial(approx, abs=1e-6)
ALL_BATCHES = list(range(EPOCHS * BATCHES))


class Killed(BaseException):
    pass


@pytest.fixture(params=["lightning", "transformers"])
def library(request):
    return load(request.param)


def tuned(library, tuner=None, resume=False, **options):
    """Run the first trial to its end, through any pauses, and return it."""
    tuner = tuner or tuner_of()

    def stop_at_the_end(tuner, trial):
        if trial.state != "paused":
            raise StopIteration

    objective = partial(library.train, **options)
    with pytest.raises(StopIteration):
        tuner.optimize(objective, resume=resume, callbacks=[stop_at_the_end])
    return tuner.trials[0]


@pytest.mark.parametrize(
    ("every", "steps", "reported"),
    [
        (4, 6, [1, 2, 3, 4, 5, 6]),
        (8, 6, [2, 4, 6]),
        (2, 6, [1, 2, 3, 4, 5, 6]),
        (4, 100, [16, 33, 50, 66, 83, 100]),
        (4, None, [1, 2, 3, 4, 5, 6]),
    ],
)
def test_the_best_evaluation_is_the_score_and_its_model_is_kept(
    library, every, steps, reported
):
    trial = tuned(library, tuner_of(steps=steps), every=every)
    scores = noted("scores")
    assert (trial.state, trial.cost, trial.curve_steps) == ("complete", 1, reported)
    stride = len(scores) // len(reported)
    assert trial.curve == scores[stride - 1 :: stride]
    assert trial.value == min(scores) < scores[-1] - 1e-3
    assert trial.metrics[library.GAIN] == close(-trial.value)
    assert library.best_score(trial.directory) == close(trial.value)
    assert noted("own") == close([trial.value])


def test_each_trial_keeps_its_own_model(library):
    (tuner := tuner_of()).optimize(library.train, until=3)
    found = [library.best_score(trial.directory) for trial in tuner.trials]
    assert found == close([trial.value for trial in tuner.trials])
    assert library.best_score(tuner.best.directory) == min(found) != max(found)


def test_the_federation_says_which_evaluation_is_best(library):
    two = {library.LOSS: "minimize", library.GAIN: "maximize"}
    for number, direction in enumerate(["maximize", {"merit": "maximize"}, two]):
        tuner = tuner_of(store=f"{number}.db", direction=direction)
        trial = tuned(library, tuner, monitor=library.GAIN)
        assert trial.metrics[library.LOSS] == min(noted("scores"))
        assert trial.value == (None if number == 2 else trial.metrics[library.GAIN])


@pytest.mark.parametrize("every", [2, 4])
def test_a_stopped_trial_trains_no_further(library, every):
    trial = tuned(library, tuner_of(Pausing, steps=12), every=every)
    assert (trial.state, trial.step) == ("stopped", 4)
    assert noted("batches") == ALL_BATCHES[:8]


@pytest.mark.parametrize(("every", "patience"), [(1, 2), (4, None), (4, 2)])
def test_a_paused_trial_goes_on_as_if_it_had_never_paused(library, every, patience):
    options = {"every": every, "patience": patience and patience * BATCHES // every}
    # The pauses of the shorter evaluations come within an epoch.
    steps = 6 if every == BATCHES else 8
    whole = tuned(library, tuner_of(store="whole.db", steps=steps), **options)
    batches, own = noted("batches"), noted("own")
    assert (len(batches) < len(ALL_BATCHES)) == bool(patience)
    trial = tuned(library, tuner_of(Pausing, steps=steps), resume=True, **options)
    assert noted("batches") == batches
    assert (trial.state, trial.cost) == ("complete", whole.cost)
    assert trial.cost == approx(len(batches) / len(ALL_BATCHES), abs=0.99 / steps)
    assert trial.curve == close(whole.curve)
    assert trial.value == close(whole.value) == library.best_score(trial.directory)
    assert len(again := noted("own")) > 1
    assert again[-1] == close(own[-1])


@pytest.mark.parametrize("resume", [True, False])
def test_a_crashed_trial_goes_on_from_its_last_evaluation(library, resume):
    def crash(batch):
        if batch == 18:
            raise Killed

    with pytest.raises(Killed):
        tuned(library, resume=resume, before_batch=crash)
    assert noted("batches") == ALL_BATCHES[:18]
    trial = tuned(library, resume=resume)
    assert noted("batches") == ALL_BATCHES[16 * resume :]
    assert (trial.state, trial.cost, len(trial.curve)) == ("complete", 1, EPOCHS)
    assert trial.value == min(noted("scores"))
    assert library.best_score(trial.directory) == close(trial.value)


@pytest.mark.parametrize("moment", ["rename", "set_score", "report"])
def test_a_kill_while_an_evaluation_is_stored_loses_nothing(
    library, moment, monkeypatch
):
    owner = Path if moment == "rename" else fb.RunningTrial
    proceed = getattr(owner, moment)

    def kill_in_the_second_epoch(*arguments):
        if len(Path("batches-0.txt").read_text().split()) == 2 * BATCHES:
            raise Killed
        return proceed(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, moment, kill_in_the_second_epoch)
        with pytest.raises(Killed):
            tuned(library, resume=True)
    trial = tuned(library, resume=True)
    assert (noted("batches"), trial.curve) == (ALL_BATCHES, noted("scores"))
    assert library.best_score(trial.directory) == close(min(trial.curve)) == trial.value


def test_a_missing_monitor_fails_at_once_and_lists_the_names(library):
    trial = tuned(library, monitor="val_los")
    assert trial.state == "failed"
    assert f"'{library.GAIN}', '{library.LOSS}'" in trial.reason
    assert f"did you mean '{library.LOSS}'" in trial.reason
    assert len(noted("batches")) == BATCHES


def test_a_training_that_diverges_fails_and_ends(library):
    def train(params, trial):
        library.train({"speed": 1e30}, trial)

    (tuner := tuner_of()).optimize(train, until=0.1)
    assert "at step 1" in tuner.trials[0].reason
    assert len(noted("batches")) == BATCHES


def test_a_second_training_does_not_start_from_the_first_ones_weights(library):
    def folds(params, trial):
        library.train(params, trial)
        library.train(params, trial)

    with pytest.raises(fb.FedBoTorchError, match="one training in each trial"):
        tuner_of().optimize(folds)


@pytest.mark.parametrize(
    ("options", "state", "steps", "batches"),
    [
        ({"max_epochs": -1}, "stopped", [1, 2], 8),
        ({"max_epochs": -1, "max_steps": 12}, "stopped", [2], 4),
        ({"min_epochs": 5, "min_steps": 20}, "stopped", [1, 2], 8),
        ({"limit_train_batches": 2}, "stopped", [1, 2], 4),
        ({"every": 99}, "failed", [], 24),
    ],
)
def test_lightnings_ways_to_say_how_long(options, state, steps, batches):
    trial = tuned(load("lightning"), tuner_of(Pausing), **options)
    assert (trial.state, trial.curve_steps) == (state, steps)
    assert len(noted("batches")) == batches


@pytest.mark.parametrize(
    ("options", "saved"),
    [
        ({"save_strategy": "no", "load_best_model_at_end": False}, set()),
        ({"save_strategy": "steps", "load_best_model_at_end": False}, {10, 20, 24}),
        ({"save_strategy": "best", "save_only_model": True}, {24}),
    ],
)
def test_a_trial_resumes_whatever_the_trainer_would_save(options, saved):
    library = load("transformers")
    options |= {"save_total_limit": None, "save_steps": 10}
    whole = tuned(library, tuner_of(store="whole.db"), **options)
    trial = tuned(library, tuner_of(Pausing), resume=True, **options)
    assert (noted("batches"), trial.curve) == (ALL_BATCHES * 2, close(whole.curve))
    assert library.best_score(trial.directory) == close(trial.value)
    state = json.loads((trial.directory / "best/trainer_state.json").read_text())
    left = {int(path.name[11:]) for path in whole.directory.glob("checkpoint-*")}
    assert left - {state["global_step"]} == saved
    assert not list(Path("shared-by-all-trials").glob("*"))
    assert not (trial.directory / "best/optimizer.pt").exists()


def test_a_trainer_that_is_not_told_to_resume_is_only_slower(caplog):
    library = load("transformers")
    trial = tuned(library, tuner_of(Pausing), resume=True, resumes=False)
    assert "resume_from_checkpoint=callback.checkpoint" in caplog.text
    assert (trial.cost, trial.curve) == (1, noted("scores")[-EPOCHS:])
    assert library.best_score(trial.directory) == close(trial.value)


def test_several_evaluation_sets_give_one_report():
    library = load("transformers")
    sets = {"near": library.rows(0.5, 1), "far": library.rows(5.0, 1)}
    trial = tuned(
        library,
        validation=sets,
        monitor="eval_near_loss",
        metric_for_best_model="near_loss",
    )
    assert len(trial.curve) == EPOCHS
    assert trial.metrics["eval_far_loss"] > 10
    assert library.best_score(trial.directory) == close(trial.value)
