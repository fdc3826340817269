"""A program that relies on defaults, and meets a campaign under earlier ones."""

import re

import pytest

import fedbotorch as fb
from fedbotorch.integrations.optuna import FederatedSampler
from tests.helpers import SQUARE
from tests.integrations.optuna.studies import objective, study_of


def federation(accountant=None, neighbours="replace", **terms):
    privacy = fb.Privacy(
        epsilon=3, delta=1e-5, accountant=accountant, neighbours=neighbours
    )
    return fb.Federation(SQUARE, 4, 12, **{"privacy": privacy} | terms)


def tuner_store(old, folder):
    fb.Tuner(old, "0", storage=folder / "site.db").add({"x": 0.5, "y": 0.5}, 1.0)
    return lambda new: fb.Tuner(new, "0", storage=folder / "site.db").best


def server_store(old, folder):
    fb.Server(old, storage=folder / "server.db")
    return lambda new: fb.Server(new, storage=folder / "server.db")


def study(old, folder):
    (made := study_of(old)).optimize(objective, 2)
    return lambda new: FederatedSampler(new, "0").update(made, 0, early=True)


def message(old, folder):
    broadcast = fb.Server(old).release(0, min_updates=0)
    return lambda new: new.prior([broadcast])


def update(old, folder):
    sent = fb.Tuner(old, "0").update(0, early=True)
    return lambda new: fb.Server(new).submit(sent)


@pytest.mark.parametrize("meeting", [tuner_store, server_store, study, message, update])
@pytest.mark.parametrize(
    ("method", "terms"),
    [
        ("shared-gp", {}),
        ("shared-gp", {"neighbours": "replace"}),
        ("shared-gp", {"neighbours": "replace", "steps": 9, "start": [{"x": 0.5}]}),
        ("shared-gp", {"privacy": None}),
        ("shared-prior", {}),
        ("shared-prior", {"initial": 3, "accountant": "moments"}),
        ("shared-prior", {"privacy": None}),
    ],
)
def test_the_error_gives_arguments_that_work(meeting, method, terms, tmp_path):
    old = federation(**{"method": method, "neighbours": "zero"} | terms)
    meet = meeting(old, tmp_path)
    with pytest.raises(fb.FedBoTorchError, match="another federation") as refusal:
        meet(federation(**terms))
    (arguments,) = re.findall(r"these arguments: (.*?)\. [A-Z]", str(refusal.value))
    mended = federation(**terms | eval(f"dict({arguments})"))
    assert mended == old
    assert meet(mended)


def test_a_methods_own_settings_are_spelled_out(tmp_path):
    meet = tuner_store(federation(method=fb.FederatedTS(regions=8)), tmp_path)
    with pytest.raises(fb.FedBoTorchError, match=r"method=fb.FederatedTS\(regions=8,"):
        meet(federation())


@pytest.mark.parametrize("meeting", [tuner_store, study, message])
def test_another_campaign_gets_no_such_advice(meeting, tmp_path):
    meet = meeting(federation(method="shared-prior", seed=1), tmp_path)
    with pytest.raises(fb.FedBoTorchError, match="another federation") as refusal:
        meet(federation())
    assert "these arguments" not in str(refusal.value)


def test_a_file_that_names_no_method_means_the_first_default(tmp_path):
    (path := tmp_path / "federation.toml").write_text(
        "version = 1\nsites = 4\ntrials = 12\nprivacy = {epsilon = 3, delta = 1e-5}\n"
        'parameters = [{name = "x", type = "float", low = 0, high = 1}]'
    )
    loaded = fb.Federation.load(path)
    assert (loaded.method, loaded.schedule) == (fb.SharedPrior(), (5, 6, 9))
    assert loaded.privacy.accountant == "rdp"
