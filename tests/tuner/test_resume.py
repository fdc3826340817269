"""The running trial, its directory, and pausing."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import fedbotorch as fb
from tests import training
from tests.helpers import bowl
from tests.training import STEPS, resumable, steps_trained, train, train_resumably


def federation(**terms):
    return training.federation(**{"sites": ["oslo"], "method": "alone"} | terms)


@pytest.fixture(scope="module")
def calm():
    (tuner := fb.Tuner(federation(), "oslo")).optimize(train_resumably, resume=True)
    return tuner


def test_a_paused_trial_goes_on_and_pays_only_for_new_steps(calm):
    trials = calm.trials
    assert all(steps_trained(t) == list(range(1, t.step + 1)) for t in trials)
    assert sum(t.cost for t in trials) * STEPS == pytest.approx(
        sum(t.step for t in trials)
    )
    assert 4 * STEPS < sum(t.step for t in trials) <= 5 * STEPS
    assert min(trials[:8], key=lambda t: t.curve[0]).step > 1
    assert {t.state for t in trials} == {"paused", "complete"}
    assert len({str(t.params) for t in trials}) == len(trials)
    assert (calm.best.directory / "model").read_text() == str(STEPS)


def test_every_host_pauses_alike(calm, tmp_path):
    with ThreadPoolExecutor(1) as pool:
        result = fb.simulate(
            federation(), resumable, resume=True, executor=pool, directory=tmp_path
        )
    assert result.trials["oslo"] == calm.trials
    estimate = result.estimate("oslo", calm.best.params)
    assert estimate == pytest.approx(calm.estimate(calm.best.params), rel=1e-3)
    assert tmp_path in result.best["oslo"].directory.parents
    fb.Tuner(federation(), "oslo", storage=(path := tmp_path / "oslo.db"))
    # Each run has a new tuner, which knows only what is stored.
    while (tuner := fb.Tuner.open(path)).remaining:
        trial = tuner.ask(resume=True)
        for step, loss in enumerate(train(trial.params), 1):
            if step > trial.step and not tuner.report(trial, step, loss):
                break
    assert tuner.trials == calm.trials


def test_a_resumed_trials_score_counts_from_when_it_was_paid_for():
    paid, ends = [], []

    def objective(site, params, trial):
        for loss in list(train(params))[trial.step :]:
            paid.append(loss)
            yield loss
        ends.append(len(paid) / STEPS)

    result = fb.simulate(federation(method="random"), objective, resume=True)
    before, after = result.best_values_at([ends[0] - 0.01, ends[0]])[0]
    assert before.isnan()
    assert after == paid[round(ends[0] * STEPS) - 1]


def test_pausing_finds_better_settings_for_the_same_cost():
    def regret(steps, objective, resume):
        terms = federation(sites=8, steps=steps, trials=4)
        best = fb.simulate(terms, objective, resume=resume).best
        return sum(bowl(site, trial.params) for site, trial in best.items())

    assert regret(STEPS, resumable, True) < 0.3 * regret(None, bowl, False)


def test_a_set_score_outlives_a_pause_and_a_crash():
    crashes, answers = [KeyboardInterrupt], set()

    def objective(params, trial):
        for step in range(trial.step + 1, trial.steps + 1):
            if step == 6 and crashes:
                raise crashes.pop()
            loss = params["x"] + step
            if trial.score is None or loss < trial.score:
                trial.set_score(loss)
            if not trial.report(step, loss):
                return answers.add((step == STEPS, trial.paused, trial.direction))

    tuner = fb.Tuner(federation(trials=2), "oslo")
    with pytest.raises(KeyboardInterrupt):
        tuner.optimize(objective, resume=True)
    tuner.optimize(objective, resume=True)
    assert tuner.best.value == tuner.best.curve[0] == tuner.best.params["x"] + 1
    assert answers == {(False, True, "minimize"), (True, False, "minimize")}


def test_a_trial_that_was_stopped_without_a_checkpoint_never_resumes():
    tuner = fb.Tuner(federation(trials=3), "oslo")
    tuner.optimize(train, until=8 / STEPS)
    tuner.optimize(train_resumably, resume=True)
    assert {t.state for t in tuner.trials[:8]} == {"stopped"}
    assert steps_trained(tuner.best) == list(range(1, STEPS + 1))


def run_until_paused(tuner, trial, loss):
    for step in range(trial.step + 1, 28):
        if not tuner.report(trial, step, loss):
            return


def test_no_trial_resumes_while_others_are_screened_unless_one_is_forgotten():
    tuner = fb.Tuner(federation(steps=27, trials=12), "oslo")
    *screened, _ = (tuner.ask(resume=True) for _ in range(8))
    for trial in screened:
        run_until_paused(tuner, trial, trial.id)
    steps = []
    while not (trial := tuner.ask(resume=True)).step:
        run_until_paused(tuner, trial, trial.id)
        steps = [each.step for each in tuner.trials]
    assert trial.id == 0
    assert 1.9 * 27 <= sum(steps) < 1.9 * 27 + 3


@pytest.mark.parametrize(("loss", "resumes"), [(-1, True), (0.5, False)])
def test_a_trial_that_beats_the_first_one_in_training_resumes_too(loss, resumes):
    tuner = fb.Tuner(federation(steps=27, trials=12), "oslo")
    for number in range(8):
        run_until_paused(tuner, tuner.ask(resume=True), number)
    tuner.report(tuner.ask(resume=True), 26, 0)
    run_until_paused(tuner, rival := tuner.ask(resume=True), loss)
    assert (tuner.ask(resume=True).id == rival.id) == resumes


def test_a_resumed_trial_goes_to_one_worker_and_can_be_given_back():
    tuner = fb.Tuner(federation(), "oslo")
    tuner.optimize(train_resumably, resume=True, until=8 / STEPS)
    first, second = tuner.ask(resume=True), tuner.ask(resume=True)
    assert (first.step, first.id != second.id) == (1, True)
    tuner.abandon(first)
    assert tuner.trials[first.id].state == "paused"
    assert tuner.ask(resume=True).id == first.id


def test_ask_takes_over_the_trial_of_a_program_that_died(tmp_path):
    terms = federation(start=[{"x": 0.5}])
    dead = fb.Tuner(terms, "oslo", storage=tmp_path / "oslo.db")
    dead.report(dead.ask(resume=True), 4, 0.5)
    dead._asker.end()
    trial = fb.Tuner.open(tmp_path / "oslo.db").ask(resume=True)
    assert (trial.id, trial.step) == (0, 4)


def test_only_the_best_directories_stay_when_that_is_asked_for():
    counts = []

    def count(tuner, trial):
        counts.append(len(list(trial.directory.parent.iterdir())))

    tuner = fb.Tuner(federation(), "oslo")
    tuner.optimize(train_resumably, resume=True, keep=2, callbacks=[count])
    simulated = fb.simulate(federation(), resumable, resume=True, keep=2).trials["oslo"]
    assert max(counts) <= 5
    assert simulated == tuner.trials
    for trials in (tuner.trials, simulated):
        complete = sorted((t for t in trials if t.value), key=lambda t: t.value)
        kept = [t for t in trials if t.directory.exists()]
        assert sorted(kept, key=lambda t: t.value) == complete[:2]
        assert all(steps_trained(t) == list(range(1, STEPS + 1)) for t in kept)


def test_a_new_store_does_not_find_an_old_ones_checkpoints(tmp_path):
    for _ in range(2):
        (path := tmp_path / "oslo.db").unlink(missing_ok=True)
        tuner = fb.Tuner(federation(trials=1), "oslo", storage=path)
        tuner.optimize(train_resumably)
        assert steps_trained(tuner.best) == list(range(1, STEPS + 1))
        assert tuner.best.directory.parents[1] == tmp_path


def test_callbacks_follow_each_stored_trial_and_may_end_the_run():
    def log(tuner, trial):
        assert tuner.trials[-1] == trial
        if trial.id == 2:
            raise LookupError

    with pytest.raises(LookupError):
        (tuner := fb.Tuner(federation(), "oslo")).optimize(train, callbacks=[log])
    assert (len(tuner.trials), tuner.pending) == (3, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resume": True}, "parameter named `trial`"),
        ({"keep": 0}, "keep must be"),
        ({"callbacks": print}, "callbacks must be"),
        ({"callbacks": [1]}, "callbacks must be"),
    ],
)
def test_a_wrong_option_is_refused_before_any_trial(options, message):
    with pytest.raises(fb.FedBoTorchError, match=message):
        (tuner := fb.Tuner(federation(), "oslo")).optimize(train, **options)
    assert tuner.trials + tuner.pending == []


@pytest.mark.parametrize(
    "objective",
    [
        lambda trial: trial.params["x"],
        lambda trial, params: params["x"] + trial.number,
        lambda params, *, trial: trial.set_score(params["x"]),
        lambda params, trial=None: trial.report(5, params["x"]) and None,
        lambda params, trial=0: params["x"] + trial,
    ],
)
def test_the_running_trial_goes_to_the_parameter_of_that_name(objective):
    (tuner := fb.Tuner(federation(trials=1, steps=None), "oslo")).optimize(objective)
    assert (tuner.best.value, tuner.best.cost) == (tuner.best.params["x"], 1)


def test_a_pickled_copy_reports_until_the_trial_ends(calm):
    copies = []

    def objective(params, trial):
        copies.append(pickle.loads(pickle.dumps(trial)))
        train_resumably(params, copies[-1])

    (tuner := fb.Tuner(federation(), "oslo")).optimize(objective, resume=True)
    assert tuner.trials == calm.trials
    with pytest.raises(fb.FedBoTorchError, match="has ended"):
        copies[0].report(2, 0.5)


@pytest.mark.processes
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_child_process_reports(method):
    def objective(params, trial):
        trial.share()
        context = multiprocessing.get_context(method)
        (child := context.Process(target=trial.report, args=(STEPS, 0.25))).start()
        child.join()

    (tuner := fb.Tuner(federation(trials=1), "oslo")).optimize(objective)
    assert tuner.best.value == 0.25
