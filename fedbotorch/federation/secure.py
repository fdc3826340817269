"""The checks of a federation that has a secure sum."""

import reprlib

import torch

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.federation.plan import Plan, Round
from fedbotorch.methods import FederatedTS
from fedbotorch.secure.protocol import request_bytes
from fedbotorch.secure.terms import SecureSum

# With more, a sum of the holders' noises could wrap around.
_MAX_NOISE = 1e9


def check_fits(secure: SecureSum, plan: Plan) -> None:
    terms, listed = plan.terms, secure.sites
    if keyless := [site for site in terms.sites if site not in listed]:
        raise ArgumentError(f"secure has no key for the sites {reprlib.repr(keyless)}")
    for site in listed:
        check.one_of("each of secure's sites", site, plan.numbers)
    if isinstance(terms.method, FederatedTS) or not all(map(_is_mean, plan.rounds)):
        raise ArgumentError(
            "a secure sum takes only methods that release one equally weighted mean of "
            "unit updates, such as 'shared-gp' and 'shared-prior'. The FTS methods "
            "draw a secret sample of the sites, which needs a trusted server"
        )
    if terms.noise_multiplier > _MAX_NOISE:
        check.refuse("a secure sum's noise", "at most 1e9", terms.noise_multiplier)
    size = request_bytes(secure, plan.rounds[0].shape[1]) if plan.rounds else 0
    if size > check.MAX_MESSAGE_BYTES:
        most = len(listed) * check.MAX_MESSAGE_BYTES // size
        raise ArgumentError(
            f"a secure sum over this space takes about {most:,} sites at most, not "
            f"{len(listed):,}: a holder's request must fit in "
            f"{check.MAX_MESSAGE_BYTES // 10**6} MB"
        )


def _is_mean(round_: Round) -> bool:
    rule = round_.aggregation()
    equal = torch.full_like(rule.weights[:1], 1 / round_.plan.campaign.size)
    is_plain = len(rule.weights) == rule.clip_norm == rule.sample_rate == 1
    return is_plain and rule.weights.allclose(equal, rtol=1e-9, atol=0)
