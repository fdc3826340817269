"""The server app. It runs the remaining rounds, and then the sites' last trials."""

from functools import partial
from typing import Any

from flwr.app import Context, RecordDict
from flwr.serverapp import Grid, ServerApp

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError, BudgetError, FedBoTorchError
from fedbotorch.federation import Federation
from fedbotorch.integrations.flower import records
from fedbotorch.integrations.flower.config import RunConfig, load_plugin
from fedbotorch.integrations.flower.keys import sites_by_key
from fedbotorch.integrations.flower.nodes import Node, NodeGroup
from fedbotorch.integrations.flower.records import Request, logger
from fedbotorch.messages import Answer
from fedbotorch.privacy.ledger import Ledger, ledger_status
from fedbotorch.secure.protocol import LostRound
from fedbotorch.server import Server
from fedbotorch.server.status import total_in_words

server_app = ServerApp()
"""The Flower app of the operator. It runs a `Server` as the run config says.

The run config is `[tool.flwr.app.config]` in the `pyproject.toml` that `fedbotorch init
--flower` writes. Its paths are absolute, and the first three settings are required.

- `federation` is the federation file.
- `storage` is the server's store. It is made if missing, and resumed if not.
- `keys` is a folder with each node's public key as `NAME.pub`. A node with another key
  is sent nothing. `"none"` lets any node act as any site. That is for a test on one
  machine with Flower's `--insecure`, and a secure sum refuses it.
- `ledger` is a ledger from `fedbotorch server ledger`, in place of the default one. The
  run's log states its total. At its cap, sharing ends and the sites finish alone.
- `hours-per-trial` is how long a round waits for each of its trials, 6 by default. If
  sites are slower, raise it and start a new run, which restarts the open round's clock.
- `min-updates` is 1 by default, so that no privacy is spent on pure noise. A round with
  fewer updates is not released, and the run fails. A broadcast therefore reveals that
  at least so many sites answered.
- `plugin` is a module that registers a method of your own.
- `insecure-seed` is that of `Server`, and leaves a noised sum with no privacy.

To change a key, end the run with `fedbotorch flower flwr stop`, change the folder, and
start another. Only with ballots can a site be added to the roster at the same time.

A site that missed the deadline for its ballot votes before its remaining trials. Sites
that are asked after that get its ballot, and the others get it in the next run.

The holders of a secure sum have `hours-per-trial` to answer. If one does not, the sites
finish alone and the run fails, naming that holder. A site whose share cannot be
decrypted is left out of that round only. After a lost round, the run goes on.
"""


class HolderTimeout(FedBoTorchError):
    """Raised when a holder of a secure sum has not answered by the deadline."""


@server_app.main()
def _main(grid: Grid, context: Context) -> None:
    config = RunConfig(context.run_config)
    load_plugin(context.run_config)
    run = _Run(grid, config)
    # Sites take rounds in order, so a round that was skipped by hand stays skipped.
    last = max((broadcast.round for broadcast in run.server.broadcasts), default=-1)
    try:
        for round_ in range(last + 1, len(run.federation.schedule)):
            run.run_round(round_)
    except HolderTimeout as error:
        logger.warning("The sites go on alone: %s.", error)
        run.finish()
        raise
    except BudgetError as error:
        logger.warning("Sharing ends here: %s.", error)
    run.finish()


class _Run:
    """Connects a `Server` to the nodes for one `flwr run`."""

    def __init__(self, grid: Grid, config: RunConfig) -> None:
        self.config = config
        self.federation = federation = Federation.load(config.federation)
        holders = federation.secure.holders if federation.secure else {}
        if config.keys is not None:
            keys = sites_by_key(config.keys, [*federation.sites, *holders])
            if missing := sorted(set(federation.sites) - set(keys.values())):
                logger.warning("Sites without a key will be absent: %.300s", missing)
        elif holders:
            raise ArgumentError('keys cannot be "none": holders are found by their key')
        else:
            logger.warning('keys is "none", so any node can act as any site.')
            keys = None
        self.sites = NodeGroup(grid, federation.sites, keys)
        self.holders = NodeGroup(grid, holders, keys)
        self.server = Server(
            federation,
            storage=config.storage,
            ledger=None if config.ledger is None else Ledger(config.ledger),
            insecure_seed=config.seed,
        )
        if config.seed is not None and federation.has_ballots:
            logger.warning("insecure-seed has no effect: each site draws its own vote.")
        elif config.seed is not None:
            logger.warning("insecure-seed is set, so this run has no privacy.")

    def run_round(self, round_: int) -> None:
        """Collect a round's updates, unless an earlier run did, and release it."""
        if round_ not in (entry.round for entry in self.server.entries()):
            self._collect_updates(round_)
        answers = self._collect_answers(round_) if self.federation.secure else []
        try:
            self.server.release(round_, answers, min_updates=self.config.min_updates)
        except LostRound as error:
            logger.warning("Nothing is released: %s.", error)
        else:
            counts = len(self.server.submitted(round_)), len(self.federation.sites)
            logger.info("Round %d is released, from %d of %d sites.", round_, *counts)
        if ledger := self.server.ledger:
            logger.info("%s", total_in_words(ledger_status(ledger)))

    def finish(self) -> None:
        """Send the last broadcasts, and wait while the sites run their last trials."""
        federation, total = self.federation, len(self.federation.sites)
        released = [each.round for each in self.server.broadcasts]
        done = max((federation.schedule[each] for each in released), default=0)
        takes_ballots = federation.has_ballots and bool(released)
        if takes_ballots and len(self.server.submitted(0)) < total:
            done = 0
        hours = self.config.trial_hours * max(1, federation.trials - done)
        logger.info("The sites have up to %.3g hours for their last trials.", hours)

        def accept(node: Node, content: RecordDict) -> str | None:
            if not takes_ballots or records.unpack_text(content, "update") is None:
                return node.site or str(node)
            earlier = self.server.submitted(0)
            if (site := self._keep_update(0, node, content)) in earlier:
                raise ArgumentError("its ballot is in the broadcast already")
            logger.info("The late ballot of site %s counts.", site)
            return None

        request = partial(self._site_request, None)
        finished = self.sites.send_and_receive(request, accept, hours)
        logger.info("%d of %d sites have finished.", len(finished), total)

    def _site_request(self, round_: int | None, site: str | None) -> Request:
        return Request(
            fingerprint=self.federation.fingerprint,
            round=round_,
            site=site,
            broadcasts=[broadcast.to_json() for broadcast in self.server.broadcasts],
        )

    def _keep_update(self, round_: int, node: Node, content: RecordDict) -> str:
        update: Any = records.unpack_message(content, "update", self.server.takes)
        if node.site not in (None, update.site):
            check.refuse("its site", repr(node.site), update.site)
        if reason := self.server.collect(round_, [update])[0]:
            raise ArgumentError(reason)
        return update.site

    def _collect_updates(self, round_: int) -> None:
        counts = (0, *self.federation.schedule)
        # With steps, a site's last trial may run up to a full training past the round.
        trials = counts[round_ + 1] - counts[round_] + bool(self.federation.steps)
        hours, needed = self.config.trial_hours * trials, self.config.min_updates
        logger.info("Round %d is open for up to %.3g hours.", round_, hours)
        request = partial(self._site_request, round_)
        accept, submitted = (
            partial(self._keep_update, round_),
            self.server.submitted(round_),
        )
        count = len(self.sites.send_and_receive(request, accept, hours, submitted))
        if count < needed:
            who = f"only {count} of the {needed} sites needed" if count else "no site"
            raise FedBoTorchError(
                f"{who} sent an update for round {round_}, so it was not released and "
                "cost nothing. Fix the cause, and start a new run"
            )

    def _collect_answers(self, round_: int) -> list[Answer]:
        """Close a secure sum's round, and return every holder's answer.

        If a holder has answered for other envelopes, abandon the round and return none.
        """
        requests = self.server.close_round(round_, min_updates=self.config.min_updates)
        if not requests:
            return []
        fingerprint = self.federation.fingerprint
        answers: list[Answer] = []
        excluded: set[str] = set()
        refused: set[str] = set()

        def request(holder: str | None) -> Request:
            shares = requests[str(holder)].to_json()
            return Request(fingerprint=fingerprint, broadcasts=[], shares=shares)

        def accept(node: Node, content: RecordDict) -> str:
            holder = str(node.site)
            if (site := records.unpack_text(content, "unopened")) is not None:
                senders = [share.site for share in requests[holder].shares]
                excluded.add(check.one_of("the site that it names", site, senders))
                logger.warning("Holder %s cannot open site %s's share.", holder, site)
            elif (why := records.unpack_text(content, "spent")) is not None:
                logger.warning("Holder %s refuses: %.300r", holder, why)
                refused.add(holder)
            else:
                answer = records.unpack_message(content, "answer", Answer)
                check.one_of("its holder", answer.holder, [holder])
                self.federation.round(round_).secure.check_answer(answer)
                answers.append(answer)
            return holder

        hours = self.config.trial_hours
        heard = self.holders.send_and_receive(request, accept, hours)
        while excluded:
            requests = self.server.close_round(round_, without=sorted(excluded))
            if answers or refused:
                break
            excluded.clear()
            heard = self.holders.send_and_receive(request, accept, hours)
        if excluded or refused:
            logger.warning("Round %d is lost: a holder can answer only once.", round_)
            self.server.abandon(round_)
            return []
        if silent := [name for name in requests if name not in heard]:
            raise HolderTimeout(
                f"round {round_} waits for the holders {silent}. Bring their nodes "
                "back, and start a new run: the round then goes on at no further cost"
            )
        return answers
