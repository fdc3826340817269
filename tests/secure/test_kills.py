"""All parties in a process that dies at random changes to their stores."""

import os
import random
import signal
from collections import defaultdict

import pytest
import torch

import fedbotorch as fb
from tests.formats.later_release import die_before_statement
from tests.secure.parties import SITES, Parties
from tests.tuner.test_kills import note, notes, start  # noqa: F401

pytestmark = [
    pytest.mark.processes,
    pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL"),
]


def ledgers(folder):
    return {
        s: {"ledger": fb.Ledger(folder / f"ledger-{s}.db", delta=1e-5)} for s in SITES
    }


def campaign(folder, statements):
    def log(message):
        sender = getattr(message, "site", getattr(message, "holder", "server"))
        note(
            folder / "log",
            [f"{type(message).__name__} {sender} {message.round}", message.to_json()],
        )

    torch.set_num_threads(1)
    parties, options = Parties(folder, trials=2, schedule=(1, 2)), ledgers(folder)
    die_before_statement(statements)
    parties.campaign(log, **options)


def test_nothing_is_sealed_paid_or_answered_twice(start, tmp_path):  # noqa: F811
    chance, statements, kills = random.Random(0), 0, 0
    while True:
        (process := start(campaign, tmp_path, statements)).join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        statements, kills = statements + chance.randint(1, 2), kills + 1
    assert kills > 10
    sent = defaultdict(set)
    for place, text in notes(tmp_path / "log"):
        sent[place].add(text)
    # In each round: 3 envelopes, 3 requests, 3 answers and a broadcast.
    assert [len(texts) for texts in sent.values()] == [1] * 20
    assert [len(each["ledger"].entries()) for each in ledgers(tmp_path).values()] == [
        2
    ] * 3
