"""A damaged store gives the same contents, or an error that names its file."""

import os
import random
import shutil
import signal
import sqlite3
import threading
import time
from contextlib import closing

import pytest

import fedbotorch as fb
from fedbotorch.formats import checksums
from fedbotorch.formats.store import Store, kind_of
from tests import parties
from tests.cli.commands import cli, in_an_empty_folder  # noqa: F401
from tests.formats.test_migrations import LAYOUTS, STORES, opened
from tests.helpers import SAMPLES

ONE_OF_EACH = [
    "steps-tuner-v2.db",
    "sites-v1/server.db",
    "sites-v1/ledger.db",
    "agent-fed-ucb-v1.db",
    "secure-v1/holder-bank.db",
]


def contents(path, layout):
    with Store(path, layout).opening() as db:
        return list(db.iterdump())


def current(name, folder):
    path = shutil.copy(SAMPLES / name, folder / "store.db")
    opened(path, layout := LAYOUTS[kind_of(path)])
    return path, layout


@pytest.mark.parametrize("name", ONE_OF_EACH)
@pytest.mark.slow
def test_a_thousand_cuts_and_flips(name, tmp_path):
    path, layout = current(name, tmp_path)
    sound, expected, chance = (
        path.read_bytes(),
        contents(path, layout),
        random.Random(0),
    )
    # Most of a small store is empty space, where a flip shows nothing.
    used = [place for place, byte in enumerate(sound) if byte or place < 120]
    errors = []
    for case in range(1000):
        content = bytearray(sound)
        if case % 5 == 0:
            del content[-chance.choice([1, 2, chance.randrange(1, len(sound))]) :]
        else:
            place = (
                chance.choice(used) if case % 5 > 1 else chance.randrange(len(sound))
            )
            content[place] ^= 1 << chance.randrange(8)
        path.write_bytes(content)
        try:
            assert contents(path, layout) == expected
        except fb.FedBoTorchError as error:
            errors.append(str(error))
    assert len(errors) > 500
    assert all("store.db" in error for error in errors)


def test_a_changed_cap_is_found_by_a_ledger_that_is_open_too(tmp_path):
    ledger = fb.Ledger(path := tmp_path / "l.db", epsilon=5, delta=1e-5)
    time.sleep(0.02)  # A file's times move in ticks.
    path.write_bytes(path.read_bytes().replace(b"epsilon5.0", b"epsilon7.0"))
    for read in (lambda: ledger.spent, lambda: fb.Ledger(path)):
        with pytest.raises(fb.FedBoTorchError, match=r"l\.db is damaged"):
            read()


def test_a_released_store_that_is_cut_or_garbled_is_refused(tmp_path):
    sound = (SAMPLES / "sites-v1" / "ledger.db").read_bytes()
    for content in (sound[:-1], sound.replace(b"delta1e-05", b"delta1e/05")):
        (tmp_path / "l.db").write_bytes(content)
        with pytest.raises(fb.FedBoTorchError, match=r"l\.db"):
            fb.Ledger(tmp_path / "l.db")


def test_the_running_checksum_follows_every_kind_of_write(tmp_path):
    tuners, server = parties.stored_parties(parties.federation(), tmp_path)
    tuners[0].enqueue({"x": 1.0})
    tuners[0].add({"x": 0.0, "y": 0.0}, -0.0)
    parties.campaign(tuners, server, lambda site, params: round(params["x"]) * 1e300)
    for path in tmp_path.glob("*.db"):
        with closing(sqlite3.connect(path)) as db:
            assert checksums.holds(db)


@pytest.mark.parametrize(
    "name", [n for n in STORES if "agent" not in n and "holder" not in n]
)
def test_a_read_only_store_gives_its_report_and_takes_no_write(
    name, tmp_path, monkeypatch
):
    folder = shutil.copytree((SAMPLES / name).parent, tmp_path / "stores")
    path = folder / os.path.basename(name)
    before = {each: each.read_bytes() for each in folder.glob("*.db")}
    # Modes do not bind root, who may be running the tests.
    access = os.access
    monkeypatch.setattr(
        os,
        "access",
        lambda p, mode: access(p, mode) and not (mode & os.W_OK and "stores" in str(p)),
    )
    cli(f"report {path}")
    if kind_of(path) == "tuner store":
        tuner = fb.Tuner.open(path)
        with pytest.raises(fb.FedBoTorchError, match="read-only"):
            tuner.enqueue(tuner.trials[0].params)
    assert before == {each: each.read_bytes() for each in before}


@pytest.mark.parametrize("lock", ["IMMEDIATE", "EXCLUSIVE"])
def test_ctrl_c_ends_the_wait_for_a_lock(tmp_path, lock):
    # A shell starts its background jobs with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    path, _ = current("steps-tuner-v2.db", tmp_path)
    with closing(sqlite3.connect(path, isolation_level=None)) as holder:
        holder.execute(f"BEGIN {lock}")
        threading.Timer(0.4, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            fb.Tuner.open(path)
