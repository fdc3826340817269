"""The client app. Each message starts a new process, so all state is in storage."""

import signal

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from fedbotorch import checks as check
from fedbotorch import secure
from fedbotorch.errors import (
    AnsweredError,
    BudgetError,
    NotDue,
    ObjectiveError,
    UnopenedShare,
)
from fedbotorch.federation import Federation
from fedbotorch.integrations.flower import records
from fedbotorch.integrations.flower.config import SiteConfig, load_plugin, node_path
from fedbotorch.integrations.flower.processes import set_signal_handler
from fedbotorch.integrations.flower.records import Request, logger
from fedbotorch.messages import Broadcast
from fedbotorch.privacy.ledger import Ledger, ledger_status
from fedbotorch.server.status import total_in_words
from fedbotorch.tuner import Tuner

client_app = ClientApp()
"""The Flower app of a site or a holder. Only the node config can configure it.

A site needs the first four settings, and a holder `federation` and `holder-storage`.

- `site` is its name on the roster.
- `federation` is its own copy of the federation file. It refuses any other federation.
- `storage` is an ordinary `Tuner`'s store, so you can import earlier trials into it, or
  give it a budget of its own. It is made if missing.
- `train` is `"module:function"`, looked for first in the node's working folder. The
  function is as for `Tuner.optimize`.
- `key` is its secret key from `fedbotorch keys`, if the federation lists keys. This is
  not the node's key.
- `ledger` is an existing ledger, in place of the default one. The node's log states its
  total. At its cap, the site refuses the remaining rounds.
- `plugin` is a module that registers a method of your own.
- `holder-storage` is a holder's store, from `fedbotorch holder init`.

A request carries all the broadcasts so far. The site runs its trials up to the round's
entry in the schedule, and answers even if they all failed. An update is padded to a
fixed size. After the last round, one more request has it run its remaining trials.

Every request starts a new Python process, which suits a few rounds of long trials. If
that process dies, the site gets three attempts in a round, and reruns the trial.
Training runs without Flower's signal handlers, so it can end its child processes.

A site refuses a round with one of four fixed texts, which appear in the run's log. The
round does not wait for that site, but asks it again if its node is restarted. The four
causes are:

- The site's federation file differs from the operator's.
- `site` is not the name of its key's file at the operator.
- It already holds the round's broadcast, so the server's store was lost or rolled back.
- Anything else, such as a wrong path, a training that keeps raising errors, or a
  pending trial from `ask`. Only the site's own log names this cause.
"""


@client_app.train()
def _reply(message: Message, context: Context) -> Message:
    config = context.node_config
    try:
        load_plugin(config)
        request = Request.unpack(message.content)
        federation = Federation.load(node_path(config, "federation"))
        if request.fingerprint != federation.fingerprint:
            reply: RecordDict | Error = records.OTHER_FEDERATION
        elif request.shares is None:
            reply = _reply_as_site(request, federation, SiteConfig(config))
        else:
            holder = secure.Holder.open(federation, node_path(config, "holder-storage"))
            reply = _reply_as_holder(holder, secure.Request.from_json(request.shares))
    except Exception:
        # Flower would send the exception's text to the server.
        logger.exception("This site cannot take part. The server is not told why.")
        return Message(records.FAILED, reply_to=message)
    if isinstance(reply, Error):
        logger.error("This site refuses the request, as %s.", reply.reason)
    return Message(reply, reply_to=message)


def _reply_as_site(
    request: Request, federation: Federation, config: SiteConfig
) -> RecordDict | Error:
    if request.site not in (None, config.site):
        return records.OTHER_SITE
    tuner = Tuner(
        federation,
        config.site,
        storage=config.storage,
        key=None if config.key is None else secure.Key.load(config.key),
        ledger=None if config.ledger is None else Ledger(config.ledger),
    )
    broadcasts = [Broadcast.from_json(text) for text in request.broadcasts]
    for broadcast in broadcasts:
        tuner.receive(broadcast)
    if request.round is None:
        voters = {voter.site for each in broadcasts for voter in each.voters}
        if federation.has_ballots and broadcasts and tuner.site not in voters:
            late = _update(tuner, config, 0)
            if not isinstance(late, Error):
                return late
        _run_trials(tuner, config, until=None)
        _log_total(tuner)
        return RecordDict()
    round_ = check.integer("round", request.round, 0, len(federation.schedule) - 1)
    # A server that has lost its storage would release the round a second time. A
    # ballot can be sent again, since it never changes.
    is_released = any(broadcast.round >= round_ for broadcast in tuner.broadcasts)
    if is_released and not federation.has_ballots:
        return records.RELEASED
    return _update(tuner, config, round_)


def _update(tuner: Tuner, config: SiteConfig, round_: int) -> RecordDict | Error:
    """Run the trials that a round waits for, and return the site's update for it."""
    if not _run_trials(tuner, config, until=tuner.federation.schedule[round_]):
        return records.FAILED
    try:
        update = tuner.update(round_)
    except (NotDue, BudgetError) as error:
        logger.error("No update is made: %s.", error)
        return records.FAILED
    _log_total(tuner)
    return records.pack_update(update)


def _log_total(tuner: Tuner) -> None:
    if ledger := tuner.ledger():
        logger.info("%s", total_in_words(ledger_status(ledger)))


def _reply_as_holder(holder: secure.Holder, request: secure.Request) -> RecordDict:
    try:
        return records.pack(answer=holder.answer(request).to_json())
    except UnopenedShare as error:
        logger.error("%s.", error)
        return records.pack(unopened=error.site)
    except AnsweredError as error:
        logger.error("%s.", error)
        return records.pack(spent=str(error))


def _run_trials(tuner: Tuner, config: SiteConfig, until: float | None) -> bool:
    """Run trials, and only log their failures. Return whether the objective works."""
    try:
        # A child process would inherit Flower's handlers, which end the whole task.
        with set_signal_handler(signal.SIG_DFL, ["SIGINT", "SIGTERM", "SIGQUIT"]):
            tuner.optimize(config.load_train(), until=until)
    except ObjectiveError:
        logger.exception("Nothing is sent. Fix %s, and restart the node.", config.train)
        return False
    trials, goal = tuner.trials, tuner.federation.objective
    logger.info("%d trials are finished.", len(trials))
    if failed := [trial for trial in trials if trial.state == "failed"]:
        logger.warning("%d failed, the last with %s", len(failed), failed[-1].reason)
    if why := goal.why_no_best(trials):
        logger.info("There is no best trial: %s.", why)
    elif goal.name is None:
        logger.info("%d trials are on the Pareto front.", len(tuner.front))
    elif best := tuner.best:
        logger.info("The best trial scored %s with %s.", best.value, best.params)
    return True
