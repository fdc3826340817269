import os
from pathlib import Path

import pytest

import fedbotorch as fb
from tests.cli.commands import agree, cli, data, in_an_empty_folder, refusal, train  # noqa: F401


@pytest.fixture(autouse=True)
def federation(in_an_empty_folder):  # noqa: F811
    federation = agree()
    cli("site init a.db terms.json a")
    return federation


def test_trials_are_told_failed_abandoned_or_left_pending(federation):
    asked = [data("site ask a.db") for _ in range(5)]
    assert len({trial["params"]["x"] for trial in asked}) == 5
    for line in ("tell a.db 0 -1e-3", "tell a.db 1 nan", "fail a.db 2 'no memory'"):
        assert cli(f"site {line}").stdout == ""
        cli(f"site {line}")
    cli("site abandon a.db 3")
    listed = data("site trials a.db")["trials"]
    assert [(each["id"], each["state"], each["value"]) for each in listed] == [
        (0, "complete", -0.001),
        (1, "failed", None),
        (2, "failed", None),
        (4, "pending", None),
    ]
    assert "no memory" in cli("site trials a.db").stdout
    assert data("site best a.db") == {
        "id": 0,
        "params": asked[0]["params"],
        "value": -0.001,
        "state": "complete",
        "reason": None,
        "metadata": {"source": "initial"},
        "metrics": {},
        "curve": [],
        "cost": 1.0,
        "curve_steps": [],
        "step": 0,
        "directory": asked[0]["directory"],
    }
    x, y = asked[0]["params"].values()
    assert cli("site best a.db").stdout == f"trial 0: -0.001\nx = {x}\ny = {y}\n"
    # Python's loop cannot see whether another program still runs trial 4.
    tuner = fb.Tuner(federation, "a", storage="a.db")
    tuner.optimize(lambda params: 1.0, until=5)
    assert [trial.id for trial in tuner.pending] == [4]


def test_a_spent_budget_has_its_own_exit_code_and_can_be_raised():
    cli("site init a.db terms.json a --trials 1")
    cli("site ask a.db")
    assert "abandon: 0." in refusal("site ask a.db", code=3)
    cli("site init a.db terms.json a --trials 2")
    assert data("site ask a.db")["id"] == 1


def test_without_a_finished_trial_there_is_no_best_and_no_update():
    cli("site ask a.db")
    refusal("site best a.db", code=4)
    refusal("site update a.db 0", code=4)
    assert data("site status a.db")["rounds"][0]["update"] == "later"


def test_a_csv_file_is_imported_once():
    Path("old.csv").write_text("Y;X;loss\r\n0,5;0,25;0,75\r\n0,1;0,2;\r\n")
    assert "no column 'value'" in refusal("site add a.db old.csv")
    line = "site add a.db old.csv --value loss"
    assert "New trials: 2, of which failed: 1." in cli(line).stderr
    assert "New trials: 0," in cli(line).stderr
    assert data("site best a.db")["params"] == {"x": 0.25, "y": 0.5}
    state = data("site status a.db")
    assert (state["imported"], state["finished"], state["remaining"]) == (2, 0, 6)


def test_another_sites_rows_are_not_imported():
    Path("all.csv").write_text("site,x,y,value\na,0.1,0.5,0.4\nb,0.9,0.5,0.3\n")
    cli("site add a.db all.csv")
    assert [each["value"] for each in data("site trials a.db")["trials"]] == [0.4]


def test_status_follows_the_rounds(federation):
    train("a", 4)
    cli("site ask a.db")
    assert "round 2 is due" in cli("site tell a.db 4 0.5").stderr
    cli("site update a.db 1")
    Path("0.json").write_text(fb.Server(federation).release(0, min_updates=0).to_json())
    cli("site receive a.db 0.json 0.json")
    cli("site ask a.db")
    state = data("site status a.db")
    assert state.pop("diagnostics") == fb.Tuner.open("a.db").diagnostics()
    assert state.pop("ledger")["epsilon"] == pytest.approx(federation.cost(1))
    assert state.pop("best")["id"] == data("site best a.db")["id"]
    assert state == {
        "paused": 0,
        "waiting_for": "the broadcast of round 1",
        "stopped": 0,
        "enqueued": 0,
        "cost": 5.0,
        "steps": None,
        "why_no_best": None,
        "site": "a",
        "name": None,
        "fingerprint": federation.fingerprint,
        "finished": 5,
        "imported": 0,
        "pending": [5],
        "ballots": None,
        "board": None,
        "remaining": 0,
        "rounds": [
            {"round": 0, "after_trials": 2, "update": "missed", "received": True},
            {"round": 1, "after_trials": 3, "update": "made", "received": False},
            {"round": 2, "after_trials": 5, "update": "due", "received": False},
        ],
    }
    assert "5 finished, 0 left" in cli("site status a.db").stdout


def test_an_update_is_final_and_only_its_owner_can_read_it():
    train("a", 1)
    assert "due after 2 trials" in refusal("site update a.db 0 --out u.json", 4)
    assert "has spent ε = " in cli("site update a.db 0 --out u.json --early").stderr
    train("a", 1)
    again = cli("site update a.db 0")
    assert (again.stdout, again.stderr) == (Path("u.json").read_text(), "")
    assert os.name != "posix" or Path("u.json").stat().st_mode & 0o077 == 0


def test_no_file_is_replaced_unasked_and_no_store_at_all():
    train("a", 2)
    Path("mine").write_text("notes")
    assert "--force" in refusal("site update a.db 0 --out mine")
    assert "database" in refusal("site update a.db 0 --out a.db --force")
    assert "ordinary file" in refusal("site update a.db 0 --out . --force")
    assert "no folder" in refusal("site update a.db 0 --out nowhere/u.json")
    assert Path("mine").read_text() == "notes"
    assert data("site status a.db")["rounds"][0]["update"] == "due"
    cli("site update a.db 0 --out mine --force")
    cli("site update a.db 0 --out mine")
    assert fb.Update.from_json(Path("mine").read_text()).site == "a"


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    train("a", 2)
    cli("site update a.db 0")
    Path("mine").write_text("notes")
    before = sorted(os.listdir())
    monkeypatch.setattr(os, "fsync", full)
    assert "mine: the disk is full" in refusal("site update a.db 0 --out mine --force")
    assert Path("mine").read_text() == "notes"
    assert sorted(os.listdir()) == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ask b.db", "`fedbotorch site init` makes it"),
        ("ask terms.json", "terms.json"),
        (f"ask {'x' * 300}", "xxx"),
        ("init b.db terms.json B", "did you mean 'b'"),
        ("init a.db terms.json b", "belongs to site 'a'"),
        ("init a.db other.json a", "differs in name"),
        ("init terms.json other.json a", "terms.json"),
        ("init nowhere/b.db terms.json b", "no folder"),
        ("init b.db terms.json b --trials 0", "trials must be at least 1"),
        ("tell a.db 0 ''", "site fail"),
        ("tell a.db 0 0,31", "'0,31'"),
        ("tell a.db 7 1", "no trial 7"),
        ("abandon a.db 7", "no trial 7"),
        ("update a.db 3", "last is round 2"),
        ("add a.db nowhere.csv", "nowhere.csv"),
        ("receive a.db terms.json", "terms.json: cannot read the broadcast"),
        ("receive a.db foreign.json", "foreign.json: the broadcast belongs to another"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(line, message):
    other = agree("other.json", name="other")
    Path("foreign.json").write_text(
        fb.Server(other).release(0, min_updates=0).to_json()
    )
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in refusal(f"site {line}")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
