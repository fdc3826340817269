"""Elimination for one real agent.

Each site's records form a log that only grows, so a message may be lost, late or
duplicated. Each message says how much of each log its sender holds, and the next one to
that sender starts from there.
"""

from collections import Counter
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from fedbotorch import checks as check
from fedbotorch.bandits.elimination.rules import Elimination, PullOrder, Stage
from fedbotorch.bandits.messages import Count, check_lengths
from fedbotorch.bandits.settings import Settings
from fedbotorch.bandits.streams import SeededNoise
from fedbotorch.errors import FormatError, StorageError
from fedbotorch.formats.schema import ListOf, Schema
from fedbotorch.privacy.laplace import UNITS

# The most records in one message, which keeps it under 2 MB.
BATCH = 50_000


class _LogSlice(Schema):
    origin: Count
    start: Count
    arms: ListOf[Count]
    sums: ListOf[Annotated[int, Field(ge=-(2**53), le=2**53)]]


class _Body(Schema):
    beats: ListOf[Count]
    held: ListOf[Count]
    records: ListOf[_LogSlice]


class EliminationPeer:
    def __init__(self, settings: Settings, own: int, seed: int | None) -> None:
        self._rules, self._own = Elimination(settings), own
        self.rungs = self._rules.rungs.tolist()
        size, arms, key = len(settings.sites), settings.arms, (seed or 0, 0, "records")
        self._noise = None if seed is None else SeededNoise(key, settings.sites)
        self.pulls = np.zeros(arms, dtype=np.int64)
        # The only raw data: each arm's sum of the rewards that are in no record yet.
        self._unreleased = np.zeros(arms, dtype=np.int64)
        self._beats, self._heard_at = np.zeros((2, size), dtype=np.int64)
        self._logs: list[list[tuple[int, int]]] = [[] for _ in range(size)]
        self._counts = np.zeros((size, arms), dtype=np.int64)
        self._held_by = {peer: [0] * size for peer in settings.topology.graph[own]}
        self._resume_at: Counter[int | None] = Counter()
        self._members, self._stage = b"", self._rules.first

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
            noise, row = self._noise, rung * len(self.pulls) + arm
            uniforms = noise.rows(row, row + 1)[:, self._own] if noise else None
            record = self._rules.release(self._unreleased[[arm]], uniforms)
            self._unreleased[arm] = 0
            self._append(self._own, [(arm, record.item())])

    def send(self, to: int | None) -> dict[str, Any]:
        self._beats[self._own] += 1
        held = [len(log) for log in self._logs]
        readers = self._held_by.values() if to is None else [self._held_by[to]]
        starts = np.min([held, *readers], 0).tolist()
        slices, room = [], BATCH
        # A full batch is followed by the logs that it left out, so that all get through.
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
        """Apply all of a message, or refuse it and change nothing."""
        body = _Body.read(content)
        check_lengths(len(self._logs), beats=body.beats, held=body.held)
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
        arrays = {name: values.tolist() for name, values in self._arrays().items()}
        return arrays | {"logs": self._logs}

    def restore(self, state: dict[str, Any]) -> None:
        for name, values in self._arrays().items():
            values[:] = np.reshape(state[name], values.shape)
        for origin, log in enumerate(state["logs"]):
            self._append(origin, [(int(arm), int(total)) for arm, total in log])

    def _arrays(self) -> dict[str, np.ndarray]:
        return {
            "pulls": self.pulls,
            "unreleased": self._unreleased,
            "beats": self._beats,
            "news": self._heard_at,
        }

    def _append(self, origin: int, records: list[tuple[int, int]]) -> None:
        self._logs[origin] += records
        for arm, _ in records:
            self._counts[origin, arm] += 1

    def _new_records(self, part: _LogSlice) -> list[tuple[int, int]]:
        origin = check.integer("origin", part.origin, 0, len(self._logs) - 1)
        check_lengths(len(part.arms), sums=part.sums)
        log, name = self._logs[origin], self._rules.settings.sites[origin]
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
        return self._stage
