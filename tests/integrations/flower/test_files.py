"""The app, the configs and the keys, as users write and keep them."""

import importlib.util
import io
import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from flwr.app import ConfigRecord, RecordDict
from flwr.cli.build import build_fab_from_disk
from flwr.cli.config_utils import load_and_validate
from flwr.cli.supernode.register import try_load_public_key
from flwr.common.config import parse_config_args
from typer.testing import CliRunner

import fedbotorch as fb
from fedbotorch import cli
from fedbotorch.integrations import flower
from fedbotorch.integrations.flower import records
from fedbotorch.integrations.flower.config import (
    RunConfig,
    SiteConfig,
    node_path,
    write_app,
)
from fedbotorch.integrations.flower.demo import Demo
from fedbotorch.integrations.flower.keys import sites_by_key, write_node_key
from tests.helpers import SAMPLES
from tests.integrations.flower.helpers import SITES, federation_of

FOLDER = SAMPLES / "flower-v1"


def run_config(folder, name="pyproject.toml"):
    text = (folder / name).read_text(encoding="utf-8")
    return tomllib.loads(text)["tool"]["flwr"]["app"]["config"]


def test_init_writes_an_app_that_flower_accepts(tmp_path, monkeypatch):
    folder = tmp_path / 'Zürich "a" \\ 🙂'
    folder.mkdir()
    monkeypatch.chdir(folder)
    assert CliRunner().invoke(cli.app, ["init", "--flower"]).exit_code == 0
    _, warnings = load_and_validate(folder / "pyproject.toml")
    assert not warnings
    config = RunConfig(run_config(folder))
    assert fb.Federation.load(config.federation).privacy is not None
    assert (config.storage, config.keys) == (folder / "server.db", folder / "keys")
    assert (config.ledger, config.seed) == (None, None)
    assert (config.trial_hours, config.min_updates) == (6, 1)
    node = parse_config_args(["node.toml"]) | {"site": 0}
    assert SiteConfig(node).site == "0"
    assert node_path(node, "federation") == Path("federation.toml")


@pytest.mark.processes
def test_writing_an_app_does_not_import_flower(tmp_path):
    program = (
        "import sys; sys.modules['flwr'] = None; import fedbotorch.cli as c; c.main()"
    )
    command = [sys.executable, "-c", program, "init", "--flower", tmp_path / "f.toml"]
    subprocess.run(command, check=True)
    assert (tmp_path / "pyproject.toml").exists()


@pytest.mark.filterwarnings("ignore:GitWildMatchPattern")
def test_the_app_carries_none_of_the_operators_other_files(tmp_path):
    written = write_app(tmp_path, tmp_path / "federation.toml")
    assert written == [tmp_path / "pyproject.toml", tmp_path / "node.toml"]
    assert write_app(tmp_path, tmp_path / "federation.toml") == written
    for name in ("update-oslo.json", "train.py", "notes.md"):
        (tmp_path / name).write_text("{}")
    with zipfile.ZipFile(io.BytesIO(build_fab_from_disk(tmp_path))) as bundle:
        assert set(bundle.namelist()) == {"pyproject.toml", ".info/CONTENT"}


@pytest.mark.parametrize("name", ["pyproject.toml", "node.toml"])
def test_no_file_is_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(fb.FedBoTorchError, match=f"{name} exists"):
        write_app(tmp_path, tmp_path / "federation.toml")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {name: "mine"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"storage": "server.db"}, "storage must be an absolute path"),
        ({"storage": ""}, "storage must be a file's path"),
        ({"keys": ""}, "keys must be a file's path"),
        ({"keys": None}, "keys is missing"),
        ({"hours-per-trial": 0}, "hours-per-trial must be above 0"),
        ({"insecure-seed": False}, "insecure-seed must be an integer"),
        ({"leger": "/ledger.db"}, "did you mean 'ledger'"),
    ],
)
def test_a_wrong_run_config_is_refused(change, cause):
    config = run_config(FOLDER, "app.toml") | change
    with pytest.raises(fb.FedBoTorchError, match=f"the run config: .*{cause}"):
        RunConfig({k: v for k, v in config.items() if v is not None})


def test_a_key_from_ssh_keygen_is_read_as_flower_reads_it(tmp_path):
    text = (FOLDER / "oslo.pub").read_text()
    (tmp_path / "oslo.pub").write_bytes(f"\ufeff{text.strip()}\r\n\r\n".encode())
    expected = {try_load_public_key(FOLDER / "oslo.pub"): "oslo"}
    assert sites_by_key(tmp_path, SITES) == expected


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "holds no keys"),
        ({"olso": "key.pub"}, "did you mean 'oslo'"),
        ({"oslo": "key.pub", "lyon": "key.pub"}, "same key as lyon.pub"),
        ({"oslo": "key"}, "not a public key"),
    ],
)
def test_a_wrong_folder_of_keys_is_refused(tmp_path, files, cause):
    write_node_key(tmp_path / "key")
    (keys := tmp_path / "keys").mkdir()
    for site, source in files.items():
        shutil.copy(tmp_path / source, keys / f"{site}.pub")
    with pytest.raises(fb.FedBoTorchError, match=cause):
        sites_by_key(keys, SITES)


def content(name, **changes):
    records = json.loads((FOLDER / name).read_text())
    return RecordDict({k: ConfigRecord(v | changes) for k, v in records.items()})


def test_version_1_still_opens():
    request = records.Request.unpack(content("request.json"))
    assert (request.round, request.site) == (1, "oslo")
    assert fb.Broadcast.from_json(*request.broadcasts).vectors.tolist() == [[0.5, -2]]
    update = records.unpack_message(content("reply.json"), "update", fb.Update)
    assert update.vector.tolist() == [0.25, 0]
    assert RunConfig(run_config(FOLDER, "app.toml")).keys == Path("/srv/keys")
    node = parse_config_args([str(FOLDER / "node.toml")])
    assert node_path(node, "federation") == Path("federation.toml")
    site = SiteConfig(node)
    assert (site.site, site.train) == ("oslo", "train:train")
    assert site.storage == Path("site.db")


def test_the_messages_of_a_secure_sum_still_open():
    def sample(name):
        return content(f"../flower-secure-v1/{name}.json")

    shares = fb.secure.Request.from_json(
        records.Request.unpack(sample("request")).shares
    )
    answer = records.unpack_message(sample("answer"), "answer", fb.secure.Answer)
    envelope = records.unpack_message(sample("envelope"), "update", fb.secure.Envelope)
    assert (shares.holder, answer.holder, answer.round) == ("bank", "bank", 1)
    assert envelope.shares[0] in [share.sealed for share in shares.shares]
    assert records.unpack_text(sample("unopened"), "unopened") == "graz"
    assert "only once" in records.unpack_text(sample("spent"), "spent")


def test_a_request_of_a_later_version_is_refused():
    with pytest.raises(fb.FedBoTorchError, match="upgrade fedbotorch"):
        records.Request.unpack(content("request.json", version=2))


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(fb.FedBoTorchError, match=r"pip install .*\[flower\]"):
        _ = flower.server_app
    result = CliRunner().invoke(cli.app, ["flower", "demo"])
    assert "[flower]" in result.output


@pytest.mark.parametrize("first", ["flwr", "fedbotorch.integrations.flower"])
@pytest.mark.processes
def test_loading_an_app_turns_flowers_telemetry_off(first):
    program = (
        f"import {first}; from fedbotorch.integrations.flower import client_app; "
        "from flwr.supercore import telemetry; print(telemetry.FLWR_TELEMETRY_ENABLED)"
    )
    bare = {k: v for k, v in os.environ.items() if not k.startswith("FLWR_")}
    assert subprocess.check_output([sys.executable, "-c", program], env=bare) == b"0\n"


@pytest.mark.skipif(os.name != "posix", reason="needs exec")
@pytest.mark.parametrize("name", ["superlink", "supernode", "flwr"])
def test_flowers_programs_start_with_telemetry_off(name, monkeypatch):
    started = []
    monkeypatch.setattr(os, "environ", {"PATH": ""})
    monkeypatch.setattr(os, "execvp", lambda _, line: started.append(line))
    arguments = ["run", "--host", "127.0.0.1", "-x", "a b"]
    CliRunner().invoke(cli.app, ["flower", name, *arguments], catch_exceptions=False)
    ((program, *passed),) = started
    assert (program.endswith(name), passed) == (True, arguments)
    assert shutil.which(program, path=os.environ.pop("PATH"))
    assert os.environ == {
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
    }


def test_the_demos_stores_charge_ledgers_of_their_own(tmp_path, data_home):
    Demo(tmp_path, federation_of(), dict.fromkeys(SITES, ""), {})
    update = fb.Tuner.open(tmp_path / "site-oslo" / "site.db").update(0, early=True)
    fb.Server.open(tmp_path / "operator" / "server.db").release(0, [update])
    assert not list(data_home.iterdir())
