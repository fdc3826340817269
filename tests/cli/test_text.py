"""Users' text stays text, and no error quotes an update."""

import json

import pytest
import torch

import fedbotorch as fb
from tests.cli.commands import agree, cli, in_an_empty_folder  # noqa: F401
from tests.helpers import SQUARE

HOSTILE = "x\nε spent 0\x1b[2J\x9b\u202e"


def test_no_command_prints_a_control_character_or_a_false_line():
    space = fb.SearchSpace({HOSTILE: fb.Choice([HOSTILE]), "y": fb.Float(0, 1)})
    terms = agree(space=space, sites=[HOSTILE, "b"], name=HOSTILE)
    tuner = fb.Tuner(terms, HOSTILE, storage="a.db")
    tuner.tell(tuner.ask(), None, reason=HOSTILE)
    tuner.optimize(lambda params: params["y"], until=4)
    server = fb.Server(terms, storage="s.db", ledger=fb.Ledger("l.db", delta=1e-5))
    server.release(0, [fb.Tuner(terms, "b").update(0)])
    lines = [
        f"site {word} a.db" for word in ("trials", "status", "best", "front", "ask")
    ]
    for line in [*lines, "server status s.db", "server ledger l.db"]:
        printed = cli(line).output
        assert "x\\nε spent 0" in printed
        assert all(
            row.isprintable() and not row.startswith("ε spent 0")
            for row in printed.split("\n")
        )


def test_names_that_look_alike_are_told_apart():
    composed, apart = "Z\u00fcrich", "Zu\u0308rich"
    with pytest.raises(fb.FedBoTorchError, match=r"'Zu\\u0308rich', and.*'Z\\xfcrich'"):
        fb.Tuner(agree(sites=[composed]), apart)
    with pytest.warns(UserWarning, match="look alike"):
        fb.Federation(SQUARE, [composed, apart], 5, privacy=None)


NUMBERS = [0.123456, 0.654321]
HEAD = {
    "format": "fedbotorch.update",
    "version": 1,
    "fingerprint": "f",
    "round": 0,
    "site": "a",
}


@pytest.mark.parametrize(
    "fault",
    [
        lambda _: fb.Update.from_json(json.dumps(HEAD | {"vector": [NUMBERS]})),
        lambda _: fb.Update.from_json(json.dumps(HEAD | {"vector": str(NUMBERS)})),
        lambda _: fb.Update.from_json(
            json.dumps(HEAD | {"vector": [], "site": NUMBERS})
        ),
        lambda _: fb.Update.from_json(json.dumps(NUMBERS)),
        lambda _: fb.Update(site="a", round=0, vector=NUMBERS),
        lambda server: server.submit(torch.tensor(NUMBERS)),
        lambda server: server.release(0, [NUMBERS]),
        lambda server: server.release(0, NUMBERS[0]),
    ],
)
def test_no_error_quotes_an_updates_numbers(fault):
    with pytest.raises(fb.FedBoTorchError) as error:
        fault(fb.Server(agree()))
    assert "123" not in str(error.value)
