"""Real parties count their campaigns, whether or not they were given a ledger."""

import math

import pytest
from scipy.optimize import brentq
from scipy.stats import norm

import fedbotorch as fb
from fedbotorch.integrations.optuna import FederatedSampler
from tests.integrations.optuna.studies import objective, storage_in, study_of
from tests.parties import train
from tests.tuner.test_slips import KEYS, federation


def gaussian_epsilon(terms, releases):
    """By the Gaussian mechanism's closed form. A unit update can move by 2."""
    mu = 2 * math.sqrt(releases) / terms.noise_multiplier

    def delta(eps):
        return norm.cdf(mu / 2 - eps / mu) - math.exp(eps) * norm.cdf(
            -mu / 2 - eps / mu
        )

    return pytest.approx(brentq(lambda eps: delta(eps) - 1e-5, 0, 50), abs=1e-3)


def ready(terms, **options):
    tuner = fb.Tuner(terms, "a", key=terms.secure and KEYS["a"], **options)
    tuner.optimize(train, until=3)
    return tuner


def test_the_stated_epsilon_is_that_of_replacing_a_sites_data():
    server, tuner = fb.Server(terms := federation()), ready(terms)
    for round_ in range(3):
        server.release(round_, [tuner.update(round_)])
    assert server.epsilon == server.replacement_epsilon == gaussian_epsilon(terms, 3)
    assert 2.999 < server.epsilon <= 3


def test_ten_reruns_are_added_up_by_the_server_and_by_the_site(tmp_path, data_home):
    terms = federation()
    for n in range(10):
        server = fb.Server(terms, storage=tmp_path / f"server-{n}.db")
        tuner = ready(terms, storage=tmp_path / f"a-{n}.db")
        for round_ in (0, 1, 2, 2):
            server.release(round_, [tuner.update(round_)])
    total = gaussian_epsilon(terms, 30)
    assert server.ledger.spent == total == tuner.status()["ledger"]["epsilon"]
    assert server.ledger.spent == pytest.approx(11.7, abs=0.05)
    assert data_home in fb.Ledger.default("a").path.parents
    assert fb.Ledger.default("b").spent == 0


def test_a_rerun_keeps_a_sites_ballot_and_a_new_campaign_adds_its_epsilon(tmp_path):
    campaigns = [federation(method="ballots", name=name) for name in "aab"]
    first, again, other = (
        ready(terms, storage=tmp_path / f"{n}.db").update(0)
        for n, terms in enumerate(campaigns)
    )
    assert first == again != other
    assert fb.Ledger.default("a").spent == pytest.approx(6, abs=1e-3)


@pytest.mark.parametrize("method", ["ballots", "shared-gp"])
def test_what_keeps_no_record_touches_no_ledger(method, data_home):
    terms = federation(method=method)
    fb.simulate(terms, lambda site, params: train(params))
    fb.Server(terms).release(0, [ready(terms).update(0)])
    assert not list(data_home.rglob("*.db"))


@pytest.mark.parametrize("is_secure", [False, True])
def test_a_sites_cap_holds_back_its_update(tmp_path, is_secure):
    ledger = fb.Ledger(tmp_path / "ledger.db", epsilon=2, delta=1e-5)
    tuner = ready(federation(is_secure), storage=tmp_path / "a.db", ledger=ledger)
    first = tuner.update(0)
    reopened = fb.Tuner.open(tmp_path / "a.db", key=KEYS["a"] if is_secure else None)
    for _ in range(2):
        with pytest.raises(fb.BudgetError, match="past its cap of 2"):
            reopened.update(1)
    assert [sent.update for sent in reopened.sent()] == [reopened.update(0)] == [first]
    assert ledger.spent == gaussian_epsilon(tuner.federation, 1)


def test_a_sites_ledger_never_holds_a_plain_update(tmp_path):
    update = ready(federation(), storage=tmp_path / "a.db").update(0)
    content = fb.Ledger.default("a").path.read_bytes()
    number = update.vector[update.vector.abs().argmax()].numpy()
    assert number.tobytes() not in content
    assert repr(number.item()).encode() not in content


@pytest.mark.parametrize("has_ledger", [False, True])
def test_a_new_store_that_meets_an_old_envelope_refuses(tmp_path, has_ledger):
    ledger = fb.Ledger(tmp_path / "ledger.db", delta=1e-5) if has_ledger else None
    first, second = (
        ready(federation(True), storage=tmp_path / name, ledger=ledger) for name in "12"
    )
    envelope = first.update(0)
    with pytest.raises(fb.FedBoTorchError, match="give the federation a new name"):
        second.update(0)
    assert first.update(0) == envelope
    renamed = federation(True, name="again")
    ready(renamed, storage=tmp_path / "3", ledger=ledger).update(0)
    assert first.ledger().spent == gaussian_epsilon(renamed, 2)


class TestOptuna:
    def study(self, terms, folder, **options):
        folder.mkdir()
        key = terms.secure and KEYS["a"]
        sampler = FederatedSampler(terms, "a", key=key, **options)
        return study_of(terms, "a", sampler, storage=storage_in(folder, "journal"))

    def test_stored_studies_are_added_up(self, tmp_path):
        for name in "12":
            (study := self.study(terms := federation(), tmp_path / name)).optimize(
                objective, 3
            )
            assert study.sampler.update(study, 0) == study.sampler.update(study, 0)
        assert fb.Ledger.default("a").spent == gaussian_epsilon(terms, 2)

    @pytest.mark.parametrize("terms", [(False, "ballots"), (False,), (True,)])
    def test_a_slip_or_a_cap_records_nothing(self, tmp_path, terms):
        ledger = fb.Ledger(tmp_path / "ledger.db", epsilon=1, delta=1e-5)
        study = self.study(federation(*terms), tmp_path / "1", ledger=ledger)
        study.optimize(objective, 2)
        running = study.ask()
        with pytest.raises(fb.FedBoTorchError, match="pending trials"):
            study.sampler.update(study, 0)
        study.tell(running, objective(running))
        with pytest.raises(fb.BudgetError):
            study.sampler.update(study, 0)
        assert ledger.spent == 0
        assert not [key for key in study.user_attrs if key.endswith(":0")]

    def test_a_secure_study_keeps_only_the_envelope(self, tmp_path):
        studies = [self.study(federation(True), tmp_path / name) for name in "12"]
        for study in studies:
            study.optimize(objective, 3)
        envelope = studies[0].sampler.update(studies[0], 0)
        assert studies[0].sampler.update(studies[0], 0) == envelope
        assert "fedbotorch.update" not in (tmp_path / "1" / "study.log").read_text()
        with pytest.raises(fb.FedBoTorchError, match="from another store or study"):
            studies[1].sampler.update(studies[1], 0)
