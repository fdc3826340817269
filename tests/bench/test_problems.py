import io
from functools import partial

import numpy as np
import pytest
import torch
from scipy.io import loadmat, savemat
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

import fedbotorch as fb
from fedbotorch.bench.comparison import Entry, Problem, compare
from fedbotorch.bench.lineup import lineup
from fedbotorch.bench.peers import PEERS
from fedbotorch.bench.pooled import Pooled
from fedbotorch.bench.problems import people, synthetic
from fedbotorch.bench.problems.digits import digits
from fedbotorch.bench.problems.landmine import Landmine
from fedbotorch.bench.problems.tables import Table
from tests.helpers import SQUARE, bowl

GOOD = {"lr": 0.1, "weight_decay": 1e-4}


def test_the_landmine_objective_is_scikit_learns_auc(data_file):
    path = data_file("LandmineData.mat")
    objective, raw = Landmine(path), loadmat(path)
    assert len(objective.splits) == 29
    for field, gamma in [(0, 0.05), (17, 10.0)]:
        X, y = raw["feature"][0, field], raw["label"][0, field].ravel()
        train_X, test_X, train_y, test_y = train_test_split(
            X, y, test_size=0.5, stratify=y, random_state=0
        )
        scores = SVC(C=2, gamma=gamma).fit(train_X, train_y).decision_function(test_X)
        loss = objective(str(field), {"C": 2.0, "gamma": gamma})
        assert loss == pytest.approx(1 - roc_auc_score(test_y, scores))


def cells(*arrays):
    cell = np.empty(len(arrays), dtype=object)
    for number, array in enumerate(arrays):
        cell[number] = array
    return cell


ROWS, LABELS = np.ones((6, 2)), np.array([0, 1] * 3)


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        (ROWS, LABELS, "lacks the cell arrays"),
        (cells(ROWS, ROWS), cells(LABELS), "has 2 and 1"),
        (cells(ROWS, ROWS * np.nan), cells(LABELS, LABELS), "field 1 .* finite"),
        (cells(ROWS, ROWS), cells(LABELS, LABELS + 1), "field 1 .* 0 or 1"),
        (cells(ROWS, ROWS), cells(LABELS * 0, LABELS), "field 0 .* each label"),
    ],
)
def test_a_wrong_landmine_file_is_explained(tmp_path, features, labels, message):
    savemat(tmp_path / "fields.mat", {"feature": features, "label": labels})
    with pytest.raises(fb.FedBoTorchError, match=message):
        Landmine(tmp_path / "fields.mat")


@pytest.mark.parametrize(
    ("read", "arrays", "message"),
    [
        (Table.load, {"X": np.eye(2)}, "lacks the array 'Y'"),
        (Table.load, {"X": np.eye(2), "Y": np.ones((2, 3))}, "shapes"),
        (Table.load, {"X": np.eye(2), "Y": np.full((1, 2), np.nan)}, "'Y' .* finite"),
        (Table.load, {"X": 2 * np.eye(2), "Y": np.eye(2)}, "unit cube"),
        (Table.load, {"X": np.eye(2), "Y": np.eye(2), "categories": [2]}, "each of"),
        (Table.load, {"X": np.eye(2), "Y": np.eye(2), "categories": [0, 2.5]}, "count"),
        (people.activity, {"X": ROWS, "y": LABELS, "subject": [1]}, "each row"),
        (people.activity, {"X": ROWS, "y": -LABELS, "subject": LABELS}, "class"),
        (people.activity, {"X": ROWS, "y": LABELS, "subject": range(6)}, "too few"),
        (people.handwriting, {"X": ROWS, "y": LABELS, "writer": LABELS}, "28 x 28"),
    ],
)
def test_a_wrong_archive_is_explained(tmp_path, read, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(fb.FedBoTorchError, match=message):
        read(tmp_path / "data.npz")


@pytest.mark.parametrize("read", [Landmine, Table.load, people.activity])
def test_a_missing_empty_or_cut_file_is_named(tmp_path, read):
    path, whole = tmp_path / "data", io.BytesIO()
    np.savez(whole, X=ROWS)
    for contents in (None, b"", whole.getvalue()[:150]):
        if contents is not None:
            path.write_bytes(contents)
        with pytest.raises(fb.FedBoTorchError, match=r"cannot read .*data"):
            read(path)


def test_a_tables_loss_is_the_normalised_regret():
    table = Table(np.array([[0.0], [0.5], [1.0]]), np.array([[1.0, 2, 6], [4, 4, 4]]))
    objective = table.problem(0, initial=1, trials=2).objective
    assert [objective("0", {"x0": x}) for x in (0, 0.5, 1)] == [5 / 3, 4 / 3, 0]
    assert objective("1", {"x0": 0.5}) == 0


def test_each_seed_draws_its_own_sites_from_a_table():
    table = Table(np.eye(3), np.array([[0.0, row, 20] for row in range(20)]))

    def drawn(seed):
        problem = table.problem(seed, initial=1, trials=2, sites=5)
        middle = problem.space.candidates[1]
        return {problem.objective(str(site), middle) for site in range(problem.sites)}

    assert len(drawn(0)) == 5
    assert drawn(0) == drawn(0) != drawn(1)


def test_the_synthetic_sites_are_close_copies_of_one_function():
    problem = synthetic.problem(0, sites=2, rounds=1)
    regrets = [
        [problem.objective(s, p) for p in problem.space.candidates] for s in "01"
    ]
    assert 0.9 < np.corrcoef(regrets)[0, 1] < 0.999


def test_the_digits_are_shared_out_whole_and_unevenly():
    splits = digits(40).splits
    labels = [torch.cat([y for _, y in split]) for split in splits]
    assert sum(map(len, labels)) == 1797
    assert max(map(len, labels)) > 3 * min(map(len, labels))
    assert len({y.mode().values.item() for y in labels}) == 10


def assert_learns(task, params):
    state = torch.get_rng_state()
    assert (
        task("1", params) == task("1", params) < task("1", {**params, "lr": 1e-4}) / 2
    )
    assert torch.equal(torch.get_rng_state(), state)


def test_the_demos_network_learns():
    assert_learns(
        digits(10), {**GOOD, "momentum": 0.9, "width": 32, "activation": "tanh"}
    )


def test_activity_recognition_learns(data_file):
    task = people.activity(data_file("har.npz"))
    assert len(task.splits) == 30
    assert_learns(task, {**GOOD, "batch_size": 16})


def test_the_handwriting_network_learns(data_file):
    task = people.handwriting(data_file("mnist_writers.npz"))
    assert len(task.splits) == 50
    assert_learns(task, {**GOOD, "lr": 0.3, "lr_decay": 0.05})


def bowls(seed, sites=3, trials=8):
    return Problem(space=SQUARE, objective=bowl, sites=sites, initial=5, trials=trials)


@pytest.mark.processes
def test_a_comparison_reports_means_and_standard_errors_whatever_the_workers():
    contenders = [(Entry("a", "random"), 3), (Entry("b", "alone"), 1)]
    first, second = compare(bowls, contenders)
    runs = [
        fb.simulate(
            fb.Federation(SQUARE, 3, 8, privacy=None, method="random", seed=s), bowl
        )
        for s in range(3)
    ]
    losses = np.minimum.accumulate([run.values.numpy() for run in runs], -1).mean(1)
    scores = losses[:, 5:].mean(1)
    assert first.score == pytest.approx((scores.mean(), scores.std(ddof=1) / 3**0.5))
    assert first.by_round[0].mean == pytest.approx(losses[:, 4].mean())
    assert np.isnan(second.score.error)
    parallel = compare(bowls, contenders, workers=2)
    assert torch.equal(parallel[0].losses, first.losses)
    assert torch.equal(parallel[1].losses, second.losses)


def test_the_controls_broadcasts_do_not_depend_on_the_objective():
    control = Entry(
        "c", "shared-prior", fb.Privacy(epsilon=3, delta=1e-5), noise_only=True
    )
    other = Problem(
        space=SQUARE, objective=lambda _, p: p["x"], sites=3, initial=5, trials=8
    )
    first, second = (control.simulate(p, 0).broadcasts[-1] for p in (bowls(0), other))
    assert torch.equal(first.vectors, second.vectors)
    assert first.vectors.std() > 0.1


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize("listed", [False, True])
def test_a_peer_shares_our_start_and_improves_on_it(name, listed):
    make = partial(bowls, sites=1, trials=20 if name == "optuna-tpe" else 10)
    if listed:
        X = np.random.default_rng(0).random((100, 2))
        table = Table(X, -np.square(X - 0.4).sum(1)[None])
        make = partial(table.problem, initial=5, trials=make(0).trials)
    ours, theirs = (
        each.run(make(0), 0).losses for each in (Entry("", "alone"), PEERS[name])
    )
    assert theirs[:5] == ours[:5]
    assert theirs[-1] < theirs[4] / 2


def test_a_table_reads_choices_merges_repeats_and_gives_all_of_too_few_sites():
    X = np.array([[0.2, 1 / 6], [0.2, 5 / 6], [0.2, 5 / 6], [0.9, 3 / 6]])
    table = Table(X, np.array([[4.0, 0.0, 2.0, 1.0]]), np.array([0, 3]))
    assert table.space.parameters["x1"] == fb.Choice([0, 1, 2])
    problem = table.problem(0, trials=3, sites=30)
    losses = {p["x1"]: problem.objective("0", p) for p in table.space.candidates}
    assert (problem.sites, losses) == (1, {0: 0, 2: 1.5, 1: 1.5})


def test_the_pooled_reference_learns_what_the_sites_share():
    X = np.random.default_rng(0).random((300, 3))
    common = np.sin(5 * X[:, 0]) - 3 * (X[:, 1] - 0.3) ** 2
    table = Table(X, np.tile(common, (20, 1)))
    result = Entry("", Pooled()).simulate(table.problem(0, trials=6), 0)
    prior = result.federation.prior(result.broadcasts)
    assert np.corrcoef(prior(torch.tensor(X)), common)[0, 1] > 0.8
    assert prior.lengthscale_shifts.argmax() == 2
    with pytest.raises(fb.FedBoTorchError, match="a table"):
        fb.Federation(SQUARE, 2, 6, privacy=None, method=Pooled())


def test_the_control_for_ballots_votes_at_random_whatever_the_objective():
    real, control = lineup(["ballots", "ballots-noise"], [50.0], "replace")

    def votes(entry, sign):
        space = fb.SearchSpace({"x": fb.Float(0, 1)})
        terms = {"space": space, "sites": 90, "trials": 3}
        problem = Problem(objective=lambda _, params: sign * params["x"], **terms)
        return entry.simulate(problem, 0).broadcasts[0].vectors[0].long()

    assert (votes(real, 1) != votes(real, -1)).all()
    assert votes(control, 1).equal(votes(control, -1))
    assert votes(control, 1).bincount(minlength=3).min() > 20
