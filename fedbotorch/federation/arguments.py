"""The checks of a federation's arguments."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.privacy.guarantee import Privacy
from fedbotorch.secure.terms import SecureSum, check_roster, checked_keys
from fedbotorch.sharing import Ballots, Sharing
from fedbotorch.sharing.registry import name_of
from fedbotorch.space import SearchSpace
from fedbotorch.space.search_space import Params
from fedbotorch.space.subspace import Subspace

# The length of the longest float64 in decimal, with a comma.
BYTES_PER_NUMBER = 25
_HEADER_BYTES = 4_000
_NOTES = ("purpose", "controller", "contact", "retention")
# How far outside the unit cube float32 may leave a point.
_ROUNDING = 1e-6


def checked_sites(sites: int | Sequence[str]) -> tuple[str, ...]:
    if isinstance(check.unwrap(sites), int | float):
        return tuple(map(str, range(check.integer("sites", sites, 1, check.MAX_SITES))))
    names = check.ordered("sites", sites)
    check.integer("the number of sites", len(names), 1, check.MAX_SITES)
    for name in names:
        check.text("each name in sites", name)
    ((commonest, count),) = Counter(names).most_common(1)
    if count > 1:
        raise ArgumentError(f"sites holds {commonest!r} {count} times")
    spelled: dict[str, str] = {}
    for name in names:
        if (twin := spelled.setdefault(check.composed(name), name)) != name:
            message = f"the sites {twin!a} and {name!a} look alike, but are two"
            warnings.warn(message, stacklevel=4)
    return tuple(names)


def checked_notes(notes: Mapping[str, str] | None) -> dict[str, str] | None:
    if notes is None:
        return None
    for topic in check.instance("notes", notes, Mapping):
        check.one_of("each key of notes", topic, _NOTES)
    stated = (topic for topic in _NOTES if notes.get(topic, "") != "")
    return {t: check.text(f"notes[{t!r}]", notes[t]) for t in stated} or None


def checked_start(
    start: Any, space: SearchSpace, trials: int
) -> tuple[Params, ...] | None:
    entries = [] if start is None else check.ordered("start", start)
    check.integer("the number of settings in start", len(entries), high=trials)
    labelled = ((f"start[{number}]", each) for number, each in enumerate(entries))
    return tuple(checked_fixed_params(space, *each) for each in labelled) or None


def checked_fixed_params(space: SearchSpace, label: str, params: Any) -> Params:
    """Check a setting that may be partial. Some point of the space must have it."""
    checked = space.partial(label, params)
    check.integer(f"the number of parameters in {label}", len(checked), 1)
    Subspace.from_params(space, label, checked)
    return checked


def default_method(privacy: object, secure: object, schedule: object) -> str:
    """Name ballots, unless the terms describe the rounds or the noise of a sum."""
    has_noise = isinstance(privacy, Privacy) and privacy.describes_noise
    is_sum = has_noise or secure is not None or schedule is not None
    return "shared-gp" if is_sum else "ballots"


def checked_privacy(privacy: Privacy | None, method: Sharing) -> Privacy | None:
    """Check the guarantee, and give it the method's accountant if it names none."""
    if privacy is None:
        return None
    if not isinstance(privacy, Privacy):
        check.refuse("privacy", "Privacy(epsilon=...) or None", privacy)
    if isinstance(method, Ballots):
        if privacy.epsilon is None:
            raise ArgumentError("ballots take an epsilon, and no noise_multiplier")
        return Privacy(epsilon=privacy.epsilon, delta=privacy.delta)
    if privacy.delta is None and method.defines("summarise"):
        raise ArgumentError(
            f"the method {name_of(method)!r} releases noised sums, so its privacy "
            "needs a delta, such as 1e-5. Only ballots need none"
        )
    return replace(privacy, accountant=privacy.accountant or method.default_accountant)


def checked_signers(
    keys: object, secure: SecureSum | None, method: Sharing, sites: Sequence[str]
) -> tuple[dict[str, str] | None, SecureSum | None]:
    """Return the keys that sign ballots, and the terms of a secure sum."""
    if secure is not None:
        check.instance("secure", secure, SecureSum)
    if keys is not None and (secure is not None or not isinstance(method, Ballots)):
        raise ArgumentError(
            "keys are for signing ballots. A secure sum lists its keys in secure alone"
        )
    if not isinstance(method, Ballots) or (keys is None and secure is None):
        return None, secure
    # Ballots have no use for a secure sum's holders.
    listed = checked_keys("keys", secure.sites if secure else keys, 1, check.MAX_SITES)
    check_roster("keys", listed, sites)
    return listed, None


def checked_shape(method: Sharing, space: SearchSpace) -> tuple[int, int]:
    """Return the shape of the method's broadcasts, unless a message cannot hold one."""
    if not method.defines("summarise"):
        return 0, 0
    vectors, length = method.broadcast_shape(space.domain)
    if vectors * length * BYTES_PER_NUMBER + _HEADER_BYTES > check.MAX_MESSAGE_BYTES:
        raise ArgumentError(
            f"method would broadcast {vectors} vectors of {length} numbers, more "
            f"than a message's {check.MAX_MESSAGE_BYTES // 10**6} MB"
        )
    return vectors, length


def checked_data(train_X: Tensor, train_Y: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Turn a BoTorch loop's `n x d` and `n x 1` into a batch of one site's X and Y."""
    X = check.instance("train_X", train_X, Tensor).detach().cpu().double()
    Y = check.instance("train_Y", train_Y, Tensor).detach().cpu().double()
    if X.ndim != 2 or X.shape[-1] != dim:
        check.refuse("train_X's shape", f"n x {dim}", tuple(X.shape))
    if Y.shape != (len(X), 1):
        check.refuse("train_Y's shape", f"{len(X)} x 1", tuple(Y.shape))
    check.integer("the number of points in train_X", len(X), 1, check.MAX_TRIALS)
    if not ((X >= -_ROUNDING) & (X <= 1 + _ROUNDING)).all():
        raise ArgumentError("train_X must lie in the unit cube; see SearchSpace.encode")
    return X.clamp(0, 1)[None], Y.where(Y.isfinite(), torch.nan).T
