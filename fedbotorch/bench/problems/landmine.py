"""The landmine experiment of Dai, Low and Jaillet (2021): one SVM for each field."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import sklearn
from scipy.io import loadmat
from scipy.stats import rankdata
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

from fedbotorch.bench.comparison import Entry, Problem
from fedbotorch.errors import ArgumentError
from fedbotorch.privacy import Privacy
from fedbotorch.sharing import FederatedTS
from fedbotorch.space import Float, SearchSpace

INITIAL = 10


class Landmine:
    """An objective: 1 − AUC of an RBF SVM on the held-out half of a site's field."""

    def __init__(self, path: Path) -> None:
        self.splits = [
            train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)
            for X, y in _read_fields(path)
        ]

    def __call__(self, site: str, params: dict[str, Any]) -> float:
        train_X, test_X, train_y, test_y = self.splits[int(site)]
        # On data this small, scikit-learn's checks take as long as the fit.
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            svm = SVC(C=params["C"], gamma=params["gamma"]).fit(train_X, train_y)
            return 1 - _auc(test_y, svm.decision_function(test_X))

    def problem(self, seed: int, *, rounds: int) -> Problem:
        return Problem(
            space=SearchSpace({"C": Float(1e-4, 10), "gamma": Float(1e-2, 10)}),
            objective=self,
            sites=len(self.splits),
            initial=INITIAL,
            trials=INITIAL + rounds,
        )

    def entries(self, neighbours: str) -> dict[str, Entry]:
        """Return the paper's methods at its settings, some baselines and a control."""
        delta = len(self.splits) ** -1.1
        privacy = Privacy(
            noise_multiplier=1.0,
            delta=delta,
            accountant="moments",
            neighbours=neighbours,
        )
        budget = Privacy(epsilon=3, delta=1e-5, neighbours=neighbours)
        fts_de = FederatedTS(regions=4, features=100, sample_rate=0.35, clip_norm=22.0)
        # With one region, this S clips each update to the same norm.
        fts = replace(fts_de, regions=1, clip_norm=11.0)
        entries = [
            Entry("random", "random"),
            Entry("alone", "alone"),
            Entry("alone-ts", "alone-ts"),
            Entry("fts", fts),
            Entry("fts-de", fts_de),
            Entry("dp-fts", fts, privacy),
            Entry("dp-fts-de", fts_de, privacy),
            Entry("dp-fts-de-noise", fts_de, privacy, noise_only=True),
            Entry("shared-prior", "shared-prior", budget),
            Entry("shared-gp", "shared-gp", budget),
            Entry("ballots", "ballots", budget),
        ]
        return {entry.label: entry for entry in entries}


def _auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """Compute the AUC by the rank sum, which is far quicker than `roc_auc_score`."""
    positives, negatives = labels.sum(), (~labels).sum()
    wins = rankdata(scores)[labels].sum() - positives * (positives + 1) / 2
    return float(wins / (positives * negatives))


def _read_fields(path: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    try:
        with path.open("rb") as file:
            contents = loadmat(file)
    except Exception as error:  # A damaged file raises many kinds.
        raise ArgumentError(f"cannot read {path} as a MATLAB file: {error}") from error
    cells = [contents.get(name) for name in ("feature", "label")]
    if not all(isinstance(c, np.ndarray) and c.dtype.kind == "O" for c in cells):
        raise ArgumentError(f"{path} lacks the cell arrays 'feature' and 'label'")
    features, labels = (np.ravel(cell) for cell in cells)
    if len(features) != len(labels) or len(features) < 2:
        raise ArgumentError(
            f"{path} must hold features and labels for the same two or more fields, "
            f"but has {len(features)} and {len(labels)}"
        )
    fields = []
    for number, (X, y) in enumerate(zip(features, map(np.ravel, labels), strict=True)):
        where = f"field {number} of {path}"
        if X.ndim != 2 or X.dtype.kind not in "fiu" or not np.isfinite(X).all():
            raise ArgumentError(f"{where} must have a matrix of finite features")
        if len(y) != len(X) or not np.isin(y, (0, 1)).all():
            raise ArgumentError(f"{where} must have one label, 0 or 1, for each row")
        if min((y == 0).sum(), (y == 1).sum()) < 2:
            raise ArgumentError(f"{where} needs two rows or more of each label")
        fields.append((X.astype(float), y == 1))
    return fields
