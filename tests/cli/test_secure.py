import hashlib
import json
from pathlib import Path

import pytest

import fedbotorch as fb
from tests.cli.commands import cli, data, in_an_empty_folder, refusal  # noqa: F401
from tests.report.test_report import Report


@pytest.fixture
def agreed():
    for name in ("a", "b", "bank"):
        cli(f"keys {name}.key")
    cli("init --sites a,b --holders b,bank --secure . --trials 5")
    return fb.Federation.load("federation.toml")


def test_a_round_through_files(agreed):
    cli("server init server.db federation.toml")
    cli("server ledger own.db --epsilon 6 --delta 1e-5")
    assert "needs its secret key" in refusal("site init a.db federation.toml a")
    assert "wrong key" in refusal("site init a.db federation.toml a --key b.key")
    for site, more in (("a", "--ledger own.db"), ("b", "")):
        line = f"site init {site}.db federation.toml {site} --key {site}.key {more}"
        assert agreed.fingerprint in cli(line).stderr
        fb.Tuner.open(f"{site}.db").optimize(lambda params: params["lr"], until=3)
        assert "sealed" in cli(f"site update {site}.db 0 --out {site}.json").stderr
    assert "has cost nothing" in refusal("server close server.db 0 requests", 4)
    cli("server submit server.db a.json b.json")
    cli("server close server.db 0 requests")
    assert "awaits answers" in cli("server status server.db").stdout
    assert "awaits the holders" in Report("server.db").text
    Path("answers").mkdir()
    for name in ("b", "bank"):
        assert f"'{name}'" in refusal("server release server.db 0 --answers answers")
        request = f"requests/request-0-{name}.json"
        line = f"holder answer {name}-holder.db federation.toml {request}"
        assert "holder init" in refusal(line)
        cli(f"holder init {name}-holder.db --key {name}.key")
        cli(f"{line} --out answers/{name}.json")
        assert cli(line).stdout == Path(f"answers/{name}.json").read_text()
    cli("server release server.db 0 --answers answers --out 0.json")
    assert "no more answers" in cli("server close server.db 0 requests").stderr
    assert cli("server release server.db 0").stdout == Path("0.json").read_text()
    cli("site receive a.db 0.json")
    assert data("site status a.db")["rounds"][0] | {"after_trials": 0} == {
        "round": 0,
        "after_trials": 0,
        "update": "made",
        "received": True,
    }
    assert (
        data("server ledger own.db")["epsilon"]
        == data("server status server.db")["epsilon"]
        > 0
    )
    page = Report("a.db")
    assert hashlib.sha256(Path("a.json").read_bytes()).hexdigest() in page.text
    assert '"vector"' not in page.text
    Path("a.key").unlink()
    assert (
        json.loads(cli("site update a.db 0").stdout)["format"] == "fedbotorch.envelope"
    )
    assert "there is no key at" in refusal("site update a.db 1 --early")


def test_keys_are_kept_and_a_folder_of_them_is_a_roster(agreed):
    assert (
        cli("keys a.key").stdout
        == Path("a.pub").read_text()
        == agreed.secure.sites["a"] + "\n"
    )
    assert "name the secret key" in refusal("keys a.pub")
    assert "it is the public one" in refusal("holder init h.db --key a.pub")
    assert "has no c.pub" in refusal(
        "init new.toml --sites a,c --secure . --holders a,b"
    )
    assert "needs --holders" in refusal("init new.toml --secure .")
    said = cli("init new.toml --secure . --holders bank,b").stderr
    assert "at most 1 of these holders colludes against a site: b (a site)," in said
    secure = fb.Federation.load("new.toml").secure
    assert [*secure.sites, *secure.holders] == ["a", "b", "bank", "b", "bank"]


def test_an_outbox_of_an_earlier_init_is_left_out(agreed):
    tuner = fb.Tuner(agreed, "a", key=fb.secure.Key.load("a.key"))
    Path("a.json").write_text(tuner.update(0, early=True).to_json())
    cli("init --sites a,b --holders b,bank --secure . --trials 5 --force")
    cli("server init server.db federation.toml")
    assert "another federation" in cli("server submit server.db a.json", 4).stdout


def test_a_site_is_left_out_of_one_round_only(agreed):
    cli("server init server.db federation.toml")
    for site in "ab":
        tuner = fb.Tuner(agreed, site, key=fb.secure.Key.load(f"{site}.key"))
        for round_ in (0, 1):
            text = tuner.update(round_, early=True).to_json()
            Path(f"{site}-{round_}.json").write_text(text)
    cli("server submit server.db .")
    cli("server close server.db 0 requests --without a")
    cli("server close server.db 1 requests")
    rounds = data("server status server.db")["rounds"]
    assert [each["submitted"] for each in rounds[:2]] == [["b"], ["a", "b"]]


def test_the_planner_and_the_rehearsal_count_the_holders_noise(agreed):
    flags = ("--method shared-gp", "--secure")
    trusted, five = (data(f"budget --sites 12 {flag}") for flag in flags)
    assert five["relative_noise"] == pytest.approx(
        trusted["relative_noise"] * 1.25**0.5
    )
    assert five["noise_multiplier"] == trusted["noise_multiplier"]
    assert data("budget federation.toml --sites 12")["noise_factor"] == 2**0.5
    cli("init plain.toml --sites 6 --trials 5")
    gains = [data(f"rehearse plain.toml --seeds 2 {flag}") for flag in flags]
    assert gains[0] != gains[1]
