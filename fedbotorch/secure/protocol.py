"""One round of a secure sum: what each party computes, and what it checks.

Shares and totals are integers modulo 2⁶⁴, little-endian.
"""

import hashlib
import json
import math
import reprlib
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.errors import FedBoTorchError, FormatError, UnopenedShare
from fedbotorch.messages import Answer, Envelope, Request, Share
from fedbotorch.privacy import discrete
from fedbotorch.privacy.mechanism import clip, finite
from fedbotorch.secure.keys import OVERHEAD, Key, has_signed, sealed_to
from fedbotorch.secure.terms import SecureSum

_WORD, _HASH = np.dtype("<u8"), hashlib.sha256().digest_size
# The norm of M normal draws passes √M by this much with a chance below 1e-13.
_TAIL = 8.0


@dataclass(frozen=True)
class SecureRound:
    """Everything in it is public.

    Attributes:
        length: The numbers in an update, M.
    """

    terms: SecureSum
    fingerprint: str
    number: int
    length: int

    def seal(self, site: str, key: Key, update: Tensor) -> Envelope:
        steps = discrete.on_grid(discrete.STEPS * clip(finite(update.cpu()), 1.0)[0])
        # Nobody can check it later.
        if sum(each**2 for each in steps.tolist()) > discrete.STEPS**2:
            raise FedBoTorchError("the clipped update is too long, so it is not sealed")
        masks = [
            secrets.token_bytes(self._size) for _ in range(len(self.terms.holders) - 1)
        ]
        rest = steps.numpy().astype(_WORD) - self._sum(masks)
        shares = tuple(
            sealed_to(public, share, self._said("share", site, holder))
            for (holder, public), share in zip(
                self.terms.holders.items(), [*masks, rest.tobytes()], strict=True
            )
        )
        signature = key.sign(self._said("envelope", site, _hashes(shares).hex()))
        return Envelope(site=site, shares=shares, signature=signature, **self._header)

    def fault_in(self, envelope: Envelope) -> str | None:
        """Why an envelope from a site on the roster would be refused, if it would."""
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
        """The hash of a request's list of envelopes, once each has been checked."""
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
        return hashlib.sha256(json.dumps(listed, sort_keys=True).encode()).digest()

    def answer(
        self, request: Request, listing: bytes, key: Key, noise_multiplier: float
    ) -> Answer:
        """With fresh noise, so a holder may call it only once for a round."""
        holder = request.holder
        total = self._sum(self._opened(share, holder, key) for share in request.shares)
        if noise_multiplier:
            std = noise_multiplier * discrete.STEPS / math.sqrt(self.terms.honest)
            total += discrete.noise(std, self.length).numpy().astype(_WORD)
        said = self._said("answer", holder, listing.hex(), total.tobytes().hex())
        return Answer(
            holder=holder,
            listing=listing,
            total=total.tobytes(),
            signature=key.sign(said),
            **self._header,
        )

    def check_answer(self, answer: Answer) -> None:
        holder = check.one_of("each answer's holder", answer.holder, self.terms.holders)
        said = self._said("answer", holder, answer.listing.hex(), answer.total.hex())
        is_ours = (answer.fingerprint, answer.round) == (self.fingerprint, self.number)
        is_signed = has_signed(self.terms.holders[holder], said, answer.signature)
        if not (is_ours and is_signed and len(answer.total) == self._size):
            raise FormatError(
                f"the answer of holder {holder!r} was altered, or is not for round "
                f"{self.number} of this federation"
            )

    def complete(self, answers: Iterable[Answer]) -> list[Answer]:
        """One checked answer from each holder, in order, all for the same envelopes."""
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
            raise FormatError(
                f"the holders answered for different envelopes, so round {self.number} "
                "is lost. Go on with the next"
            )
        return [by_holder[name] for name in self.terms.holders]

    def mean(self, answers: Sequence[Answer]) -> Tensor:
        """Over the roster, `1 x M`, from `complete` answers."""
        total = self._sum(answer.total for answer in answers).astype(np.int64)
        return torch.from_numpy(total / (discrete.STEPS * len(self.terms.sites)))[None]

    def longest_mean(self, noise_multiplier: float) -> float:
        """The norm that no mean of honest sites and holders passes."""
        noise = noise_multiplier * self.terms.noise_factor / len(self.terms.sites)
        return 1 + (noise + 1e-5) * (math.sqrt(self.length) + _TAIL)

    @property
    def _size(self) -> int:
        return _WORD.itemsize * self.length

    @property
    def _header(self) -> dict[str, Any]:
        return {"fingerprint": self.fingerprint, "round": self.number}

    def _said(self, kind: str, signer: str, *content: str) -> bytes:
        """What is signed, or bound to a sealed share, so it counts in one place."""
        header = [f"fedbotorch.{kind}", 1, self.fingerprint, self.number, signer]
        return json.dumps([*header, *content]).encode()

    def _is_signed(self, site: str, hashes: bytes, signature: bytes) -> bool:
        said = self._said("envelope", site, hashes.hex())
        return has_signed(self.terms.sites[site], said, signature)

    def _opened(self, share: Share, holder: str, key: Key) -> bytes:
        content = key.open(share.sealed, self._said("share", share.site, holder))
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


def request_bytes(terms: SecureSum, length: int) -> int:
    """No request of a full roster is longer, in JSON."""
    parts = (_WORD.itemsize * length + OVERHEAD, _HASH * len(terms.holders), 64)
    each = sum(4 * math.ceil(size / 3) for size in parts) + 50
    names = json.dumps([*terms.sites, *terms.holders])
    return each * len(terms.sites) + len(names) + 1_000


def _hashes(shares: Iterable[bytes]) -> bytes:
    return b"".join(hashlib.sha256(share).digest() for share in shares)
