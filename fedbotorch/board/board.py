"""A board's files, through fsspec."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fedbotorch import checks as check
from fedbotorch import pickles
from fedbotorch.board.reading import Files, Reader
from fedbotorch.devices import on_cpu
from fedbotorch.errors import ArgumentError, StorageError
from fedbotorch.federation import Federation
from fedbotorch.messages import Ballot


@on_cpu
class Board:
    """A folder or an object store that the sites share. It need not be trusted.

    The first site to vote makes the folder, but not the one above it, nor a bucket.

    Before each suggestion, a `Tuner` lists the board and downloads what has changed. It
    waits for a quarter of a second, or for 1% of the time since its last suggestion if
    that is more. A slower transfer continues in the background. It publishes its ballot
    again if the file is lost or damaged.

    A copy of a ballot, such as a sync client may leave, counts once. If a site
    publishes two different ballots, each `Tuner` keeps the first that it saw. A site
    that joins late counts once the reader's own federation lists it.

    Args:
        url: A path, or any fsspec URL such as `"s3://consortium/tuning"`.
        options: They go to the URL's file system, such as `endpoint_url` to S3's.

    Attributes:
        skipped: The files that the last `read` left out, each with the reason.

    Examples:
        >>> import tempfile
        >>> folder = tempfile.TemporaryDirectory()
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> federation = fb.Federation(space, ["oslo", "lyon"], 5, privacy=None)
        >>> fb.Tuner(federation, "oslo", board=folder.name).optimize(lambda p: p["x"])
        >>> [ballot.site for ballot in fb.Board(folder.name).read(federation)]
        ['oslo']
        >>> folder.cleanup()
    """

    def __init__(self, url: str | os.PathLike[str], **options: Any) -> None:
        import fsspec

        check.path("board", url)
        protocols, _ = fsspec.core.split_protocol(url := os.fspath(url))
        for protocol in protocols.split("::") if protocols else ():
            try:
                fsspec.get_filesystem_class(protocol)
            except (ValueError, ImportError) as error:
                raise ArgumentError(f"cannot use a {protocol} board: {error}") from None
        # An objective may change the working directory.
        self._url = url if protocols else os.path.abspath(os.path.expanduser(url))
        self._options, self._was_there = options, False
        self._contents: dict[str, tuple[str, bytes]] = {}
        self._reader: Reader | None = None
        self.skipped: dict[str, str] = {}

    def read(self, federation: Federation) -> list[Ballot]:
        """Return the federation's ballots, one for each site that has voted.

        A file is skipped, with a warning, if it is damaged, too large, of another
        federation, or from a site that is not on the roster. So is a ballot that lacks
        a required signature, or whose settings are not its site's public ones.

        Raises:
            FedBoTorchError: If the board cannot be reached.
        """
        check.instance("federation", federation, Federation)
        if (reader := self._reader) is None or reader.federation != federation:
            reader = self._reader = Reader(federation)
        ballots, self.skipped = reader.read(self.fetch(reader))
        return list(ballots.values())

    def fetch(self, reader: Reader) -> Files:
        """Return the board's files. Only new and changed ones are downloaded."""
        with self._connected() as (system, root):
            listed = self._listing(system, root)
            names = sorted(listed, key=lambda name: (name not in reader.names, name))
            files: Files = dict.fromkeys(names, "the board holds too many files")
            wanted = []
            for name in names[: reader.max_files]:
                stamp, content = self._contents.get(name, ("", b""))
                if refusal := _refusal(listed[name], reader.max_bytes):
                    files[name] = refusal
                elif stamp == repr(listed[name]):
                    files[name] = content
                else:
                    wanted.append(name)
            paths, count = [listed[name]["name"] for name in wanted], len(wanted)
            # A file may have grown since it was listed.
            fetched = system.cat_ranges(paths, [0] * count, [reader.max_bytes] * count)
        for name, got in zip(wanted, fetched, strict=True):
            files[name] = got if isinstance(got, bytes) else f"it is unreadable: {got}"
        self._contents = {
            name: (repr(listed[name]), content)
            for name, content in files.items()
            if isinstance(content, bytes)
        }
        return files

    def put(self, name: str, content: bytes, *, replace: bool) -> None:
        """Write a file. Without `replace`, the first of two writers wins."""
        with self._connected() as (system, root):
            # An object store needs no folder, and asking for one would make its bucket.
            if root.startswith("/") and _can_make(system, root):
                system.makedirs(root, exist_ok=True)
            path = posixpath.join(root, name)
            if replace:
                # Writing over it would follow a link that someone has put there.
                system.rm_file(path)
            try:
                with system.open(path, "xb") as file:
                    file.write(content)
            # Object stores differ in their error for a file that is there already.
            except OSError:
                system.invalidate_cache()
                if not system.exists(path):
                    raise

    def __str__(self) -> str:
        # A URL may hold a password.
        return re.sub(r"(?<=://)[^/]*@", "", self._url)

    def __repr__(self) -> str:
        return f"<Board: {self}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.as_call("Board", self._url, **self._options)

    def _listing(self, system: Any, root: str) -> dict[str, dict[str, Any]]:
        """Return what the file system says of each file that is not hidden."""
        system.invalidate_cache()
        try:
            entries = system.ls(root, detail=True)
        except FileNotFoundError:
            if _can_make(system, root) and not (self._was_there and _is_local(system)):
                return {}
            raise FileNotFoundError("it does not exist") from None
        if [(each["name"], each["type"]) for each in entries] == [(root, "file")]:
            raise NotADirectoryError("it is a file, and not a folder")
        self._was_there = True
        named = ((posixpath.basename(each["name"]), each) for each in entries)
        return {name: each for name, each in named if name[:1] not in ("", ".")}

    @contextmanager
    def _connected(self) -> Iterator[tuple[Any, str]]:
        import fsspec

        try:
            yield fsspec.url_to_fs(self._url, **self._options)
        # Each file system's client has exceptions of its own.
        except Exception as error:
            cause = getattr(error, "strerror", None) or str(error) or repr(error)
            raise StorageError(f"cannot use the board {self}: {cause}") from error


def as_board(board: Board | str | os.PathLike[str], federation: Federation) -> Board:
    """Check the `board` argument of a federation's site."""
    if not (federation.has_ballots and federation.rounds):
        why = "only one initial trial" if federation.has_ballots else "another method"
        raise ArgumentError(f"a board is for ballots, and this federation has {why}")
    return board if isinstance(board, Board) else Board(board)


def _is_local(system: Any) -> bool:
    return "file" in system.protocol


def _can_make(system: Any, root: str) -> bool:
    """Tell whether a missing board is new, and not on a missing drive or bucket."""
    if _is_local(system):
        return system.isdir(posixpath.dirname(root.rstrip("/")))
    return root.startswith("/") or system.exists(root.partition("/")[0])


def _refusal(entry: dict[str, Any], max_bytes: int) -> str | None:
    """Say why a listed file is not worth reading, or give None."""
    if entry["type"] != "file":
        return "it is not an ordinary file"
    if entry["size"] == 0:
        return "it is empty"
    return (
        "it is too large to be a ballot" if (entry["size"] or 0) > max_bytes else None
    )
