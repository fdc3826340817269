"""A whole deployment on this machine, from start to end."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from fedbotorch.errors import FedBoTorchError
from fedbotorch.federation import Federation
from fedbotorch.integrations.flower.loopback import HOST, loopback
from fedbotorch.integrations.flower_app import write_app
from fedbotorch.secure.holder import store_of
from fedbotorch.secure.keys import Key
from fedbotorch.server import Server
from fedbotorch.tuner import Tuner

_NODE = {"federation": "federation.json", "storage": "site.db", "train": "train:train"}
_HOLDER = {"key": "site.key", "holder-storage": "holder.db"}


@contextmanager
def workplace(folder: Path | None) -> Iterator[Path]:
    """A new `folder`, or else one that is removed afterwards."""
    if folder is None:
        with tempfile.TemporaryDirectory(prefix="fedbotorch-") as name:
            yield Path(name)
        return
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise FedBoTorchError(f"cannot make {folder}: {error.strerror}") from None
    yield folder.resolve()


class Demo:
    """A folder under `root` for each party, with its files and its store.

    Args:
        sources: Each site's train.py.
        keys: For a secure sum, in which every site is a holder too.

    Attributes:
        server: A view of the operator's store, as `tuners` are of the sites'.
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
        self.server = Server(federation, storage=self._operator / "server.db")
        self.tuners, self._node = [], _NODE | (_HOLDER if keys else {})
        for site, folder in self._folders.items():
            (folder / "train.py").write_text(sources[site], "utf-8")
            if key := keys.get(site):
                key.save(folder / _HOLDER["key"])
                store_of(key, folder / _HOLDER["holder-storage"])
            self.tuners.append(
                Tuner(federation, site, storage=folder / _NODE["storage"], key=key)
            )

    def run(self, note: Callable[[str], None], poll: Callable[[], None]) -> None:
        """Start the processes, and stop them when the campaign ends.

        Args:
            note: Is told each step.
            poll: Is called again and again while the app runs.
        """
        note("Starting a SuperLink with TLS and node authentication.")
        with loopback(self._operator, secure=True) as flower:
            nodes = []
            for site, folder in self._folders.items():
                note(f"Starting the SuperNode of site {site}.")
                flower.register(folder, site)
                nodes.append(flower.start_node(folder, {"site": site, **self._node}))
            note(f"Running the app on {HOST}:{flower.port}.")
            run = flower.start_run({})

            def has_ended() -> bool:
                # Read first, so that the last poll sees the end.
                ended = run.status is not None
                poll()
                return ended

            flower.wait(has_ended, "the run to end")
        for node, tuner in zip(nodes, self.tuners, strict=True):
            if len(tuner.trials) < tuner.federation.trials or tuner.best is None:
                culprit = node if "Traceback" in node.output else run
                raise culprit.failure(f"site {tuner.site} did not finish")
