"""A site's one vote."""

import json
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fedbotorch import checks as check
from fedbotorch.messages.plain import Update

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True, eq=False)
class Ballot(Update):
    """Which of a site's public settings was best, by randomised response.

    It is safe to publish. It is also the site's `Update` for round 0.

    Attributes:
        site: The voter's name on the roster.
        settings: The site's public settings.
        choice: The index of the one that it votes for.
        epsilon: The guarantee of the choice, or infinity without privacy.
        signature: The site's signature if the federation lists keys, and else empty.

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> federation = fb.Federation(space, ["oslo"], 10, privacy=None)
        >>> tuner = fb.Tuner(federation, "oslo")
        >>> tuner.optimize(lambda params: params["x"], until=3)
        >>> ballot = fb.Ballot.from_json(tuner.update(0).to_json())
        >>> ballot.settings[ballot.choice] == tuner.best.params
        True
    """

    _KIND = "ballot"

    round: int = 0
    vector: "Tensor" = field(init=False, repr=False)
    settings: list[dict[str, Any]]
    choice: int
    epsilon: float = math.inf
    signature: bytes = field(default=b"", repr=False)

    def __post_init__(self) -> None:
        import torch

        super().__post_init__()
        check.integer("a ballot's round", self.round, 0, 0)
        settings = [
            dict(check.secret("each of settings", each, dict))
            for each in check.ordered("settings", self.settings)
        ]
        choice = check.integer("choice", self.choice, 0, len(settings) - 1)
        vector = torch.tensor([choice], dtype=torch.float64, device="cpu")
        check.assign(self, settings=settings, choice=choice, vector=vector)
        if self.epsilon != math.inf:
            check.assign(self, epsilon=check.positive("epsilon", self.epsilon))


def statement(fingerprint: str, site: str, choice: int) -> bytes:
    """Return what a site signs. Its settings and ε follow from the first two."""
    return json.dumps(["fedbotorch.ballot", fingerprint, site, choice]).encode()
