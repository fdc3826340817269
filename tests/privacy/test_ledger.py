import math
import shutil

import pytest

import fedbotorch as fb
from fedbotorch.privacy import mechanism
from tests.parties import federation
from tests.server.test_server import update


def budgeted(epsilon=3.0, accountant="rdp", rate=1.0, **changes):
    privacy = fb.Privacy(epsilon=epsilon, delta=1e-5, accountant=accountant)
    method = fb.FederatedTS(regions=1, features=6, sample_rate=rate)
    return federation(privacy=privacy, method=method, **changes)


def spend(terms, **options):
    server = fb.Server(terms, **options)
    for round_ in range(len(terms.schedule)):
        server.release(round_, min_updates=0)
    return server


class TestLedger:
    @pytest.fixture
    def path(self, tmp_path):
        return tmp_path / "ledger.db"

    def test_twice_three_is_4_44_even_for_one_federation(self, path):
        for _ in range(2):
            server = spend(budgeted(), ledger=fb.Ledger(path, epsilon=5, delta=1e-5))
            assert 2.999 < server.epsilon <= 3
        ledger = fb.Ledger(path)
        assert (ledger.epsilon, ledger.delta) == (5, 1e-5)
        assert ledger.spent == pytest.approx(4.44, abs=0.005)

    def test_unlike_campaigns_compose_as_in_opacus(self):
        from opacus.accountants import RDPAccountant

        ledger, oracle = fb.Ledger(None, delta=1e-6), RDPAccountant()
        for terms in (budgeted(2, rate=0.3), budgeted(3, "moments", trials=10)):
            spend(terms, ledger=ledger)
            for _ in terms.schedule:
                oracle.step(
                    noise_multiplier=terms.noise_multiplier / 2,
                    sample_rate=terms.method.sample_rate,
                )
        assert ledger.spent == pytest.approx(oracle.get_epsilon(1e-6))

    @pytest.mark.parametrize("accountant", ["rdp", "prv", "moments"])
    def test_a_cap_equal_to_the_budget_admits_the_campaign(self, accountant):
        ledger = fb.Ledger(None, epsilon=3, delta=1e-5)
        server = spend(budgeted(3, accountant, trials=6), ledger=ledger)
        assert 2 < ledger.spent <= server.epsilon

    def test_past_the_cap_nothing_is_released_even_if_the_ledger_is_left_out(
        self, path
    ):
        ledger, storage = fb.Ledger(path, epsilon=4, delta=1e-5), path.with_name("s.db")
        spend(budgeted(), ledger=ledger)
        with pytest.raises(fb.BudgetError, match=r"round 1 .* past its cap of 4"):
            spend(budgeted(name="second"), ledger=ledger, storage=storage)
        server = fb.Server(budgeted(name="second"), storage=storage)
        with pytest.raises(fb.BudgetError):
            server.release(1, min_updates=0)
        assert server.broadcasts == [server.release(0, min_updates=0)]
        assert [entry.name for entry in ledger.entries()] == [None] * 3 + ["second"]
        assert 3.4 < ledger.spent < 4

    @pytest.mark.parametrize(
        ("terms", "seed"), [(federation(), 0), (federation(privacy=None), None)]
    )
    def test_an_insecure_seed_is_no_privacy(self, terms, seed):
        ledger = fb.Ledger(None, delta=1e-5)
        server = spend(terms, ledger=ledger, insecure_seed=seed)
        assert (ledger.spent, server.insecure) == (math.inf, seed is not None)
        capped = fb.Ledger(None, epsilon=100, delta=1e-5)
        with pytest.raises(fb.BudgetError, match="to ∞"):
            spend(terms, ledger=capped, insecure_seed=seed)
        assert capped.spent == 0

    def test_a_server_that_lost_a_release_gets_it_back_at_no_cost(
        self, path, monkeypatch
    ):
        """A kill between the two commits leaves this, as does restoring a backup."""
        storage, backup = path.with_name("s.db"), path.with_name("backup.db")
        ledger = fb.Ledger(path, delta=1e-5)
        server = fb.Server(federation(), storage=storage, ledger=ledger)
        shutil.copy(storage, backup)
        broadcast = server.release(0, [update()])
        monkeypatch.delattr(mechanism, "release")
        restored = fb.Server.open(backup)
        assert restored.release(0, min_updates=0) == broadcast
        assert ledger.spent == restored.epsilon == server.epsilon

    def test_a_ledger_that_joins_late_takes_over_the_earlier_charges(self, path):
        storage = path.with_name("s.db")
        early = fb.Server(federation(), storage=storage)
        early.release(0, min_updates=0)
        ledger = fb.Ledger(path, delta=1e-5)
        fb.Server(federation(), storage=storage, ledger=ledger)
        assert ledger.spent == early.epsilon
        early.release(1, min_updates=0)
        assert ledger.spent == early.epsilon

    def test_a_lost_or_swapped_ledger_stops_the_server_and_a_moved_one_does_not(
        self, path
    ):
        storage, moved = path.with_name("s.db"), path.with_name("moved.db")
        fb.Server(federation(), storage=storage, ledger=fb.Ledger(path, delta=1e-5))
        path.rename(moved)
        with pytest.raises(fb.FedBoTorchError, match="cannot be opened"):
            fb.Server.open(storage).release(0, min_updates=0)
        fresh = fb.Ledger(path, delta=1e-5)
        for ledger in (None, fresh):
            with pytest.raises(fb.FedBoTorchError, match="is another"):
                fb.Server.open(storage, ledger=ledger).release(0, min_updates=0)
        fb.Server.open(storage, ledger=fb.Ledger(moved))
        fb.Server.open(storage).release(0, min_updates=0)
        assert len(fb.Ledger(moved).entries()) == 1

    @pytest.mark.parametrize(
        ("name", "options", "message"),
        [
            ("ledger.db", {"epsilon": 9}, "made with epsilon=4.0"),
            ("ledger.db", {"delta": 1e-6}, "made with delta=1e-05"),
            ("new.db", {}, "epsilon or delta must be given"),
            ("new.db", {"epsilon": 0, "delta": 1e-5}, "epsilon must be above 0"),
            ("new.db", {"delta": 1}, "delta must be in"),
        ],
    )
    def test_wrong_terms_are_named(self, path, name, options, message):
        fb.Ledger(path, epsilon=4, delta=1e-5)
        with pytest.raises(fb.FedBoTorchError, match=message):
            fb.Ledger(path.with_name(name), **options)
        assert list(path.parent.iterdir()) == [path]
