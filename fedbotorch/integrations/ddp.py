"""One tuner for a script that runs once for each rank of a distributed training."""

import itertools
import os
import pickle
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any

from torch import distributed

from fedbotorch.errors import FedBoTorchError
from fedbotorch.trials import RunningTrial

__all__ = ["on_every_rank"]

Objective = Callable[[dict[str, Any], RunningTrial], Any]

# It gives the ranks that Lightning starts the first trial's number and the store.
_VARIABLE = "FEDBOTORCH_RANKS"
# How many seconds a rank that has failed waits for the others to end the trial too.
_PATIENCE = 30.0
# The store holds these keys, each trial's arguments, and how each rank ended it.
_SIZE, _BROKEN = "size", "broken"


@contextmanager
def on_every_rank(objective: Objective) -> Iterator[Objective]:
    """Let rank 0 run the `with` block, while the other ranks train its trials with it.

    It serves `torchrun`, `accelerate launch` and Lightning's `strategy="ddp"`, which
    all run a script once for each rank. The other ranks exit when the block ends, so
    open the tuner inside it. In a single process it changes nothing.

    If only some ranks raise, and the others still wait for them after 30 seconds, the
    script exits. Its next run takes the trial up as it would after any crash.

    Args:
        objective: `objective(params, trial)`, which every rank calls. What it returns
            on rank 0 counts, and only that rank should report.

    Yields:
        The objective to give to `Tuner.optimize`.
    """
    with ExitStack() as stack:
        first, _, path = os.environ.get(_VARIABLE, "0:").partition(":")
        if "RANK" in os.environ:
            store, rank, size = next(distributed.rendezvous("env://"))
            restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT")
            store = distributed.PrefixStore(f"fedbotorch/{restarts}", store)
        else:
            # Lightning starts the other ranks only when rank 0 first calls `fit`.
            rank = int(os.environ.get("LOCAL_RANK", 0)) if path else 0
            size = int(os.environ["WORLD_SIZE"]) if rank else 1
            if not rank:
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                path = os.path.join(folder, "ranks")
            store = distributed.FileStore(path, -1)
            store.set_timeout(timedelta(seconds=_PATIENCE))
        store.set(_SIZE, str(size))
        ranks = _Ranks(store, rank, objective)
        if rank:
            ranks.follow(int(first))
            raise SystemExit
        numbers = itertools.count()

        def lead(params: dict[str, Any], trial: RunningTrial) -> Any:
            os.environ[_VARIABLE] = f"{(number := next(numbers))}:{path}"
            store.set(str(number), pickle.dumps((params, trial)))
            return ranks.train(number, params, trial)

        try:
            yield lead
        finally:
            os.environ.pop(_VARIABLE, None)
            store.set(str(number := next(numbers)), pickle.dumps(None))
            if not store.check([_BROKEN]):
                ranks.meet(number, "", _PATIENCE)


class _Ranks:
    """Keeps the ranks in step through a store, which needs no process group."""

    def __init__(
        self, store: distributed.Store, rank: int, objective: Objective
    ) -> None:
        self._store, self._rank, self._objective = store, rank, objective
        self._parent = os.getppid()

    def follow(self, first: int) -> None:
        for number in itertools.count(first):
            self._wait([str(number)])
            if (arguments := pickle.loads(self._store.get(str(number)))) is None:
                self._store.set(f"{number}/{self._rank}", "")
                return
            try:
                self.train(number, *arguments)
            except Exception:
                traceback.print_exc()

    def train(self, number: int, params: dict[str, Any], trial: RunningTrial) -> Any:
        """Run the objective and wait for all ranks. An error on any fails the trial."""
        try:
            returned = self._objective(params, trial)
        except Exception as error:
            self.meet(number, f"rank {self._rank} raised {error!r}", _PATIENCE)
            raise
        if reason := self.meet(number, ""):
            raise FedBoTorchError(reason)
        return returned

    def meet(self, number: int, reason: str, seconds: float = float("inf")) -> str:
        """Wait until all ranks have ended a trial, and return why one failed."""
        text = reason.encode(errors="replace").decode()
        self._store.set(f"{number}/{self._rank}", text)
        keys = [f"{number}/{r}" for r in range(int(self._store.get(_SIZE)))]
        if not self._wait(keys, seconds):
            self._store.set(_BROKEN, "")
            raise SystemExit(f"The ranks are out of step: {reason or 'one is gone'}")
        return max(self._store.get(key) for key in keys).decode()

    def _wait(self, keys: list[str], seconds: float = float("inf")) -> bool:
        deadline = time.monotonic() + seconds
        while True:
            is_orphan = self._rank and os.getppid() != self._parent
            if is_orphan or self._store.check([_BROKEN]):
                raise SystemExit("Another rank has ended")
            if self._store.check(keys):
                return True
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
