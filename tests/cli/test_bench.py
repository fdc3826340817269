import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat
from scipy.stats import sem

import fedbotorch as fb
from fedbotorch.cli import main
from tests.bench.test_problems import cells


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run `fedbotorch LINE` in an empty folder, for its code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["fedbotorch", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def files(tmp_path):
    """Small stand-ins for each benchmark's data."""
    rng = np.random.default_rng(0)
    X = rng.random((40, 2))
    (tmp_path / "tables").mkdir()
    for name in ("first", "second"):
        np.savez(tmp_path / "tables" / name, X=X, Y=X[:, 0] + rng.random((4, 40)))
    y = np.arange(40) % 2
    fields = {"feature": cells(X + y[:, None] / 2, X), "label": cells(y, y)}
    savemat(tmp_path / "fields.mat", fields)
    people = np.arange(40) // 20
    images = rng.integers(255, size=(40, 28, 28))
    np.savez(tmp_path / "people.npz", X=images, y=y, subject=people, writer=people)


def results(outcome):
    code, out, _ = outcome
    assert code == 0
    return json.loads(out)["problems"]


@pytest.mark.parametrize(
    ("line", "heading"),
    [
        ("demo --sites 2 --trials 2 --seeds 1", "for one seed"),
        ("bench landmine --data fields.mat --seeds 1 --rounds 2", "for one seed"),
        ("bandit triangle --horizon 100 --runs 1", "for one run"),
    ],
)
def test_one_repeat_claims_no_standard_error(command, files, line, heading):
    code, out, _ = command(line)
    assert code == 0
    assert heading in out
    assert "±" not in out


@pytest.mark.slow
def test_bench_landmine(command, files):
    line = "bench landmine --data fields.mat --seeds 2 --rounds 3"
    rows = results(command(f"{line} --json"))["landmine"]
    assert [row["method"] for row in rows] == ["alone-ts", "fts", "fts-de", "dp-fts-de"]
    papers = results(command(f"{line} --neighbours zero --json"))["landmine"]
    # The paper fixes the noise, so only the cost that is stated differs.
    assert papers[3]["by_seed"] == rows[3]["by_seed"]
    assert [rows[3]["epsilon"], papers[3]["epsilon"]] == [
        fb.privacy.epsilon(z, 0.35, 3, 2**-1.1, accountant="moments") for z in (0.5, 1)
    ]
    assert all(np.shape(row["by_seed"]) == (2, 4) for row in rows)
    printed = command(line)[1]
    assert f"{rows[0]['mean'][3]:.4f} ±" in printed
    change, error = rows[2]["change"], 100 * rows[2]["change_standard_error"]
    assert f"{change:+.1%} ± {error:.1f}" in printed


def test_bench_tables_runs_each_budget_and_plots(command, files, tmp_path):
    methods = (
        "--methods alone,shared-prior,shared-prior-noise,optuna-tpe --epsilon 1,inf"
    )
    line = f"bench tables tables {methods} --seeds 3 --rounds 2 --plot out.png --json"
    problems = results(command(line))
    assert list(problems) == ["first", "second"]
    one = pytest.approx(1, abs=1e-3)
    assert [
        (r["method"], r["epsilon"], len(r["by_seed"])) for r in problems["first"]
    ] == [
        ("alone", 0, 3),
        ("shared-prior", one, 3),
        ("shared-prior", None, 3),
        ("shared-prior-noise", one, 3),
        ("optuna-tpe", 0, 2),
    ]
    alone, *others = problems["first"]
    for row in others:
        own = np.array(row["by_seed"])[:, 1:].mean(1)
        base = np.array(alone["by_seed"])[: len(own), 1:].mean(1)
        assert row["baseline"] == "alone"
        assert row["change"] == pytest.approx(own.mean() / base.mean() - 1)
        error = sem(own - base) / base.mean()
        assert row["change_standard_error"] == pytest.approx(error)
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_epsilon_is_for_replaced_data_unless_asked_and_says_so(command, files):
    line = "bench tables tables/first.npz --methods shared-gp --seeds 2 --rounds 4"
    assert "ε is for replacing a site's data" in command(line)[1]
    zero = f"{line} --neighbours zero"
    assert "ε is only for zeroing" in command(f"{zero} --plot a.svg")[1]
    assert "ε is only for zeroing" in Path("a.svg").read_text(encoding="utf-8")
    half = fb.privacy.noise_multiplier(3, 1.0, 3, 1e-5, accountant="exact") / 2
    same_noise = fb.privacy.epsilon(half, 1.0, 3, 1e-5, accountant="exact")
    default, weaker, same = (
        json.loads(command(f"{each} --json")[1])
        for each in (line, zero, f"{line} --epsilon {same_noise}")
    )
    assert (default["neighbours"], weaker["neighbours"]) == ("replace", "zero")
    default, weaker, same = (
        each["problems"]["first"][0]["by_seed"] for each in (default, weaker, same)
    )
    assert default != weaker == same


@pytest.mark.parametrize(
    "line",
    [
        "synthetic --sites 3",
        "activity --data people.npz --epsilon 3",
        "handwriting --data people.npz --epsilon 3",
    ],
)
@pytest.mark.slow
def test_the_papers_other_experiments(command, files, line):
    rows = results(command(f"bench {line} --seeds 1 --rounds 2 --plot out.svg --json"))
    rows = rows[line.split()[0]]
    assert {"alone-ts", "fts-de", "shared-prior"} <= {row["method"] for row in rows}
    assert all(row["mean"] == sorted(row["mean"], reverse=True) for row in rows)


def test_the_epsilon_of_ballots_is_for_replaced_data_whatever_is_asked(command, files):
    line = "bench tables tables/first.npz --methods ballots,ballots-noise --seeds 1"
    said = command(f"{line} --rounds 1 --neighbours zero")[1]
    assert "that of ballots is for replacing a site's data" in said


def test_a_baseline_with_no_loss_left_gives_no_change(command, files):
    line = "bench tables tables/first.npz --methods random,alone --initial 40 --seeds 2"
    _, alone = results(command(f"{line} --rounds 1 --json"))["first"]
    assert (alone["score"], alone["change"]) == (0, None)
    code, out, _ = command(f"{line} --rounds 1")
    assert code == 0
    assert "nan" not in out


@pytest.mark.slow
def test_the_synthetic_picture_has_a_panel_for_each_sweep(command, tmp_path):
    code, out, _ = command(
        "bench synthetic --sites 3 --seeds 1 --rounds 1 --plot a.svg"
    )
    assert code == 0
    assert "The change from dp-fts-de at" in out
    picture = (tmp_path / "a.svg").read_text(encoding="utf-8")
    counts = [picture.count(f"<!-- dp-fts-de {letter}=") for letter in "PSqz"]
    assert counts == [2, 2, 2, 2]


def test_a_plugin_adds_a_method_to_bench(command, files, tmp_path, monkeypatch):
    from fedbotorch.sharing.registry import METHODS

    monkeypatch.setitem(METHODS, "mine", None)  # So that it is removed afterwards.
    del METHODS["mine"]
    source = (
        "from fedbotorch import *\nregister_method('mine', Alone(acquisition='ts'))"
    )
    (tmp_path / "my_methods.py").write_text(source)
    line = "bench --plugin my_methods tables tables --methods mine,alone-ts --seeds 1"
    mine, same = results(command(f"{line} --rounds 3 --json"))["first"]
    assert (mine["method"], mine["mean"]) == ("mine", same["mean"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("demo --epsilon 0", "epsilon must be above 0"),
        ("bench landmine --data nowhere.mat", "nowhere.mat"),
        ("bench landmine --data fields.mat --methods ftsde", "did you mean 'fts-de'"),
        ("bench tables nowhere", "nowhere is not a folder"),
        ("bench tables tables --methods alon", "did you mean 'alone'"),
        ("bench tables tables --epsilon 1;3", "--epsilon"),
        ("bench tables tables --plot out.doc", "--plot"),
        ("bench tables tables --plot nowhere/out.png", "--plot"),
        ("bench --plugin nowhere tables tables", "--plugin nowhere"),
    ],
)
def test_a_wrong_argument_gets_one_line(command, files, line, message):
    code, out, err = command(line)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_missing_extra_names_the_install_command(command, files, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert 'pip install ".[optuna]"' in command("bench tables tables")[2]


def test_importing_the_package_and_asking_for_help_load_no_torch():
    line = [sys.executable, "-X", "importtime", "-m", "fedbotorch", "bench", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "landmine" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "fedbotorch.cli" in imported
    assert not imported & {"torch", "numpy"}
