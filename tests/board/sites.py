"""Small federations, and their sites on a board."""

from pathlib import Path

import fedbotorch as fb
from tests.helpers import SQUARE

NAMES = ["oslo", "lyon", "graz"]
# At this ε a second draw differs from the first two times in three.
NOISY = fb.Privacy(epsilon=1e-3)


def terms(sites=NAMES, trials=4, **more):
    return fb.Federation(SQUARE, sites, trials, **{"privacy": NOISY} | more)


def train(params):
    return (params["x"] - 0.3) ** 2 + params["y"]


def tuned(federation, site, board, **options):
    tuner = fb.Tuner(federation, site, board=board, **options)
    tuner.optimize(train)
    return tuner


def file_of(board, site):
    [path] = Path(board).glob(f"ballot-*-{site}-*.json")
    return path


def voters(tuner):
    return [voter.site for each in tuner.broadcasts for voter in each.voters]
