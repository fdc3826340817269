import os
import pickle
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedbotorch as fb
from fedbotorch.secure import Holder, Key, SecureSum
from tests.secure.parties import KEYS, federation_of


@pytest.fixture
def saved(tmp_path):
    (key := Key.generate()).save(tmp_path / "oslo.key")
    return key


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
@pytest.mark.parametrize("mode", [0o644, 0o640, 0o604, 0o620])
def test_a_key_that_others_can_read_or_change_is_refused(saved, mode):
    assert saved.path.stat().st_mode & 0o777 == 0o600
    saved.path.chmod(mode)
    with pytest.raises(fb.FedBoTorchError, match=r"oslo\.key\. Run `chmod 600`"):
        Key.load(saved.path)
    saved.path.chmod(0o400)
    assert Key.load(saved.path).public == saved.public


def test_a_key_replaces_no_file_and_is_never_shown_or_pickled(saved):
    secret = saved.path.read_text()
    with pytest.raises(fb.FedBoTorchError, match="replaces no file"):
        Key.generate().save(saved.path)
    with pytest.raises(fb.FedBoTorchError, match="must be a key's `public`") as error:
        SecureSum(sites={"a": saved._secret.hex()}, holders={})
    assert saved._secret.hex()[:8] not in f"{error.value} {saved!r}"
    assert saved._secret not in pickle.dumps(saved)
    assert saved.path.read_text() == secret
    with pytest.raises(fb.FedBoTorchError, match="save a Key"):
        pickle.dumps(Key.generate())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_opens_as_an_editor_saves_it(saved, encoding):
    saved.path.write_text(saved.path.read_text(), encoding, newline="\r\n")
    assert Key.load(saved.path).public == saved.public


@given(junk=st.binary(max_size=4), start=st.integers(0, 190), cut=st.integers(0, 4))
def test_any_bytes_give_a_key_or_a_refusal(tmp_path_factory, junk, start, cut):
    Key(bytes(64)).save(path := tmp_path_factory.mktemp("key") / "key")
    text = path.read_bytes()
    path.write_bytes(text[:start] + junk + text[start + cut :])
    with suppress(fb.FedBoTorchError):
        assert Key.load(path).public.startswith("fbk1:")


def test_a_lost_and_a_wrong_key_say_what_to_do(tmp_path):
    with pytest.raises(fb.FedBoTorchError, match=r"restore it.*a new federation"):
        Key.load(tmp_path / "lost.key")
    with pytest.raises(fb.FedBoTorchError, match=r"lists it for 'lyon'\. Use the one"):
        fb.Tuner(federation_of(), "oslo", key=KEYS["lyon"])
    Holder(federation_of(), "bank", KEYS["bank"], storage=tmp_path / "h.db")
    with pytest.raises(fb.FedBoTorchError, match="or this key's own store"):
        Holder(federation_of(), "court", KEYS["court"], storage=tmp_path / "h.db")


def test_holders_need_keys_of_their_own_that_can_be_sealed_to():
    one = KEYS["oslo"].public
    for other, message in [(one, "share a key"), ("fbk1:" + "A" * 86, "sealed to")]:
        with pytest.raises(fb.FedBoTorchError, match=message):
            SecureSum(sites={"a": one}, holders={"a": one, "b": other})
