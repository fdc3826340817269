"""The server's part of a secure sum. Nothing in it is secret, or trusted."""

from collections.abc import Iterable, Sequence

from fedbotorch.errors import ArgumentError
from fedbotorch.formats.store import Database, fact, set_facts
from fedbotorch.messages import Answer, Broadcast
from fedbotorch.secure.protocol import SecureRound


def bar(db: Database, sites: Sequence[str]) -> list[str]:
    """Add to the sites that are left out of later rounds, and return all of those."""
    barred = fact(db, "barred") or []
    if sites:
        set_facts(db, barred=(barred := sorted({*barred, *sites})))
    return barred


def release(
    db: Database, round_: SecureRound, answers: Iterable[Answer], *, is_closed: bool
) -> Broadcast:
    """Return a round's stored broadcast. If it has none yet, add up the answers."""
    if broadcast := released(db, round_.number):
        return broadcast
    if not is_closed:
        raise ArgumentError(
            f"round {round_.number} is still open. Close it, and have each holder "
            "answer its request"
        )
    broadcast = round_.broadcast(answers)
    set_facts(db, **{f"broadcast {round_.number}": broadcast.to_json()})
    return broadcast


def released(db: Database, round_: int) -> Broadcast | None:
    text = fact(db, f"broadcast {round_}")
    return text and Broadcast.from_json(text)
