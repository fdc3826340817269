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

from fedbotorch.bandits.settings import Settings
from fedbotorch.bandits.ucb.rules import UCB
from fedbotorch.bandits.ucb.run import SeededDraws
from fedbotorch.bandits.wire import Count, sized
from fedbotorch.errors import FormatError
from fedbotorch.formats.schema import ListOf, Schema

_Row = ListOf[Annotated[float, Field(ge=-1e30, le=1e30)]]
_ONLY = torch.tensor([0], device="cpu")


class _Body(Schema):
    beat: Count
    estimates: _Row
    floors: _Row
    flows: dict[str, _Row]


class UCBPeer:
    terms = None

    def __init__(
        self, settings: Settings, own: int, neighbours: list[int], seed: int | None
    ) -> None:
        self._own, self._neighbours, self._sites = own, neighbours, settings.sites
        self._ucb = UCB(settings, 1, _ONLY.device)
        self._column = _ONLY.expand(settings.arms, 1)
        self._is_seeded = seed is not None
        seed = secrets.randbits(128) if seed is None else seed
        self._draws = SeededDraws(settings, seed, range(1))
        size = len(settings.sites)
        self._flows = torch.zeros(size, settings.arms, dtype=torch.float64)
        self._beats = torch.zeros(size, dtype=torch.int64)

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
        return int(self._ucb.choose(done + 1, self._draws.lots(done, done + 1)[0]))

    def observe(self, arm: int, reward: float) -> None:
        done, uniforms = int(self.pulls.sum()), None
        if self._is_seeded:
            uniforms = self._draws.noise(done, done + 1)[:, self._own]
        rewards = torch.tensor([reward], dtype=torch.float64)
        self._ucb.observe(_ONLY + arm, rewards, uniforms)

    def send(self, to: int | None) -> dict[str, Any]:
        self._beats[self._own] += 1
        estimates, floors = self._ucb.offer(self._column)
        readers = self._neighbours if to is None else [to]
        return {
            "beat": int(self._beats[self._own]),
            "estimates": estimates[:, 0].tolist(),
            "floors": floors[:, 0].tolist(),
            "flows": {self._sites[r]: self._flows[r].tolist() for r in readers},
        }

    def receive(self, sender: int, content: dict[str, Any]) -> None:
        """Take all of a message, or refuse it and change nothing."""
        body = _Body.read(content)
        if self._sites[self._own] not in body.flows:
            raise FormatError("it is for another site")
        rows = [body.estimates, body.floors, body.flows[self._sites[self._own]]]
        for name, row in zip(("estimates", "floors", "flows"), rows, strict=True):
            sized(name, row, len(self.pulls))
        if body.beat <= self._beats[sender]:
            return
        self._beats[sender] = body.beat
        estimates, floors, flow = self._flows.new_tensor(rows).unsqueeze(2)
        passed = self._flows[sender].unsqueeze(1)
        self._ucb.estimates += passed + flow
        own = self._ucb.offer(self._column)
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
            "counter": ucb.counter.state,
            "flows": self._flows,
            "beats": self._beats,
        }
