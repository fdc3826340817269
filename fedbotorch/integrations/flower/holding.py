"""The operator's side of asking a secure sum's holders."""

from flwr.app import RecordDict

from fedbotorch import checks as check
from fedbotorch.errors import FedBoTorchError
from fedbotorch.integrations.flower.gathering import Fleet, Gathering, Node
from fedbotorch.integrations.flower.wire import (
    Request,
    logger,
    message_inside,
    text_inside,
)
from fedbotorch.messages import Answer
from fedbotorch.server import Server


class SilentHolder(FedBoTorchError):
    """A round that waits for an answer."""


class Holding:
    """One attempt at the answers for a round."""

    def __init__(self, server: Server, round_: int) -> None:
        self._round = server.federation.plan.round(round_)
        self._requests = server.close_round(round_)
        self.answers: list[Answer] = []
        self.unopened: set[str] = set()
        self.is_spent = False

    def silent(self, fleet: Fleet, seconds: float) -> list[str]:
        """Ask the holders, and name those that gave no reply of any kind."""
        heard = Gathering(fleet, self._request, self._accept).run(seconds)
        return [name for name in self._requests if name not in heard]

    def _request(self, holder: str | None) -> Request:
        shares = self._requests[str(holder)].to_json()
        return Request(
            fingerprint=self._round.plan.fingerprint, broadcasts=[], shares=shares
        )

    def _accept(self, node: Node, content: RecordDict) -> str:
        holder = str(node.site)
        if (site := text_inside(content, "unopened")) is not None:
            listed = [share.site for share in self._requests[holder].shares]
            self.unopened.add(check.one_of("the site that it names", site, listed))
            logger.warning("Holder %s cannot open the share of site %s.", holder, site)
        elif (why := text_inside(content, "spent")) is not None:
            logger.warning("Holder %s refuses: %.300r", holder, why)
            self.is_spent = True
        else:
            answer = message_inside(content, "answer", Answer)
            check.one_of("its holder", answer.holder, [holder])
            self._round.secure.check_answer(answer)
            self.answers.append(answer)
        return holder


def answers_for(
    fleet: Fleet, server: Server, round_: int, seconds: float
) -> list[Answer]:
    """Close a round and gather all its answers, or none if it is lost."""
    while True:
        attempt = Holding(server, round_)
        silent = attempt.silent(fleet, seconds)
        if attempt.unopened:
            server.close_round(round_, without=sorted(attempt.unopened))
        elif silent and not attempt.is_spent:
            raise SilentHolder(
                f"round {round_} waits for the holders {silent}. Bring their nodes "
                "back, and start a new run: the round then goes on at no further cost"
            )
        if attempt.is_spent or (attempt.unopened and attempt.answers):
            logger.warning(
                "Round %d is lost: a holder has answered for other envelopes.", round_
            )
            return []
        if not attempt.unopened:
            return attempt.answers
