import shutil
from pathlib import Path

import pytest

import fedbotorch as fb
from fedbotorch.privacy.guarantee import upper_bound
from tests.cli.commands import (  # noqa: F401
    agree,
    cli,
    data,
    in_an_empty_folder,
    refusal,
    send,
    train,
)

EMPTY = "--min-updates 0"


def cost(releases, noise=1.0):
    return fb.privacy.epsilon(noise, 1.0, releases, 1e-5, accountant="exact")


@pytest.fixture(autouse=True)
def federation(in_an_empty_folder):  # noqa: F811
    federation = agree()
    cli("server init s.db terms.json")
    return federation


def test_bad_updates_are_left_out_and_the_good_ones_kept(federation):
    send(federation, "b", 0)
    send(agree("other.json", name="other"), "a", 0)
    Path("c.json").write_text(Path("b-0.json").read_text().replace('"b"', '"c"'))
    Path("cut.json").write_text("{")
    line = "server submit s.db cut.json a-0.json c.json lost.json b-0.json"
    *bad, good = data(line, code=4)["updates"]
    causes = ["not valid JSON", "another federation", "roster", "cannot read"]
    for each, cause in zip(bad, causes, strict=True):
        assert not each["kept"]
        assert cause in each["reason"]
        assert each["file"] in each["reason"]
    kept = {"file": "b-0.json", "site": "b", "round": 0, "kept": True, "reason": None}
    assert good == kept
    assert cli(line, code=4).stderr == "Updates left out: 4 of 5.\n"
    assert "1 of 2 sites" in cli("server release s.db 0").stderr
    send(federation, "a", 0)
    assert "after the round's release" in cli("server submit s.db a-0.json", 4).stdout
    cli("server submit s.db b-0.json")


def test_a_folder_stands_for_its_json_files(federation):
    Path("inbox").mkdir()
    cli("server submit s.db inbox", code=4)
    for site in "ab":
        send(federation, site, 0)
        shutil.move(f"{site}-0.json", "inbox")
    for name in ("notes.txt", "._a-0.json"):
        Path("inbox", name).write_text("not an update")
    assert [e["site"] for e in data("server submit s.db inbox")["updates"]] == [
        "a",
        "b",
    ]


def test_a_round_is_spent_once_and_not_when_its_file_is_refused(federation):
    send(federation, "a", 0)
    cli("server submit s.db a-0.json")
    refusal("server release s.db 0 --out terms.json")
    assert data("server status s.db")["epsilon"] == 0
    cli("server release s.db 0 --out 0.json")
    assert "already" in cli("server release s.db 0 --out 0.json").stderr
    assert cli("server release s.db 0").stdout == Path("0.json").read_text()
    assert "past the budget" in refusal("server release s.db 3", code=3)
    state = data("server status s.db")
    assert state["rounds"][0].pop("released").endswith("+00:00")
    assert [bool(each.pop("closed")) for each in state["rounds"]] == [
        True,
        False,
        False,
    ]
    assert not any(each.pop("lost") for each in state["rounds"])
    assert state.pop("ledger")["epsilon"] == cost(1)
    assert state == {
        "name": None,
        "fingerprint": federation.fingerprint,
        "sites": ["a", "b"],
        "epsilon": cost(1),
        "replacement_epsilon": cost(1, noise=0.5),
        "planned_epsilon": cost(3),
        "delta": 1e-5,
        "insecure": False,
        "rounds": [
            {"round": 0, "after_trials": 2, "submitted": ["a"]},
            {"round": 1, "after_trials": 3, "released": None, "submitted": []},
            {"round": 2, "after_trials": 5, "released": None, "submitted": []},
        ],
        "left_out": [],
    }
    rows = [line.split() for line in cli("server status s.db").stdout.splitlines()]
    assert ["1", "of", "2", "b"] in [row[2:] for row in rows]


def test_two_servers_draw_different_noise():
    cli("server init t.db terms.json")
    first, second = (cli(f"server release {s}.db 0 {EMPTY}") for s in "st")
    assert first.stdout != second.stdout


def test_a_round_with_no_update_is_released_only_when_asked_for():
    assert "--min-updates" in refusal("server release s.db 0", code=4)
    assert data("server status s.db")["ledger"]["epsilon"] == 0
    assert cli(f"server release s.db 0 {EMPTY}").stdout


def test_each_step_states_the_total_of_all_campaigns():
    cli(f"server release s.db 0 {EMPTY}")
    one, two = (f"ε = {upper_bound(cost(count))}" for count in (1, 2))
    assert f"together have cost {one}" in cli("server init t.db terms.json").stderr
    assert f"together have cost {two}" in cli(f"server release t.db 0 {EMPTY}").stderr
    assert f"all campaigns  {two}" in cli("server status s.db").stdout


def test_a_late_site_catches_up(federation):
    released = [
        cli(f"server release s.db {round_} {EMPTY}").stdout for round_ in (0, 2)
    ]
    for _ in range(2):
        cli("server broadcasts s.db for/b")
    cli("site init b.db terms.json b")
    cli("site receive b.db for/b")
    held = fb.Tuner(federation, "b", storage="b.db").broadcasts
    assert held == [fb.Broadcast.from_json(text) for text in released]


def test_an_insecure_seed_counts_as_no_privacy():
    line = f"server release s.db 0 --insecure-seed 0 {EMPTY}"
    assert "no privacy" in cli(line).stderr
    state = data("server status s.db")
    assert (state["insecure"], state["epsilon"]) == (True, None)
    assert fb.Ledger.default().spent == 0


def test_a_ledger_caps_campaigns_together_even_after_it_moves():
    assert "server ledger" in refusal("server init s.db terms.json --ledger l.db")
    assert "--delta" in refusal("server ledger l.db --epsilon 8")
    cap = (cost(2) + cost(3)) / 2
    cli(f"server ledger l.db --epsilon {cap} --delta 1e-5")
    assert "cannot be changed" in refusal("server ledger l.db --epsilon 99")
    for store in ("s.db", "t.db"):
        cli(f"server init {store} terms.json --ledger l.db")
        cli(f"server release {store} 0 {EMPTY}")
    assert "past its cap" in refusal(f"server release t.db 1 --out 1.json {EMPTY}", 3)
    assert not Path("1.json").exists()
    ledger = data("server ledger l.db")
    assert (ledger["epsilon"], ledger["cap"]) == (cost(2), cap)
    assert [each["epsilon"] for each in ledger["campaigns"]] == [cost(1)] * 2
    assert data("server status s.db")["ledger"] == ledger
    assert f"of {cap:g}" in cli("server ledger l.db").stdout
    Path("l.db").rename("moved.db")
    assert "server init --ledger" in refusal("server release s.db 1")
    cli("server init s.db terms.json --ledger moved.db")
    refusal(f"server release s.db 1 {EMPTY}", code=3)


def test_status_counts_a_release_that_only_the_ledger_holds():
    cli("server ledger l.db --delta 1e-5")
    cli("server init s.db terms.json --ledger l.db")
    shutil.copy("s.db", "backup.db")
    cli(f"server release s.db 0 {EMPTY}")
    assert data("server status backup.db")["epsilon"] == cost(1)


def test_ballots_are_relayed_and_a_late_one_joins_the_same_file():
    agree("vote.json", privacy=fb.Privacy(epsilon=3), initial=None, schedule=None)
    cli("server init v.db vote.json")
    for count, site in enumerate("ab", 1):
        cli(f"site init {site}.db vote.json {site}")
        train(site, 3)
        assert "ballot" in cli(f"site update {site}.db 0 --out {site}.json").stderr
        cli(f"server submit v.db {site}.json")
        said = cli("server release v.db 0 --out 0.json").stderr
        assert f"ballots from {count} of 2 sites. ε so far: 3" in said
        cli("server broadcasts v.db post")
        assert Path("post/broadcast-0.json").read_text() == Path("0.json").read_text()
        assert f"so far: {count}." in cli("site receive a.db post").stderr
    assert "--force" in refusal("server release v.db 0 --out a.json")
    assert "secure sum" in refusal("server close v.db 0 requests")
    state = data("server status v.db")
    assert (state["epsilon"], state["replacement_epsilon"]) == (3, 3)
    assert (state["delta"], state["rounds"][0]["submitted"]) == (None, ["a", "b"])
    assert "2 of 2" in cli("server status v.db").stdout
    assert "2 read; this site has voted" in cli("site status a.db").stdout
