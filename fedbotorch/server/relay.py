"""The server's part of a secure sum. Nothing in it is secret, or trusted."""

from collections.abc import Iterable, Sequence

from fedbotorch.errors import ArgumentError
from fedbotorch.federation.plan import Plan, Round
from fedbotorch.formats.store import Database, fact, set_facts
from fedbotorch.messages import Answer, Broadcast, Request
from fedbotorch.server.inbox import Inbox


def requests(
    db: Database, round_: Round, without: Sequence[str], *, was_closed: bool
) -> dict[str, Request]:
    """A closed round's list changes only by sites that are named anew."""
    inbox, barred = Inbox(db, round_), fact(db, "barred") or []
    if without:
        set_facts(db, barred=(barred := sorted({*barred, *without})))
    if _broadcast(db, round_) is None:
        for site in without if was_closed else barred:
            inbox.drop(site, "the operator has barred its site")
    return round_.secure.requests(inbox.envelopes())


def release(
    db: Database, round_: Round, answers: Iterable[Answer], *, is_closed: bool
) -> Broadcast:
    if released := _broadcast(db, round_):
        return released
    if not is_closed:
        raise ArgumentError(
            f"round {round_.number} is still open. Close it, and have each holder "
            "answer its request"
        )
    broadcast = round_.summed(answers)
    set_facts(db, **{_name(round_): broadcast.to_json()})
    return broadcast


def broadcasts(db: Database, plan: Plan) -> list[Broadcast]:
    return [each for round_ in plan.rounds if (each := _broadcast(db, round_))]


def _broadcast(db: Database, round_: Round) -> Broadcast | None:
    text = fact(db, _name(round_))
    return text and Broadcast.from_json(text)


def _name(round_: Round) -> str:
    return f"broadcast {round_.number}"
