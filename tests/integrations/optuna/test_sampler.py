import math
import multiprocessing
import pickle
import shutil
import sys
import threading
from dataclasses import replace

import optuna
import pytest
import torch
from optuna.trial import TrialState

import fedbotorch as fb
from fedbotorch.integrations.optuna import FederatedSampler
from fedbotorch.site import SiteEngine
from tests.helpers import LISTED, MIXED, SAMPLES, SQUARE, bowl, tried
from tests.integrations.optuna.studies import (
    ask,
    federation_of,
    objective,
    settings,
    sources,
    storage_in,
    study_of,
)

NOISE = fb.Privacy(noise_multiplier=0.3, delta=1e-5)


def failing_bowl(site, params):
    return math.nan if params["x"] > 0.85 else bowl(site, params)


def assert_lockstep_equals_simulate(federation, open_study, sign=1):
    """`open_study(site)` is called anew for every step."""
    server = fb.Server(federation, insecure_seed=4)

    def advance(name, until):
        study = open_study(name)
        study.optimize(
            lambda trial: sign * failing_bowl(name, ask(trial, federation.space)),
            until - len(study.trials),
        )
        return study

    for round_, finished in enumerate(federation.schedule):
        studies = [advance(name, finished) for name in federation.sites]
        sent = [study.sampler.update(study, round_) for study in studies]
        broadcast = server.release(round_, sent)
        for study in map(open_study, federation.sites):
            study.sampler.receive(study, broadcast)
    studies = {name: advance(name, federation.trials) for name in federation.sites}
    expected = fb.simulate(federation, failing_bowl, seed=4)
    assert {name: settings(s) for name, s in studies.items()} == tried(expected)
    assert list(server.broadcasts) == expected.broadcasts
    assert sources(studies["1"]) == [t.metadata["source"] for t in expected.trials["1"]]


@pytest.mark.parametrize(
    ("method", "space", "direction"),
    [(method, MIXED, "minimize") for method in ("shared-prior", "fts-de", "random")]
    + [("shared-prior", LISTED, "maximize"), ("ballots", MIXED, "maximize")],
)
def test_studies_and_a_server_suggest_what_simulate_does(method, space, direction):
    # No seed reaches a real ballot's draw.
    privacy = None if method == "ballots" else NOISE
    federation = federation_of(space, 8, initial=3, method=method, privacy=privacy)
    studies = {
        s: study_of(federation, s, direction=direction) for s in federation.sites
    }
    sign = 1 if direction == "minimize" else -1
    assert_lockstep_equals_simulate(federation, studies.get, sign)


@pytest.mark.parametrize("kind", ["sqlite", "journal"])
def test_a_new_sampler_resumes_from_the_storage_alone(kind, tmp_path):
    federation = federation_of(MIXED, 4, privacy=NOISE, initial=2, schedule=[3])
    assert_lockstep_equals_simulate(
        federation,
        lambda s: study_of(federation, s, storage=storage_in(tmp_path, kind)),
    )


def test_a_pickled_study_and_sampler_go_on_alike():
    federation = federation_of()
    study = study_of(federation)
    study.optimize(objective, 6)
    update = study.sampler.update(study, 0)
    study.sampler.receive(study, fb.Server(federation).release(0, [update]))
    study.optimize(objective, 1)
    twin = pickle.loads(pickle.dumps(study))
    for each in (study, twin):
        each.optimize(objective, 2)
    assert settings(twin) == settings(study)
    assert twin.sampler.update(twin, 0) == update


def test_one_sampler_keeps_two_studies_apart():
    federation = federation_of()
    sampler = FederatedSampler(federation, "0")
    shared = [study_of(federation, sampler=sampler) for _ in range(2)]
    alone = [study_of(federation) for _ in range(2)]
    for _ in range(8):
        for first, second in (shared, alone):
            first.optimize(objective, 1)
            second.optimize(lambda trial: math.sin(40 * objective(trial)), 1)
    assert list(map(settings, shared)) == list(map(settings, alone))


def test_the_study_records_what_was_sent_and_repeats_it():
    federation = federation_of(schedule=[5, 8])
    study = study_of(federation)
    study.optimize(objective, 5)
    ask(study.ask())
    update = study.sampler.update(study, 0)
    study.optimize(objective, 2)
    assert FederatedSampler(federation, "0").update(study, 0) == update
    assert not study.sampler.update(study, 1, early=True).vector.equal(update.vector)
    note = study.user_attrs["fedbotorch:update:0"]
    assert (note["message"], note["trials"]) == (update.to_json(), 5)


def test_broadcasts_may_come_late_and_twice_but_must_be_ours():
    federation = federation_of(schedule=[5, 6])
    first, second = fb.simulate(federation, bowl).broadcasts

    def after(*broadcasts):
        study = study_of(federation)
        for broadcast in broadcasts:
            study.sampler.receive(study, broadcast)
        study.optimize(objective, 7)
        return study

    study = after(second, replace(first, fingerprint=None), second, first)
    assert settings(study) == settings(after(first, second)) != settings(after())
    held = study.user_attrs
    for change, message in [
        ({"fingerprint": "other"}, "another federation"),
        ({"round": 2}, "no round 2"),
        ({"vectors": first.vectors[:, 1:]}, "shape"),
        ({"vectors": first.vectors * math.nan}, "finite"),
        ({"vectors": first.vectors + 1}, "different broadcast for round 0"),
    ]:
        with pytest.raises(fb.FedBoTorchError, match=message):
            study.sampler.receive(study, replace(first, **change))
    assert study.user_attrs == held


@pytest.mark.parametrize(
    ("terms", "name", "message"),
    [({"name": "other"}, "0", "another federation"), ({}, "1", "site '0', not '1'")],
)
def test_a_study_is_pinned_to_its_federation_and_site(terms, name, message):
    study = study_of(federation_of())
    study.optimize(objective, 2)
    own, other = study.sampler, FederatedSampler(federation_of(**terms), name)
    study.sampler = other
    for call in (lambda: other.update(study, 0), lambda: study.optimize(objective, 1)):
        with pytest.raises(fb.FedBoTorchError, match=message):
            call()
    own.update(study, 0, early=True)
    assert '"site":"0"' in study.user_attrs["fedbotorch:update:0"]["message"]


@pytest.mark.parametrize(("method", "initial"), [("ballots", 3), ("shared-gp", 0)])
def test_earlier_trials_and_an_earlier_prior_feed_the_model_as_a_tuners_do(
    method, initial
):
    old = study_of(federation_of(MIXED, name="old"))
    old.optimize(lambda trial: bowl("0", ask(trial, MIXED)), 3)
    old.sampler = optuna.samplers.RandomSampler(0)
    old.optimize(lambda trial: bowl("0", ask(trial, MIXED)), 4)
    federation = federation_of(method=method)
    prior = federation.prior(fb.simulate(federation, bowl).broadcasts)
    tuner = fb.Tuner(federation, "0", prior=prior)
    for trial in old.trials:
        tuner.add({name: trial.params[name] for name in "xy"}, trial.value)

    study = study_of(federation, sampler=FederatedSampler(federation, "0", prior=prior))
    study.add_trials(old.trials)
    wide = optuna.distributions.FloatDistribution(0, 9)
    for unusable in ({"x": 5.0, "y": 0.5}, {"z": 0.5}):
        kinds = dict.fromkeys(unusable, wide)
        study.add_trial(
            optuna.create_trial(params=unusable, distributions=kinds, value=-9)
        )
    assert study.sampler.update(study, 0) == tuner.update(0)
    study.optimize(objective, initial + 1)
    tuner.optimize(lambda params: bowl("0", params), until=initial + 1)
    assert settings(study)[-1] == tuner.trials[-1].params
    assert sources(study)[9:] == ["initial"] * initial + ["local"]


def test_an_enqueued_trial_counts_where_it_really_lies():
    federation = federation_of(method="shared-gp")
    study = study_of(federation)
    study.enqueue_trial({"x": 0.25, "y": 0.75})
    study.enqueue_trial({"x": 0.5})
    study.optimize(objective, 4)
    Y = torch.tensor([[-trial.value] for trial in study.trials], dtype=torch.float64)
    expected = federation.update("0", 0, SQUARE.encode(settings(study)), Y)
    assert study.sampler.update(study, 0) == expected


def test_running_trials_are_pending_points_as_a_tuners_are():
    federation = federation_of()
    study, tuner = study_of(federation), fb.Tuner(federation, "0")
    for _ in range(3):
        pairs = [(study.ask(), tuner.ask()) for _ in range(3)]
        for ours, theirs in pairs:
            assert {"x": ours.suggest_float("x", 0, 1)}.items() < theirs.params.items()
        for ours, theirs in pairs:
            assert ask(ours) == theirs.params
            tuner.tell(theirs, study.tell(ours, objective(ours)).value)


GRID = fb.SearchSpace({"x": fb.Int(0, 3), "y": fb.Int(0, 2)})


def test_no_two_jobs_get_the_same_point():
    study = study_of(federation_of(GRID))
    together = threading.Barrier(3, timeout=60)

    def overlapping(trial):
        together.wait()
        params = ask(trial, GRID)
        together.wait()
        return bowl("0", params)

    study.optimize(overlapping, 12, n_jobs=3)
    assert len({(p["x"], p["y"]) for p in settings(study)}) == 12
    study.optimize(lambda trial: bowl("0", ask(trial, GRID)), 2)
    assert {trial.state for trial in study.trials} == {TrialState.COMPLETE}


def work_in_step(sampler, folder, together):
    study = study_of(None, sampler=sampler, storage=storage_in(folder, "sqlite"))

    def overlapping(trial):
        together.wait(120)
        return bowl("0", ask(trial, GRID))

    study.optimize(overlapping, 6)


@pytest.mark.processes
def test_no_two_processes_get_the_same_point(tmp_path):
    study = study_of(federation_of(GRID), storage=storage_in(tmp_path, "sqlite"))
    spawn = multiprocessing.get_context("spawn")
    arguments = (study.sampler, tmp_path, spawn.Barrier(2))
    workers = [spawn.Process(target=work_in_step, args=arguments) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
    assert len({(p["x"], p["y"]) for p in settings(study)}) == 12


def test_two_workers_that_read_the_same_trials_get_different_points(
    tmp_path, monkeypatch
):
    federation, next_points = federation_of(), SiteEngine._next_points
    studies = [
        study_of(federation, storage=storage_in(tmp_path, "journal")) for _ in "ab"
    ]
    studies[0].optimize(objective, 6)

    def overtaken(*args):
        monkeypatch.undo()
        ask(studies[1].ask())
        return next_points(*args)

    monkeypatch.setattr(SiteEngine, "_next_points", overtaken)
    ask(studies[0].ask())
    assert settings(studies[0])[6] != settings(studies[0])[7]


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
@pytest.mark.parametrize("method", ["ballots", "shared-gp"])
def test_a_pruned_trial_ranks_below_the_completed_ones(method, direction):
    sign = -1 if direction == "minimize" else 1
    federation = federation_of(method=method)

    def flattering(trial):
        score = objective(trial)
        if trial.number == 2:
            trial.report(sign * 100, 0)
            raise optuna.TrialPruned
        return -sign * score

    study = study_of(federation, direction=direction)
    study.optimize(flattering, 5)
    Y = torch.tensor([[sign * t.value] for t in study.trials], dtype=torch.float64)
    assert Y.argmax() == 2
    # As far below the worst as the scores lie apart on average.
    Y[2] = Y.min() - (Y.max() - Y.min()) / len(Y)
    expected = federation.update("0", 0, SQUARE.encode(settings(study)), Y)
    torch.testing.assert_close(study.sampler.update(study, 0).vector, expected.vector)


@pytest.mark.parametrize("pruner", ["MedianPruner", "HyperbandPruner"])
def test_it_finds_the_optimum_with_a_pruner(pruner):
    def stepwise(trial):
        score = objective(trial)
        for step in range(9):
            trial.report(score + 1 / (step + 1), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return score

    study = study_of(federation_of(), pruner=getattr(optuna.pruners, pruner)())
    study.optimize(stepwise, 18)
    assert study.get_trials(states=[TrialState.PRUNED])
    assert sources(study) == ["initial"] * 3 + ["local"] * 15
    assert study.best_value < 1e-3


def test_other_parameters_fall_back_and_leave_the_shared_ones_alone(caplog):
    def wider(trial):
        if trial.suggest_categorical("extra", [True, False]):
            trial.suggest_int("depth", 0, 10**6)
        return objective(trial)

    federation = federation_of(initial=10)
    plain, study, again = (study_of(federation) for _ in range(3))
    plain.optimize(objective, 12)
    study.optimize(wider, 12)
    assert [{name: p[name] for name in "xy"} for p in settings(study)] == settings(
        plain
    )
    depths = [p["depth"] for p in settings(study) if p["extra"]]
    assert 1 < len(set(depths)) == len(depths) < 12
    assert caplog.text.count("'depth' is drawn at random") == 1
    for _ in range(12):
        again.sampler = FederatedSampler(federation, "0")
        again.optimize(wider, 1)
    assert settings(again) == settings(study)


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_the_fallback_may_be_any_sampler():
    federation = federation_of()
    fixed = optuna.samplers.PartialFixedSampler({"z": 4}, optuna.samplers.TPESampler())
    sampler = FederatedSampler(federation, "0", independent_sampler=fixed)
    assert study_of(federation, sampler=sampler).ask().suggest_int("z", 0, 99) == 4


@pytest.mark.parametrize("method", ["ballots", "shared-gp"])
def test_an_objective_that_disagrees_with_the_space_still_gets_valid_values(
    method, caplog
):
    space = fb.SearchSpace({**SQUARE.parameters, "kind": fb.Choice(["a", "b"])})

    def differing(trial):
        assert 5 <= trial.suggest_float("x", 5, 6, log=True) <= 6
        trial.suggest_categorical("kind", ["c", "b", "a"])
        return trial.suggest_float("y", 0, 1)

    study = study_of(federation_of(space, method=method))
    study.optimize(differing, 8)
    assert {p["kind"] for p in settings(study)} == {"a", "b"}
    assert len({p["y"] for p in settings(study)}) == 8
    assert caplog.text.count("the objective asks for 'x'") == 1
    update = study.sampler.update(study, 0)
    assert update.choice in range(3) if method == "ballots" else not update.vector.any()


def test_scores_that_say_nothing_give_new_points_and_a_valid_update():
    scores = [math.inf, -math.inf, None, 1.0, 1.0, 1.0, 1.0]
    study = study_of(federation_of())
    study.optimize(lambda t: ask(t) and 1 * scores[t.number], 7, catch=[TypeError])
    assert len({p["x"] for p in settings(study)}) == 7
    assert study.sampler.update(study, 0).vector.isfinite().all()


def test_a_wrong_argument_is_named():
    federation = federation_of()
    study = study_of(federation)
    for call, message in [
        (lambda: FederatedSampler(SQUARE, "0"), "federation must"),
        (lambda: FederatedSampler(federation, "9"), "site must"),
        (lambda: FederatedSampler(federation, "0", independent_sampler=1), "indep"),
        (lambda: FederatedSampler(federation, "0", prior=1), "prior must"),
        (lambda: study.sampler.update(0, study), "study must"),
        (lambda: study.sampler.update(study, 99), "no round 99"),
        (lambda: study.sampler.receive(study, "{}"), "broadcast must"),
    ]:
        with pytest.raises(fb.FedBoTorchError, match=message):
            call()


def test_a_missing_extra_gets_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    monkeypatch.delitem(sys.modules, "fedbotorch.integrations.optuna")
    with pytest.raises(fb.FedBoTorchError, match=r"pip install.*\[optuna\]"):
        import fedbotorch.integrations.optuna  # noqa: F401
    with pytest.raises(fb.FedBoTorchError, match=r"pip install.*\[optuna\]"):
        fb.SearchSpace.from_optuna(None)


def test_a_study_of_format_version_1_opens(tmp_path):
    shutil.copy(SAMPLES / "optuna-study-v1.jsonl", tmp_path / "study.log")
    federation = fb.Federation.load(SAMPLES / "optuna-study-v1-federation.json")
    study = study_of(federation, storage=storage_in(tmp_path, "journal"))
    update = study.sampler.update(study, 0)
    assert update.to_json() == study.user_attrs["fedbotorch:update:0"]["message"]
    with pytest.raises(fb.FedBoTorchError, match="different broadcast"):
        study.sampler.receive(study, fb.Broadcast(round=0, vectors=torch.ones(1, 4)))
    study.optimize(objective, 1)
    assert len({p["x"] for p in settings(study)}) == 4
    assert sources(study)[-1] != "initial"

    pin = study.user_attrs["fedbotorch:site"]
    study.set_user_attr("fedbotorch:site", pin | {"version": 2})
    with pytest.raises(fb.FedBoTorchError, match="upgrade fedbotorch"):
        study.sampler.update(study, 0)
