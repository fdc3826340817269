"""Sites in processes of their own, on a folder and on a real S3 server."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest
import torch

import fedbotorch as fb
from fedbotorch.board import sync
from fedbotorch.privacy import response
from tests.board.sites import NAMES, terms, train, tuned, voters
from tests.formats.later_release import die_before_statement
from tests.tuner.test_kills import note, notes, start, wait_for  # noqa: F401

pytestmark = [
    pytest.mark.processes,
    pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL"),
]
_BUCKETS = itertools.count()


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    """The options of an S3 client, for a MinIO server on the loopback interface."""
    if not (program := shutil.which("minio")):
        pytest.skip("needs the program minio, which conda-forge has as minio-server")
    with socket.socket() as one, socket.socket() as other:
        for each in (one, other):
            each.bind(("127.0.0.1", 0))
        port, console = one.getsockname()[1], other.getsockname()[1]
    folder = tmp_path_factory.mktemp("minio")
    addresses = f"--address=127.0.0.1:{port}", f"--console-address=127.0.0.1:{console}"
    settings = {"MINIO_ROOT_USER": "site", "MINIO_ROOT_PASSWORD": "password"}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(folder)}
    command = [program, "server", "--quiet", *addresses, folder / "data"]
    with subprocess.Popen(command, env=os.environ | settings) as server:
        try:
            for _ in range(600):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            url = f"http://127.0.0.1:{port}"
            yield {"endpoint_url": url, "key": "site", "secret": "password"}
        finally:
            server.kill()


@pytest.fixture
def bucket(minio):
    import s3fs

    s3fs.S3FileSystem(**minio).mkdir(name := f"consortium-{next(_BUCKETS)}")
    return f"s3://{name}"


@pytest.fixture(params=["folder", "s3"])
def board(request, tmp_path):
    if request.param == "folder":
        return fb.Board(tmp_path / "board")
    url, options = map(request.getfixturevalue, ("bucket", "minio"))
    return fb.Board(f"{url}/tuning", **options)


def run_site(folder, site, board, waits_for=0):
    """Tune with a data folder of its own. The fifth trial waits for so many ballots."""
    torch.set_num_threads(1)
    os.environ["XDG_DATA_HOME"] = str(folder / site)
    tuner = fb.Tuner(terms(trials=6), site, storage=folder / f"{site}.db", board=board)

    def objective(params, trial):
        while trial.number == 4 and tuner.sync().ballots < waits_for:
            note(folder / "waiting", site)
            time.sleep(0.05)
        return train(params)

    tuner.optimize(objective)


def test_sites_that_start_at_different_times(start, tmp_path, board):  # noqa: F811
    early = start(run_site, tmp_path, "oslo", board, 3)
    wait_for(tmp_path / "waiting", 1, early)
    late = [start(run_site, tmp_path, site, board) for site in NAMES[1:]]
    for process in (*late, early):
        process.join(120)
        assert process.exitcode == 0
    tuners = {site: fb.Tuner.open(tmp_path / f"{site}.db") for site in sorted(NAMES)}
    assert board.read(terms(trials=6)) == [each.ballot for each in tuners.values()]
    assert voters(tuners["oslo"]) == sorted(NAMES)
    assert all("oslo" in voters(each) for each in tuners.values())
    assert all(len(each.trials) == 6 for each in tuners.values())


def test_the_first_of_two_writers_wins(board):
    federation = terms()
    tuner = tuned(federation, "oslo", board)
    name = tuner._sync._reader.name_of("oslo")
    board.put(name, b"second", replace=False)
    assert board.read(federation) == [tuner.ballot]
    board.put(name, b"damaged", replace=True)
    assert (board.read(federation), list(board.skipped)) == ([], [name])
    assert tuner.sync() == sync.SyncStatus(ballots=1, published=True)


def test_a_wrong_bucket_or_password_is_reported(minio, bucket):
    for url, changes in [(f"{bucket}-x/t", {}), (f"{bucket}/t", {"secret": "wrong"})]:
        tuner = tuned(terms(), "oslo", fb.Board(url, **minio | changes))
        assert (len(tuner.trials), tuner.ballot) == (4, None)
        assert f"cannot use the board {url}" in tuner.sync().problem


def test_the_shell_reaches_s3_by_the_usual_variables(tmp_path, minio, bucket):
    tuner = fb.Tuner(terms(), "oslo", storage=tmp_path / "site.db")
    tuner.optimize(train)
    names = "AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"
    variables = dict(zip(names, minio.values(), strict=True))
    variables["AWS_EC2_METADATA_DISABLED"] = "true"
    command = [sys.executable, "-m", "fedbotorch", "site", "sync", "site.db", bucket]
    subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | variables)
    assert fb.Board(bucket, **minio).read(terms()) == [tuner.ballot]


def vote(folder, point):
    """Vote, but die before a statement that changes a store, or while publishing."""
    import fsspec.implementations.local as local

    def die(*arguments, **options):
        os.kill(os.getpid(), signal.SIGKILL)

    def write(file, content):
        file.f.write(content[: int(len(content) * point)])
        file.f.flush()
        die()

    torch.set_num_threads(1)
    os.environ["XDG_DATA_HOME"] = str(folder)
    # An answer that is unlike the last one shows any second draw.
    response.respond = lambda *_: (
        note(folder / "draws", 0) or len(notes(folder / "draws"))
    )
    if isinstance(point, int):
        die_before_statement(point)
    elif point == "before publishing":
        fb.Board.put = die
    elif point is not None:
        local.LocalFileOpener.write = write
    fb.Tuner.open(folder / "site.db", board=folder / "board").sync()


def test_a_kill_at_any_step_of_voting_never_gives_a_second_ballot(start, tmp_path):  # noqa: F811
    federation, ready = terms(), tmp_path / "ready"
    ready.mkdir()
    ledger = fb.Ledger(ready / "ledger.db", epsilon=1)
    fb.Tuner(federation, "oslo", storage=ready / "site.db", ledger=ledger).optimize(
        train
    )
    states, saved = set(), shutil.move(ready, tmp_path / "saved")
    for point in itertools.chain(
        ["before publishing", 0.0, 0.5, 1.0], itertools.count()
    ):
        shutil.rmtree(ready, ignore_errors=True)
        shutil.copytree(saved, ready)
        (process := start(vote, ready, point)).join()
        assert process.exitcode in (0, -signal.SIGKILL)
        is_charged = bool(fb.Ledger(ready / "ledger.db").entries())
        seen = b"".join(path.read_bytes() for path in ready.glob("board/*"))
        assert is_charged or not (ready / "board").exists()
        states.add((bool(notes(ready / "draws")), is_charged, bool(seen)))

        draws = len(notes(ready / "draws"))
        (second := start(vote, ready, None)).join()
        assert second.exitcode == 0
        [path] = ready.glob("board/*")
        assert path.read_bytes().startswith(seen)
        # Only a draw that died before anyone could see it is made again.
        assert len(notes(ready / "draws")) == draws + (not is_charged)
        assert fb.Ledger(ready / "ledger.db").spent == 1e-3
        ballot = fb.Tuner.open(ready / "site.db").ballot
        assert fb.Board(ready / "board").read(federation) == [ballot]
        if process.exitcode == 0:
            break
    assert states >= {(True, False, False), (True, True, False), (True, True, True)}
