"""Turns the names in `--methods` into the contenders of a comparison."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.bench.comparison import Contender, Entry
from fedbotorch.bench.peers import PEERS
from fedbotorch.bench.pooled import Pooled
from fedbotorch.optimizers import SiteBatch
from fedbotorch.privacy.guarantee import DELTA, Privacy
from fedbotorch.sharing import Ballots
from fedbotorch.sharing.registry import METHODS

_PRUNERS = ("optuna-halving", "optuna-hyperband")


@dataclass(frozen=True, kw_only=True)
class RandomVotes(Ballots):
    """The control for ballots. All settings tie, so each vote is drawn at random."""

    def summarise(self, sites: SiteBatch, round_: int) -> Tensor:
        return sites.Y.new_zeros(len(sites), self.options(sites.campaign))


def lineup(
    names: Sequence[str], epsilons: Sequence[float], neighbours: str
) -> list[Contender]:
    """Return a contender for each name, and for a method that shares, for each ε.

    An infinite ε is no privacy. "NAME-noise" is NAME with a server that releases only
    noise, or with ballots, with uniformly random votes. "NAME-secure" has the noise of
    a secure sum. "pooled" shares the trials themselves, whatever the ε.
    """
    budgets = [
        None
        if epsilon == math.inf
        else Privacy(epsilon=epsilon, delta=DELTA, neighbours=neighbours)
        for epsilon in epsilons
    ]
    known: dict[str, Sequence[Contender]] = {
        name: [
            Entry(name, m, b) for b in (budgets if m.defines("summarise") else [None])
        ]
        for name, m in METHODS.items()
    }
    known |= {name: [peer] for name, peer in PEERS.items()}
    for name, method in METHODS.items():
        if method.defines("summarise"):
            label = f"{name}-noise"
            control = partial(Entry, label, method, noise_only=True)
            if name == "ballots":
                control = partial(Entry, label, RandomVotes())
            controls = [control(budget) for budget in budgets if budget]
            known.setdefault(label, controls)
    for name in ("shared-gp", "shared-prior"):
        label = f"{name}-secure"
        known.setdefault(label, [Entry(label, name, b, secure=True) for b in budgets])
    known.setdefault("pooled", [Entry("pooled", Pooled())])
    contenders: list[Contender] = []
    for name in names:
        contenders += known[check.one_of("each of --methods", name, known)]
        if name in PEERS and name.startswith("optuna"):
            check.extra("optuna", "optuna", name)
    if not contenders:
        check.refuse("--epsilon", "finite for a noise-only control", list(epsilons))
    return contenders


def stopping_lineup(
    names: Sequence[str], epsilons: Sequence[float], neighbours: str
) -> list[Contender]:
    """Extend `lineup` with Optuna's pruners, "NAME+stop" and "NAME+resume"."""
    contenders: list[Contender] = []
    for name in names:
        if name in _PRUNERS:
            check.extra("optuna", "optuna", name)
            from fedbotorch.bench.optuna_tuners import Pruned

            contenders.append(Pruned(name))
            continue
        resumes = name.endswith("+resume")
        method = name.removesuffix("+resume" if resumes else "+stop")
        for each in lineup([method], epsilons, neighbours):
            if not isinstance(each, Entry):
                wanted = f"a method of this library, or one of {_PRUNERS}"
                check.refuse("each of --methods", wanted, name)
            contenders.append(
                replace(each, label=name, stops=method != name, resumes=resumes)
            )
    return contenders
