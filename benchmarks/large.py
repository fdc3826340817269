"""Time and peak memory of one suggestion at 50 parameters and 2,000 trials.

python benchmarks/large.py
"""

import time

import torch
from functions import unit_space
from memory import peak_megabytes

import fedbotorch as fb
from fedbotorch import keyed

DIM, TRIALS = 50, 2000


def main() -> None:
    torch.set_num_threads(1)
    space = unit_space(DIM)
    federation = fb.Federation(space, 12, 2, initial=1, privacy=None)
    tuner = fb.Tuner(federation, "0")
    X = keyed.uniform(("large",), TRIALS - 2, DIM)
    for params, x in zip(space.decode(X), X, strict=True):
        tuner.add(params, (x[:8] - 0.3).square().sum())
    for label in ("with a fit", "with the last fit"):
        start = time.process_time()
        trial = tuner.ask()
        print(
            f"{label}: {time.process_time() - start:.1f} s, {peak_megabytes():.0f} MB"
        )
        tuner.tell(trial, 1.0)


if __name__ == "__main__":
    main()
