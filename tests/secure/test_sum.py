"""Honest parties."""

import base64
import logging
import math
import pickle
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import optuna
import pytest
import torch
from scipy import stats

import fedbotorch as fb
from fedbotorch import keyed
from fedbotorch.integrations.optuna import FederatedSampler
from fedbotorch.secure import Envelope
from fedbotorch.secure.terms import stand_in
from tests.helpers import SAMPLES, bowl, sample_data
from tests.integrations.optuna.studies import objective
from tests.secure.parties import KEYS, SITES, Parties, federation_of, secure_sum

LENGTH = federation_of().round(0).shape[1]
WIDE = fb.SearchSpace({"x": fb.Choice(list(range(900)))})


def released(parties, vectors, round_=0):
    for site, vector in vectors.items():
        assert parties.server.submit(parties.sealed(site, vector, round_))
    answers = parties.answers(parties.server.close_round(round_, min_updates=0))
    return parties.server.release(round_, answers)


def test_without_noise_the_sum_is_the_plain_mean_within_the_rounding(tmp_path):
    vectors = 0.05 * keyed.normal((0,), 3, LENGTH)
    parties = Parties(tmp_path, privacy=None)
    broadcast = released(parties, dict(zip(SITES, vectors, strict=True)))
    assert (broadcast.vectors[0] - vectors.mean(0)).abs().max() < 2**-20
    assert parties.server.epsilon == math.inf


@pytest.mark.parametrize("size", [1.0, 7.0, 1e300, math.inf, math.nan])
def test_a_site_clips_its_own_update_or_sends_zeros(tmp_path, size):
    vector = torch.full((LENGTH,), -size, dtype=torch.float64)
    norm = (
        3 * released(Parties(tmp_path, privacy=None), {"lyon": vector}).vectors.norm()
    )
    assert 1 - 1e-5 < norm <= 1 if math.isfinite(size) else norm == 0


@pytest.mark.parametrize("colluding", [0, 1, 2])
def test_the_noise_is_normal_with_the_variance_claimed(tmp_path, colluding):
    secure = secure_sum(colluding=colluding)
    parties = Parties(tmp_path, space=WIDE, secure=secure, schedule=range(1, 7))
    noise = torch.cat([released(parties, {}, n).vectors[0] for n in range(6)])
    standard = noise * 3 / math.sqrt(3 / (3 - colluding))
    # The noise cannot be seeded, so the bounds are wide: six standard errors.
    assert standard.std().item() == pytest.approx(1, abs=0.058)
    assert stats.kstest(standard, "norm").pvalue > 1e-8
    assert parties.server.epsilon == fb.privacy.epsilon(
        1, 1, 6, 1e-5, accountant="exact"
    )


def test_a_simulation_adds_that_noise_and_decodes_with_it():
    secure, trusted = federation_of(), federation_of(secure=None)
    first, second = (
        fb.simulate(terms, bowl, absent=dict.fromkeys(SITES, (0,)))
        for terms in (secure, trusted)
    )
    ratio = first.broadcasts[0].vectors.norm() / second.broadcasts[0].vectors.norm()
    assert ratio == pytest.approx(math.sqrt(3 / 2), rel=1e-3)
    assert first.epsilon == second.epsilon
    assert secure.context.noise_multiplier == math.sqrt(3 / 2) * secure.noise_multiplier
    assert len(secure.recommend(first.broadcasts)) == 1
    with pytest.raises(fb.FedBoTorchError, match="lacks the answers"):
        fb.Tuner(secure, "oslo", key=KEYS["oslo"]).receive(first.broadcasts[0])


def test_a_campaign_gives_a_trusted_servers_trials_and_shows_no_update(
    tmp_path, caplog
):
    caplog.set_level(logging.DEBUG)
    parties, seen = Parties(tmp_path, privacy=None), []
    tuners = parties.campaign(seen.append)
    expected = fb.simulate(federation_of(privacy=None, secure=None), bowl)
    first = parties.server.broadcasts[0].vectors
    assert first.allclose(expected.broadcasts[0].vectors, rtol=0, atol=2**-20)
    assert parties.tuner("oslo").broadcasts == parties.server.broadcasts
    parties.federation.prior(tuners[0].broadcasts)
    files = [path for path in tmp_path.iterdir() if path.is_file()]
    outside = [path.read_bytes() for path in files]
    outside += [m.to_json().encode() for m in seen] + [caplog.text.encode()]
    outside += [
        share for m in seen if isinstance(m, fb.secure.Envelope) for share in m.shares
    ]
    twin = fb.Tuner(expected.federation, "oslo", storage=tmp_path / "plain.db")
    twin.optimize(lambda params: bowl("oslo", params), until=3)
    vector = twin.update(0).vector.numpy()
    forms = [vector[:2].tobytes(), np.trunc(vector[:4] * 2**20).astype("<i8").tobytes()]
    assert forms[0] in (tmp_path / "plain.db").read_bytes()
    forms += [base64.b64encode(form)[:16] for form in forms] + [
        repr(vector[0].item())[:10].encode()
    ]
    assert not [form for form in forms for content in outside if form in content]
    assert not hasattr(seen[0], "vector")


def test_any_shares_but_all_are_uniform(tmp_path):
    parties = Parties(tmp_path, space=WIDE)
    round_ = parties.federation.round(0).secure
    requests = parties.requests([parties.sealed("oslo", torch.zeros(round_.length))])
    shares = [
        np.frombuffer(round_._opened(r.shares[0], n, KEYS[n]), "<u8")
        for n, r in requests.items()
    ]
    assert not sum(shares).any()
    for part in (*shares, shares[0] + shares[2]):
        assert stats.kstest(part / 2.0**64, "uniform").pvalue > 1e-8


def test_every_step_can_be_repeated_after_a_restart(tmp_path):
    first, second = [], []
    Parties(tmp_path).campaign(first.append)
    Parties(tmp_path).campaign(second.append)
    # A released round has no envelopes left to ask the holders about.
    assert second == [m for m in first if isinstance(m, Envelope | fb.Broadcast)]


def holds_a_share(path, envelope):
    content = path.read_bytes()
    return any(base64.b64encode(share)[:40] in content for share in envelope.shares)


def test_envelopes_wait_through_a_restart_and_are_then_erased(parties, tmp_path):
    path, envelope = tmp_path / "server.db", parties.sealed("oslo", torch.ones(LENGTH))
    assert parties.server.submit(envelope)
    requests = parties.server.close_round(0)
    assert holds_a_share(path, envelope)
    assert fb.Server.open(path).close_round(0) == requests
    broadcast = parties.server.release(0, parties.answers(requests))
    assert not holds_a_share(path, envelope)
    restarted = fb.Server.open(path)
    assert restarted.submit(envelope)
    assert (restarted.close_round(0), restarted.release(0)) == ({}, broadcast)
    assert restarted.submitted(0) == ["oslo"]
    assert not holds_a_share(path, envelope)


def test_an_earlier_releases_store_keeps_only_the_envelopes_that_it_needs(tmp_path):
    shutil.copytree(SAMPLES / "campaign-secure-v3", folder := tmp_path / "campaign")
    with closing(sqlite3.connect(path := folder / "server.db")) as db:
        rows = db.execute("SELECT vector FROM updates").fetchall()
    envelopes = [Envelope.from_json(text) for (text,) in rows]
    assert {each.round for each in envelopes} == {0, 1}
    assert len(fb.Server.open(path).close_round(1)) == 3
    assert [holds_a_share(path, e) for e in envelopes] == [
        e.round == 1 for e in envelopes
    ]


def test_a_round_with_no_envelope_is_closed_only_when_asked_for(parties):
    server = parties.server
    with pytest.raises(fb.errors.TooFewUpdates):
        server.close_round(0)
    server.submit(parties.sealed("oslo", torch.ones(LENGTH)))
    with pytest.raises(fb.errors.TooFewUpdates):
        server.close_round(0, without=["oslo"])
    assert (server.total_epsilon, server.submitted(0)) == (0, ["oslo"])
    assert server.close_round(1, min_updates=0) == server.close_round(1)


def test_a_sites_charge_in_the_servers_ledger_is_no_earlier_close(parties):
    tuner = parties.tuner("oslo", ledger=parties.server.ledger)
    parties.server.submit(tuner.update(0, early=True))
    assert len(parties.server.close_round(0)) == 3


def test_a_new_store_does_not_sum_an_old_campaigns_envelopes(parties, tmp_path):
    parties.server.submit(envelope := parties.sealed("oslo", torch.ones(LENGTH)))
    released(parties, {})
    again = fb.Server(parties.federation, storage=tmp_path / "again.db")
    again.submit(envelope)
    with pytest.raises(fb.FedBoTorchError, match=r"from another store.*a new name"):
        again.close_round(0)
    assert again.total_epsilon == parties.server.epsilon


def test_a_site_pays_once_for_a_round_and_seals_nothing_past_its_cap(parties, tmp_path):
    ledger = fb.Ledger(tmp_path / "ledger.db", epsilon=5.0, delta=1e-5)
    tuner = parties.tuner("oslo", ledger=ledger)
    tuner.optimize(lambda params: params["x"], until=4)
    shutil.copy(tmp_path / "oslo.db", tmp_path / "backup.db")
    envelope = tuner.update(0)
    shutil.copy(tmp_path / "backup.db", tmp_path / "oslo.db")
    forgetful = parties.tuner("oslo")
    assert forgetful.update(0) == envelope
    assert ledger.spent == fb.privacy.epsilon(1, 1, 1, 1e-5, accountant="exact")
    with pytest.raises(fb.BudgetError, match="past its cap of 5"):
        forgetful.update(1)
    assert [sent.update for sent in forgetful.sent()] == [envelope]


def test_the_server_pays_when_it_closes_a_round(tmp_path):
    ledger = fb.Ledger(None, epsilon=5.0, delta=1e-5)
    server = fb.Server(federation_of(), ledger=ledger)
    with pytest.raises(fb.FedBoTorchError, match="still open"):
        server.release(0, [])
    assert server.close_round(0, min_updates=0) == server.close_round(0)
    assert (ledger.spent, server.broadcasts) == (server.epsilon, [])
    with pytest.raises(fb.BudgetError):
        server.close_round(1, min_updates=0)


def test_botorch_and_optuna_sites_seal_their_updates(parties, tmp_path):
    terms, ledger = parties.federation, fb.Ledger(tmp_path / "l.db", delta=1e-5)
    own = terms.update("oslo", 0, *sample_data(4))
    with pytest.raises(fb.FedBoTorchError, match="must never leave its site"):
        parties.server.submit(own)
    with pytest.raises(fb.FedBoTorchError, match="the update's site"):
        parties.tuner("lyon").seal(own)
    assert parties.server.submit(parties.tuner("oslo").seal(own))
    with pytest.raises(fb.FedBoTorchError, match="needs its secret key"):
        FederatedSampler(terms, "lyon")
    (key := fb.secure.Key(KEYS["lyon"]._secret)).save(tmp_path / "lyon.key")
    study = optuna.create_study(
        sampler=FederatedSampler(terms, "lyon", key=key, ledger=ledger)
    )
    study.optimize(objective, n_trials=3)
    assert parties.server.submit(envelope := study.sampler.update(study, 0))
    assert key._secret not in (pickled := pickle.dumps(study.sampler))
    assert pickle.loads(pickled).update(study, 0) == envelope
    study.optimize(objective, n_trials=1)
    FederatedSampler(terms, "lyon", key=key).update(study, 1)
    assert len(ledger.entries()) == 2
    study.sampler.receive(study, released(parties, {}))
    study.optimize(objective, n_trials=1)
    assert "fedbotorch:broadcast:0" in study.user_attrs


class Uneven(fb.SharedGP):
    def aggregation(self, campaign, round_):
        return torch.tensor([[0.5, 0.25, 0.25]]), 1.0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: federation_of(method="fts"), "sample the sites in secret"),
        (lambda: federation_of(method="fts-de"), "sample the sites in secret"),
        (lambda: federation_of(method=Uneven()), "equally weighted"),
        (lambda: federation_of(secure=secure_sum(SITES[:2])), "no key for the sites"),
        (lambda: federation_of(secure=secure_sum([*SITES, "bank"])), "got 'bank'"),
        (
            lambda: secure_sum(holders=["bank"]),
            "number of holders must be at least 2",
        ),
        (lambda: secure_sum(colluding=3), "colluding must be at most 2"),
        (lambda: stand_in(10_001), "at most 10,000"),
        (
            lambda: fb.Federation(WIDE, 1700, 9, privacy=None, secure=stand_in(1700)),
            r"about 1,595 sites",
        ),
        (lambda: fb.Server(federation_of(), insecure_seed=1), "takes no seed"),
        (lambda: fb.Tuner(federation_of(), "oslo"), "needs its secret key"),
        (
            lambda: fb.Tuner(federation_of(secure=None), "oslo", key=KEYS["oslo"]),
            "trusted",
        ),
        (lambda: fb.Server(federation_of(secure=None)).close_round(0), "only a secure"),
        (
            lambda: fb.secure.Holder(
                federation_of(), "bank", KEYS["bank"], storage=None
            ),
            "storage",
        ),
    ],
)
def test_what_a_secure_sum_cannot_take_is_refused(make, message):
    with pytest.raises(fb.FedBoTorchError, match=message):
        make()


def test_the_fingerprint_covers_every_key_and_no_order():
    same = federation_of(secure=secure_sum(SITES[::-1], ["court", "oslo", "bank"]))
    assert same == federation_of() == fb.Federation.from_json(same.to_json())
    others = [
        None,
        secure_sum(colluding=2),
        secure_sum(holders=["lyon", "bank", "court"]),
    ]
    assert len({same, *(federation_of(secure=each) for each in others)}) == 4
