"""Checks on random settings that a campaign's validation rows predict held-out ones.

It prints rank correlations within a site, as a mean over sites: among all settings,
and among the best fifth by validation loss, where a tuner makes its choice.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
from scipy.stats import spearmanr

from fedbotorch import keyed
from fedbotorch.bench.campaigns.data import digits, load
from fedbotorch.bench.campaigns.networks import DEFAULT
from fedbotorch.bench.campaigns.trainer import Trainer
from fedbotorch.estimate import Estimate


def check(trainer: Trainer, site: str, settings: int) -> list[float]:
    points = keyed.uniform(("check", site), settings, trainer.space.dim)
    for params in [DEFAULT, *trainer.space.decode(points)]:
        list(trainer(site, params))
    default, *results = trainer.results[site]
    valid, test, _ = torch.tensor(sorted(results)).T
    best = slice(len(valid) // 5)
    return [
        spearmanr(valid, test).statistic,
        spearmanr(valid[best], test[best]).statistic,
        (valid < default.valid).double().mean().item(),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="by default, the digits")
    parser.add_argument("--settings", type=int, default=100)
    parser.add_argument("--sites", type=int, default=6)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print("| campaign | all settings | the best fifth | share that beats the default |")
    print("|---|---|---|---|")
    for campaign in map(load, arguments.files) if arguments.files else [digits()]:
        # No comparison of tuners uses this seed.
        trainer = Trainer(replace(campaign, sites=arguments.sites), seed=1000)
        rows = [check(trainer, site, arguments.settings) for site in trainer.sites]
        estimates = map(Estimate.of, torch.tensor(rows).T)
        cells = " | ".join(f"{mean:.2f} ± {error:.2f}" for mean, error in estimates)
        print(f"| {campaign.name} | {cells} |", flush=True)
