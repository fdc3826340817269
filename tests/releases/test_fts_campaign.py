"""What each release wrote must open in every later one, so these samples never change.

A new format version gets a new folder beside `sites-v1`: copy the two typed files into
it and call `write_samples` on it. This campaign's method is FTS-DE.
"""

import json
import shutil

import pytest

import fedbotorch as fb
from tests.helpers import SAMPLES

FOLDER = SAMPLES / "sites-v1"
FINGERPRINT = "41f6f89fd0aefb0cead51c8e39d3b56128e054d78202f13a4d29ab2ce26c67de"


def write_samples(folder):
    """A campaign stopped in its second round, with something in every table."""
    federation = fb.Federation.load(folder / "federation.toml")
    tuner = fb.Tuner(federation, "oslo", storage=folder / "tuner.db")
    server = fb.Server(federation, storage=folder / "server.db")
    tuner.add_csv(folder / "trials.csv")
    tuner.optimize(lambda params: params["width"] / 2048, until=3)
    stranger = fb.Update(site="graz", round=0, vector=tuner.update(0).vector)
    tuner.receive(broadcast := server.release(0, [tuner.update(0), stranger]))
    tuner.abandon(tuner.ask())
    tuner.tell(tuner.ask(), None, reason="out of memory", metadata={"gpu": 1})
    tuner.ask()
    server.submit(tuner.update(1, early=True))
    (folder / "federation.json").write_text(federation.to_json())
    (folder / "update.json").write_text(tuner.update(0).to_json())
    (folder / "broadcast.json").write_text(broadcast.to_json())
    # A store would remember the ledger's path, so a server in memory fills it.
    ledger = fb.Ledger(folder / "ledger.db", epsilon=4.0, delta=1e-5)
    fb.Server(federation, ledger=ledger).release(0, min_updates=0)


@pytest.fixture
def samples(tmp_path):
    return shutil.copytree(FOLDER, tmp_path / "samples")


@pytest.fixture(scope="module")
def federation():
    return fb.Federation.load(FOLDER / "federation.toml")


def message(kind):
    return kind.from_json((FOLDER / f"{kind.__name__.lower()}.json").read_bytes())


@pytest.mark.parametrize("name", ["federation.toml", "federation.json"])
def test_a_federation_file_keeps_its_meaning_and_its_fingerprint(name):
    loaded = fb.Federation.load(FOLDER / name)
    assert loaded.fingerprint == FINGERPRINT
    assert (loaded.sites, loaded.schedule) == (("oslo", "zürich"), (3, 4))
    assert loaded.method == fb.FederatedTS(regions=2, features=6)
    assert loaded.privacy == fb.Privacy(
        epsilon=3, delta=1e-5, accountant="rdp", neighbours="zero"
    )
    assert dict(loaded.space.parameters) == {
        "lr": fb.Float(1e-4, 1, log=True),
        "width": fb.Int(8, 2048, step=8),
        "activation": fb.Choice(["relu", "gelu", None]),
    }


@pytest.mark.parametrize("kind", [fb.Update, fb.Broadcast])
def test_a_message_is_read_and_written_as_it_was(kind):
    stored = json.loads((FOLDER / f"{kind.__name__.lower()}.json").read_bytes())
    assert json.loads(message(kind).to_json()) == stored
    assert (message(kind).round, message(kind).fingerprint) == (0, FINGERPRINT)


def test_a_tuner_resumes(samples, federation):
    tuner = fb.Tuner.open(samples / "tuner.db")
    assert (tuner.federation, tuner.site, tuner.remaining) == (federation, "oslo", 1)
    assert [trial.id for trial in tuner.trials] == [0, 1, 2, 3, 4, 5, 7]
    assert [trial.value for trial in tuner.trials[:3]] == [0.8125, 0.75, None]
    failed = tuner.trials[-1]
    assert (failed.reason, failed.metadata["gpu"]) == ("out of memory", 1)
    assert tuner.update(0) == message(fb.Update)
    assert tuner.broadcasts == [message(fb.Broadcast)]
    assert [trial.id for trial in tuner.pending] == [8]
    tuner.optimize(lambda params: 0.5)
    assert [trial.id for trial in tuner.trials[-2:]] == [8, 9]


def test_a_server_resumes(samples, federation):
    server = fb.Server(federation, storage=samples / "server.db")
    assert server.release(0) == message(fb.Broadcast)
    assert [each.site for each in server.left_out()] == ["graz"]
    assert (server.submitted(1), server.insecure) == (["oslo"], False)
    server.release(1)
    assert server.epsilon == pytest.approx(3, abs=0.01)


def test_a_ledger_goes_on_counting(samples, federation):
    ledger = fb.Ledger(samples / "ledger.db")
    assert (ledger.epsilon, ledger.delta) == (4, 1e-5)
    fb.Server(federation, ledger=ledger).release(0, min_updates=0)
    assert [entry.name for entry in ledger.entries()] == ["october"] * 2
    assert ledger.spent == pytest.approx(3, abs=0.01)


def test_the_helper_still_writes_every_sample(tmp_path):
    for name in ("federation.toml", "trials.csv"):
        shutil.copy(FOLDER / name, tmp_path)
    write_samples(tmp_path)
    assert {p.name for p in tmp_path.iterdir()} == {p.name for p in FOLDER.iterdir()}
