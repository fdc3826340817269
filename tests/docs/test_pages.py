import inspect
import re
import subprocess
import sys

import griffe
import pytest
import typer

import fedbotorch as fb
from fedbotorch.cli import app
from tests.helpers import SQUARE
from tests.manual import PAGES, PUBLIC, ROOT, blocks, execute


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_api_page_lists_exactly_the_exported_names_and_each_has_a_docstring():
    engines = [getattr(fb.integrations, name) for name in ("optuna", "flower", "zmq")]
    exported = {}
    for module in (
        fb,
        fb.models,
        fb.acquisition,
        fb.privacy,
        fb.bandits,
        fb.plots,
        fb.secure,
        *engines,
    ):
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                exported[f"{module.__name__}.{name}"] = value
    # The source has no made-up docstrings, as dataclasses do, and imports nothing.
    package = griffe.load("fedbotorch", search_paths=[ROOT], resolve_aliases=True)
    for name in ("ddp", "lightning", "transformers"):
        module = package["integrations"][name]
        exported |= dict.fromkeys(f"{module.path}.{each}" for each in module.exports)
    assert set(PUBLIC) == exported.keys() - {"fedbotorch.privacy.Privacy"}
    assert [
        n for n in PUBLIC if not package[n.removeprefix("fedbotorch.")].docstring
    ] == []


def test_completion_offers_the_released_names_before_any_is_loaded():
    program = "import fedbotorch as fb; print(*dir(fb)); print(*fb.__all__)"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    offered, starred = (set(line.split()) for line in printed.splitlines())
    top_level = {name.split(".")[1] for name in PUBLIC}
    assert offered == top_level
    assert starred == top_level - {"integrations", "plots"}


def test_a_misspelt_name_is_an_attribute_error():
    for module in (fb, fb.integrations):
        with pytest.raises(AttributeError, match="Tunner"):
            _ = module.Tunner


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_examples_run(page):
    execute("\n".join(blocks(page, "python")))


def quoted_commands(program):
    """The words after `program`, wherever a page types it."""
    shell = "".join(b for page in PAGES for b in blocks(page, "(?:sh|console)"))
    typed = re.findall(rf"{program}([^#|)\n]*)", shell.replace("\\\n", " "))
    inline = re.findall(rf"`{program}([^`]*)`", "".join(PAGES.values()))
    return [line.split() for line in typed + inline]


def test_each_quoted_command_and_its_options_exist():
    root, lines = typer.main.get_command(app), quoted_commands("fedbotorch ")
    assert len(lines) > 30
    for words in lines:
        command, known = root, {"--help"}
        for before, word in zip(["", *words], words, strict=False):
            if command.context_settings.get("ignore_unknown_options"):
                break  # The rest is for one of Flower's programs.
            known |= {name for each in command.params for name in each.opts}
            if word.startswith("--"):
                assert word in known, words
            elif hasattr(command, "commands") and not before.startswith("--"):
                if not word.islower():
                    break  # A placeholder, such as COMMAND.
                assert word in command.commands, words
                command = command.commands[word]


def test_each_quoted_benchmark_and_its_options_exist():
    lines = quoted_commands("python benchmarks/")
    assert len(lines) > 5
    for script, *words in lines:
        source = (ROOT / "benchmarks" / script).read_text(encoding="utf-8")
        assert [w for w in words if w.startswith("--") and f'"{w}"' not in source] == []


def test_the_example_of_resuming_a_study_runs():
    import optuna

    from fedbotorch.integrations.optuna import FederatedSampler

    federation = fb.Federation(SQUARE, ["oslo"], 6, privacy=None)
    storage = optuna.storages.InMemoryStorage()
    first = optuna.create_study(
        study_name="october",
        storage=storage,
        sampler=FederatedSampler(federation, "oslo"),
    )
    first.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=5)
    update = first.sampler.update(first, 0)
    (code,) = blocks("optuna.md", "py")
    names = execute(
        code,
        FederatedSampler=FederatedSampler,
        federation=federation,
        optuna=optuna,
        url=storage,
    )
    assert names["sampler"].update(names["study"], 0) == update


def test_the_example_files_open(tmp_path):
    from fedbotorch.integrations.zmq.network import Network

    for page in ("sites", "gossip"):
        (text,) = blocks(f"{page}.md", "toml")
        (tmp_path / f"{page}.toml").write_text(text, encoding="utf-8")
    federation = fb.Federation.load("sites.toml")
    assert federation.method == fb.FederatedTS(regions=8)
    assert federation.space.parameters["activation"].options == ("relu", "gelu", None)
    assert list(Network.load("gossip.toml").graph().edges) == [("oslo", "lyon")]
    update, broadcast, ballot = blocks("sites.md", "json")[0].splitlines()
    assert fb.Update.from_json(update).vector.shape == (2,)
    assert fb.Broadcast.from_json(broadcast).vectors.shape == (1, 2)
    assert fb.Ballot.from_json(ballot).settings[0] == {"lr": 0.02}
