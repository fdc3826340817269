"""The time of the commands that a training script calls, over that of `import torch`.

python benchmarks/commands.py
"""

import resource
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict

from functions import branin, unit_space

import fedbotorch as fb

REPEATS = 7


def seconds(*words: object) -> float:
    """Run Python with these arguments, and return its CPU time."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    privacy = fb.Privacy(epsilon=3.0, delta=1e-5)
    federation = fb.Federation(
        unit_space(2), 12, 40, privacy=privacy, method="shared-gp", steps=27
    )
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        store, ledger = (
            f"{folder}/site.db",
            fb.Ledger(f"{folder}/ledger.db", delta=1e-5),
        )
        tuner = fb.Tuner(federation, "0", storage=store, ledger=ledger)
        tuner.optimize(lambda params: branin("0", params), until=20)
        tuner.receive(fb.Server(federation).release(0, [tuner.update(0)]))
        site = ["-m", "fedbotorch", "site"]
        for _ in range(REPEATS):
            times["import torch"].append(seconds("-c", "import torch"))
            times["site ask"].append(seconds(*site, "ask", store))
            (trial,) = tuner.pending
            score = branin("0", trial.params)
            times["site report"].append(
                seconds(*site, "report", store, trial.id, 1, score)
            )
            times["site tell"].append(seconds(*site, "tell", store, trial.id, score))
    base = statistics.median(times["import torch"])
    for name, each in times.items():
        median = statistics.median(each)
        print(f"| `{name}` | {median:.2f} | {median / base:.2f} |")


if __name__ == "__main__":
    main()
