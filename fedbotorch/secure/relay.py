"""The server's part of a secure sum. Nothing in it is secret, or trusted."""

from collections.abc import Iterable, Sequence

from fedbotorch.formats.store import Database, fact, set_facts
from fedbotorch.messages import Answer, Broadcast, Envelope
from fedbotorch.secure.protocol import LostRound, SecureRound, listing_of


def settle(
    db: Database,
    round_: SecureRound,
    answers: Iterable[Answer],
    envelopes: Sequence[Envelope],
    noise_multiplier: float,
) -> None:
    """Store a closed round's broadcast, or else why it is lost."""
    try:
        broadcast = round_.broadcast(answers)
    except LostRound as error:
        lose(db, round_.number, str(error))
        return
    # A store that was restored from a backup may lack some envelopes of the sum.
    is_whole = broadcast.answers[0].listing == listing_of(envelopes)
    senders = len(envelopes) if is_whole else None
    if broadcast.vectors.norm() <= round_.longest_mean(noise_multiplier, senders):
        set_facts(db, **{f"broadcast {round_.number}": broadcast.to_json()})
        return
    why = (
        f"the sum is too long to be honest, so round {round_.number} is lost. A site "
        "or a holder has not kept to the protocol. Go on with the next round"
    )
    lose(db, round_.number, why)


def lose(db: Database, round_: int, why: str) -> None:
    set_facts(db, **{f"lost {round_}": why})


def why_lost(db: Database, round_: int) -> str | None:
    return fact(db, f"lost {round_}")


def is_settled(db: Database, round_: int) -> bool:
    """Tell whether a round is released or lost, and so needs its envelopes no more."""
    return bool(fact(db, f"broadcast {round_}") or why_lost(db, round_))


def released(db: Database, round_: int) -> Broadcast | None:
    text = fact(db, f"broadcast {round_}")
    return text and Broadcast.from_json(text)
