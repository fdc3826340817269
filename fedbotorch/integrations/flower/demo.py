"""Sets up and runs the campaign of `fedbotorch flower demo`."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from fedbotorch.federation import Federation
from fedbotorch.integrations.flower.config import write_app
from fedbotorch.integrations.flower.local import HOST, LocalDeployment
from fedbotorch.privacy.guarantee import DELTA
from fedbotorch.privacy.ledger import Ledger
from fedbotorch.secure import Holder, Key
from fedbotorch.server import Server
from fedbotorch.tuner import Tuner

_NODE = {"federation": "federation.json", "storage": "site.db", "train": "train:train"}
_HOLDER = {"key": "site.key", "holder-storage": "holder.db"}


class Demo:
    """Writes a folder for each party under `root`, and opens the parties' stores.

    Each store is linked to a ledger beside it, so the user's own are never charged.

    Args:
        sources: The text of each site's train.py.
        keys: Each site's key if there is a secure sum. Every site is then a holder.
    """

    def __init__(
        self,
        root: Path,
        federation: Federation,
        sources: Mapping[str, str],
        keys: Mapping[str, Key],
    ) -> None:
        self._operator = root / "operator"
        self._folders = {site: root / f"site-{site}" for site in federation.sites}
        for folder in (self._operator, *self._folders.values()):
            folder.mkdir()
            (folder / _NODE["federation"]).write_text(federation.to_json(), "utf-8")
        write_app(self._operator, self._operator / _NODE["federation"])
        self.server = Server(
            federation,
            storage=self._operator / "server.db",
            ledger=_ledger_in(self._operator),
        )
        self.tuners, self._node = [], _NODE | (_HOLDER if keys else {})
        for site, folder in self._folders.items():
            (folder / "train.py").write_text(sources[site], "utf-8")
            if key := keys.get(site):
                key.save(folder / _HOLDER["key"])
                store = folder / _HOLDER["holder-storage"]
                Holder(federation, site, key, storage=store)  # This creates the store.
            storage = folder / _NODE["storage"]
            self.tuners.append(
                Tuner(
                    federation,
                    site,
                    storage=storage,
                    key=key,
                    ledger=_ledger_in(folder),
                )
            )

    def run(self, note: Callable[[str], None], poll: Callable[[], None]) -> None:
        """Run the campaign. Tell `note` each step, and call `poll` while it runs."""
        note("Starting a SuperLink with TLS and node authentication.")
        with LocalDeployment(self._operator) as flower:
            flower.start_link()
            nodes = []
            for site, folder in self._folders.items():
                note(f"Starting the SuperNode of site {site}.")
                public = flower.register(folder)
                shutil.copy(public, self._operator / "keys" / f"{site}.pub")
                nodes.append(flower.start_node(folder, {"site": site, **self._node}))
            note(f"Running the app on {HOST}:{flower.port}.")
            run = flower.start_run()

            def has_ended() -> bool:
                ended = run.has_ended()  # Read first, so the last poll sees the end.
                poll()
                return ended

            flower.wait(has_ended, "the run to end")
        for node, tuner in zip(nodes, self.tuners, strict=True):
            if len(tuner.trials) < tuner.federation.trials or tuner.best is None:
                culprit = node if "Traceback" in node.output else run
                raise culprit.error(f"site {tuner.site} did not finish")


def _ledger_in(folder: Path) -> Ledger:
    return Ledger(folder / "ledger.db", delta=DELTA)
