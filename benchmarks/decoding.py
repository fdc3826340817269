"""Time and memory of decoding the shared GP's three releases, on one thread.

python benchmarks/decoding.py --parameters 20
"""

import argparse
import resource
import time

import functions
import torch

import fedbotorch as fb
from fedbotorch import keyed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parameters", type=int, default=20)
    parser.add_argument("--options", type=int, help="make each a choice of this many")
    parser.add_argument("--candidates", type=int, help="list this many")
    options = parser.parse_args()
    torch.set_num_threads(1)
    space = functions.unit_space(options.parameters)
    if options.options:
        choice = fb.Choice(range(options.options))
        space = fb.SearchSpace(dict.fromkeys(space.parameters, choice))
    if options.candidates:
        listed = space.decode(keyed.uniform((0,), options.candidates, space.dim))
        space = fb.SearchSpace(space.parameters, candidates=listed)
    privacy = fb.Privacy(epsilon=3, delta=1e-5)
    federation = fb.Federation(space, 30, 30, privacy=privacy, method="shared-gp")
    server, broadcasts = fb.Server(federation), []
    print("| round | s | peak MB of the process |\n|---|---|---|")
    for round_ in range(len(federation.schedule)):
        broadcasts.append(server.release(round_, min_updates=0))
        start = time.process_time()
        federation.prior(broadcasts)
        seconds = time.process_time() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"| {round_} | {seconds:.3f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
