"""A server, a site or a holder that does not keep to the protocol."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fedbotorch as fb
from fedbotorch import keyed
from fedbotorch.privacy import discrete
from fedbotorch.secure import Answer, Envelope, Request, protocol
from fedbotorch.secure.terms import stand_in
from tests.secure.parties import HOLDERS, KEYS, SITES, Parties, federation_of
from tests.secure.test_sum import LENGTH, WIDE, holds_a_share, released

UNIT = torch.eye(LENGTH, dtype=torch.float64)[0]


def refused(message):
    return pytest.raises(fb.FedBoTorchError, match=message)


def total(answers):
    return sum(np.frombuffer(answer.total, "<u8") for answer in answers)


def test_a_site_that_the_server_singles_out_keeps_all_its_noise(tmp_path):
    parties = Parties(tmp_path, space=WIDE)
    round_ = parties.federation.round(0).secure
    requests = parties.requests([parties.sealed("lyon", torch.zeros(round_.length))])
    # One holder gives the server its share, with no noise.
    betrayed = round_._opened(requests.pop("bank").shares[0], "bank", KEYS["bank"])
    seen = total(parties.answers(requests)) + np.frombuffer(betrayed, "<u8")
    assert (seen.astype(np.int64) / 2**20).std() == pytest.approx(1, abs=0.14)


def test_different_lists_give_answers_that_are_uniform_and_refused(tmp_path):
    parties = Parties(tmp_path, space=WIDE, privacy=None)
    zeros = torch.zeros(parties.federation.round(0).shape[1])
    both = [parties.sealed(site, zeros) for site in SITES[:2]]
    requests = parties.requests(both) | {"bank": parties.requests(both[:1])["bank"]}
    answers = parties.answers(requests)
    assert stats.kstest(total(answers) / 2.0**64, "uniform").pvalue > 1e-8
    parties.server.close_round(0, min_updates=0)
    with refused("different envelopes, so round 0 is lost"):
        parties.server.release(0, answers)


def test_a_holder_answers_once_even_for_a_new_server_and_new_sites(parties):
    envelopes = [parties.sealed(site, UNIT) for site in SITES]
    answer = parties.holder("bank").answer(parties.requests(envelopes)["bank"])
    assert (
        parties.holder("bank").answer(parties.requests(envelopes[::-1])["bank"])
        == answer
    )
    for others in (envelopes[:2], [], [parties.sealed(site, UNIT) for site in SITES]):
        with refused("answers only once.*a new name"):
            parties.holder("bank").answer(parties.requests(others)["bank"])
    parties.federation = federation_of(name="again")
    assert parties.holder("bank").answer(parties.requests([])["bank"]) != answer


@pytest.mark.parametrize("place", ["round", "campaign", "name", "holder", "twice"])
def test_a_replayed_envelope_is_refused_and_uses_no_answer(parties, place):
    envelope = parties.sealed("oslo", UNIT, round_=int(place == "round"))
    if place == "campaign":
        old = fb.Tuner(federation_of(name="old"), "oslo", key=KEYS["oslo"])
        envelope = old.update(0, early=True)
    envelope = replace(
        envelope,
        round=0,
        fingerprint=parties.federation.fingerprint,
        site="lyon" if place == "name" else "oslo",
    )
    requests = parties.requests([envelope] * (1 + (place == "twice")))
    request = replace(requests["court" if place == "holder" else "bank"], holder="bank")
    with refused("did not sign|twice"):
        parties.holder("bank").answer(request)
    assert parties.server.submit(envelope) == (place in ("holder", "twice"))
    released(parties, {})


def test_a_site_cannot_pass_anothers_shares_off_as_its_own(parties):
    round_, theirs = (
        parties.federation.round(0).secure,
        parties.sealed("oslo", UNIT),
    )
    said = round_._statement("envelope", "lyon", protocol._hashes(theirs.shares).hex())
    copied = replace(theirs, site="lyon", signature=KEYS["lyon"].sign(said))
    server = parties.server
    assert server.submit(theirs)
    assert server.submit(copied)
    with refused("site 'lyon' signed a share that does not open"):
        parties.answers(server.close_round(0))
    server.release(0, parties.answers(server.close_round(0, without=["lyon"])))
    released(parties, {"lyon": UNIT, "graz": UNIT}, 1)
    assert [server.submitted(n) for n in (0, 1)] == [["oslo"], ["graz", "lyon"]]


def test_a_closed_round_takes_no_envelope(parties):
    requests = parties.server.close_round(0, min_updates=0)
    assert not parties.server.submit(parties.sealed("oslo", UNIT))
    assert parties.server.close_round(0) == requests


def test_a_silent_holder_is_named_and_the_round_waits(parties):
    answers = parties.answers(parties.server.close_round(0, min_updates=0))
    with refused(r"holders \['bank'\].*Send them their requests again"):
        parties.server.release(0, answers[1:] * 2)
    assert parties.server.release(0, answers[::-1]).answers == tuple(answers)


def altered(broadcast, **changes):
    first, *others = broadcast.answers
    return replace(broadcast, answers=(replace(first, **changes), *others))


@pytest.mark.parametrize(
    "alter",
    [
        lambda b: replace(b, vectors=b.vectors + 2.0**-30),
        lambda b: replace(b, answers=()),
        lambda b: replace(b, answers=b.answers[1:]),
        lambda b: replace(b, round=1),
        lambda b: replace(b, round=1, answers=[replace(a, round=1) for a in b.answers]),
        lambda b: altered(b, total=bytes(8 * LENGTH)),
        lambda b: altered(b, listing=bytes(32)),
        lambda b: altered(b, holder=HOLDERS[0]),
        lambda b: altered(b, signature=b""),
    ],
)
def test_an_altered_broadcast_is_refused_by_every_reader(parties, alter):
    forged, tuner = alter(released(parties, {"oslo": UNIT})), parties.tuner("oslo")
    for read in (tuner.receive, lambda each: parties.federation.prior([each])):
        with refused("cannot accept the broadcast"):
            read(forged)
    assert not tuner.broadcasts


def overlong(parties, length):
    with patch.object(discrete, "STEPS", length * 2**20):
        return parties.sealed("graz", UNIT)


def test_a_sum_too_long_to_be_honest_is_refused_by_the_server_and_the_sites(
    parties, caplog
):
    assert parties.server.submit(loud := overlong(parties, 25))
    answers = parties.answers(parties.server.close_round(0))
    for _ in range(2):
        with refused("too long to be honest, so round 0 is lost"):
            parties.server.release(0, answers)
    assert (parties.server.broadcasts, parties.server.close_round(0)) == ([], {})
    assert not holds_a_share(parties.folder / "server.db", loud)
    # A dishonest server would pass it on.
    spoilt = parties.federation.round(0).secure.broadcast(answers)
    (tuner := parties.tuner("oslo")).receive(spoilt)
    tuner.receive(sound := released(parties, {}, 1))
    assert tuner.broadcasts == [sound]
    assert "too long to be honest" in caplog.text
    X, prior = torch.rand(3, 2, dtype=torch.float64), parties.federation.prior
    assert prior([spoilt, sound])(X).equal(prior([sound])(X))


def test_absent_sites_leave_no_room_for_a_longer_envelope(tmp_path):
    parties = Parties(tmp_path, privacy=None)
    parties.server.submit(overlong(parties, 2))
    with refused("too long to be honest"):
        released(parties, {})


def test_a_restored_server_that_lacks_envelopes_takes_their_honest_sum(tmp_path):
    parties = Parties(tmp_path, privacy=None)
    shutil.copy(tmp_path / "server.db", tmp_path / "backup.db")
    for site in SITES:
        parties.server.submit(parties.sealed(site, UNIT))
    answers = parties.answers(parties.server.close_round(0))
    broadcast = fb.Server.open(tmp_path / "backup.db").release(0, answers)
    assert broadcast.vectors[0].allclose(UNIT, atol=1e-5)


@pytest.mark.parametrize(
    ("sites", "noise", "length"), [(12, 4.8, 65), (3, 0.5, 9), (200, 1.0, 40)]
)
def test_honest_sums_pass_the_limit_at_the_stated_rate(sites, noise, length):
    """Equal updates of norm 1 make the longest honest sum."""
    round_ = protocol.SecureRound(stand_in(sites), "", 0, length)
    sums = noise * 1.25**0.5 * keyed.normal((sites,), 50_000, length)
    sums[:, 0] += sites
    norms = sums.norm(dim=-1) / sites
    assert norms.max() < round_.longest_mean(noise) < 1.15 * norms.max()
    with patch.object(protocol, "FALSE_ALARM", 0.01):
        share = (norms > round_.longest_mean(noise)).double().mean()
    assert 0.007 < share < 0.012


@pytest.fixture(scope="module")
def conversation(tmp_path_factory):
    """Each kind of message, and a party that has taken it."""
    parties = Parties(tmp_path_factory.mktemp("secure"))
    broadcast = released(parties, {}, 1)
    parties.server.submit(envelope := parties.sealed("oslo", UNIT))
    request = parties.server.close_round(0)["bank"]
    parties.holder("bank").answer(request)

    def submit(each):
        if not parties.server.submit(each):
            raise fb.FedBoTorchError

    return {
        Envelope: (envelope, submit),
        Request: (request, parties.holder("bank").answer),
        Answer: (
            broadcast.answers[0],
            parties.federation.round(1).secure.check_answer,
        ),
        fb.Broadcast: (broadcast, parties.tuner("oslo").receive),
    }


KINDS = pytest.mark.parametrize("kind", [Envelope, Request, Answer, fb.Broadcast])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)


@KINDS
@given(place=st.floats(0, 1), cut=st.integers(0, 3), junk=st.binary(max_size=3))
def test_any_bytes_give_the_same_message_or_a_refusal(
    conversation, kind, place, cut, junk
):
    message, take = conversation[kind]
    text = message.to_json().encode()
    start = int(place * len(text))
    with suppress(fb.FedBoTorchError):
        take(read := kind.from_json(text[:start] + junk + text[start + cut :]))
        assert read == message


@KINDS
@given(data=st.data())
def test_any_value_gives_the_same_message_or_a_refusal(conversation, kind, data):
    message, take = conversation[kind]
    table = document = json.loads(message.to_json())
    inner = table.get("answers") or (kind is Request and table["shares"])
    if inner and data.draw(st.booleans()):
        table = inner[0]
    table[data.draw(st.sampled_from(list(table)))] = data.draw(JSON)
    with suppress(fb.FedBoTorchError):
        take(read := kind.from_json(json.dumps(document)))
        assert read == message
