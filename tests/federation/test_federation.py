import dataclasses
import pickle

import pytest

import fedbotorch as fb
from tests.helpers import PRIVACY, SQUARE


def federation(**changes):
    terms = {"space": SQUARE, "sites": 3, "trials": 12, "privacy": PRIVACY}
    return fb.Federation(**terms | changes)


def test_defaults():
    made = federation(privacy=fb.Privacy(epsilon=3))
    assert (made.sites, made.direction) == (("0", "1", "2"), "minimize")
    assert (made.method, made.initial, made.schedule) == (fb.Ballots(), 3, (3,))
    assert federation(privacy=None).method == fb.Ballots()
    # These terms describe a noised sum.
    assert federation(privacy=None, schedule=[4]).method == fb.SharedGP()
    made = federation()
    assert (made.method, made.initial, made.schedule) == (fb.SharedGP(), 3, (3, 5, 8))
    assert made.privacy == dataclasses.replace(PRIVACY, accountant="exact")
    assert federation(trials=2).initial == 2


def test_privacy_must_be_stated():
    with pytest.raises(TypeError, match="privacy"):
        fb.Federation(SQUARE, 3, 12)


def test_the_schedule_is_the_methods_unless_given():
    assert federation(method="fts-de", trials=8).schedule == (5, 6, 7)
    assert federation(method="fts-de", schedule=[2, 12]).schedule == (2, 12)
    assert federation(method="alone", schedule=[2, 12]).schedule == ()


def test_the_noise_is_calibrated_to_the_methods_rate_and_rounds():
    made = federation(
        privacy=fb.Privacy(epsilon=2, delta=1e-6, accountant="moments"),
        method=fb.FederatedTS(sample_rate=0.2),
    )
    # Replacing an update moves the sum twice as far as removing it.
    noise = made.noise_multiplier / 2
    cost = fb.privacy.epsilon(noise, 0.2, 7, 1e-6, accountant="moments")
    assert 1.999 < cost <= 2


@pytest.mark.parametrize(("delta", "sites"), [(2e-3, 3), (5e-4, 5000)])
def test_a_large_delta_warns_at_the_callers_line(delta, sites):
    with pytest.warns(fb.PrivacyWarning, match="delta") as caught:
        federation(sites=sites, privacy=fb.Privacy(noise_multiplier=1, delta=delta))
    assert caught[0].filename == __file__


def test_a_federation_is_frozen_and_pickles():
    made = federation()
    with pytest.raises(dataclasses.FrozenInstanceError):
        made.trials = 100
    assert repr(pickle.loads(pickle.dumps(made))) == repr(made)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"space": {"x": fb.Float(0, 1)}}, "space must be a SearchSpace"),
        ({"sites": 0}, "sites"),
        ({"sites": 2.5}, "sites"),
        ({"sites": 100_001}, "sites must be at most 100,000"),
        ({"sites": "oslo"}, "sites must be a list"),
        ({"sites": []}, "sites"),
        ({"sites": ["a", 1]}, "name in sites"),
        ({"sites": ["a", "b", "a"]}, "sites holds 'a' 2 times"),
        ({"trials": 0}, "trials"),
        ({"trials": 2001}, "trials must be at most 2,000"),
        ({"initial": 13}, r"initial must be at most trials \(12\)"),
        ({"initial": 0}, "initial"),
        ({"direction": "minimise"}, "direction .* did you mean 'minimize'"),
        ({"privacy": 3.0}, "privacy"),
        ({"privacy": False}, "privacy"),
        ({"method": "fts_de"}, "method .* did you mean 'fts-de'"),
        ({"method": fb.FederatedTS}, "method"),
        ({"method": fb.FederatedTS(regions=900, features=900)}, "16 MB"),
        ({"schedule": [5, 5]}, "schedule must be strictly increasing"),
        ({"schedule": [13]}, "schedule"),
        ({"seed": 0.5}, "seed"),
        ({"name": 3}, "name"),
    ],
)
def test_a_wrong_argument_is_named(changes, message):
    with pytest.raises(fb.FedBoTorchError, match=message) as caught:
        federation(**changes)
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize(
    ("method", "setting", "value"),
    [
        (fb.FederatedTS, "regions", 0),
        (fb.FederatedTS, "features", 1.5),
        (fb.FederatedTS, "lengthscale", 0),
        (fb.FederatedTS, "noise", 0),
        (fb.FederatedTS, "sample_rate", 0),
        (fb.FederatedTS, "clip_norm", -1),
        (fb.FederatedTS, "decay", "cubic"),
        (fb.Alone, "acquisition", "ucb"),
        (fb.SharedPrior, "acquisition", "ucb"),
    ],
)
def test_a_wrong_setting_is_named(method, setting, value):
    with pytest.raises(fb.FedBoTorchError, match=setting):
        method(**{setting: value})
