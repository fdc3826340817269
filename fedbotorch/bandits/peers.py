"""What a real agent holds, sends and receives under each policy.

A peer applies all of a message, or refuses it and changes nothing.
"""

import secrets
from collections import Counter
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.bandits.elimination import Elimination, PullOrder, Stage
from fedbotorch.bandits.settings import Settings
from fedbotorch.bandits.streams import SeededNoise, Stream
from fedbotorch.bandits.ucb import UCB
from fedbotorch.errors import FormatError, StorageError
from fedbotorch.formats.schema import ListOf, Schema
from fedbotorch.privacy.laplace import UNITS

# The most records in one message, which keeps it under 2 MB.
BATCH = 50_000
# The index of the one agent in a real UCB agent's batch.
_ONLY = torch.tensor([0], device="cpu")
_Count = Annotated[int, Field(ge=0, le=2**53)]
_Row = ListOf[Annotated[float, Field(ge=-1e30, le=1e30)]]


class _LogSlice(Schema):
    origin: _Count
    start: _Count
    arms: ListOf[_Count]
    sums: ListOf[Annotated[int, Field(ge=-(2**53), le=2**53)]]


class _EliminationBody(Schema):
    beats: ListOf[_Count]
    held: ListOf[_Count]
    records: ListOf[_LogSlice]


class _UCBBody(Schema):
    beat: _Count
    estimates: _Row
    floors: _Row
    flows: dict[str, _Row]


class _Peer:
    """Saves and restores the `_arrays` that a restart needs, and seeds test noise."""

    _arrays: dict[str, np.ndarray]

    def __init__(
        self, settings: Settings, own: int, seed: int | None, key: str
    ) -> None:
        self._own, self._sites = own, settings.sites
        self._neighbours = sorted(settings.topology.graph[own])
        self._noise = None if seed is None else SeededNoise((seed, 0, key), self._sites)

    def state(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in self._arrays.items()}

    def restore(self, state: dict[str, Any]) -> None:
        for name, values in self._arrays.items():
            np.copyto(values, np.reshape(state[name], values.shape))

    def _uniforms(self, row: int) -> Tensor | None:
        return None if self._noise is None else self._noise.row(row)[[self._own]]


class EliminationPeer(_Peer):
    """Runs elimination, and floods each site's log of records.

    A log only grows, so a message may be lost, late or duplicated. It says how much of
    each log its sender holds, and the next message to that sender starts from there.
    """

    def __init__(self, rules: Elimination, own: int, seed: int | None) -> None:
        self._rules, settings = rules, rules.settings
        super().__init__(settings, own, seed, "records")
        self.rungs = self._rules.rungs.tolist()
        size, arms = len(settings.sites), settings.arms
        self.pulls = np.zeros(arms, dtype=np.int64)
        # The only raw data: each arm's sum of the rewards that are in no record yet.
        self._unreleased = np.zeros(arms, dtype=np.int64)
        self._beats, self._heard_at = np.zeros((2, size), dtype=np.int64)
        self._logs: list[list[tuple[int, int]]] = [[] for _ in range(size)]
        self._counts, self._first_records = np.zeros((2, size, arms), dtype=np.int64)
        self._held_by = {peer: [0] * size for peer in self._neighbours}
        self._resume_at: Counter[int | None] = Counter()
        self._members, self._stage = b"", self._rules.first
        self._arrays = {
            "pulls": self.pulls,
            "unreleased": self._unreleased,
            "beats": self._beats,
            "news": self._heard_at,
        }

    def members(self) -> np.ndarray:
        return self._rules.members(int(self.pulls.sum()), self._heard_at, self._own)

    def active(self) -> tuple[int, ...]:
        return self._current_stage().active

    def best(self) -> int | None:
        stage = self._current_stage()
        return stage.leader if stage.epoch else None

    def choose(self) -> int:
        return PullOrder(self.pulls, self._rules.caps(self._current_stage())).next_arm()

    def observe(self, arm: int, reward: float) -> None:
        self.pulls[arm] += 1
        self._unreleased[arm] += round(reward * UNITS)
        rung = int(self._counts[self._own, arm]) + 1
        if self.pulls[arm] == self.rungs[rung]:
            uniforms = self._uniforms(rung * len(self.pulls) + arm)
            record = self._rules.release(self._unreleased[[arm]], uniforms)
            self._unreleased[arm] = 0
            self._append(self._own, [(arm, record.item())])

    def send(self, to: int | None) -> dict[str, Any]:
        self._beats[self._own] += 1
        held = [len(log) for log in self._logs]
        readers = self._held_by.values() if to is None else [self._held_by[to]]
        starts = np.min([held, *readers], 0).tolist()
        slices, room = [], BATCH
        # A full batch is followed by the logs that it left out, so all are sent.
        for origin in np.roll(np.arange(len(held)), -self._resume_at[to]).tolist():
            if records := self._logs[origin][starts[origin] :][:room]:
                arms, sums = zip(*records, strict=True)
                part = {"origin": origin, "start": starts[origin]}
                slices.append(part | {"arms": arms, "sums": sums})
                if not (room := room - len(records)):
                    self._resume_at[to] = origin + (len(slices) == 1)
                    break
        return {"beats": self._beats.tolist(), "held": held, "records": slices}

    def receive(self, sender: int, content: dict[str, Any]) -> None:
        body = _EliminationBody.read(content)
        _check_lengths(len(self._logs), beats=body.beats, held=body.held)
        if body.held[self._own] > len(self._logs[self._own]):
            raise StorageError(
                "a neighbour holds records from this site that its own storage lacks, "
                "so the storage was lost or rolled back. Leave this site out, or start "
                "all sites again under a new name"
            )
        fresh = [(part.origin, self._new_records(part)) for part in body.records]
        for origin, records in dict(fresh).items():
            self._append(origin, records)
        self._heard_at[np.array(body.beats) > self._beats] = self.pulls.sum()
        np.maximum(self._beats, body.beats, out=self._beats)
        self._held_by[sender] = body.held

    def state(self) -> dict[str, Any]:
        return super().state() | {"logs": self._logs}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        for origin, log in enumerate(state["logs"]):
            self._append(origin, [(int(arm), int(total)) for arm, total in log])

    def _append(self, origin: int, records: list[tuple[int, int]]) -> None:
        self._logs[origin] += records
        for arm, total in records:
            if not self._counts[origin, arm]:
                self._first_records[origin, arm] = total
            self._counts[origin, arm] += 1

    def _new_records(self, part: _LogSlice) -> list[tuple[int, int]]:
        origin = check.integer("origin", part.origin, 0, len(self._logs) - 1)
        _check_lengths(len(part.arms), sums=part.sums)
        log, name = self._logs[origin], self._sites[origin]
        if part.start > len(log):
            return []
        records = list(zip(part.arms, part.sums, strict=True))
        known = log[part.start : part.start + len(records)]
        fresh = records[len(known) :]
        if records[: len(known)] != known or (fresh and origin == self._own):
            raise FormatError(f"its records from {name!r} contradict those held here")
        for arm, count in Counter(arm for arm, _ in fresh).items():
            check.integer("each arm", arm, 0, len(self.pulls) - 1)
            if self._counts[origin, arm] + count >= len(self.rungs):
                raise FormatError(f"it has more records from {name!r} than can exist")
        return fresh

    def _current_stage(self) -> Stage:
        members = self.members()
        if members.tobytes() != self._members:
            self._members, self._stage = members.tobytes(), self._rules.first

        def total(arm: int, rung: int) -> int:
            logs = (self._logs[origin] for origin in np.flatnonzero(members))
            return sum(sum([s for a, s in log if a == arm][:rung]) for log in logs)

        counts = self._counts[members].min(0)
        while not self._stage.is_final and (counts >= self._stage.needs).all():
            self._stage = self._rules.next_stage(self._stage, int(members.sum()), total)
        if not self._stage.epoch:
            heard = members & self._counts.all(-1)
            return self._rules.opening(heard @ self._first_records)
        return self._stage


class UCBPeer(_Peer):
    """Runs Gossip_UCB or a private variant of it.

    Averaging keeps Σθ = ΣX̃ only if both ends apply it. So each end keeps the total of
    what it has passed along the edge, and first adopts the other's. A lost message then
    upsets the sums only until the next whole exchange on that edge. This is the "flow
    updating" of Jesus, Baquero and Almeida (2009).
    """

    rungs = None

    def __init__(self, settings: Settings, own: int, seed: int | None) -> None:
        super().__init__(settings, own, seed, "noise")
        self._ucb = ucb = UCB(settings, 1, _ONLY.device)
        size, arms = len(settings.sites), settings.arms
        self._column = _ONLY.expand(arms, 1)
        key = secrets.randbits(128) if seed is None else seed
        self._tie_breaks = Stream((key, "lots"), arms, 1)
        self._flows = torch.zeros(size, arms, dtype=torch.float64)
        self._beats = np.zeros(size, dtype=np.int64)
        names = ("pulls", "floors", "means", "estimates")
        self._arrays = {name: getattr(ucb, name)[:, 0].numpy() for name in names} | {
            "counter": ucb.tree.state.numpy() if ucb.tree else np.zeros(0),
            "flows": self._flows.numpy(),
            "beats": self._beats,
        }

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
        return int(self._ucb.choose(done + 1, 1 + self._tie_breaks.row(done)))

    def observe(self, arm: int, reward: float) -> None:
        uniforms = self._uniforms(int(self.pulls.sum()))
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
        body = _UCBBody.read(content)
        if self._sites[self._own] not in body.flows:
            raise FormatError("it is for another site")
        flows = body.flows[self._sites[self._own]]
        rows = {"estimates": body.estimates, "floors": body.floors, "flows": flows}
        _check_lengths(len(self.pulls), **rows)
        if body.beat <= self._beats[sender]:
            return
        self._beats[sender] = body.beat
        estimates, floors, flow = self._flows.new_tensor([*rows.values()]).unsqueeze(2)
        passed = self._flows[sender].unsqueeze(1)
        self._ucb.estimates += passed + flow
        own = self._ucb.share(self._column)
        passed.copy_((own[0] - estimates) / 2 - flow)
        self._ucb.merge(self._column, own, (estimates, floors))

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        pulls = self._ucb.pulls[:, 0]
        self._ucb.set_pulls(pulls.nonzero()[:, 0], pulls[pulls > 0])


def _check_lengths(size: int, **lists: list[Any]) -> None:
    for name, values in lists.items():
        if len(values) != size:
            raise FormatError(f"{name} must have {size} entries, got {len(values)}")
