"""Time and peak memory of one private round against the number of updates.

python benchmarks/round.py

Each update is read from JSON and submitted, and the round is then released.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from memory import apart, peak_megabytes

import fedbotorch as fb

SPACE = fb.SearchSpace({f"x{number}": fb.Float(0, 1) for number in range(6)})


def one_round(method: str, sites: int, storage: Path | None) -> tuple[float, int]:
    """Return the seconds of CPU time, and the length of an update."""
    privacy = fb.Privacy(epsilon=3.0, delta=1e-6)
    federation = fb.Federation(SPACE, sites, 30, privacy=privacy, method=method)
    X = torch.rand(5, SPACE.dim, dtype=torch.float64)
    update = federation.update("0", 0, X, X.sum(-1, keepdim=True))
    head, tail = update.to_json().split('"site":"0"')
    texts = (f'{head}"site":"{site}"{tail}' for site in federation.sites)
    # Without its own, a stored server would charge the user's default ledger.
    ledger = storage and fb.Ledger(storage.with_name("ledger.db"), delta=1e-6)
    start = time.process_time()
    server = fb.Server(federation, storage=storage, ledger=ledger)
    server.release(0, map(fb.Update.from_json, texts))
    seconds = time.process_time() - start
    assert len(server.submitted(0)) == sites
    return seconds, len(update.vector)


def measure(method: str, counts: list[int], in_file: bool) -> None:
    torch.set_num_threads(1)
    one_round(method, 100, None)
    first = None
    for sites in sorted(counts):
        with tempfile.TemporaryDirectory() as folder:
            storage = Path(folder, "server.db") if in_file else None
            seconds, length = one_round(method, sites, storage)
        first = first or seconds / sites
        peak = peak_megabytes()
        print(
            f"| {'file' if in_file else 'memory'} | {sites:,} x {length} | "
            f"{seconds:.1f} | {seconds / sites / first:.2f} | {peak:.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="fts-de")
    parser.add_argument("--sites", nargs="+", type=int, default=[10_000, 100_000])
    options = parser.parse_args()
    print("| storage | updates x numbers | s | relative time an update | peak MB |")
    print("|---|---|---|---|---|", flush=True)
    for in_file in (False, True):
        apart(measure, options.method, options.sites, in_file)


if __name__ == "__main__":
    main()
