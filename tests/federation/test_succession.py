"""A federation that names no method, and campaigns under the earlier default."""

import pickle

import pytest

import fedbotorch as fb
from fedbotorch.integrations.optuna import FederatedSampler
from tests.helpers import SQUARE, bowl
from tests.integrations.optuna.studies import ask, storage_in, study_of

EARLIER = "shared-prior"
ADVICE = 'pass method="shared-prior"'


def federation(accountant=None, **terms):
    named = {"accountant": accountant} if accountant else {}
    privacy = fb.Privacy(epsilon=3, delta=1e-5, **named)
    return fb.Federation(SQUARE, 4, 12, privacy=privacy, **terms)


def ready(terms, site="0", **options):
    tuner = fb.Tuner(terms, site, **options)
    tuner.optimize(lambda params: bowl(site, params), until=terms.schedule[0])
    return tuner


def defaults(terms):
    return terms.method, terms.initial, terms.schedule, terms.privacy.accountant


def test_what_is_not_named_is_the_methods_own():
    assert defaults(federation()) == (fb.SharedGP(), 3, (3, 5, 8), "exact")
    assert defaults(federation(method=EARLIER))[1:] == (5, (5, 6, 9), "rdp")
    assert defaults(federation("rdp", initial=5))[1:] == (5, (5, 7, 10), "rdp")
    assert federation().fingerprint == federation(method="shared-gp").fingerprint


def test_only_unnamed_accountants_agree_whatever_they_stand_for():
    given = fb.Privacy(epsilon=3, delta=1e-5)
    assert {federation().privacy, federation(method=EARLIER).privacy} == {given}
    assert federation().privacy != federation("rdp").privacy == given
    assert federation("exact").privacy != given != fb.Privacy(epsilon=2, delta=1e-5)


def test_one_privacy_serves_federations_of_both_methods():
    privacy = federation().privacy
    earlier = fb.Federation(SQUARE, 4, 12, privacy=privacy, method=EARLIER)
    assert earlier.fingerprint == federation(method=EARLIER).fingerprint


def test_a_file_that_names_no_method_means_the_earlier_default(tmp_path):
    (path := tmp_path / "federation.json").write_text(federation().to_json())
    assert fb.Federation.load(path).fingerprint == federation().fingerprint
    (path := tmp_path / "federation.toml").write_text(
        "version = 1\nsites = 4\ntrials = 12\nprivacy = {epsilon = 3, delta = 1e-5}\n"
        'parameters = [{name = "x", type = "float", low = 0, high = 1}]'
    )
    assert defaults(fb.Federation.load(path)) == defaults(federation(method=EARLIER))


def meet_tuner_store(old, new, folder):
    before = ready(old, storage=folder / "tuner.db").trials
    assert fb.Tuner(new, "0", storage=folder / "tuner.db").trials == before


def meet_server_store(old, new, folder):
    before = fb.Server(old, storage=folder / "server.db").release(0)
    assert fb.Server(new, storage=folder / "server.db").broadcasts == [before]


def meet_study(old, new, folder):
    study = study_of(old, "0", storage=storage_in(folder, "journal"))
    study.optimize(lambda trial: bowl("0", ask(trial, SQUARE)), 2)
    study.sampler = FederatedSampler(new, "0")
    study.optimize(lambda trial: bowl("0", ask(trial, SQUARE)), 3)
    assert study.sampler.update(study, 0).fingerprint == old.fingerprint


def meet_update(old, new, folder):
    update = ready(old).update(0)
    assert fb.Server(new).release(0, [update]).fingerprint == old.fingerprint


def meet_broadcast(old, new, folder):
    tuner = fb.Tuner(new, "0", storage=folder / "tuner.db")
    tuner.receive(broadcast := fb.Server(old).release(0))
    assert fb.Tuner.open(folder / "tuner.db").broadcasts == [broadcast]


def meet_prior(old, new, folder):
    broadcasts = [fb.Server(old).release(0)]
    assert new.prior(broadcasts).trust == old.prior(broadcasts).trust


each_meeting = pytest.mark.parametrize(
    "meet",
    [
        meet_tuner_store,
        meet_server_store,
        meet_study,
        meet_update,
        meet_broadcast,
        meet_prior,
    ],
)


@each_meeting
@pytest.mark.parametrize("terms", [{}, {"initial": 4, "accountant": "moments"}])
def test_a_program_that_names_no_method_goes_on_with_the_earlier_one(
    meet, terms, tmp_path
):
    old, new = federation(method=EARLIER, **terms), federation(**terms)
    (other := tmp_path / "other").mkdir()
    meet(old, pickle.loads(pickle.dumps(new)), other)
    meet(old, new, tmp_path)
    assert defaults(new) == defaults(old)
    assert new.noise_multiplier == old.noise_multiplier


@each_meeting
def test_a_program_that_names_the_new_method_is_told_what_to_pass(meet, tmp_path):
    with pytest.raises(fb.FedBoTorchError, match=ADVICE):
        meet(federation(method=EARLIER), federation(method="shared-gp"), tmp_path)


def test_the_two_never_mix_once_a_message_is_made():
    new = federation()
    (tuner := ready(new)).update(0)
    with pytest.raises(fb.FedBoTorchError, match=ADVICE):
        tuner.receive(fb.Server(federation(method=EARLIER)).release(0))
    assert new.method == fb.SharedGP()
    assert not tuner.broadcasts


def test_a_party_of_the_earlier_default_is_told_of_a_newer_one():
    server = fb.Server(federation(method=EARLIER))
    with pytest.raises(fb.FedBoTorchError, match=ADVICE):
        server.submit(ready(federation()).update(0))


def test_a_strangers_message_changes_nothing():
    new, stranger = federation(), federation(method=EARLIER, seed=1)
    with pytest.raises(fb.FedBoTorchError, match="another federation") as refusal:
        new.prior([fb.Server(stranger).release(0)])
    assert ADVICE not in str(refusal.value)
    assert new.method == fb.SharedGP()
