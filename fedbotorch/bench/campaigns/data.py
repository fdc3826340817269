"""The campaigns' data: who the sites are, and how each splits its rows in three."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, one_hot

from fedbotorch import keyed
from fedbotorch.bench.campaigns.networks import search_space
from fedbotorch.bench.problems.arrays import open_archive, read_arrays
from fedbotorch.bench.problems.people import read_people
from fedbotorch.bench.problems.training import Split
from fedbotorch.errors import ArgumentError
from fedbotorch.space import SearchSpace

_SITES, _SPECIALTIES = 12, 8
# The windows of a recording that go to one part in a row, and the gap after them.
_BLOCK = 4
# The most rows that a site trains on, and the most in each of its other two parts.
_MAX_TRAINING, _MAX_SCORING = 512, 1500
_IMAGE_SIDE = 14

# It gives the rows for training, validation and the test, from the labels and a key.
Splitter = Callable[[Tensor, keyed.Key], Sequence[Tensor]]


@dataclass(frozen=True)
class Campaign:
    """A task with natural sites. Each seed draws `sites` of its `owners` of rows."""

    name: str
    space: SearchSpace
    X: Tensor
    y: Tensor
    owners: Sequence[Tensor]
    splitter: Splitter
    sites: int

    def __post_init__(self) -> None:
        for rows in self.owners:
            if not all(map(len, self.splitter(self.y[rows], ()))):
                raise ArgumentError(
                    f"a site of the {self.name} data has too few rows to split in three"
                )

    def splits(self, seed: int) -> list[Split]:
        """Return each site's three parts, centred on its training rows.

        An owner stands for several sites only if there are more sites than owners.
        """
        drawn = keyed.uniform((seed, "owners"), len(self.owners)).argsort().tolist()
        splits = []
        for site in range(self.sites):
            rows = self.owners[drawn[site % len(drawn)]]
            parts = [rows[each] for each in self.splitter(self.y[rows], (seed, site))]
            centre = self.X[parts[0]].mean(0)
            splits.append([(self.X[part] - centre, self.y[part]) for part in parts])
        return splits


def load(path: Path) -> Campaign:
    """Read a file as the campaign whose kind of site it names."""
    readers = {"subject": _activity, "writer": _handwriting, "specialty": _readmission}
    with open_archive(path) as archive:
        found = [read for name, read in readers.items() if name in archive]
    if len(found) != 1:
        names = ", ".join(map(repr, readers))
        raise ArgumentError(f"{path} must have exactly one of the arrays {names}")
    return found[0](path)


def digits() -> Campaign:
    """Return the handwriting campaign on scikit-learn's digits, with a site a form."""
    images, labels = load_digits(return_X_y=True)
    # The rows are in the order of the forms, on which this is the 31st to 37th digit.
    marks = re.finditer("0955650", "".join(map(str, labels)))
    starts = [mark.start() - 30 for mark in marks]
    forms = torch.arange(len(labels)).tensor_split(starts[1:])
    X = torch.tensor(images, dtype=torch.float32).view(-1, 8, 8)
    return _of_images("digits", X, torch.tensor(labels), forms)


def _activity(path: Path) -> Campaign:
    X, y, subjects = read_people(path, "subject")
    space, sites = search_space(False, (16, 128)), min(_SITES, len(subjects))
    return Campaign("activity", space, X.flatten(1), y, subjects, _in_blocks, sites)


def _handwriting(path: Path) -> Campaign:
    X, y, writers = read_people(path, "writer")
    if X.ndim != 3 or min(X.shape[1:]) < 2:
        raise ArgumentError(f"X in {path} must hold images, not {tuple(X.shape)}")
    height, width = (min(side, _IMAGE_SIDE) for side in X.shape[1:])
    X = adaptive_avg_pool2d(X, (height, width))
    return _of_images("handwriting", X, y, writers)


def _of_images(name: str, X: Tensor, y: Tensor, writers: Sequence[Tensor]) -> Campaign:
    space, sites = search_space(True, (8, 64)), min(_SITES, len(writers))
    return Campaign(name, space, (X / X.std())[:, None], y, writers, _at_random, sites)


def _readmission(path: Path) -> Campaign:
    """Predict readmission from a stay's drugs, and how it began and ended."""
    names = "readmitted", "specialty", "admission_source", "discharge_disposition"
    drugs, *columns = read_arrays(path, "medication", *names)
    if drugs.ndim != 2 or any(each.shape != drugs.shape[:1] for each in columns):
        raise ArgumentError(f"each of {names} in {path} needs one number for each stay")
    y, specialty, *codes = (
        torch.tensor(each).unique(return_inverse=True)[1]
        for each in (*columns, *drugs.T)
    )
    X = torch.cat([one_hot(each).float() for each in codes], -1)
    # The commonest specialty is "unknown", which is no site.
    known = specialty.bincount().argsort(descending=True, stable=True)[1:]
    owners = [(specialty == each).nonzero()[:, 0] for each in known[:_SPECIALTIES]]
    if not owners:
        raise ArgumentError(f"{path} must have stays of more than one specialty")
    space = search_space(False, (32, 512))
    return Campaign("readmission", space, X, y, owners, _at_random, len(owners))


def _at_random(y: Tensor, key: keyed.Key) -> list[Tensor]:
    """Deal the rows out to three parts, so that each has its share of every class."""
    rows = keyed.uniform((*key, "rows"), len(y)).argsort()
    rows = rows[: 3 * _MAX_SCORING]
    by_class = y[rows].argsort(stable=True)
    train, valid, test = (rows[by_class[part::3].sort().values] for part in range(3))
    return [train[:_MAX_TRAINING], valid, test]


def _in_blocks(y: Tensor, key: keyed.Key) -> list[Tensor]:
    """Train on the first third of each class, and deal the rest out in blocks.

    Neighbouring windows of a recording overlap, so a random split would leak. For the
    same reason, the first row of each block is left out.
    """
    # A row's place in time, counted from the end of its class's first third.
    places = torch.empty_like(y)
    for label in y.unique():
        count = int((y == label).sum())
        places[y == label] = torch.arange(count) - count // 3
    is_scored = (places >= 0) & (places % (_BLOCK + 1) > 0)
    is_odd = places // (_BLOCK + 1) % 2 == 1
    # Half of the classes begin with validation, so that neither part lies later.
    is_odd ^= y % 2 == 1
    masks = places < 0, is_scored & ~is_odd, is_scored & is_odd
    return [mask.nonzero()[:, 0] for mask in masks]
