"""What is written replaces an old file whole or not at all, and has the right mode."""

import os
from pathlib import Path

import pytest
from matplotlib.figure import Figure

import fedbotorch as fb
from fedbotorch.formats import export, writing
from tests.cli.commands import agree, cli, in_an_empty_folder  # noqa: F401
from tests.formats.disks import full_disk
from tests.helpers import SQUARE, bowl, run

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs Unix's files")


def to_csv(path):
    run("random", bowl, SQUARE, sites=1, trials=9).to_csv(path)


WRITERS = {
    "old.csv": to_csv,
    "old.png": lambda path: export.save_figure(Figure(), path),
    "old.pdf": lambda path: export.save_figure(Figure(), path),
    "old.json": lambda path: writing.write(path, "x" * 1000, force=True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_leaves_the_old_file_whole(name):
    WRITERS[name](path := Path(name))
    old = path.read_bytes()
    with full_disk(), pytest.raises(fb.FedBoTorchError, match="the disk is full"):
        WRITERS[name](path)
    assert (os.listdir(), path.read_bytes()) == ([name], old)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_an_export_to_a_device_is_written_in_place():
    with pytest.raises(fb.FedBoTorchError, match="the disk is full"):
        to_csv("/dev/full")


def test_an_export_keeps_the_old_files_mode_and_link_and_replaces_no_store():
    Path("old.csv").touch()
    Path("old.csv").chmod(0o640)
    Path("link.csv").symlink_to("old.csv")
    to_csv("link.csv")
    assert Path("old.csv").read_text().startswith("site,trial")
    assert Path("old.csv").stat().st_mode & 0o777 == 0o640
    fb.Ledger("l.db", delta=1e-5)
    with pytest.raises(fb.FedBoTorchError, match="is a database"):
        to_csv("l.db")


@pytest.fixture
def umask():
    old = os.umask(0o027)
    yield
    os.umask(old)


def test_only_secrets_ignore_the_umask(umask):
    for name in "ab":
        cli(f"keys {name}.key")
        cli(f"holder init {name}-holder.db --key {name}.key")
    public = {name: Path(f"{name}.pub").read_text() for name in "ab"}
    agree(secure=fb.secure.SecureSum(sites=public, holders=public))
    agree("plain.json")
    for store, terms in [("a", "terms.json a --key a.key"), ("p", "plain.json a")]:
        cli(f"site init {store}.db {terms}")
        for _ in range(2):
            (tuner := fb.Tuner.open(f"{store}.db")).tell(tuner.ask(), 1.0)
        cli(f"site update {store}.db 0 --out {store}-update.json")
        cli(f"report {store}.db --out {store}-report.html")
    cli("server init s.db terms.json")
    cli("server submit s.db a-update.json")
    cli("server close s.db 0 .")
    Path("answers").mkdir()
    for n in "ab":
        cli(
            f"holder answer {n}-holder.db terms.json request-0-{n}.json "
            f"--out answers/{n}.json"
        )
    cli("server release s.db 0 --answers answers --out broadcast.json")
    cli("init new.toml --sites 100")
    to_csv("trials.csv")
    for path in filter(Path.is_file, Path().rglob("*")):
        is_secret = path.suffix in (".key", ".db") or path.name.startswith("p-")
        if "-worker-" not in path.name:
            assert path.stat().st_mode & 0o777 == (0o600 if is_secret else 0o640), path
