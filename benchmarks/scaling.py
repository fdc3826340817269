"""Time and peak memory against the number of sites, on one thread.

python benchmarks/scaling.py
"""

import argparse

import functions
import timing
import torch
from memory import apart, peak_megabytes


def measure(method: str, sites: int) -> tuple[float, float]:
    """Seconds for a suggestion, and the process's peak memory in MB."""
    torch.set_num_threads(1)
    timing.ours(
        timing.federation_of(method, 2, 2, timing.INITIAL + 2), functions.branin
    )
    seconds, _ = timing.ours(timing.federation_of(method, 2, sites), functions.branin)
    return seconds, peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=timing.METHODS)
    parser.add_argument("--sites", nargs="+", type=int, default=[200, 2000])
    options = parser.parse_args()
    print("| method | sites | ms a suggestion | relative | peak MB |")
    print("|---|---|---|---|---|")
    for method in options.methods:
        first = None
        for sites in options.sites:
            seconds, peak = apart(measure, method, sites)
            first = first or seconds
            figures = f"{seconds * 1e3:.2f} | {seconds / first:.2f} | {peak:.0f}"
            print(f"| {method} | {sites} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
