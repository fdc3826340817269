import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import typer

import fedbotorch as fb
from fedbotorch.cli import app
from tests.cli.commands import agree, cli, data, in_an_empty_folder, train  # noqa: F401
from tests.helpers import MIXED, bowl, tried
from tests.manual import PAGES, blocks


@pytest.mark.parametrize(
    ("method", "direction"), [("shared-prior", "minimize"), ("fts-de", "maximize")]
)
def test_a_campaign_through_files_equals_a_simulation(method, direction):
    privacy = fb.Privacy(noise_multiplier=0.1, delta=1e-5)
    federation = agree(
        space=MIXED, method=method, direction=direction, privacy=privacy, schedule=None
    )
    cli("server init server.db terms.json")
    for site in "ab":
        cli(f"site init {site}.db terms.json {site}")
    done = 0
    for round_, finished in enumerate(federation.schedule):
        for site in "ab":
            train(site, finished - done)
            cli(f"site update {site}.db {round_} --out {site}-{round_}.json")
        done = finished
        cli(f"server submit server.db a-{round_}.json b-{round_}.json")
        cli(f"server release server.db {round_} --insecure-seed 7 --out {round_}.json")
        for site in "ab":
            cli(f"site receive {site}.db {round_}.json")

    expected = fb.simulate(federation, bowl, seed=7)
    assert tried(expected) != tried(fb.simulate(federation, bowl, seed=8))
    for site in "ab":
        train(site, federation.trials - done)
        trials = data(f"site trials {site}.db")["trials"]
        assert [trial["params"] for trial in trials] == tried(expected)[site]
        assert data(f"site best {site}.db")["value"] == expected.best[site].value


SCRIPT = r"""
set -eu
while trial=$(fedbotorch site ask a.db) || { status=$?; false; }; do
    id=$(echo "$trial" | sed -n 's/^trial //p')
    score=$(echo "$trial" | awk '$1 == "x" { printf "%.17g", -$3 }')
    fedbotorch site tell a.db "$id" "$score"
done
[ "$status" = 3 ]
fedbotorch site update a.db 0 | fedbotorch server submit server.db /dev/stdin >&2
fedbotorch server release server.db 0 > broadcast.json
fedbotorch site receive a.db broadcast.json
"""


def shell(script):
    define = 'fedbotorch() { "$PYTHON" -m fedbotorch "$@"; }\n'
    define += 'python() { "$PYTHON" "$@"; }\n'
    return subprocess.run(
        ["sh", "-c", define + script],
        env=os.environ | {"PYTHON": sys.executable, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )


@pytest.mark.processes
@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
def test_the_manuals_script_runs_a_campaign():
    done = shell(blocks("cli.md", "sh")[0])
    assert done.returncode == 0, done.stderr
    for site, ballots in [("oslo", 1), ("lyon", 2)]:
        trials = data(f"site trials {site}.db")["trials"]
        assert [trial["state"] for trial in trials] == ["complete"] * 4
        assert data(f"site status {site}.db")["ballots"] == ballots
        assert fb.Ledger.default(site).spent == 3
    assert Path("report.html").exists()


def test_the_manuals_round_through_a_server_runs():
    _, script = blocks("cli.md", "sh")
    for line in script.splitlines():
        if line.startswith("#"):
            said = ""
            while "is due" not in said:
                said = cli(
                    f"site tell site.db {data('site ask site.db')['id']} 1"
                ).stderr
        else:
            cli(line.removeprefix("fedbotorch "))
    assert data("site status site.db")["rounds"][0]["received"]


@pytest.mark.processes
def test_the_first_campaign_of_the_manual_runs():
    Path("tune.py").write_text(*blocks("start.md", "py"))
    done = shell("".join(blocks("start.md", "sh")))
    assert done.returncode == 0, done.stderr
    assert "4 read; this site has voted" in done.stdout
    tuners = [fb.Tuner.open(f"{site}.db") for site in ("bern", "graz", "lyon", "oslo")]
    ballots = fb.Board("board").read(fb.Federation.load("federation.toml"))
    assert ballots == [tuner.ballot for tuner in tuners]
    assert [(t.remaining, t.ledger().spent) for t in tuners] == [(0, 3)] * 4


@pytest.mark.processes
def test_a_shell_script_runs_a_round():
    federation = agree(trials=1, initial=1, schedule=[1], privacy=None)
    # Each process takes seconds to load torch, so the stores are made here.
    cli("server init server.db terms.json")
    cli("site init a.db terms.json a")
    done = shell(SCRIPT)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    tuner = fb.Tuner(federation, "a", storage="a.db")
    assert tuner.best.value == -tuner.best.params["x"]
    assert json.loads(Path("broadcast.json").read_text())["round"] == 0
    assert [broadcast.round for broadcast in tuner.broadcasts] == [0]


HELP_OF_ALL = """
import sys, typer
from fedbotorch.cli import app
from fedbotorch.cli import main

def lines(command, *names):
    yield [*names, "--help"]
    for name, each in getattr(command, "commands", {}).items():
        yield from lines(each, *names, name)

root = typer.main.get_command(app)
for number, sys.argv[1:] in enumerate(lines(root)):
    try:
        root() if number else main()
    except SystemExit as stop:
        assert stop.code == 0
sys.exit(", ".join({"torch", "numpy", "rich", "jinja2"} & set(sys.modules)) or 0)
"""


def test_all_help_loads_nothing_slow_and_suits_any_encoding():
    done = subprocess.run(
        [sys.executable, "-c", HELP_OF_ALL],
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("Usage:") > 20
    assert "\\[" not in done.stdout


def test_help_describes_arguments():
    assert cli("site tell --help").stdout.count("The score,") == 1


def test_the_manual_names_every_command_and_help_describes_every_option():
    root = typer.main.get_command(app).commands
    assert [name for name in root if f"`{name}" not in PAGES["cli.md"]] == []
    own = [root[name] for name in ("init", "budget", "rehearse", "keys", "report")]
    for group in ("site", "server", "holder"):
        own += root[group].commands.values()
    assert [(c.name, p.name) for c in own for p in c.params if not p.help] == []


def keys_in(value, but):
    """The keys at any depth of some JSON, except for those under the keys in `but`."""
    if isinstance(value, list):
        return {key for each in value for key in keys_in(each, but)}
    if not isinstance(value, dict):
        return set()
    return {*value, *keys_in([value[key] for key in value.keys() - but], but)}


def test_help_names_every_key_of_the_json():
    agree(privacy=fb.Privacy(epsilon=3.0), schedule=None, steps=2)
    cli("server init server.db terms.json")
    cli("server ledger ledger.db --delta 1e-5")
    cli("site init a.db terms.json a --ledger ledger.db")
    train("a", 2)
    cli("site update a.db 0 --out a.json")
    # These hold the user's own names, or what another command's help describes.
    others = {"params", "metadata", "importance", "early_scores", "ledger"}
    for command, arguments in {
        "budget": "terms.json",
        "site ask": "a.db",
        "site report": "a.db 2 1 0.5",
        "site sync": "a.db board",
        **dict.fromkeys(["site best", "site front", "site trials"], "a.db"),
        "site status": "a.db",
        "server submit": "server.db a.json",
        "server status": "server.db",
        "server ledger": "ledger.db",
    }.items():
        _, about_json = cli(f"{command} --help").stdout.split("JSON has")
        keys = keys_in(data(f"{command} {arguments}"), others)
        assert keys - set(re.findall(r"\w+", about_json)) == set(), command


def test_a_plugin_brings_its_method_to_the_commands(monkeypatch):
    from fedbotorch.sharing.registry import METHODS

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(METHODS, "ours", None)  # So that it is removed afterwards.
    del METHODS["ours"]
    terms = json.loads(agree().to_json()) | {"method": "ours"}
    Path("terms.json").write_text(json.dumps(terms))
    Path("our_method.py").write_text(
        "from fedbotorch import *\nregister_method('ours', FederatedTS(features=7))"
    )
    cli("site init a.db terms.json a", code=2)
    cli("--plugin our_method site init a.db terms.json a")
    train("a", 2)
    assert len(json.loads(cli("site update a.db 0").stdout)["vector"]) == 7


def test_version():
    assert cli("--version").stdout == f"fedbotorch {version('fedbotorch')}\n"
