"""Run `fedbotorch` in this process, in an empty folder."""

import functools
import json
import shlex
from pathlib import Path

import pytest
import typer.testing

import fedbotorch as fb
from fedbotorch.cli import app
from tests.helpers import PRIVACY, SQUARE, bowl

# Building the commands takes longer than running one.
_built_once = functools.cache(typer.main.get_command)


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(typer.testing, "_get_command", _built_once)


def cli(line, code=0):
    runner = typer.testing.CliRunner()
    result = runner.invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def data(line, code=0):
    return json.loads(cli(f"{line} --json", code).stdout)


def refusal(line, code=2):
    """The one line that a refused command prints."""
    result = cli(line, code)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    return result.stderr


def agree(path="terms.json", space=SQUARE, sites=("a", "b"), trials=6, **terms):
    terms = {"privacy": PRIVACY, "initial": 2, "schedule": (2, 3, 5)} | terms
    federation = fb.Federation(space, sites, trials, **terms)
    Path(path).write_text(federation.to_json())
    return federation


def train(site, count):
    for _ in range(count):
        trial = data(f"site ask {site}.db")
        cli(f"site tell {site}.db {trial['id']} {bowl(site, trial['params'])!r}")


def send(federation, site, round_):
    """Write a site's update as SITE-ROUND.json, without the commands."""
    tuner = fb.Tuner(federation, site)
    tuner.add({"x": 0.1, "y": 0.2}, 1.0)
    tuner.add({"x": 0.7, "y": 0.9}, 2.0)
    Path(f"{site}-{round_}.json").write_text(tuner.update(round_, early=True).to_json())
