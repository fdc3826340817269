"""A node. Each message runs in a new process, so all its state is in its storage."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from fedbotorch import secure
from fedbotorch.errors import AnsweredError, ObjectiveError, UnopenedShare
from fedbotorch.federation import Federation
from fedbotorch.integrations.flower import wire
from fedbotorch.integrations.flower.settings import (
    HolderConfig,
    NodeConfig,
    load_plugin,
)
from fedbotorch.integrations.flower.wire import Request, logger
from fedbotorch.messages import Broadcast
from fedbotorch.privacy.ledger import Ledger
from fedbotorch.tuner import Tuner

client_app = ClientApp()
"""Flower's app for a site. It runs a `Tuner`, as the node config alone says.

The keys are `site`, `federation`, `storage`, `train` and perhaps `plugin`. In a secure
sum a site adds `key` and perhaps `ledger`, and a holder has `federation` and
`holder-storage`.
"""


@client_app.train()
def _reply(message: Message, context: Context) -> Message:
    try:
        load_plugin(context.node_config)
        if (request := Request.inside(message.content)).shares is None:
            answer = _answer(request, NodeConfig.read(context.node_config))
        else:
            answer = _as_holder(request, HolderConfig.read(context.node_config))
    except Exception:
        # Flower would send the exception's text to the server.
        logger.exception("This site cannot take part. The server is not told why.")
        answer = wire.FAILED
    else:
        if isinstance(answer, Error):
            logger.error("This site refuses the request, as %s.", answer.reason)
    return Message(answer, reply_to=message)


def _answer(request: Request, config: NodeConfig) -> RecordDict | Error:
    federation = Federation.load(config.federation)
    if request.fingerprint != federation.fingerprint:
        return wire.OTHER_FEDERATION
    if request.site not in (None, config.site):
        return wire.OTHER_SITE
    tuner = Tuner(
        federation,
        config.site,
        storage=config.storage,
        key=None if config.key is None else secure.Key.load(config.key),
        ledger=None if config.ledger is None else Ledger(config.ledger),
    )
    for text in request.broadcasts:
        tuner.receive(Broadcast.from_json(text))
    if request.round is None:
        _run_trials(tuner, config, until=None)
        return wire.answer_with(None)
    round_ = federation.plan.round(request.round).number
    # A server that has lost its storage would release the round a second time.
    if any(held.round >= round_ for held in tuner.broadcasts):
        return wire.RELEASED_BEFORE
    _run_trials(tuner, config, until=federation.schedule[round_])
    return wire.answer_with(tuner.update(round_))


def _as_holder(request: Request, config: HolderConfig) -> RecordDict | Error:
    federation = Federation.load(config.federation)
    if request.fingerprint != federation.fingerprint:
        return wire.OTHER_FEDERATION
    holder = secure.Holder.open(federation, config.storage)
    try:
        answer = holder.answer(secure.Request.from_json(request.shares or ""))
    except UnopenedShare as error:
        logger.error("%s.", error)
        return wire.holding(unopened=error.site)
    except AnsweredError as error:
        logger.error("%s.", error)
        return wire.holding(spent=str(error))
    return wire.holding(answer=answer.to_json())


def _run_trials(tuner: Tuner, config: NodeConfig, until: float | None) -> None:
    """Failures are only logged here, so that the reply reveals none to the server."""
    try:
        with _ordinary_signals():
            tuner.optimize(config.load_train(), until=until)
    except ObjectiveError:
        logger.exception("Every trial so far has raised. Mend %s.", config.train)
    trials, goal = tuner.trials, tuner.federation.plan.goal
    logger.info("%d trials are finished.", len(trials))
    if failed := [trial for trial in trials if trial.state == "failed"]:
        logger.warning("%d failed, the last with %s", len(failed), failed[-1].reason)
    if why := goal.why_no_best(trials):
        logger.info("There is no best trial: %s.", why)
    elif goal.name is None:
        logger.info("%d trials are on the front.", len(goal.front(trials)))
    elif best := goal.best(trials):
        logger.info("The best scored %s with %s.", best.value, best.params)


@contextmanager
def _ordinary_signals() -> Iterator[None]:
    """A child of the training would inherit Flower's handlers, which end the task."""
    with ExitStack() as stack:
        for name in ("SIGINT", "SIGTERM", "SIGQUIT"):
            # Windows has no SIGQUIT, and only the main thread has handlers.
            with suppress(AttributeError, ValueError):
                number = getattr(signal, name)
                stack.callback(
                    signal.signal, number, signal.signal(number, signal.SIG_DFL)
                )
        yield
