"""Gossip_UCB and its private forms for one real agent.

Averaging keeps Σθ = ΣX̃ only if both ends apply it. So each end keeps a running total
of what it has passed along the edge, and first adopts the other's. A lost message then
upsets the sums only until the next whole exchange on that edge. This is the "flow
updating" of Jesus, Baquero and Almeida (2009).
"""

import secrets
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedbotorch.bandits.messages import Count, check_lengths
from fedbotorch.bandits.settings import Settings
from fedbotorch.bandits.streams import SeededNoise, Stream
from fedbotorch.bandits.ucb.rules import UCB
from fedbotorch.errors import FormatError
from fedbotorch.formats.schema import ListOf, Schema

_Row = ListOf[Annotated[float, Field(ge=-1e30, le=1e30)]]
# The index of the one agent in the batch.
_ONLY = torch.tensor([0], device="cpu")


class _Body(Schema):
    beat: Count
    estimates: _Row
    floors: _Row
    flows: dict[str, _Row]


class UCBPeer:
    rungs = None

    def __init__(self, settings: Settings, own: int, seed: int | None) -> None:
        sites, arms = settings.sites, settings.arms
        self._own, self._sites = own, sites
        self._neighbours = sorted(settings.topology.graph[own])
        self._ucb = UCB(settings, 1, _ONLY.device)
        self._column = _ONLY.expand(arms, 1)
        key = secrets.randbits(128) if seed is None else seed
        self._tie_breaks = Stream((key, "lots"), arms, 1)
        self._noise = None if seed is None else SeededNoise((seed, 0, "noise"), sites)
        self._flows = torch.zeros(len(sites), arms, dtype=torch.float64)
        self._beats = torch.zeros(len(sites), dtype=torch.int64)

    @property
    def pulls(self) -> np.ndarray:
        return self._ucb.pulls[:, 0].long().numpy()

    def members(self) -> np.ndarray:
        return np.ones(len(self._sites), dtype=bool)

    def active(self) -> tuple[int, ...]:
        return tuple(range(len(self.pulls)))

    def best(self) -> int | None:
        return int(self.pulls.argmax()) if self.pulls.any() else None

    def choose(self) -> int:
        done = int(self.pulls.sum())
        tie_breaks = 1 + torch.from_numpy(self._tie_breaks.rows(done, done + 1)[0])
        return int(self._ucb.choose(done + 1, tie_breaks))

    def observe(self, arm: int, reward: float) -> None:
        done, uniforms = int(self.pulls.sum()), None
        if self._noise:
            uniforms = torch.from_numpy(self._noise.rows(done, done + 1)[:, self._own])
        rewards = torch.tensor([reward], dtype=torch.float64)
        self._ucb.observe(_ONLY + arm, rewards, uniforms)

    def send(self, to: int | None) -> dict[str, Any]:
        self._beats[self._own] += 1
        estimates, floors = self._ucb.share(self._column)
        readers = self._neighbours if to is None else [to]
        return {
            "beat": int(self._beats[self._own]),
            "estimates": estimates[:, 0].tolist(),
            "floors": floors[:, 0].tolist(),
            "flows": {self._sites[r]: self._flows[r].tolist() for r in readers},
        }

    def receive(self, sender: int, content: dict[str, Any]) -> None:
        """Apply all of a message, or refuse it and change nothing."""
        body = _Body.read(content)
        if self._sites[self._own] not in body.flows:
            raise FormatError("it is for another site")
        flows = body.flows[self._sites[self._own]]
        rows = {"estimates": body.estimates, "floors": body.floors, "flows": flows}
        check_lengths(len(self.pulls), **rows)
        if body.beat <= self._beats[sender]:
            return
        self._beats[sender] = body.beat
        estimates, floors, flow = self._flows.new_tensor([*rows.values()]).unsqueeze(2)
        passed = self._flows[sender].unsqueeze(1)
        self._ucb.estimates += passed + flow
        own = self._ucb.share(self._column)
        passed.copy_((own[0] - estimates) / 2 - flow)
        self._ucb.merge(self._column, own, (estimates, floors))

    def state(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in self._tensors().items()}

    def restore(self, state: dict[str, Any]) -> None:
        for name, values in self._tensors().items():
            values.copy_(values.new_tensor(state[name]).view_as(values))
        pulls = self._ucb.pulls[:, 0]
        self._ucb.set_pulls(pulls.nonzero()[:, 0], pulls[pulls > 0])

    def _tensors(self) -> dict[str, Tensor]:
        ucb = self._ucb
        return {
            "pulls": ucb.pulls[:, 0],
            "floors": ucb.floors[:, 0],
            "means": ucb.means[:, 0],
            "estimates": ucb.estimates[:, 0],
            "counter": ucb.tree.state if ucb.tree else torch.zeros(0),
            "flows": self._flows,
            "beats": self._beats,
        }
