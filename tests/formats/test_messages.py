"""The messages' dataclasses are strict schemas."""

import json

import pytest
import torch

import fedbotorch as fb
from fedbotorch.messages import Answer, Broadcast, Envelope, Request, Share, Update

HEAD = {"round": 0, "fingerprint": "f"}
ANSWER = Answer(holder="h", listing=b"l", total=b"t", signature=b"s", **HEAD)
SHARE = Share(site="a", sealed=b"x", hashes=b"h", signature=b"s")
UPDATE = Update(site="a", vector=torch.ones(2), **HEAD)
BROADCAST = Broadcast(vectors=torch.ones(1, 2), answers=[ANSWER], **HEAD)
ENVELOPE = Envelope(site="a", shares=[b"x"], signature=b"s", **HEAD)
REQUEST = Request(holder="h", shares=[SHARE], **HEAD)
NESTED = json.loads(BROADCAST.to_json())["answers"][0]


def read(message, **changes):
    return type(message).from_json(json.dumps(json.loads(message.to_json()) | changes))


@pytest.mark.parametrize(
    ("message", "changes", "cause"),
    [
        *[
            (ANSWER, {"total": spelling}, "total is not plain base64")
            for spelling in ("dB==", "dA", "dA==\n", "é", 1, None, ["dA=="])
        ],
        (ENVELOPE, {"shares": ["dA=="] * 17}, "shares must be at most 16, got 17"),
        (ENVELOPE, {"shares": "dA=="}, "shares must be a list"),
        (REQUEST, {"shares": [{}] * 10_001}, "at most 10,000, got 10001"),
        (REQUEST, {"shares": [{"site": "a"}]}, r"shares\[0\]: sealed is missing"),
        (BROADCAST, {"answers": [NESTED] * 17}, "answers must be at most 16"),
        (BROADCAST, {"answers": [NESTED | {"fingerprint": None}]}, "fingerprint must"),
        (BROADCAST, {"vectors": [[1, True]]}, r"vectors\[0\]\[1\] must be a valid"),
        (BROADCAST, {"vectors": [1]}, r"vectors\[0\] must be a list"),
        (UPDATE, {"vector": [10**400]}, "too large"),
        (UPDATE, {"round": 1.0}, "round must be an int"),
    ],
)
def test_a_wrong_value_is_refused_by_name(message, changes, cause):
    with pytest.raises(fb.FedBoTorchError, match=cause):
        read(message, **changes)


@pytest.mark.parametrize("key", ["round", "fingerprint", "site"])
def test_numbers_under_another_key_of_an_update_are_not_shown(key):
    with pytest.raises(fb.FedBoTorchError, match=key) as error:
        read(UPDATE, **{key: [0.123]})
    assert "123" not in str(error.value)
