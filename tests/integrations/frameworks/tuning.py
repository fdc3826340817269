"""What the tests of both libraries share. As a script, it tunes on two ranks.

Each library's module has the same functions. Its model learns to predict 1, and is
validated against 0.5, so that the best evaluation is not the last.
"""

import atexit
import importlib
import sys
from functools import partial
from pathlib import Path

import fedbotorch as fb
from fedbotorch.integrations.ddp import on_every_rank

EPOCHS, BATCHES = 6, 4


class Pausing(fb.Scheduler):
    """Stops each trial after a third and two thirds, and resumes it at once."""

    def rungs(self, steps):
        return [steps // 3, 2 * steps // 3]

    def decide(self, trial, history, steps_left):
        return "stop"

    def resume(self, history, scores, steps_left):
        return next(iter(history.paused))


class PausingOnce(Pausing):
    def rungs(self, steps):
        return [steps // 3]


class Patient(fb.Scheduler):
    def decide(self, trial, history, steps_left):
        return "continue"


def load(library):
    return importlib.import_module(f"tests.integrations.frameworks.with_{library}")


def tuner_of(scheduler=Patient, store="site.db", steps=EPOCHS, **terms):
    space = fb.SearchSpace({"speed": fb.Float(0.5, 2)})
    start = [{"speed": 1.0}]
    federation = fb.Federation(
        space, 1, 4, privacy=None, steps=steps, start=start, initial=1, **terms
    )
    return fb.Tuner(federation, "0", storage=store, scheduler=scheduler())


def note(name, rank, value):
    with open(f"{name}-{rank}.txt", "a") as file:
        print(value, file=file)


def noted(name, rank=0):
    """Return and forget what a rank has noted: "batches" trained, or "scores"."""
    values = list(map(float, (path := Path(f"{name}-{rank}.txt")).read_text().split()))
    path.unlink()
    return values


def note_gloo_threads():
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    note("threads", 0, sum("gloo" in name for name in names))


# A spawned rank runs this script under the second name.
if __name__ in ("__main__", "__mp_main__"):
    atexit.register(note_gloo_threads)

if __name__ == "__main__":
    library, launcher = sys.argv[1:]
    train = partial(load(library).train, ranks=2, launcher=launcher)
    if launcher in ("ddp_spawn", "ddp_fork"):
        tuner_of(PausingOnce).optimize(train, until=1, resume=True)
    elif launcher == "unshared":
        tuner_of(store=None).optimize(partial(train, launcher="ddp"), until=1)
    else:
        with on_every_rank(train) as objective:
            tuner_of(PausingOnce).optimize(objective, until=1, resume=True)
