"""A holder never draws a round's noise twice, whatever befalls its store."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import fedbotorch as fb
from fedbotorch.secure import Holder, Key
from tests.cli.commands import cli, in_an_empty_folder, refusal  # noqa: F401
from tests.helpers import SAMPLES
from tests.secure.parties import KEYS, federation_of

TERMS = federation_of()


def bank(key=None, storage="h.db", terms=TERMS):
    return Holder(terms, "bank", key or KEYS["bank"], storage=storage)


def request(terms=TERMS, sites=()):
    round_ = terms.round(0).secure
    zeros = torch.zeros(round_.length, dtype=torch.float64)
    return round_.requests([round_.seal(s, KEYS[s], zeros) for s in sites])["bank"]


def needs_a_new_key():
    return pytest.raises(fb.FedBoTorchError, match="make a new key")


@pytest.fixture
def saved():
    (key := Key(KEYS["bank"]._secret)).save("bank.key")
    return key


@pytest.fixture
def move(monkeypatch, tmp_path_factory):
    """Go to another machine, whose data folder is empty."""
    return lambda: monkeypatch.setenv(
        "XDG_DATA_HOME", str(tmp_path_factory.mktemp("data"))
    )


LOSSES = {
    "deleted": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:5000]),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_key_whose_store_is_lost_gets_no_other(loss, saved):
    bank(saved).answer(request())
    LOSSES[loss](Path("h.db"))
    for again in (
        bank,
        lambda: bank(storage="2.db"),
        lambda: Holder.open(TERMS, "h.db"),
    ):
        with needs_a_new_key():
            again()
    Path("terms.json").write_text(TERMS.to_json())
    Path("request.json").write_text(request().to_json())
    for line in ("init h.db --key bank.key", "answer h.db terms.json request.json"):
        assert "make a new key" in refusal(f"holder {line}")
    assert not Path("2.db").exists()


def test_a_keys_file_remembers_on_another_machine(saved, move):
    loaded_before = Key.load("bank.key")
    cli("holder init h.db --key bank.key")
    move()
    shutil.copy("bank.key", "copy.key")
    saved.save("bank.key")
    saved.save("saved.key")
    for key in (loaded_before, Key.load("copy.key"), Key.load("saved.key")):
        with needs_a_new_key():
            bank(key, "new.db")


def test_a_key_that_is_saved_only_later_remembers_too(move):
    bank(key := Key(KEYS["bank"]._secret))
    key.save("late.key")
    move()
    with needs_a_new_key():
        bank(Key.load("late.key"), "new.db")


def test_a_store_and_its_key_may_move_and_serve_other_campaigns(saved, move):
    first = bank(saved).answer(request())
    move()
    Path("h.db").rename("moved.db")
    assert bank(Key.load("bank.key"), "moved.db").answer(request()) == first
    other = federation_of(name="another")
    assert Holder.open(other, "moved.db").answer(request(other)) != first


def test_an_older_copy_of_a_store_gives_the_same_answer_and_no_other():
    holder = bank()
    for copy in ("1.db", "2.db"):
        shutil.copy("h.db", copy)
    first = holder.answer(request())
    assert bank(storage="1.db").answer(request()) == first
    with pytest.raises(fb.errors.AnsweredError):
        bank(storage="2.db").answer(request(sites=["oslo"]))


def test_holders_that_start_at_once_share_one_store_and_one_answer():
    asked = request()
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda _: bank().answer(asked).to_json(), range(4))
    assert len(set(answers)) == 1


def test_a_failed_start_does_not_use_up_a_key():
    with pytest.raises(fb.FedBoTorchError, match="no folder"):
        bank(storage="nowhere/h.db")
    bank()


def test_a_released_key_and_store_work_and_are_then_remembered():
    for name in ("bank-key.json", "holder-bank.db"):
        Path(shutil.copy(SAMPLES / "secure-v1" / name, name)).chmod(0o600)
    cli(line := "holder init holder-bank.db --key bank-key.json")
    Path("holder-bank.db").unlink()
    assert "make a new key" in refusal(line)
