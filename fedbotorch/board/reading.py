"""Tells the ballots on a board from everything else that lies there."""

import json
import logging
from functools import cached_property
from typing import NamedTuple

from fedbotorch.errors import ArgumentError, escape_record
from fedbotorch.federation import Federation
from fedbotorch.formats.folders import file_name_of
from fedbotorch.messages import Ballot

logger = logging.getLogger("fedbotorch.board")
logger.addFilter(escape_record)

Files = dict[str, bytes | str]
"""For each file's name, its content, or else why it was not read."""

# Of the files that have no site's name, so many are read, and so many are logged.
_SPARE_FILES, _MAX_LOGGED = 1_000, 20


class Reading(NamedTuple):
    """Each site's ballot, and the reason for skipping each other file."""

    ballots: dict[str, Ballot]
    skipped: dict[str, str]


class Reader:
    """Checks a board's files against one federation, and each content only once."""

    def __init__(self, federation: Federation) -> None:
        self.federation, self._round = federation, federation.ballot_round
        self._verdicts: dict[bytes, Ballot | str] = {}
        self._skipped: dict[str, str] = {}

    def name_of(self, site: str) -> str:
        """Return the name of the file in which a site publishes."""
        return f"ballot-{self.federation.fingerprint[:12]}-{file_name_of(site)}.json"

    @cached_property
    def names(self) -> set[str]:
        return set(map(self.name_of, self.federation.sites))

    @property
    def max_files(self) -> int:
        return 2 * len(self.names) + _SPARE_FILES

    @cached_property
    def max_bytes(self) -> int:
        """A bound on an honest ballot's size, even if an editor has saved it again."""
        parameters = json.dumps(self.federation.to_document()["parameters"])
        longest = max(len(json.dumps(site)) for site in self.federation.sites)
        return 8 * (self._round.options * len(parameters) + longest + 1_000)

    def read(self, files: Files) -> Reading:
        self._judge({each for each in files.values() if isinstance(each, bytes)})
        verdicts = {
            name: self._verdicts[each] if isinstance(each, bytes) else each
            for name, each in files.items()
        }
        ballots: dict[str, Ballot] = {}
        skipped = {n: each for n, each in verdicts.items() if isinstance(each, str)}
        # A site's own file outranks a copy, so that all readers count the same ballot.
        for _, name, ballot in sorted(
            (name != self.name_of(each.site), name, each)
            for name, each in verdicts.items()
            if isinstance(each, Ballot)
        ):
            if ballots.setdefault(ballot.site, ballot).choice != ballot.choice:
                skipped[name] = "its site has another ballot on the board"
        self._log(skipped)
        return Reading(dict(sorted(ballots.items())), skipped)

    def _judge(self, contents: set[bytes]) -> None:
        known = {
            each: self._verdicts[each] for each in contents & self._verdicts.keys()
        }
        parsed = {}
        for content in contents - known.keys():
            try:
                parsed[content] = Ballot.from_json(content)
            except ArgumentError as error:
                known[content] = str(error)
        faults = self._round.faults(list(parsed.values()))
        for (content, ballot), fault in zip(parsed.items(), faults, strict=True):
            known[content] = fault or ballot
        self._verdicts = known

    def _log(self, skipped: dict[str, str]) -> None:
        new = sorted(skipped.items() - self._skipped.items())
        for name, why in new[:_MAX_LOGGED]:
            logger.warning("The board's file %r is skipped: %s.", name, why)
        if (more := len(new) - _MAX_LOGGED) > 0:
            logger.warning("So are %d more files.", more)
        self._skipped = dict(skipped)
