"""The public agreement between the sites."""

import inspect
import json
import logging
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import FrozenInstanceError
from functools import cached_property
from typing import Any, Self, cast

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch import pickles
from fedbotorch.acquisition import FederatedThompsonSampling
from fedbotorch.acquisition.recommendation import best_points
from fedbotorch.devices import on_cpu
from fedbotorch.errors import ArgumentError, FormatError, PrivacyWarning
from fedbotorch.federation import document
from fedbotorch.federation.arguments import (
    checked_data,
    checked_notes,
    checked_privacy,
    checked_shape,
    checked_signers,
    checked_sites,
    checked_start,
    default_method,
)
from fedbotorch.federation.ballots import BallotRound
from fedbotorch.federation.migrations import earlier_readings
from fedbotorch.federation.rounds import Round
from fedbotorch.federation.schedule import RoundSchedule
from fedbotorch.formats import as_text, parse_json, prefix_errors
from fedbotorch.messages import Ballot, Broadcast, SimulatedBroadcast, Update
from fedbotorch.models.means import AdaptedPrior, PriorMean
from fedbotorch.optimizers import PublicContext, SiteBatch
from fedbotorch.privacy.guarantee import (
    Privacy,
    calibrate,
    delta_warning,
    replacement_sensitivity,
    spent,
)
from fedbotorch.privacy.ledger import Ledger
from fedbotorch.secure.protocol import check_federation
from fedbotorch.secure.terms import SecureSum
from fedbotorch.sharing import Ballots, FederatedTS, Sharing, registry
from fedbotorch.space import SearchSpace
from fedbotorch.space.search_space import Params
from fedbotorch.space.subspace import Subspace
from fedbotorch.trials.objective import Direction, Limits, ObjectiveSpec


@on_cpu
class Federation:
    """Everything that the sites agree on. All of it is public.

    Each argument is kept as a read-only attribute.

    Args:
        space: What each site tunes.
        sites: The roster's names, or a count `n` for the names "0" to "n-1". With
            ballots, names can be added while a campaign is under way.
        trials: The trials for each site, the initial ones included. With `steps`, this
            is a site's budget in full trainings.
        privacy: The guarantee. None shares updates with no protection.
        initial: The trials before a model is used, which are those on a ballot. By
            default 3 for ballots and the shared GP and 5 for the other methods, at
            least 2 more than `start`, and at most `trials`. With `steps`, up to 8 are
            [screened](training.md#early-stopping).
        direction: `"minimize"` or `"maximize"`, or a dict with one of them for each of
            up to 4 metrics, which are then the objectives.
        method: `"ballots"`, `"shared-gp"`, `"shared-prior"`, `"fts"`, `"fts-de"`,
            `"alone"`, `"alone-ts"`, `"random"`, or a `Sharing` such as
            `Ballots(common=True)`. None is `"ballots"`. It is `"shared-gp"` beside
            `secure`, `schedule`, or a `Privacy` that describes the noise of a sum.
        schedule: The trials finished before each round; by default the method's. With
            `steps`, the cost in full trainings, which may be a fraction and is at most
            `trials - 1`. Where trials are screened, the shared GP and the shared prior
            default to one round, a training's cost after the initial trials. Sites have
            many trials by then, and one release needs less noise than three.
        seed: Keys the features and the sites' draws, never the privacy noise.
        name: Tells campaigns apart.
        steps: The length of a full training, such as its epochs. An objective may then
            yield a score after each, and a hopeless trial is stopped.
        start: Settings that every site tries first, in full. They may be partial.
        limits: `(low, high)` for some metrics, with None for an open end. The best
            trial meets them.
        keys: Each site's `Key.public`, by its name. Ballots are then signed.
        secure: The keys of a [secure sum](secure.md), in place of a trusted server.
        notes: Texts for a report, under `"purpose"`, `"controller"`, `"contact"` and
            `"retention"`. They do not change the fingerprint.

    Attributes:
        noise_multiplier: The standard deviation of the noise that ε is computed from,
            divided by the most that zeroing a site's update can change a broadcast.
            It is 0.0 with ballots, and without privacy.

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> privacy = fb.Privacy(epsilon=3.0)
        >>> federation = fb.Federation(space, ["oslo", "lyon"], 20, privacy=privacy)
        >>> federation.schedule
        (3,)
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
        method: str | Sharing | None = None,
        schedule: Sequence[float] | None = None,
        seed: int = 0,
        name: str | None = None,
        steps: int | None = None,
        start: Sequence[Mapping[str, Any]] | None = None,
        limits: Limits | None = None,
        keys: Mapping[str, str] | None = None,
        secure: SecureSum | None = None,
        notes: Mapping[str, str] | None = None,
    ) -> None:
        self.space = check.instance("space", space, SearchSpace)
        self.sites = checked_sites(sites)
        self.trials = check.integer("trials", trials, 1, check.MAX_TRIALS)
        self.seed = check.integer("seed", seed)
        self.name = None if name is None else check.text("name", name)
        self.notes = checked_notes(notes)
        self.start = checked_start(start, space, self.trials)
        self.objective = objective = ObjectiveSpec(direction, limits, steps)
        self.direction, self.steps = objective.direction, objective.steps
        self.limits = objective.limits or None
        if method is None:
            method = default_method(privacy, secure, schedule)
        self.method = registry.resolve(method)
        self.privacy = checked_privacy(privacy, self.method)
        self.keys, self.secure = checked_signers(keys, secure, self.method, self.sites)
        starts = len(self.start or ())
        self._schedule = RoundSchedule(
            self.method, self.trials, self.steps, starts, initial, schedule
        )
        self.initial, self.schedule = self._schedule.initial, self._schedule.costs
        shape = checked_shape(self.method, space)
        kind = BallotRound if self.has_ballots else Round
        self.rounds = [kind(self, n, at, shape) for n, at in enumerate(self.schedule)]
        if self.has_ballots:
            most = int(self.initial > 1)
            check.integer(
                "the number of rounds with ballots", len(self.rounds), 0, most
            )
        weakness = privacy and delta_warning(privacy.delta, len(self.sites))
        if weakness and self.rounds and not self.has_ballots:
            warnings.warn(weakness, PrivacyWarning, stacklevel=3)
        self.noise_multiplier = self.calibrated_noise()
        if self.secure is not None:
            check_federation(self.secure, self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or "noise_multiplier" in vars(self):
            raise FrozenInstanceError(
                f"a Federation is read-only, so {name} cannot be set"
            )
        super().__setattr__(name, value)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a [federation file](sites.md#federation-files) in TOML or JSON.

        It is read as JSON if it is named `.json` or starts with a brace. An unknown key
        is refused. The keys are the arguments of `Federation`, except for these:

        - `parameters` takes the place of `space`. Each of its tables has a `name`, a
          `type` of `"float"`, `"int"` or `"choice"`, and that class's arguments. Any
          `candidates` tables restrict the search to a list of settings.
        - `privacy` is required. It is a table of `Privacy`'s arguments, or `"none"`.
        - `method` is a name, or a table with `name` and the method's arguments. Your
          own method has the name that `register_method` gave it, and takes arguments
          from a file if it is a dataclass.
        - `limits` has a table with `low`, `high` or both for each metric.
        - TOML has no null, so `{ none = true }` stands for an option of None.

        A file keeps the defaults of its `version`. The method is `"ballots"` in version
        3, and `"shared-gp"` in version 2. In version 1 it is `"shared-prior"`, and
        `neighbours` is `"zero"`. A file with no `version` is of version 1, unless its
        `privacy` table has no `delta`.
        """
        arguments = document.read(path)
        with prefix_errors(path):
            return cls(**arguments)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read what `to_json` wrote. Anything else gets a `FedBoTorchError`."""
        with prefix_errors("cannot read the federation"):
            return cls(**document.to_arguments(parse_json(text, check.MAX_FILE_BYTES)))

    def to_json(self) -> str:
        """Return a federation file in JSON, with every setting spelled out."""
        with prefix_errors("cannot write the federation"):
            return as_text(json.dumps(self.to_document()), check.MAX_FILE_BYTES)

    def to_document(self) -> document.Document:
        return document.from_arguments(self.arguments)

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments that make an equal federation, with no default left open."""
        return {
            name: vars(self)[name] for name in inspect.signature(Federation).parameters
        }

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 digest of the terms, which every message and store carries.

        Comments, notes, the spelling of numbers, and the order of a file's keys and of
        the roster do not change it. The order of the parameters, their options and the
        candidates does. Names are compared exactly, so their accents must be stored in
        the same way. With ballots it leaves out the roster and its keys, so that a site
        can join late.
        """
        return document.fingerprint(self.arguments)

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Each site's place on the roster, in the order of those places."""
        return {site: n for n, site in enumerate(document.in_roster_order(self.sites))}

    @cached_property
    def starts(self) -> list[Subspace]:
        """The part of the space that each entry of `start` allows."""
        return [
            Subspace.from_params(self.space, "start", each) for each in self.start or ()
        ]

    @cached_property
    def context(self) -> PublicContext:
        """What its method and the sites' optimizers are told of it."""
        return PublicContext(
            domain=self.space.domain,
            size=len(self.sites),
            initial=self.initial,
            schedule=self._schedule.trial_counts(),
            seed=self.seed,
            noise_multiplier=self.noise_multiplier * self.noise_factor,
            epsilon=(self.privacy and self.privacy.epsilon) or math.inf,
            starts=tuple(each.domain for each in self.starts),
        )

    @property
    def has_ballots(self) -> bool:
        return isinstance(self.method, Ballots)

    @property
    def ballot_round(self) -> BallotRound:
        """The round in which sites vote. Any other federation is refused."""
        if not self.has_ballots:
            name = registry.name_of(self.method)
            check.refuse("the federation's method", "'ballots'", name)
        return cast(BallotRound, self.round(0))

    @property
    def noise_factor(self) -> float:
        """The noise in a broadcast, divided by the noise that ε is computed from."""
        return 1.0 if self.secure is None else self.secure.noise_factor

    def calibrated_noise(self) -> float:
        """Compute the noise multiplier afresh, so that no release trusts a store."""
        if self.privacy is None or self.has_ballots or not self.rounds:
            return 0.0
        return calibrate(self.privacy, self.method.sample_rate, len(self.rounds))

    def cost(self, releases: int | None = None, *, sensitivity: float = 1.0) -> float:
        """Return the ε of the first so many releases, or by default of all."""
        charges = [each.charge for each in self.rounds[:releases]]
        return spent(self.privacy, charges, sensitivity=sensitivity)

    def replacement_cost(self, releases: int | None = None) -> float:
        """Return `cost` for replacing one site's data by any other data."""
        return self.cost(releases, sensitivity=replacement_sensitivity(self.privacy))

    def warn_if_unaffordable(self, ledger: Ledger, campaign: str) -> None:
        """Log a warning if a ledger's cap cannot pay for all the rounds."""
        if shortfall := ledger.shortfall([r.entry(campaign) for r in self.rounds]):
            logging.getLogger("fedbotorch.ledger").warning("%s.", shortfall)

    def round(self, number: int) -> Round:
        if (number := check.integer("round", number, 0)) < len(self.rounds):
            return self.rounds[number]
        last = f"'s last is round {len(self.rounds) - 1}"
        ending = last if self.rounds else " shares nothing"
        raise FormatError(f"there is no round {number}: this federation{ending}")

    def checked_site(self, name: str) -> str:
        return check.one_of("site", name, self.numbers)

    def batch(self, names: Sequence[str], **fields: Any) -> SiteBatch:
        """Return some of its sites as a batch, with the other fields given."""
        numbers = torch.tensor([self.numbers[name] for name in names])
        return SiteBatch(campaign=self.context, names=names, numbers=numbers, **fields)

    def public_settings(self, site: str) -> list[Params]:
        """Return the settings on a site's ballot, which it trains on first."""
        return self.ballot_round.settings([self.checked_site(site)])[0]

    def update(
        self, site: str, round_: int, train_X: Tensor, train_Y: Tensor
    ) -> Update:
        """Make a site's update for a round, from the tensors of your own loop.

        With ballots, train on `public_settings` first, or else a model has to estimate
        their scores. This object draws a site's ballot once, but no ledger or store
        knows of it. So send what `Tuner.seal` makes of it, as you must in a secure sum.

        Args:
            train_X: `n x d`, in the unit cube.
            train_Y: `n x 1`. Higher is better whatever the federation's direction,
                and NaN is a failed trial.
        """
        X, Y = checked_data(train_X, train_Y, self.space.dim)
        sites = self.batch([self.checked_site(site)], X=X, Y=Y, caches=[{}])
        return self.round(round_).update_once(sites)

    def prior(
        self,
        broadcasts: Sequence[Broadcast | Ballot],
        *,
        order: Sequence[str] | None = None,
        raw: bool = False,
        negate: bool = False,
    ) -> torch.nn.Module:
        """Turn ballots or broadcasts into a function that is high at good scores.

        Args:
            order: The parameters' names, in the order of your model's columns.
            raw: Whether numbers come in their own units, and not in the unit cube. A
                `Choice` still has one indicator for each option.
            negate: For a model of a loss: lower is then better.

        Returns:
            A differentiable GPyTorch mean from `... x d` to `...`, for `SharedPriorGP`
            or your own GP. Higher is better. Over the space it has mean 0. Its `trust`,
            from 0 to 1, says how surely the sites have something in common.
        """
        heard = self._in_order(broadcasts)
        with torch.inference_mode(False):
            prior: Any = PriorMean(self.method.prior(self.context, heard))
        if order is not None or raw or negate:
            order = order if order is None else check.ordered("order", order)
            prior = AdaptedPrior(prior, self.space, order, raw, negate)
        options = {"order": order, "raw": raw, "negate": negate}
        prior.recipe = pickles.as_call("Federation.prior", self, heard, **options)
        return prior

    def recommend(
        self, broadcasts: Sequence[Broadcast | Ballot], count: int = 1
    ) -> list[Params]:
        """Return the settings that ballots or broadcasts rate best on average.

        It reads released values alone, so it costs no privacy. Where `prior`'s trust is
        low, they are little better than guesses. With `Ballots(common=True)` they are
        the common settings, by their number of votes.

        Returns:
            `count` different settings, the best first, or all if the space has fewer.
            In a space too large to list, they lie at least 0.1 apart in the unit cube.
        """
        count = check.integer("count", count, 1, check.MAX_RECOMMENDED)
        broadcasts = self._in_order(broadcasts)
        if not self.has_ballots:
            check.integer("the number of broadcasts", len(broadcasts), 1)
        else:
            voters = sum(len(each.voters) for each in broadcasts)
            check.integer("the number of ballots", voters, 1)
            if self.ballot_round.method.common:
                return self.ballot_round.ranked(broadcasts[0])[:count]
        prior = self.prior(broadcasts)
        return self.space.decode(best_points(prior, self.space.domain, count))

    def acquisition(self, broadcasts: Sequence[Broadcast]) -> FederatedThompsonSampling:
        """Return the function that an FTS federation's latest broadcast stands for.

        Returns:
            A BoTorch acquisition function from `batch x 1 x d` to `batch`.
        """
        if not isinstance(self.method, FederatedTS):
            check.refuse("the federation's method", "'fts' or 'fts-de'", self.method)
        return self.method.acquisition(self.context, self._in_order(broadcasts))

    def checked(self, broadcast: Broadcast | Ballot) -> Broadcast:
        """Refuse a broadcast that is not from one of its rounds, or was altered."""
        if isinstance(broadcast, Ballot):
            return self._in_order([broadcast])[0]
        if isinstance(broadcast, SimulatedBroadcast):
            # A real site takes no simulation's word for what was signed.
            broadcast = Broadcast(**vars(broadcast))
        return self._round_of(broadcast).verified(broadcast)

    def check_fingerprint(self, what: str, fingerprint: str | None) -> None:
        if fingerprint is not None and fingerprint != self.fingerprint:
            raise FormatError(
                f"{what} belongs to another federation. {self.advice(fingerprint)}Its "
                f"fingerprint starts with {fingerprint[:12]!r}, and this one's with "
                f"{self.fingerprint[:12]!r}"
            )

    def advice(self, fingerprint: str) -> str:
        """Say which arguments give a fingerprint, if an earlier default explains it."""
        for given in earlier_readings(self.arguments):
            with suppress(ArgumentError), warnings.catch_warnings(action="ignore"):
                # Without privacy no noise is calibrated, which would take seconds.
                stated, other = given.pop("privacy"), Federation(**given, privacy=None)
                privacy = checked_privacy(stated, other.method)
                arguments = other.arguments | {"privacy": privacy}
                if document.fingerprint(arguments) == fingerprint:
                    return document.advice(
                        document.from_arguments(arguments), ["method"]
                    )
        return ""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Federation) and all(
            getattr(self, name) == getattr(other, name)
            for name in ("fingerprint", "numbers", "keys")
        )

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        listed = ", ".join(f"{k}={v!r}" for k, v in self.arguments.items())
        return f"Federation({listed})"

    def __reduce__(self) -> tuple[Any, ...]:
        if registry.is_built_in(self.method):
            return pickles.as_call("Federation.from_json", self.to_json())
        # A file can name a user's own method only where that is registered.
        return pickles.as_call("Federation", **self.arguments)

    def _round_of(self, broadcast: Broadcast) -> Round:
        check.instance("each broadcast", broadcast, Broadcast)
        self.check_fingerprint("the broadcast", broadcast.fingerprint)
        return self.round(broadcast.round)

    def _in_order(self, given: Sequence[Broadcast | Ballot]) -> list[Broadcast]:
        """Check broadcasts and ballots, and keep one broadcast for each round."""
        given, by_round = check.ordered("broadcasts", given), dict[int, Broadcast]()
        if ballots := [each for each in given if isinstance(each, Ballot)]:
            self.ballot_round.check(ballots)
            by_round[0] = self.ballot_round.tally(ballots)
        for each in (each for each in given if not isinstance(each, Ballot)):
            round_ = self._round_of(each)
            held = by_round.get(round_.number) if self.has_ballots else None
            if merged := round_.merged(held, round_.verified(each)):
                by_round[round_.number] = merged
        return [by_round[number] for number in sorted(by_round)]
