"""The ledger never undercounts, whatever is restored, copied or moved."""

import shutil
from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure

import fedbotorch as fb
from tests.cli.commands import agree, cli, data, in_an_empty_folder, refusal  # noqa: F401
from tests.helpers import bowl

PRIVACY = fb.Privacy(epsilon=3.0, delta=1e-5)
# The ε of one and of two of its three rounds.
ONE, TWO = (pytest.approx(epsilon, abs=0.01) for epsilon in (1.62, 2.39))


@pytest.fixture
def terms():
    return agree(privacy=PRIVACY)


@pytest.fixture
def server(terms):
    return fb.Server(terms, storage="s.db", ledger=fb.Ledger("l.db", delta=1e-5))


def update(terms):
    return terms.round(0).update("a", torch.ones(terms.round(0).shape[1]))


def test_a_round_that_was_released_twice_is_charged_twice(terms, server):
    saved = {name: Path(name).read_bytes() for name in ("s.db", "l.db")}
    first = server.release(0, min_updates=0)
    shutil.copy("s.db", "s1.db")
    for name, content in saved.items():
        Path(name).write_bytes(content)
    assert server.release(0, min_updates=0) != first
    for _ in range(2):
        assert fb.Server(terms, storage="s1.db").broadcasts == [first]
        assert server.ledger.spent == TWO


@pytest.mark.parametrize("is_reopened", [False, True])
def test_a_restored_store_catches_up_before_it_does_anything(
    terms, server, is_reopened
):
    shutil.copy("s.db", "backup.db")
    broadcast = server.release(0, min_updates=0)
    for check in (
        lambda each: each.broadcasts == [broadcast],
        lambda each: each.epsilon == ONE,
        lambda each: not each.submit(update(terms)),
    ):
        shutil.copy("backup.db", "s.db")
        assert check(fb.Server.open("s.db") if is_reopened else server)


def test_leaving_out_a_ledger_in_memory_does_not_lift_its_cap(terms):
    def capped():
        return fb.Ledger(None, epsilon=2, delta=1e-5)

    fb.Server(terms, storage="s.db", ledger=capped()).release(0, min_updates=0)
    with pytest.raises(fb.FedBoTorchError, match="a ledger that was in memory"):
        fb.Server(terms, storage="s.db").release(1, min_updates=0)
    with pytest.raises(fb.BudgetError):
        fb.Server(terms, storage="s.db", ledger=capped()).release(1, min_updates=0)


@pytest.mark.parametrize("ledger", ["a/l.db", "a/books/l.db"])
def test_a_moved_folder_keeps_its_ledger_and_a_copied_one_charges_the_first(
    terms, ledger
):
    Path(ledger).parent.mkdir(parents=True)
    fb.Server(terms, storage="a/s.db", ledger=fb.Ledger(ledger, delta=1e-5))
    Path("a").rename("b")
    moved = Path("b" + ledger[1:]).resolve()
    assert data("server status b/s.db")["ledger"]["file"] == str(moved)
    shutil.copytree("b", "c")
    cli("server release c/s.db 0 --min-updates 0")
    assert fb.Ledger(moved).spent == ONE


def test_a_copy_of_a_ledger_takes_in_what_the_first_has_recorded_since(terms, server):
    shutil.copy("l.db", "copy.db")
    fb.Server(terms, ledger=fb.Ledger("l.db")).release(0, min_updates=0)
    fb.Server(terms, storage="s.db", ledger=fb.Ledger("copy.db")).release(
        0, min_updates=0
    )
    assert fb.Ledger("copy.db").spent == TWO


def test_a_passed_cap_is_an_alarm_everywhere(terms):
    for round_ in range(3):
        fb.Server(terms, storage="s.db").release(round_, min_updates=0)
    cli("server ledger l.db --epsilon 1 --delta 1e-5")
    for line in (
        "server init s.db terms.json --ledger l.db",
        "server status s.db",
        "server ledger l.db",
        "report s.db --force",
        "report l.db --force",
    ):
        assert "cap of ε = 1 has been passed: ε = 3" in cli(line).stderr
    assert "that would pass the cap" not in Path("report.html").read_text("utf-8")


def test_a_cap_that_is_too_small_is_named_at_the_start(terms):
    cli("server ledger l.db --epsilon 2 --delta 1e-5")
    warning = cli("server init s.db terms.json --ledger l.db").stderr
    assert "can pay for 1 of the 3 rounds" in warning


def test_too_few_updates_cost_nothing(terms, server):
    server.submit(update(terms))
    assert "1 of the 2 updates" in refusal("server release s.db 0 --min-updates 2", 4)
    assert server.ledger.spent == 0
    assert server.release(0, min_updates=1) == server.release(0, min_updates=2)


def test_a_printed_epsilon_is_rounded_up():
    terms = agree(privacy=fb.Privacy(epsilon=1.004, delta=1e-5))
    result = fb.simulate(terms, bowl)
    assert "epsilon = 1.01," in repr(result)
    assert (
        "ε = 1.01"
        in fb.plots.convergence(
            result, ax=Figure().subplots()
        ).get_legend_handles_labels()[1][0]
    )
    assert " 1.01 " in cli("demo --sites 2 --trials 2 --seeds 1 --epsilon 1.004").stdout
