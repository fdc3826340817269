"""Users' text stays text, and no error quotes an update."""

import json
from pathlib import Path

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
    server.release(0, [fb.Tuner(terms, "b").update(0, early=True)])
    lines = [
        f"site {word} a.db" for word in ("trials", "status", "best", "front", "ask")
    ]
    for line in [*lines, "server status s.db", "server ledger l.db"]:
        printed = cli(line).output
        assert "x\\nε spent 0" in printed
        assert is_clean(printed)


def is_clean(text):
    return all(
        row.isprintable() and not row.startswith("ε spent 0")
        for row in text.split("\n")
    )


def test_a_metrics_name_stays_on_its_line_in_errors_notes_and_exports():
    space = fb.SearchSpace({HOSTILE + "p": fb.Choice([HOSTILE, "b"])})
    terms = agree(space=space, privacy=None, limits={HOSTILE: (None, 0)})
    scores = {"value": 1.0, HOSTILE: 2.0}
    tuner = fb.Tuner(terms, "a", storage="a.db")
    tuner.tell(tuner.ask(), scores)
    texts = [cli("site best a.db", 4).output, tuner.status()["why_no_best"]]
    texts += [cli(f"site {word} a.db").output for word in ("status", "trials")]
    Path("bad.csv").write_text(f'value,"{HOSTILE}p","{HOSTILE}"\n1,b,high')
    with pytest.raises(fb.FedBoTorchError) as error:
        tuner.add_csv("bad.csv")
    result = fb.simulate(terms, lambda site, params: scores)
    result.to_csv("out.csv")
    header, rows = Path("out.csv").read_text("utf-8").split("\n", 1)
    for text in (*texts, str(error.value), header):
        assert "x\\nε spent 0" in text
        assert is_clean(text)
    assert "\x1b" not in rows
    Path("out.csv").write_text(f"{header}\n{rows[: rows.index('b,0,')]}", "utf-8")
    read = fb.Tuner(terms, "a").add_csv("out.csv")
    assert {(*t.params.values(), t.metrics[HOSTILE]) for t in read} == {
        (HOSTILE, 2.0),
        ("b", 2.0),
    }


def test_a_report_holds_no_control_character():
    space = fb.SearchSpace({HOSTILE: fb.Choice([HOSTILE, "b"])})
    terms = agree(space=space, sites=[HOSTILE], name=HOSTILE, notes={"purpose": "\x1b"})
    tuner = fb.Tuner(terms, HOSTILE, storage="a.db")
    fb.Server(terms, storage="s.db").release(0, [tuner.update(0, early=True)])
    for source in ("terms.json", "a.db", "s.db", fb.Ledger.default().path):
        cli(f"report {source} --force")
        assert "x\\nε spent 0\\x1b" in (page := Path("report.html").read_text("utf-8"))
        assert is_clean(page)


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
