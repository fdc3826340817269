"""The time and the disk that a trial's reports take, with 20 metrics each.

python benchmarks/reports.py
"""

import argparse
import tempfile
import time
from pathlib import Path

import fedbotorch as fb

SPACE = fb.SearchSpace({"x": fb.Float(0, 1)})


def measure(steps: int, path: Path) -> float:
    """Return the seconds that one training of `steps` reports takes."""

    def train(params: dict, trial: fb.RunningTrial) -> None:
        for step in range(1, steps + 1):
            metrics = {f"metric {n}": n / step for n in range(19)}
            trial.report(step, {"value": 1 / step, **metrics})

    federation = fb.Federation(SPACE, 1, 1, privacy=None, steps=steps)
    tuner = fb.Tuner(federation, "0", storage=path)
    start = time.perf_counter()
    tuner.optimize(train)
    assert len(tuner.best.curve) == steps
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--folder", help="on the disk to measure")
    arguments = parser.parse_args()
    print("| reports | s | relative | ms a report | store, MB |\n|---|---|---|---|---|")
    first = None
    for steps in arguments.steps:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            seconds = measure(steps, path := Path(folder, "site.db"))
            first = first or seconds
            print(
                f"| {steps:,} | {seconds:.1f} | {seconds / first:.1f} | "
                f"{1e3 * seconds / steps:.2f} | {path.stat().st_size / 1e6:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
