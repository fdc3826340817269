"""The operator: the rounds that its storage still lacks, then the last trials."""

from collections.abc import Callable
from typing import Any

from flwr.app import Context, RecordDict
from flwr.serverapp import Grid, ServerApp

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, BudgetError, FedBoTorchError
from fedbotorch.federation import Federation
from fedbotorch.integrations.flower.gathering import Fleet, Gathering, Node
from fedbotorch.integrations.flower.holding import SilentHolder, answers_for
from fedbotorch.integrations.flower.keys import sites_by_key
from fedbotorch.integrations.flower.settings import RunConfig, load_plugin
from fedbotorch.integrations.flower.wire import Request, logger, message_inside
from fedbotorch.privacy.ledger import Ledger
from fedbotorch.server import Server

server_app = ServerApp()
"""Flower's app for the operator. It runs a `Server`, as the run config says.

The keys are `federation`, `storage` and `keys`, and optionally `ledger`,
`hours-per-trial`, `min-updates`, `plugin` and `insecure-seed`.
"""


@server_app.main()
def _main(grid: Grid, context: Context) -> None:
    config = RunConfig.read(context.run_config)
    load_plugin(context.run_config)
    federation = Federation.load(config.federation)
    keys = _keys(config, federation)
    fleet = Fleet(grid, federation.plan.numbers, keys)
    secure = federation.secure
    holders = None if secure is None else Fleet(grid, secure.holders, keys)
    server = Server(
        federation,
        storage=config.storage,
        ledger=None if config.ledger is None else Ledger(config.ledger),
        insecure_seed=config.insecure_seed,
    )
    if config.insecure_seed is not None:
        logger.warning("insecure-seed is set, so this run has no privacy.")
    released = {broadcast.round for broadcast in server.broadcasts}
    # A site takes rounds in order, so one that was skipped by hand stays skipped.
    for round_ in range(max(released, default=-1) + 1, len(federation.schedule)):
        try:
            _hold_round(fleet, holders, server, round_, config)
        except SilentHolder as error:
            logger.warning("The sites go on alone: %s.", error)
            _finish(fleet, server, config.hours_per_trial)
            raise
        except BudgetError as error:
            logger.warning("Sharing ends here: %s.", error)
            break
    _finish(fleet, server, config.hours_per_trial)


def _keys(config: RunConfig, federation: Federation) -> dict[bytes, str] | None:
    if config.keys is None:
        if federation.secure is not None:
            raise ArgumentError(
                'keys cannot be "none" in a secure sum, to find its holders'
            )
        logger.warning('keys is "none", so any node can speak for any site.')
        return None
    keys = sites_by_key(config.keys, federation)
    if missing := sorted(set(federation.sites) - set(keys.values())):
        logger.warning("These sites have no key, so will be absent: %.300s", missing)
    return keys


def _hold_round(
    fleet: Fleet, holders: Fleet | None, server: Server, round_: int, config: RunConfig
) -> None:
    hours = config.hours_per_trial
    if round_ not in (entry.round for entry in server.entries()):
        _gather_updates(fleet, server, round_, hours, config.min_updates)
    if holders is None:
        server.release(round_)
    elif answers := answers_for(holders, server, round_, 3600 * hours):
        server.release(round_, answers)
    else:
        return
    count = len(server.submitted(round_))
    logger.info("Round %d is released, from %d of %d sites.", round_, count, fleet.size)


def _gather_updates(
    fleet: Fleet, server: Server, round_: int, hours: float, fewest: int
) -> None:
    def accept(node: Node, content: RecordDict) -> str:
        update: Any = message_inside(content, "update", server.takes)
        if node.site not in (None, update.site):
            check.refuse("its site", repr(node.site), update.site)
        if reason := server.collect(round_, [update])[0]:
            raise ArgumentError(reason)
        return update.site

    counts = (0, *server.federation.schedule)
    # With steps, a site's last trial may run up to a full training past the round.
    hours *= counts[round_ + 1] - counts[round_] + bool(server.federation.steps)
    logger.info("Round %d is open for up to %.3g hours.", round_, hours)
    request = _request(server, round_)
    senders = Gathering(fleet, request, accept, server.submitted(round_)).run(
        3600 * hours
    )
    if len(senders) < fewest:
        who = (
            f"only {len(senders)} of the {fewest} sites needed"
            if senders
            else "no site"
        )
        raise FedBoTorchError(
            f"{who} sent an update for round {round_}, so it was not released and "
            "cost nothing. Mend the cause, and start a new run"
        )


def _finish(fleet: Fleet, server: Server, hours: float) -> None:
    federation = server.federation
    shared = max((federation.schedule[b.round] for b in server.broadcasts), default=0)
    hours *= max(1, federation.trials - shared)
    logger.info("The sites have up to %.3g hours for their last trials.", hours)
    request = _request(server, None)
    gathering = Gathering(fleet, request, lambda node, _: node.site or str(node))
    finished = gathering.run(3600 * hours)
    logger.info("%d of %d sites have finished.", len(finished), fleet.size)


def _request(server: Server, round_: int | None) -> Callable[[str | None], Request]:
    fingerprint = server.federation.fingerprint
    texts = [broadcast.to_json() for broadcast in server.broadcasts]
    return lambda site: Request(
        fingerprint=fingerprint, round=round_, site=site, broadcasts=texts
    )
