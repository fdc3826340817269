"""From the names on a command line to the contenders of a comparison."""

import math
from collections.abc import Sequence

from fedbotorch import checks as check
from fedbotorch.bench.comparison import Contender, Entry
from fedbotorch.bench.peers import PEERS
from fedbotorch.bench.pooled import Pooled
from fedbotorch.methods.registry import METHODS
from fedbotorch.privacy import Privacy
from fedbotorch.privacy.budget import DELTA

_CONTROL, _SECURE, _POOLED = "-noise", "-secure", "pooled"


def lineup(names: Sequence[str], epsilons: Sequence[float]) -> list[Contender]:
    """A contender for each name; for a method that shares, one for each ε.

    An infinite ε is no privacy. "NAME-noise" is NAME with a server that releases only
    noise, and "NAME-secure" has the noise of a secure sum. "pooled" shares the trials
    themselves, whatever the ε.
    """
    sharing = [name for name, m in METHODS.items() if m.sends_updates]
    controls = {name + _CONTROL: name for name in sharing}
    sealed = {name + _SECURE: name for name in ("shared-gp", "shared-prior")}
    budgets = [
        None if epsilon == math.inf else Privacy(epsilon=epsilon, delta=DELTA)
        for epsilon in epsilons
    ]
    contenders: list[Contender] = []
    for name in dict.fromkeys(names):
        check.one_of(
            "each of --methods", name, [*METHODS, *PEERS, *controls, *sealed, _POOLED]
        )
        if name in PEERS:
            contenders.append(PEERS[name].checked())
        elif name in sharing:
            contenders += [Entry(name, METHODS[name], budget) for budget in budgets]
        elif name in METHODS:
            contenders.append(Entry(name, METHODS[name]))
        elif name in sealed:
            contenders += [Entry(name, sealed[name], b, secure=True) for b in budgets]
        elif name == _POOLED:
            contenders.append(Entry(name, Pooled()))
        else:
            method = METHODS[controls[name]]
            contenders += [
                Entry(name, method, b, noise_only=True) for b in budgets if b
            ]
    if not contenders:
        check.refuse("--epsilon", "finite for a noise-only control", list(epsilons))
    return contenders
