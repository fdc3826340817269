"""One round of a secure sum: what each party computes, and what it checks.

There are K holders, of which c may collude. Shares and totals are integers modulo 2⁶⁴,
little-endian.

1. A site replaces an update that is not finite by zeros, clips it to norm 1, scales it
   by 2²⁰ and rounds toward zero. It splits that into one random share for each holder.
2. It seals each share to its holder with HPKE, bound to the fingerprint, round, site
   and holder. It signs the shares' hashes.
3. The server closes the round, and sends each holder its shares with the signed hashes.
4. A holder checks each signature, and takes each site once. It adds up its shares and
   discrete Gaussian noise of variance σ²/(K − c), with σ from its own copy of the
   federation. It signs the total with a hash of the list of envelopes.
5. The broadcast carries all the answers. Each site checks their signatures, that their
   hashes agree, and their sum.
6. The server and each site refuse a sum that is longer than `longest_mean`. The round
   is then lost, and nobody can tell which party caused that.

Every signature covers the kind of message, the fingerprint, the round and the signer.
The primitives, HPKE and Ed25519, are those of the `cryptography` package.

The promise holds because the honest holders' shares of one update are uniformly random
apart from their total. If all of them include that update, their answers reveal only
the update plus their K − c noises, which together are the noise that ε needs. If only
some do, the answers are independent of it. Each holder answers a round once. So the
server gains nothing by dropping sites, or by sending the holders different lists.

Flower's SecAgg+ does not fit: it needs the sites online for four exchanges in each
round, and adds no noise.
"""

import hashlib
import json
import math
import reprlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, FedBoTorchError, FormatError, UnopenedShare
from fedbotorch.formats import prefix_errors
from fedbotorch.messages import Answer, Broadcast, Envelope, Request, Share
from fedbotorch.privacy import discrete
from fedbotorch.privacy.mechanism import clip, finite
from fedbotorch.secure.keys import OVERHEAD, Key, has_signed, logger, sealed_to
from fedbotorch.secure.terms import SecureSum, check_roster

if TYPE_CHECKING:
    from fedbotorch.federation import Federation

_WORD, _HASH = np.dtype("<u8"), hashlib.sha256().digest_size
# The chance that an honest sum is refused, if all its updates point the same way.
FALSE_ALARM = 1e-6
# With more noise than this, a sum of the holders' noises could wrap around.
_MAX_NOISE = 1e9


class LostRound(FormatError):
    """A round that no answers can release, since its holders answer only once."""


@dataclass(frozen=True)
class SecureRound:
    """The protocol of one round. Everything that it holds is public.

    Attributes:
        length: The numbers in an update, M.
    """

    terms: SecureSum
    fingerprint: str
    number: int
    length: int

    def seal(self, site: str, key: Key, update: Tensor) -> Envelope:
        steps = discrete.on_grid(discrete.STEPS * clip(finite(update.cpu()), 1.0)[0])
        # Once the update is sealed, nobody can check its length.
        if sum(each**2 for each in steps.tolist()) > discrete.STEPS**2:
            raise FedBoTorchError("the clipped update is too long, so it is not sealed")
        masks = [
            secrets.token_bytes(self._size) for _ in range(len(self.terms.holders) - 1)
        ]
        rest = steps.numpy().astype(_WORD) - self._sum(masks)
        shares = tuple(
            sealed_to(public, share, self._statement("share", site, holder))
            for (holder, public), share in zip(
                self.terms.holders.items(), [*masks, rest.tobytes()], strict=True
            )
        )
        signature = key.sign(self._statement("envelope", site, _hashes(shares).hex()))
        return Envelope(site=site, shares=shares, signature=signature, **self._header)

    def fault_in(self, envelope: Envelope) -> str | None:
        """Say why an envelope from a site on the roster is refused, or return None."""
        lengths = list(map(len, envelope.shares))
        if lengths != [self._size + OVERHEAD] * len(self.terms.holders):
            return "its shares have the wrong number or length"
        if not self._is_signed(
            envelope.site, _hashes(envelope.shares), envelope.signature
        ):
            return "its signature is not its site's, for this round"
        return None

    def requests(self, envelopes: Iterable[Envelope]) -> dict[str, Request]:
        hashed = [(each, _hashes(each.shares)) for each in envelopes]
        return {
            holder: Request(
                holder=holder,
                shares=tuple(
                    Share(
                        site=e.site,
                        sealed=e.shares[place],
                        hashes=h,
                        signature=e.signature,
                    )
                    for e, h in hashed
                ),
                **self._header,
            )
            for place, holder in enumerate(self.terms.holders)
        }

    def listing(self, request: Request) -> bytes:
        """Check a request's shares, and return the hash of its list of envelopes."""
        start, listed = _HASH * list(self.terms.holders).index(request.holder), {}
        for share in request.shares:
            site = check.one_of("each share's site", share.site, self.terms.sites)
            if site in listed:
                raise FormatError(f"the request lists site {site!r} twice")
            is_hashed = _hashes([share.sealed]) == share.hashes[start : start + _HASH]
            if not (is_hashed and self._is_signed(site, share.hashes, share.signature)):
                raise FormatError(
                    f"site {site!r} did not sign its share for this holder and round. "
                    "The request was altered: ask the server for it again"
                )
            listed[site] = share.hashes.hex()
        return _listing(listed)

    def answer(
        self, request: Request, listing: bytes, key: Key, noise_multiplier: float
    ) -> Answer:
        """Add up a request's shares with fresh noise. Call it only once for a round."""
        holder = request.holder
        total = self._sum(self._opened(share, holder, key) for share in request.shares)
        if noise_multiplier:
            std = noise_multiplier * discrete.STEPS / math.sqrt(self.terms.honest)
            total += discrete.noise(std, self.length).numpy().astype(_WORD)
        statement = self._statement(
            "answer", holder, listing.hex(), total.tobytes().hex()
        )
        return Answer(
            holder=holder,
            listing=listing,
            total=total.tobytes(),
            signature=key.sign(statement),
            **self._header,
        )

    def check_answer(self, answer: Answer) -> None:
        holder = check.one_of("each answer's holder", answer.holder, self.terms.holders)
        statement = self._statement(
            "answer", holder, answer.listing.hex(), answer.total.hex()
        )
        is_ours = (answer.fingerprint, answer.round) == (self.fingerprint, self.number)
        is_signed = has_signed(self.terms.holders[holder], statement, answer.signature)
        if not (is_ours and is_signed and len(answer.total) == self._size):
            raise FormatError(
                f"the answer of holder {holder!r} was altered, or is not for round "
                f"{self.number} of this federation"
            )

    def broadcast(self, answers: Iterable[Answer]) -> Broadcast:
        """Add up one checked answer from each holder, all for the same envelopes."""
        by_holder: dict[str, Answer] = {}
        for answer in answers:
            self.check_answer(answer)
            if by_holder.setdefault(answer.holder, answer) != answer:
                raise FormatError(f"holder {answer.holder!r} has given two answers")
        if silent := [name for name in self.terms.holders if name not in by_holder]:
            raise FormatError(
                f"round {self.number} lacks the answers of the holders "
                f"{reprlib.repr(silent)}, and needs all. Send them their requests "
                "again; meanwhile the sites can go on alone"
            )
        if len({answer.listing for answer in by_holder.values()}) > 1:
            raise LostRound(
                f"the holders answered for different envelopes, so round {self.number} "
                "is lost. Go on with the next"
            )
        in_order = tuple(by_holder[name] for name in self.terms.holders)
        total = self._sum(answer.total for answer in in_order).astype(np.int64)
        mean = torch.from_numpy(total / (discrete.STEPS * len(self.terms.sites)))
        return Broadcast(vectors=mean[None], answers=in_order, **self._header)

    def verified(self, broadcast: Broadcast) -> Broadcast:
        """Refuse a broadcast that is not the sum of the holders' signed answers."""
        with prefix_errors(f"cannot accept the broadcast of round {self.number}"):
            summed = self.broadcast(broadcast.answers)
            if not summed.vectors.equal(broadcast.vectors.cpu()):
                raise FormatError("it was altered: it is not the sum of its answers")
        return summed

    def is_plausible(self, broadcast: Broadcast, noise_multiplier: float) -> bool:
        """Log and reject a sum that is too long, since nobody can clip an envelope."""
        if broadcast.vectors.norm() <= self.longest_mean(noise_multiplier):
            return True
        logger.warning(
            "The sum of round %d is too long to be honest, and is set aside. A site or "
            "a holder has not kept to the protocol.",
            self.number,
        )
        return False

    def longest_mean(
        self, noise_multiplier: float, senders: int | None = None
    ) -> float:
        """Return the norm that an honest mean exceeds with a chance of `FALSE_ALARM`.

        The worst case is that all updates are equal, and the squared norm then has a
        noncentral χ² distribution.

        Args:
            senders: The envelopes in the sum. Sites are not told, and assume all.
        """
        sites = len(self.terms.sites)
        signal = sites if senders is None else senders
        # The floor covers rounding, and keeps the quantile's series short.
        std = math.hypot(
            noise_multiplier * self.terms.noise_factor, 1e-3 * (signal + 1)
        )
        square = stats.ncx2.isf(FALSE_ALARM, self.length, (signal / std) ** 2)
        return std * math.sqrt(square) / sites

    @property
    def _size(self) -> int:
        return _WORD.itemsize * self.length

    @property
    def _header(self) -> dict[str, Any]:
        return {"fingerprint": self.fingerprint, "round": self.number}

    def _statement(self, kind: str, signer: str, *content: str) -> bytes:
        """Return the bytes to sign or bind to a share. They name the round."""
        header = [f"fedbotorch.{kind}", 1, self.fingerprint, self.number, signer]
        return json.dumps([*header, *content]).encode()

    def _is_signed(self, site: str, hashes: bytes, signature: bytes) -> bool:
        statement = self._statement("envelope", site, hashes.hex())
        return has_signed(self.terms.sites[site], statement, signature)

    def _opened(self, share: Share, holder: str, key: Key) -> bytes:
        content = key.open(share.sealed, self._statement("share", share.site, holder))
        if content is None or len(content) != self._size:
            error = UnopenedShare(
                f"site {share.site!r} signed a share that does not open. This holder "
                "has not used its answer: have the server close the round without "
                "that site. If another holder has answered, the round is lost"
            )
            error.site = share.site
            raise error
        return content

    def _sum(self, parts: Iterable[bytes]) -> np.ndarray:
        total = np.zeros(self.length, _WORD)
        for part in parts:
            total += np.frombuffer(part, _WORD)
        return total


def check_federation(secure: SecureSum, federation: "Federation") -> None:
    """Refuse a federation that cannot be run as this secure sum."""
    check_roster("secure", secure.sites, federation.sites)
    for rule in (each.aggregation() for each in federation.rounds):
        equal = torch.full_like(rule.weights[:1], 1 / len(secure.sites))
        is_plain = len(rule.weights) == rule.clip_norm == rule.sample_rate == 1
        if not (is_plain and rule.weights.allclose(equal, rtol=1e-9, atol=0)):
            raise ArgumentError(
                "a secure sum takes only methods that release one equally weighted "
                "mean of unit updates, such as 'shared-gp' and 'shared-prior'. The FTS "
                "methods sample the sites in secret, which needs a trusted server"
            )
    if (noise := federation.noise_multiplier) > _MAX_NOISE:
        check.refuse("a secure sum's noise", "at most 1e9", noise)
    rounds, limit = federation.rounds, check.MAX_MESSAGE_BYTES
    if rounds and (size := request_bytes(secure, rounds[0].shape[1])) > limit:
        raise ArgumentError(
            "a secure sum over this space takes about "
            f"{len(secure.sites) * limit // size:,} "
            f"sites at most, not {len(secure.sites):,}: a holder's request must fit in "
            f"{limit // 10**6} MB"
        )


def request_bytes(terms: SecureSum, length: int) -> int:
    """Return an upper bound on the size of a request in JSON."""
    parts = (_WORD.itemsize * length + OVERHEAD, _HASH * len(terms.holders), 64)
    each = sum(4 * math.ceil(size / 3) for size in parts) + 50
    names = json.dumps([*terms.sites, *terms.holders])
    return each * len(terms.sites) + len(names) + 1_000


def listing_of(envelopes: Iterable[Envelope]) -> bytes:
    """Return the hash by which an answer names these envelopes."""
    return _listing({each.site: _hashes(each.shares).hex() for each in envelopes})


def _listing(hashes: dict[str, str]) -> bytes:
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).digest()


def _hashes(shares: Iterable[bytes]) -> bytes:
    return b"".join(hashlib.sha256(share).digest() for share in shares)
