import os
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from fedbotorch.formats import store

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")
# The tensors here are small, so further threads only wait for each other.
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption(
        "--data",
        type=Path,
        default=Path(__file__).parents[2] / "shared" / "data",
        help="the folder with the benchmarks' data; tests that need it skip without",
    )


@pytest.fixture
def data_file(request):
    def find(name):
        path = request.config.getoption("--data") / name
        if not path.exists():
            pytest.skip(f"{name} is not in the data folder (see --data)")
        return path

    return find


@pytest.fixture(scope="session", autouse=True)
def _no_real_data_folder(tmp_path_factory):
    """This covers the fixtures that outlive one test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        # Trials without a store keep their directories among the temporary files.
        patch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("t")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    """Only a power cut could tell. The processes that tests start do wait."""
    execute = store._execute

    def without_syncing(db, statement):
        return execute(db, statement.replace("synchronous = EXTRA", "synchronous = 0"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "_execute", without_syncing)
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(autouse=True)
def data_home(tmp_path_factory, monkeypatch):
    """Each test has a data folder of its own, with its own default ledgers."""
    monkeypatch.setenv("XDG_DATA_HOME", str(folder := tmp_path_factory.mktemp("data")))
    return folder
