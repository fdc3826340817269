"""What one dishonest site in a secure sum costs the others, on a table.

python benchmarks/spoiler.py har_mlp.npz

It knows the others' sum, and sends the opposite, as long as it can without the round
being refused. The limit leaves it much room. On the space of `fedbotorch init`, with 12
sites and five holders at ε = 3, the noise alone is about as long as 43 updates, and the
limit is 65. An envelope as long as 30 updates nearly always passes, one of 50 passes in
about two rounds of five, and one of 70 almost never does.
"""

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

from torch import Tensor

import fedbotorch as fb
from fedbotorch.bench.comparison import Entry, Problem, Run, compare
from fedbotorch.bench.problems.tables import Table
from fedbotorch.federation.rounds import Round
from fedbotorch.privacy.mechanism import Release

honest_release = Round.release


def spoilt_release(round_: Round, updates: Tensor, seed: int) -> Release:
    release = honest_release(round_, updates, seed)
    longest = round_.secure.longest_mean(round_.federation.noise_multiplier)
    direction = updates.sum(0) / updates.sum(0).norm()
    across = release.vectors - (release.vectors @ direction) * direction
    along = (0.99 * longest**2 - across.square().sum()).clamp_min(0).sqrt()
    return release._replace(vectors=across - along * direction)


@dataclass(frozen=True)
class Spoilt:
    entry: Entry
    label: str = "one dishonest site"

    def run(self, problem: Problem, seed: int) -> Run:
        with patch.object(Round, "release", spoilt_release):
            return self.entry.run(problem, seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--sites", type=int, default=12)
    parser.add_argument("--seeds", type=int, default=24)
    options = parser.parse_args()
    problem = partial(Table.load(options.table).problem, trials=30, sites=options.sites)
    honest = Entry(
        "all honest", "shared-gp", fb.Privacy(epsilon=3.0, delta=1e-5), secure=True
    )
    contenders = [Entry("alone", "alone"), honest, Spoilt(honest)]
    alone, *others = compare(problem, [(each, options.seeds) for each in contenders])
    for each in others:
        change, error = each.change_from(alone)
        print(f"{each.label}: {1 + change:.2f} ± {error:.2f} of tuning alone")


if __name__ == "__main__":
    main()
