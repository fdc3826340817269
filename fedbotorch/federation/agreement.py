"""The public agreement between the sites and the server."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.acquisition import FederatedThompsonSampling
from fedbotorch.devices import on_cpu
from fedbotorch.errors import FormatError, PrivacyWarning
from fedbotorch.federation import aims, document, terms
from fedbotorch.federation.plan import Plan, Round
from fedbotorch.federation.secure import check_fits
from fedbotorch.federation.succession import Succession
from fedbotorch.formats import naming, parse_json
from fedbotorch.messages import Broadcast, SimulatedBroadcast, Update
from fedbotorch.methods import Method
from fedbotorch.methods.recommendation import best_points
from fedbotorch.methods.registry import DEFAULT
from fedbotorch.models.adapted import AdaptedPrior
from fedbotorch.observations import from_botorch
from fedbotorch.privacy.budget import Privacy, weakness_of
from fedbotorch.secure.terms import SecureSum
from fedbotorch.space import SearchSpace
from fedbotorch.space.search_space import Params
from fedbotorch.trial.goal import Direction, Limits


@on_cpu
@dataclass(frozen=True, init=False, eq=False)
class Federation(Succession):
    """Everything that the sites and the server agree on. All of it is public.

    Each argument is kept as a read-only attribute. Federations with the same
    `fingerprint` are equal.

    Args:
        space: What each site tunes.
        sites: The roster's names, or a count `n` for the names "0" to "n-1".
        trials: The trials for each site, the initial ones included. With `steps`, its
            budget in full trainings.
        privacy: The guarantee. None shares updates with no protection.
        initial: The trials before a model is used. By default 3 for the shared GP and
            5 for the other methods, at least 2 more than `start`, and at most `trials`.
            With `steps`, up to 8 are [screened](training.md#early-stopping).
        direction: `"minimize"` or `"maximize"`, or a dict with one of them for each of
            up to 4 metrics, which are then the objectives.
        method: `"shared-gp"`, `"shared-prior"`, `"fts"`, `"fts-de"`, `"alone"`,
            `"alone-ts"`, `"random"`, or an object such as `FederatedTS(regions=8)`.
            None is `"shared-gp"`, unless the federation meets a campaign under
            [the earlier default](sites.md#campaigns-under-the-earlier-default).
        schedule: The trials finished before each round; by default the method's. With
            `steps`, the cost in full trainings, which may be a fraction.
        seed: Keys the features and the sites' draws, never the server's noise.
        name: Tells campaigns apart.
        steps: The length of a full training, such as its epochs. An objective may then
            yield a score after each, and a hopeless trial is stopped.
        start: Settings that every site tries first, in full. They may be partial.
        limits: `(low, high)` for some metrics, with None for an open end. The best
            trial meets them.
        secure: The keys of a [secure sum](secure.md), in place of a trusted server.
        notes: Texts for a report, under `"purpose"`, `"controller"`, `"contact"` and
            `"retention"`. They are no terms, and do not change the fingerprint.

    Attributes:
        noise_multiplier: The noise that ε is computed from, over the most that
            zeroing a site's update changes; 0.0 without privacy.

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> privacy = fb.Privacy(epsilon=3.0, delta=1e-5)
        >>> federation = fb.Federation(space, ["oslo", "lyon"], 20, privacy=privacy)
        >>> federation.schedule
        (3, 5, 8)
        >>> fb.Federation.from_json(federation.to_json()) == federation
        True
    """

    def __init__(
        self,
        space: SearchSpace,
        sites: int | Sequence[str],
        trials: int,
        *,
        privacy: Privacy | None,
        initial: int | None = None,
        direction: Direction = "minimize",
        method: str | Method | None = None,
        schedule: Sequence[float] | None = None,
        seed: int = 0,
        name: str | None = None,
        steps: int | None = None,
        start: Sequence[Mapping[str, Any]] | None = None,
        limits: Limits | None = None,
        secure: SecureSum | None = None,
        notes: Mapping[str, str] | None = None,
    ) -> None:
        check.settle(
            self,
            space=check.instance("space", space, SearchSpace),
            sites=terms.checked_sites(sites),
            trials=check.integer("trials", trials, 1, check.MAX_TRIALS),
            direction=aims.checked_direction(direction),
            seed=check.integer("seed", seed),
            name=None if name is None else check.text("name", name),
            steps=None
            if steps is None
            else check.integer("steps", steps, 1, check.MAX_STEPS),
            limits=aims.checked_limits(limits),
            secure=None
            if secure is None
            else check.instance("secure", secure, SecureSum),
            notes=terms.checked_notes(notes),
        )
        check.settle(self, start=aims.checked_start(start, space, self.trials))
        given: dict[str, Any] = {"privacy": privacy, "initial": initial}
        terms.settle_method(
            self, DEFAULT if method is None else method, **given, schedule=schedule
        )
        if method is None and secure is None:
            given["schedule"] = None if schedule is None else self.schedule
            check.settle(self, _open=given)
        weakness = weakness_of(privacy.delta, len(self.sites)) if privacy else None
        if weakness and self.schedule:
            warnings.warn(weakness, PrivacyWarning, stacklevel=3)
        check.settle(self, noise_multiplier=terms.calibrated_noise(self))
        if secure is not None:
            # Not `self.plan`, which would be kept: a store sets the noise later.
            check_fits(secure, Plan(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a federation file in TOML or JSON."""
        arguments = document.read(path)
        with naming(path):
            return cls(**arguments)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read what `to_json` wrote. Anything else gets a `FedBoTorchError`."""
        with naming("cannot read the federation"):
            return cls(**document.arguments(parse_json(text, check.MAX_FILE_BYTES)))

    def to_json(self) -> str:
        """A federation file in JSON, with every setting spelled out."""
        return document.to_json(self)

    @property
    def fingerprint(self) -> str:
        """A SHA-256 digest of the terms, which every message and store carries.

        The order of the roster and the spelling of a file do not change it.
        """
        return self.plan.fingerprint

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Federation) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        # Without the method, which may yet change to the earlier default.
        return hash((self.name, self.seed, self.trials, len(self.sites)))

    def update(
        self, site: str, round_: int, train_X: Tensor, train_Y: Tensor
    ) -> Update:
        """A site's update for a round, from the tensors of your own loop.

        In a secure sum, send only what `Tuner.seal` makes of it.

        Args:
            train_X: `n x d`, in the unit cube.
            train_Y: `n x 1`. Higher is better whatever the federation's direction,
                and NaN is a failed trial.
        """
        observations = from_botorch(train_X, train_Y, self.space.dim)
        self.keep_method()
        sites = self.plan.batch([self.plan.site(site)], observations, caches=[{}])
        return self.plan.round(round_).updates(sites)[0]

    def prior(
        self,
        broadcasts: Sequence[Broadcast],
        *,
        order: Sequence[str] | None = None,
        raw: bool = False,
        negate: bool = False,
    ) -> torch.nn.Module:
        """Where scores are good, by the broadcasts of a shared GP or a shared prior.

        Args:
            order: The parameters' names, in the order of your model's columns.
            raw: Whether numbers come in their own units, and not in the unit cube. A
                `Choice` still has one indicator for each option.
            negate: For a model of a loss: lower is then better.

        Returns:
            A differentiable GPyTorch mean from `... x d` to `...`, for `SharedPriorGP`
            or your own GP. Higher is better. Over the space it has mean 0, and as its
            standard deviation its `trust`, from 0 to 1.
        """
        in_order = self._in_order(broadcasts)
        prior = self.method.broadcast_prior(self.plan.campaign, in_order)
        if order is None and not raw and not negate:
            return prior
        return AdaptedPrior(prior, self.space, order, raw, negate)

    def recommend(
        self, broadcasts: Sequence[Broadcast], count: int = 1
    ) -> list[Params]:
        """The settings that the broadcasts rate best for the sites on average.

        It reads released values alone, so it costs no privacy. Where `prior`'s trust is
        low, they are little better than guesses.

        Returns:
            `count` different settings, the best first, or all if the space has fewer.
        """
        count = check.integer("count", count, 1, check.MAX_RECOMMENDED)
        broadcasts = self._in_order(broadcasts)
        check.integer("the number of broadcasts", len(broadcasts), 1)
        prior = self.prior(broadcasts)
        return self.space.decode(best_points(prior, self.space.domain, count))

    def acquisition(self, broadcasts: Sequence[Broadcast]) -> FederatedThompsonSampling:
        """The function that the latest of an FTS federation's broadcasts stands for.

        Returns:
            A BoTorch acquisition function from `batch x 1 x d` to `batch`.
        """
        in_order = self._in_order(broadcasts)
        return self.method.broadcast_acquisition(self.plan.campaign, in_order)

    def checked(self, broadcast: Broadcast) -> Broadcast:
        """A broadcast of one of its rounds, with the fingerprint, or a refusal."""
        round_ = self._round_of(broadcast)
        if self.secure is None:
            return round_.broadcast(broadcast.vectors)
        with naming(f"cannot accept the broadcast of round {round_.number}"):
            summed = round_.summed(broadcast.answers)
            if not summed.vectors.equal(broadcast.vectors.cpu()):
                raise FormatError("it was altered: it is not the sum of its answers")
        return summed

    def _round_of(self, broadcast: Broadcast) -> Round:
        check.instance("each broadcast", broadcast, Broadcast)
        self.follow("the broadcast", broadcast.fingerprint)
        self.plan.check_fingerprint("the broadcast", broadcast.fingerprint)
        round_ = self.plan.round(broadcast.round)
        check.tensor("a broadcast's vectors", broadcast.vectors, round_.shape)
        return round_

    def _in_order(self, broadcasts: Sequence[Broadcast]) -> list[Broadcast]:
        """Checked, with one for each round that has any that can be honest."""
        by_round = {}
        for each in check.ordered("broadcasts", broadcasts):
            broadcast = (
                each if isinstance(each, SimulatedBroadcast) else self.checked(each)
            )
            if self._round_of(broadcast).can_be_honest(broadcast):
                by_round[broadcast.round] = broadcast
        return [by_round[number] for number in sorted(by_round)]
