"""A new pickle names no private class, so that the code is free to move."""

import io
import pickle
import subprocess
import sys

import pytest

import fedbotorch as fb
from fedbotorch.integrations.optuna import FederatedSampler
from tests.helpers import SAMPLES, bowl, sample_data
from tests.secure.parties import federation_of
from tests.sharing.test_own_method import FollowTheCrowd


class PlainValuesOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert (module, name) == ("fedbotorch.pickles", "call")
        return super().find_class(module, name)


def copy_of(value):
    return PlainValuesOnly(io.BytesIO(pickle.dumps(value))).load()


@pytest.mark.parametrize("secure", [False, True])
def test_a_sampler_with_all_its_options(secure, tmp_path):
    options = {"optimizer": fb.GPOptimizer(acquisition="ts")}
    federation = federation_of(secure=None)
    if secure:
        (key := fb.secure.Key.generate()).save(tmp_path / "key")
        keys = {"oslo": key.public} | {
            n: key.generate().public for n in ("lyon", "graz")
        }
        federation = federation_of(secure=fb.secure.SecureSum(sites=keys, holders=keys))
        options |= {"key": key, "ledger": fb.Ledger(tmp_path / "ledger.db", delta=1e-5)}
    result, X = fb.simulate(federation, bowl), sample_data(5)[0]
    prior = federation.prior(result.broadcasts, order=iter("yx"), negate=True)
    sampler = FederatedSampler(federation, "oslo", prior=prior, **options)
    assert pickle.dumps(copy_of(sampler)).count(b"fedbotorch.broadcast") == 2
    assert copy_of(prior)(X).equal(prior(X))
    assert copy_of(result.trials) == result.trials


def test_a_method_of_ones_own_needs_no_registration():
    federation = federation_of(secure=None, method=FollowTheCrowd())
    assert pickle.loads(pickle.dumps(federation)) == federation


@pytest.mark.processes
def test_a_released_pickle_opens_in_a_process_that_has_imported_nothing():
    code = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    sample = (SAMPLES / "default-python-v1" / "sampler.pickle").read_bytes()
    printed = subprocess.check_output([sys.executable, "-c", code], input=sample)
    assert printed.strip() == b"FederatedSampler"
