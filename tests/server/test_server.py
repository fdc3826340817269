import dataclasses
import math
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import torch

import fedbotorch as fb
from fedbotorch.formats import checksums, store
from tests.parties import federation

ONES = torch.ones(6, dtype=torch.float64)


def update(vector=ONES, site="oslo", round=0):
    return fb.Update(site=site, round=round, vector=vector)


def seeded(*updates, terms=None):
    server = fb.Server(terms or federation(), insecure_seed=3)
    return server.release(0, updates, min_updates=0)


EVERYONE = federation(method=fb.FederatedTS(regions=2, features=6, sample_rate=1))


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (update(ONES * math.nan, "lyon"), "NaN"),
        (update(ONES * math.inf, "lyon"), "infinity"),
        (update(ONES[:5], "lyon"), "5 numbers, not 6"),
        (update(-ONES), "already sent another"),
        (update(site="graz"), "roster"),
        (update(site="\ud800" * 1000), "roster"),
    ],
)
def test_a_bad_update_is_left_out_and_logged(bad, reason, caplog):
    server = fb.Server(EVERYONE, insecure_seed=3)
    broadcast = server.release(0, [update(), bad])
    assert broadcast == seeded(update(), terms=EVERYONE) != seeded(terms=EVERYONE)
    assert not server.submit(bad)
    (left_out,) = server.left_out()
    assert reason in left_out.reason
    assert reason in caplog.text
    assert server.submitted(0) == ["oslo"]


def test_zeros_count_as_absence_and_a_huge_update_is_clipped():
    assert seeded(update(0 * ONES), terms=EVERYONE) == seeded(terms=EVERYONE)
    at_the_norm = ONES / ONES.norm() * EVERYONE.round(0).aggregation().update_norm
    assert seeded(update(1e9 * ONES), terms=EVERYONE) == seeded(
        update(at_the_norm), terms=EVERYONE
    )


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (dataclasses.replace(update(), fingerprint="f" * 64), "another federation"),
        (update(round=1), "round of the update of 'oslo' must be 0, got 1"),
        (ONES, "must be an Update"),
    ],
)
def test_a_foreign_update_is_refused_before_anything_is_spent(wrong, message):
    server = fb.Server(federation())
    with pytest.raises(fb.FedBoTorchError, match=message):
        server.release(0, [update(site="lyon"), wrong])
    assert (server.epsilon, server.broadcasts) == (0, [])


def test_submitted_updates_wait_through_a_restart_and_are_then_erased(tmp_path):
    path, secret = tmp_path / "server.db", ONES * math.pi
    server = fb.Server(EVERYONE, storage=path)
    assert server.submit(update(secret))
    assert server.submit(update(secret))
    assert secret.numpy().tobytes() in path.read_bytes()
    restarted = fb.Server.open(path, insecure_seed=3)
    assert restarted.release(0) == seeded(update(secret), terms=EVERYONE)
    assert secret.numpy().tobytes() not in path.read_bytes()
    assert server.submit(update(secret))
    assert not server.submit(update(site="lyon"))
    assert ["after" in each.reason for each in server.left_out()] == [True]


def test_a_round_is_spent_once_in_any_order_and_none_past_the_schedule(tmp_path):
    path = tmp_path / "server.db"
    later = fb.Server(federation(), storage=path).release(2, min_updates=0)
    server = fb.Server(federation(), storage=path)
    first = server.release(0, [update()])
    assert server.release(2, [update(round=2)]) == later
    assert server.broadcasts == [first, later]
    assert server.epsilon == fb.privacy.epsilon(1, 0.35, 2, 1e-5)
    with pytest.raises(fb.BudgetError, match="round 3 is past the budget"):
        server.release(3)
    with pytest.raises(fb.FedBoTorchError, match="no round 3"):
        server.submit(update(round=3))


@pytest.mark.parametrize("has_ledger", [False, True])
def test_servers_racing_on_one_file_give_one_broadcast(tmp_path, has_ledger):
    def release(_):
        ledger = fb.Ledger(tmp_path / "l.db", delta=1e-5) if has_ledger else None
        server = fb.Server(EVERYONE, storage=tmp_path / "s.db", ledger=ledger)
        return [server.release(round_, min_updates=0) for round_ in range(3)]

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(release, range(4))
    assert others == [first] * 3
    server = fb.Server.open(tmp_path / "s.db")
    assert len(server.entries()) == 3
    assert not has_ledger or server.ledger.entries() == server.entries()


def test_the_noise_follows_no_seed():
    def noise():
        torch.manual_seed(0)
        return fb.Server(federation()).release(0, [update(0 * ONES)])

    with torch.random.fork_rng():
        assert noise() != noise()


def test_without_privacy_it_releases_the_exact_mean_at_infinite_cost():
    terms = federation(privacy=None, method=fb.FederatedTS(regions=1, features=6))
    server = fb.Server(terms)
    assert server.release(0, [update(1e6 * ONES)]).vectors.tolist() == [[5e5] * 6]
    assert server.epsilon == math.inf


def test_a_roster_of_several_blocks_is_summed_whole():
    terms = federation(
        sites=2_500,
        method=fb.FederatedTS(regions=1, features=6, sample_rate=1, clip_norm=1),
    )
    numbers = range(0, 2_500, 2)
    updates = [update(torch.eye(6)[n % 6] * n / 2_000, str(n)) for n in numbers]
    shift = seeded(*updates, terms=terms).vectors - seeded(terms=terms).vectors
    expected = [sum(min(n / 2_000, 1) for n in numbers if n % 6 == k) for k in range(6)]
    assert (2_500 * shift[0]).tolist() == pytest.approx(expected, abs=2e-3)


def test_peaked_weights_get_the_sensitivity_and_noise_that_are_charged():
    """Site 0 is alone in its region, so its weight is almost 1 and not 1/5."""
    method = fb.FederatedTS(regions=4, features=2_000, clip_norm=2.0, sample_rate=0.5)
    terms = federation(sites=5, method=method)
    sensitivity = 2.0 * 1 / 0.5

    def vectors(seed, *updates):
        server = fb.Server(terms, insecure_seed=seed)
        return server.release(0, updates, min_updates=0).vectors

    noise = fb.Server(terms).release(0, min_updates=0).vectors
    assert noise.std().item() == pytest.approx(1.0 * sensitivity, rel=0.05)
    loud = torch.eye(1, 2_000)[0] * 1e3
    moves = [
        (vectors(seed, update(loud, site)) - vectors(seed)).norm().item()
        for seed in range(4)
        for site in terms.sites
    ]
    assert min(moves) == 0
    assert max(moves) == pytest.approx(sensitivity / math.sqrt(4), rel=0.01)


def test_it_does_not_trust_the_noise_that_its_store_remembers(tmp_path):
    path = tmp_path / "server.db"
    fb.Server(federation(), storage=path)
    with closing(sqlite3.connect(path)) as db, db:
        store.set_facts(db, noise_multiplier=0.0)
        checksums.renew(db)
    server = fb.Server.open(path)
    assert server.release(0, min_updates=0).vectors.any()
    assert server.entries()[0].noise_multiplier == 1


@pytest.mark.parametrize("updates", [[], [update(site="graz")], [update(ONES[:5])]])
def test_a_round_with_no_update_is_released_only_when_asked_for(updates):
    server = fb.Server(federation())
    with pytest.raises(fb.errors.TooFewUpdates, match="has cost nothing"):
        server.release(0, updates)
    assert (server.epsilon, server.broadcasts) == (0, [])
    assert server.release(0, min_updates=0) == server.release(0)


def test_servers_with_stores_count_their_campaigns_together(tmp_path):
    for count in (1, 2, 3):
        server = fb.Server(EVERYONE, storage=tmp_path / f"{count}.db")
        server.release(0, [update()])
        assert server.total_epsilon == pytest.approx(EVERYONE.cost(count))
        assert server.epsilon == EVERYONE.cost(1)


def test_the_default_ledger_mends_a_store_that_was_rolled_back(tmp_path):
    server = fb.Server(EVERYONE, storage=tmp_path / "server.db")
    shutil.copy(tmp_path / "server.db", tmp_path / "backup.db")
    broadcast = server.release(0, [update()])
    restored = fb.Server.open(tmp_path / "backup.db")
    assert (restored.epsilon, restored.release(0)) == (server.epsilon, broadcast)


def test_servers_in_memory_and_seeded_ones_leave_the_default_ledger_alone(tmp_path):
    fb.Server(EVERYONE).release(0, [update()])
    path = tmp_path / "server.db"
    fb.Server(EVERYONE, storage=path, insecure_seed=1).release(0, [update()])
    assert fb.Server.open(path).total_epsilon == math.inf
    assert fb.Ledger.default().entries() == []
