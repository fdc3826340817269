"""What the shared GP costs a site whose optimum lies opposite to everyone else's.

python benchmarks/contrarian.py TABLE.npz

A federation runs on the table at ε = 3. Each of its sites then tunes again with the
same broadcasts, on its own function mirrored through the centre of the cube.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import fedbotorch as fb
from fedbotorch.bench.comparison import Curves, Entry
from fedbotorch.bench.problems.tables import Table


@dataclass(frozen=True, kw_only=True)
class Listener(fb.SharedGP):
    """Follows another run's broadcasts in place of its own federation's."""

    others: fb.SimulationResult

    def prior(self, campaign: Any, broadcasts: Any) -> Any:
        heard = self.others.broadcasts[: len(broadcasts)]
        return super().prior(self.others.federation.context, heard)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--seeds", type=int, default=32)
    parser.add_argument("--neighbours", default="replace")
    options = parser.parse_args()
    torch.set_num_threads(1)
    data = np.load(options.table)
    table, mirrored = Table(data["X"], data["Y"]), Table(1 - data["X"], data["Y"])
    privacy = fb.Privacy(epsilon=3, delta=1e-5, neighbours=options.neighbours)
    private = Entry("", "shared-gp", privacy)
    alone, listening = [], []
    for seed in range(options.seeds):
        # All three broadcasts are out by the eleventh trial.
        others = private.simulate(table.problem(seed, trials=11), seed)
        opposite = mirrored.problem(seed, trials=30)
        alone.append(Entry("", "alone").run(opposite, seed))
        listening.append(Entry("", Listener(others=others)).run(opposite, seed))
    base, harmed = (Curves.of("", runs, 5) for runs in (alone, listening))
    excess = harmed.change_from(base)
    print(
        f"alone {base.score.mean:.3f}, with the opposite prior {harmed.score.mean:.3f}"
    )
    print(f"excess regret: {excess.mean:.1%} ± {excess.error:.1%}")


if __name__ == "__main__":
    main()
