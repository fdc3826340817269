"""The agent that runs a bandit policy at one real site."""

import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import networkx as nx

from fedbotorch import checks as check
from fedbotorch.bandits import messages
from fedbotorch.bandits.elimination import Elimination
from fedbotorch.bandits.migrations import EliminationV1
from fedbotorch.bandits.peers import EliminationPeer, UCBPeer
from fedbotorch.bandits.rewards import checked_reward
from fedbotorch.bandits.settings import (
    GOSSIPING,
    MAX_ARMS,
    Labels,
    Settings,
    Topology,
    labels,
)
from fedbotorch.bandits.storage import LAYOUT, AgentStore, Campaign
from fedbotorch.devices import on_cpu
from fedbotorch.errors import ArgumentError, BudgetError, StorageError
from fedbotorch.formats import prefix_errors

_RULES = {1: EliminationV1, 2: Elimination}


@on_cpu
class Agent:
    """Chooses arms at one site, observes rewards, and swaps messages with neighbours.

    It rounds each reward to a multiple of 2⁻¹⁶. Its discrete Laplace noise is sampled
    exactly (Canonne, Kamath and Steinke, 2020) from the operating system's entropy, and
    is stored before it leaves. Threads may share an agent.

    Any transport will do, files included: carry `message(to)` to that neighbour's
    `receive`, and authenticate it yourself. A message holds at most 50,000 records, and
    the next ones bring the rest. The UCB policies have no timeout, so a dead site stays
    in their average.

    A campaign keeps the rules of elimination that it began with, so its sites may
    upgrade at different times. A site that joins an earlier release's campaign must
    receive one of its messages before its own first pull.

    Args:
        graph: All the sites, and who talks to whom. Nodes are named by their text.
        site: This agent's node.
        arms: The arms' names, or a count, which numbers them from 0.
        horizon: The most pulls that each agent makes.
        epsilon: The privacy budget of any one reward. None adds no noise.
        policy: As for `simulate`, except "local-ucb" and "central-ucb".
        name: Keeps two campaigns with the same settings apart.
        timeout: Elimination drops a member after this many of the agent's own pulls
            without its heartbeat. The default suits one exchange in the graph per pull.
        lead: As for `simulate`. Set it, for example to 30, if you need `active` to end
            with one arm.
        storage: A file that holds the state after every call. An agent that opens it
            later resumes from there. It holds raw sums, so keep it at the site.
        insecure_seed: For tests. The agent draws the same noise as `simulate`'s first
            run with this seed, and is not private.

    Attributes:
        site: The name of this agent's site.
        neighbours: The names of the sites that it talks to.
        arms: The arms' names or numbers.
        horizon: The most pulls that it makes.
        epsilon: The privacy cost of one reward; infinity if the noise is off or seeded.

    Examples:
        >>> import networkx as nx
        >>> graph = nx.path_graph(["oslo", "lyon"])
        >>> terms = {"arms": ["old", "new"], "horizon": 200, "epsilon": 10.0}
        >>> oslo, lyon = (fb.bandits.Agent(graph, site, **terms) for site in graph)
        >>> for step in range(200):
        ...     for agent, neighbour in [(oslo, lyon), (lyon, oslo)]:
        ...         arm = agent.choose()
        ...         agent.observe(arm, 0.9 if arm == "new" else 0.1)
        ...         neighbour.receive(agent.message(neighbour.site))
        >>> oslo.best, lyon.best
        ('new', 'new')
    """

    def __init__(
        self,
        graph: nx.Graph,
        site: Any,
        arms: int | Sequence[str],
        *,
        horizon: int,
        epsilon: float | None,
        policy: str = "elimination",
        name: str = "",
        timeout: int | None = None,
        lead: int | None = None,
        storage: str | os.PathLike[str] | None = None,
        insecure_seed: int | None = None,
    ) -> None:
        # Sorted, so that sites agree whatever order each made its graph in.
        self._sites = sorted(Topology(graph).sites)
        topology = Topology(graph, self._sites)
        self.site = check.one_of("site", str(site), self._sites)
        self.arms = labels("arms", arms, MAX_ARMS)
        check.one_of("policy", policy, GOSSIPING)
        settings = Settings(
            topology, len(self.arms), policy, horizon, epsilon, timeout, lead=lead
        )
        seed = insecure_seed
        if seed is not None:
            seed = check.integer("insecure_seed", seed)
        self.horizon = settings.horizon
        self.epsilon = (seed is None and settings.epsilon) or math.inf
        own = self._sites.index(self.site)
        self.neighbours = tuple(self._sites[n] for n in sorted(topology.graph[own]))
        self._begin = partial(
            _begin, settings, self.arms, check.instance("name", name, str), own, seed
        )
        self._lock, self._fault = threading.RLock(), ""
        self._store = None if storage is None else AgentStore(storage, LAYOUT)
        self._fingerprint, self._peer = (
            self._store.resume(self._begin, site=self.site, insecure_seed=seed)
            if self._store
            else self._begin(messages.VERSION)
        )

    def choose(self) -> Any:
        """Return the arm to pull next. Only `observe` and `receive` change it."""
        with self._reading():
            self._check_budget()
            return self.arms[self._peer.choose()]

    def observe(self, arm: Any, reward: float) -> None:
        """Record a reward in [0, 1], which must not have been given before.

        `arm` need not be the latest choice, so rewards may come late. But which arms
        are pulled, and when they are reported, must not depend on the rewards.
        """
        if isinstance(self.arms[0], int):
            number = check.integer("arm", arm, 0, len(self.arms) - 1)
        else:
            number = self.arms.index(check.one_of("arm", arm, self.arms))
        reward = checked_reward("reward", reward)
        with self._reading():
            self._check_budget()
            with self._writing():
                self._peer.observe(number, reward)

    def message(self, to: Any = None) -> str:
        """Return a line of JSON for the neighbour `to`, or a longer one for any."""
        reader = None if to is None else self._neighbour("to", str(to))
        with self._writing():
            return messages.encode(
                self._fingerprint, self.site, self._peer.send(reader)
            )

    def receive(self, message: str | bytes, *, sender: Any = None) -> None:
        """Take a neighbour's message, which may be late or a duplicate.

        An invalid message raises a `FedBoTorchError` and changes nothing. So does one
        that is not from `sender`, the name that the transport authenticated. A message
        which shows that this agent's storage was lost or rolled back stops the agent.
        """
        with prefix_errors("cannot take the message"), self._lock:
            decoded = messages.decode(message)
            fingerprint, peer = self._fingerprint, self._peer
            if decoded.version < fingerprint.version and not peer.pulls.any():
                fingerprint, peer = self._begin(decoded.version)
            messages.check_campaign(fingerprint, decoded)
            number = self._neighbour("its sender", decoded.sender)
            if sender is not None:
                check.one_of("its sender", decoded.sender, [str(sender)])
            with self._writing():
                peer.receive(number, decoded.body)
                self._fingerprint, self._peer = fingerprint, peer

    @property
    def steps(self) -> int:
        """The number of rewards observed so far."""
        return sum(self.pulls.values())

    @property
    def pulls(self) -> dict[Any, int]:
        """The number of rewards observed so far, for each arm."""
        with self._reading():
            return dict(zip(self.arms, self._peer.pulls.tolist(), strict=True))

    @property
    def best(self) -> Any:
        """The arm that it estimates to be best for all members, or None at first."""
        with self._reading():
            best = self._peer.best()
        return None if best is None else self.arms[best]

    @property
    def active(self) -> tuple[Any, ...]:
        """The arms that are not eliminated. If only one is left, it is proven best."""
        with self._reading():
            return tuple(self.arms[arm] for arm in self._peer.active())

    @property
    def members(self) -> tuple[str, ...]:
        """The sites that have not timed out, this one included."""
        with self._reading():
            return tuple(self._sites[n] for n in self._peer.members().nonzero()[0])

    def __repr__(self) -> str:
        return f"<Agent {self.site!r}: {self.steps:,} of {self.horizon:,} pulls>"

    def _neighbour(self, name: str, site: str) -> int:
        return self._sites.index(check.one_of(name, site, self.neighbours))

    def _check_budget(self) -> None:
        if self._peer.pulls.sum() >= self.horizon:
            raise BudgetError(f"{self.site!r} has made all its {self.horizon:,} pulls")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with self._lock:
            if self._fault:
                raise StorageError(f"this agent has stopped: {self._fault}")
            yield

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Store a change. If that fails, stop the agent, so no noise is drawn twice."""
        with self._reading():
            self._fault = "a call was interrupted; make a new Agent on its storage"
            try:
                yield
                if self._store:
                    self._store.save(self._fingerprint, self._peer.state())
            except ArgumentError:
                # A refusal has changed nothing.
                self._fault = ""
                raise
            except StorageError as error:
                self._fault = str(error)
                raise
            self._fault = ""


def _begin(
    settings: Settings,
    arms: Labels,
    name: str,
    own: int,
    seed: int | None,
    version: int,
) -> Campaign:
    """Return the fingerprint and a peer with no pulls, for a message version."""
    peer: EliminationPeer | UCBPeer
    if settings.policy == "elimination":
        peer = EliminationPeer(_RULES[version](settings), own, seed)
    else:
        peer, version = UCBPeer(settings, own, seed), 1
    # Version 1 has no lead, so an agent that sets one matches no such campaign.
    later = {"lead": settings.lead} if version > 1 or settings.lead else {}
    fingerprint = messages.Fingerprint(
        version,
        name=name,
        policy=settings.policy,
        sites=settings.sites,
        arms=arms,
        horizon=settings.horizon,
        epsilon=settings.epsilon,
        epochs=peer.rungs,
        **later,
    )
    return fingerprint, peer
