"""A server that relays ballots, in place of a board."""

import dataclasses
import math

import pytest

import fedbotorch as fb
from fedbotorch.secure import Key
from tests.helpers import SQUARE
from tests.parties import train

SITES = ["oslo", "lyon", "graz"]
KEYS = {name: Key.generate() for name in [*SITES, "bern"]}


def federation(sites=SITES, is_signed=False, **terms):
    keys = {site: KEYS[site].public for site in sites} if is_signed else None
    terms = {"privacy": fb.Privacy(epsilon=3), "keys": keys} | terms
    return fb.Federation(SQUARE, sites, 6, **terms)


def ballot_of(terms, site):
    tuner = fb.Tuner(terms, site, key=terms.keys and KEYS[site])
    tuner.optimize(train, until=3)
    return fb.Update.from_json(tuner.update(0).to_json())


def votes(broadcast):
    names = [voter.site for voter in broadcast.voters]
    return dict(zip(names, broadcast.vectors[0].tolist(), strict=True))


def other_than(ballot):
    return dataclasses.replace(ballot, choice=(ballot.choice + 1) % 3)


@pytest.mark.parametrize("is_signed", [False, True])
def test_a_late_ballot_joins_the_broadcast_after_a_restart_at_no_cost(
    is_signed, tmp_path
):
    terms, path = federation(is_signed=is_signed), tmp_path / "server.db"
    oslo, lyon = (ballot_of(terms, site) for site in SITES[:2])
    assert fb.Server(terms, storage=path).submit(oslo)
    assert fb.Server.open(path).broadcasts == []
    first = fb.Server.open(path).release(0)
    assert fb.Server.open(path).submit(lyon)
    second = (server := fb.Server.open(path)).release(0)
    assert votes(first) == {"oslo": oslo.choice}
    assert votes(second) == {"oslo": oslo.choice, "lyon": lyon.choice}
    assert (server.broadcasts, server.submitted(0)) == ([second], ["lyon", "oslo"])
    assert server.epsilon == server.replacement_epsilon == server.total_epsilon == 3

    tuner = fb.Tuner(terms, "graz", key=terms.keys and KEYS["graz"])
    for broadcast in (first, second, first):
        tuner.receive(fb.Broadcast.from_json(broadcast.to_json()))
    assert tuner.broadcasts == [second]
    # A broadcast closes no round, so this site can still vote.
    tuner.optimize(train, until=3)
    assert len(server.release(0, [tuner.update(0)]).voters) == 3


@pytest.mark.parametrize("is_signed", [False, True])
def test_a_name_that_is_added_to_the_roster_keeps_the_ballots(is_signed, tmp_path):
    few, path = federation(is_signed=is_signed), tmp_path / "server.db"
    more = federation(["bern", *SITES], is_signed)
    oslo, bern = ballot_of(few, "oslo"), ballot_of(more, "bern")
    fb.Server(few, storage=path).release(0, [oslo])
    assert not fb.Server.open(path).submit(bern)
    fb.Server(more, storage=path)
    broadcast = fb.Server.open(path).release(0, [bern])
    assert votes(broadcast) == {"bern": bern.choice, "oslo": oslo.choice}
    # A site that has not heard of the new name keeps the other votes.
    assert votes(few.checked(broadcast)) == {"oslo": oslo.choice}
    assert more.checked(broadcast) == broadcast


@pytest.mark.parametrize(
    ("is_signed", "changes", "reason"),
    [
        (False, {"site": "bern"}, "roster"),
        (False, {"site": "graz"}, "not those that its site was due"),
        (False, {"epsilon": math.inf}, "epsilon is not the federation's"),
        (False, {"signature": b"x"}, "lists no keys"),
        (True, {"signature": b""}, "has not signed it"),
        (False, None, "already sent another"),
        (True, None, "has not signed it"),
    ],
)
def test_a_bad_ballot_is_left_out_and_logged(is_signed, changes, reason, caplog):
    server = fb.Server(terms := federation(is_signed=is_signed))
    good = ballot_of(terms, "oslo")
    bad = dataclasses.replace(good, **changes) if changes else other_than(good)
    assert votes(server.release(0, [good, bad, good])) == {"oslo": good.choice}
    (left_out,) = server.left_out()
    assert reason in left_out.reason
    assert reason in caplog.text


def test_a_server_cannot_change_a_signed_vote(caplog):
    terms = federation(is_signed=True)
    lyon, oslo = ballot_of(terms, "lyon"), ballot_of(terms, "oslo")
    broadcast = fb.Server(terms).release(0, [oslo, lyon])
    vectors = broadcast.vectors.new_tensor([[other_than(lyon).choice, oslo.choice]])
    tuner = fb.Tuner(terms, "graz", key=KEYS["graz"])
    tuner.receive(dataclasses.replace(broadcast, vectors=vectors))
    assert list(map(votes, tuner.broadcasts)) == [{"oslo": oslo.choice}]
    assert "'lyon' is left out" in caplog.text


def test_what_is_not_one_of_its_ballots_is_refused_before_anything_is_spent():
    server = fb.Server(terms := federation())
    ballot = ballot_of(terms, "oslo")
    for wrong, message in [
        (ballot_of(federation(name="other"), "oslo"), "another federation"),
        (fb.Update(site="oslo", round=0, vector=ballot.vector), "must be a Ballot"),
    ]:
        with pytest.raises(fb.FedBoTorchError, match=message):
            server.release(0, [wrong])
    with pytest.raises(fb.FedBoTorchError, match="1 of the 2 updates"):
        server.release(0, [ballot], min_updates=2)
    assert (server.epsilon, server.broadcasts) == (0, [])


def test_the_epsilons_of_campaigns_add_up_to_the_ledgers_cap(tmp_path):
    ledger = fb.Ledger(tmp_path / "ledger.db", epsilon=7, delta=1e-5)
    servers = [fb.Server(federation(name=name), ledger=ledger) for name in "abc"]
    for server in servers[:2]:
        server.release(0, min_updates=0)
    assert ledger.spent == pytest.approx(6, abs=1e-3)
    with pytest.raises(fb.BudgetError, match="past its cap"):
        servers[2].release(0, min_updates=0)
