"""Messages and federation files: round trips, refusals, and any bytes at all."""

import contextlib
import dataclasses
import json
import math

import pytest
import tomlkit
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import fedbotorch as fb
from fedbotorch.federation import template
from fedbotorch.federation.stored import federation_in
from fedbotorch.formats import store
from fedbotorch.sharing import registry
from tests.helpers import LISTED, METHODS, MIXED, SAMPLES, SQUARE
from tests.parties import federation

FOLDER = SAMPLES / "sites-v1"
FLAG = {"name": "flag", "type": "choice", "options": [True, False]}
TOML = (FOLDER / "federation.toml").read_text(encoding="utf-8")
KINDS = {
    kind: (FOLDER / f"{kind.__name__.lower()}.json").read_text()
    for kind in (fb.Update, fb.Broadcast, fb.Federation)
}


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("documents") / "federation.toml"

    def load(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return fb.Federation.load(path)

    return load


def as_toml(federation):
    def spelled(value):
        if isinstance(value, dict):
            return {key: spelled(item) for key, item in value.items()}
        if isinstance(value, list):
            return [spelled(item) for item in value]
        return {"none": True} if value is None else value

    terms = {k: v for k, v in federation.to_document().items() if v is not None}
    terms["method"] = {k: v for k, v in terms["method"].items() if v is not None}
    return tomlkit.dumps(spelled(terms))


def assert_round_trips(made, load):
    for text in (made.to_json(), as_toml(made)):
        loaded = load(text)
        assert (loaded, repr(loaded)) == (made, repr(made))
        assert repr(loaded.space.candidates) == repr(made.space.candidates)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)), st.text())
def test_a_message_round_trips_exactly(numbers, site):
    vector = torch.tensor(numbers, dtype=torch.float64)
    update = fb.Update(site=site, round=2, vector=vector, fingerprint="f")
    broadcast = fb.Broadcast(round=2, vectors=vector.expand(2, -1), fingerprint="f")
    read = fb.Update.from_json(update.to_json())
    assert (read.site, read.round, read.vector.tolist()) == (site, 2, numbers)
    assert fb.Broadcast.from_json(broadcast.to_json()).vectors.tolist() == [numbers] * 2


def test_an_update_that_is_not_finite_is_still_json():
    vector = torch.tensor([math.nan, math.inf, 1])
    text = fb.Update(site="a", round=0, vector=vector, fingerprint="f").to_json()
    assert json.loads(text)["vector"] == [None, None, 1]
    assert fb.Update.from_json(text).vector.isnan().tolist() == [True, True, False]
    with pytest.raises(fb.FedBoTorchError, match="fingerprint"):
        fb.Update(site="a", round=0, vector=vector).to_json()


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        *[(kind, {"version": 9, "new": 1}, "version is 9.*upgrade") for kind in KINDS],
        *[(kind, {"format": "other"}, "format is 'other'") for kind in KINDS],
        (fb.Update, {"rounds": 0}, "did you mean 'round'"),
        (fb.Update, {"round": -1}, "round must be at least 0"),
        (fb.Update, {"round": True}, "round must be"),
        (fb.Update, {"fingerprint": None}, "fingerprint must be"),
        (fb.Update, {"vector": [0, "1"]}, r"vector\[1\] must be a valid number"),
        (fb.Broadcast, {"vectors": [[1], [1, 2]]}, "differ in length"),
        (fb.Broadcast, {"vectors": []}, "P x M"),
        (
            fb.Federation,
            {"sites": ["a", 1]},
            "each name in sites must be a non-empty string",
        ),
        (fb.Federation, {"privacy": {}}, r"privacy: .* exactly one of epsilon"),
        (fb.Federation, {"privacy": {"epsilon": 1}}, "its privacy needs a delta"),
        (fb.Federation, {"parameters": [FLAG] * 101}, "parameters must be at most 100"),
        (fb.Federation, {"candidates": [{}] * 100_001}, "at most 100,000, got 100001"),
    ],
)
def test_a_wrong_message_is_refused_by_name(kind, changes, message):
    with pytest.raises(fb.FedBoTorchError, match=message):
        kind.from_json(json.dumps(json.loads(KINDS[kind]) | changes))


@pytest.mark.parametrize("kind", KINDS)
def test_the_limits_on_size_and_nesting(kind):
    limit = 64 if kind is fb.Federation else 16
    for text, message in [
        (" " * (limit * 10**6 + 1), f"limit of {limit} MB"),
        ('{"a":' + "[" * 32 + "]" * 32 + "}", "32 levels"),
        ("[" * 10**6, "32 levels"),
        ('{"round": 1, "round": 2}', "'round' is given twice"),
        (None, "str or bytes"),
    ]:
        with pytest.raises(fb.FedBoTorchError, match=message):
            kind.from_json(text)


ODD = fb.SearchSpace(
    {
        'learning "rate".é': fb.Float(0, 1, step=0.25),
        "c": fb.Choice([None, False, 0, "\x7f\n😀"]),
    },
    candidates=[{'learning "rate".é': 1, "c": c} for c in (None, False, 0, "\x7f\n😀")],
)


@pytest.mark.parametrize(
    "changes",
    [
        *[{"method": method, "space": MIXED} for method in METHODS],
        {"space": LISTED, "privacy": None, "sites": 100_000},
        {"space": ODD, "name": "# a\\b", "seed": -1, "sites": ["1", "0"]},
        {"method": fb.FederatedTS(regions=8, clip_norm=2), "schedule": [1, 8]},
    ],
)
def test_a_federation_round_trips_through_both_kinds_of_file(changes, load):
    assert_round_trips(federation(**changes), load)


def test_a_registered_method_works_in_files(load, monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Fixed(fb.Method):
        place: tuple = (0.5, 0.5)
        pull: float = 1.0

        def suggest(self, sites, broadcasts):
            return torch.tensor(self.place).expand(len(sites), -1)

    monkeypatch.setattr(registry, "METHODS", dict(registry.METHODS))
    before = federation(method=Fixed(pull=2.0)).fingerprint
    fb.register_method("fixed", Fixed())
    fb.register_method("wide", fb.FederatedTS(regions=8))
    assert_round_trips(federation(method=Fixed(pull=2.0)), load)
    assert_round_trips(federation(method=Fixed(place=(0.1, 0.2))), load)
    assert federation(method=Fixed(pull=2.0)).fingerprint == before
    assert json.loads(federation(method="wide").to_json())["method"]["name"] == "fts-de"


def test_the_fingerprint_covers_every_term():
    changes = [
        {},
        {"space": fb.SearchSpace(dict(reversed(SQUARE.parameters.items())))},
        {"space": fb.SearchSpace({"x": fb.Float(0, 1), "y": fb.Float(0, 2)})},
        {"space": LISTED},
        {"sites": ["oslo", "graz"]},
        {"trials": 9, "schedule": [5, 6, 7]},
        {"initial": 4, "schedule": [5, 6, 7]},
        {"direction": "maximize"},
        {"privacy": None},
        {"privacy": fb.Privacy(noise_multiplier=2, delta=1e-5)},
        {"privacy": fb.Privacy(noise_multiplier=1, delta=1e-6)},
        {"privacy": fb.Privacy(noise_multiplier=1, delta=1e-5, accountant="prv")},
        *[{"method": method} for method in METHODS],
        {"schedule": [5]},
        {"seed": 1},
        {"name": "october"},
    ]
    assert len({federation(**each).fingerprint for each in changes}) == len(changes)


def test_the_fingerprint_ignores_order_spelling_and_calibration(load, tmp_path):
    clean = load(TOML)
    respelled = (
        TOML.replace('"oslo", "zürich"', "'zürich',\n'oslo'")
        .replace("epsilon = 3.0", 'accountant = "rdp"\nepsilon = 3')
        .replace("1e-4", "0.0001")
        .replace('"fts-de"', '"fts"\nnoise = 0.1')
        .replace("version = 1\n", "")
    )
    assert load(respelled) == clean
    assert load(json.dumps(json.loads(clean.to_json()), sort_keys=True)) == clean
    with (
        kept := store.Store(tmp_path / "store.db", store.Layout("ledger", ("",)))
    ).opening() as db:
        store.set_facts(db, federation=clean.to_document(), noise_multiplier=99.0)
    restored = federation_in(kept)
    assert (restored, restored.noise_multiplier) == (clean, 99)
    for encoding in ("utf-8-sig", "utf-16"):
        assert load(TOML.replace("\n", "\r\n").encode(encoding)) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("trials =", "trails =", "got 'trails'; did you mean 'trials'"),
        ("epsilon", "epsilom", "privacy: .*did you mean 'epsilon'"),
        ("regions", "region", "did you mean 'regions'"),
        ("high = 2048", "hihg = 2048", r"parameters\[1\]: .*did you mean 'high'"),
        ('"int"', '"integer"', "type must be one of"),
        ('"fts-de"', '"fts_de"', "did you mean 'fts-de'"),
        ('"width"', '"lr"', "one parameter only, got 'lr'"),
        ("[privacy]\nepsilon = 3.0\ndelta = 1e-5", "", "privacy is missing"),
        ("[privacy]\nepsilon = 3.0\ndelta = 1e-5", "privacy = false", 'or "none"'),
        ("3.0", "nan", "epsilon must be a finite number"),
        ("3.0", '"3"', "epsilon must be a finite number"),
        ("3.0", "3,0", "line 12"),
        ("1e-4", "0", r"parameters\[0\]: low must be above 0"),
        ('"zürich"', '"oslo"', "'oslo' 2 times"),
        ("initial = 3", "initial = 7", "initial must be at most"),
        ('"october"', "2026-10-01", "name must be"),
        ("seed = 11", "seed = 0x" + "f" * 5000, "1,000 digits"),
        ("seed = 11", "a." * 10**5 + "b = 1", "32 levels"),
        ("seed = 11", "seed = " + "[" * 10**5, "32 levels"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_file_is_refused_by_name(old, new, message, load):
    assert old in TOML
    with pytest.raises(fb.FedBoTorchError, match=rf"federation\.toml: .*{message}"):
        load(TOML.replace(old, new))


def test_a_file_that_cannot_be_read_is_named(tmp_path, load):
    with pytest.raises(fb.FedBoTorchError, match=r"cannot read .*missing\.toml"):
        fb.Federation.load(tmp_path / "missing.toml")
    with pytest.raises(fb.FedBoTorchError, match="line 4 is not UTF-8"):
        load(TOML.encode("cp1252"))


@given(st.lists(st.text(min_size=1), min_size=1, unique=True), st.integers(1, 9))
@example(["\x1b\x7f\0", 'a"\\b\n', "😀"], 3)
def test_the_template_holds_any_roster(load, sites, trials):
    made = load(template.filled(sites, trials, 0.5))
    assert (made.sites, made.trials, made.initial) == (
        tuple(sites),
        trials,
        min(3, trials),
    )
    assert made.privacy == fb.Privacy(epsilon=0.5)


@pytest.mark.parametrize("kind", KINDS)
def test_json_opens_as_windows_saves_it(kind):
    clean, text = kind.from_json(KINDS[kind]), KINDS[kind]
    encodings = ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")
    for saved in ("\ufeff" + text, *map(text.encode, encodings)):
        assert kind.from_json(saved) == clean


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from(
        [10**400, -1, 0, 5e-324, 1e308, "\ud800", "none", {"none": True}]
    ),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


def slots(value):
    keys = range(len(value)) if isinstance(value, list) else value
    for key in keys:
        yield value, key
        if isinstance(value[key], list | dict):
            yield from slots(value[key])


def spliced(data, content):
    start = data.draw(st.integers(0, len(content)))
    end = start + data.draw(st.integers(0, 20))
    return content[:start] + data.draw(st.binary(max_size=6)) + content[end:]


def without_calibration(text):
    return text.replace("epsilon", "noise_multiplier")


@pytest.mark.filterwarnings("ignore::fedbotorch.PrivacyWarning")
class TestAnyInputGivesAValueOrARefusal:
    @pytest.mark.parametrize("kind", KINDS)
    @settings(max_examples=150)
    @given(data=st.data())
    def test_any_value_in_any_place(self, kind, data):
        changed = json.loads(without_calibration(KINDS[kind]))
        parent, key = data.draw(st.sampled_from(list(slots(changed))))
        parent[key] = data.draw(VALUES)
        try:
            value = kind.from_json(json.dumps(changed))
        except fb.FedBoTorchError:
            return
        assert kind.from_json(value.to_json()) == value

    @settings(max_examples=150)
    @given(data=st.data())
    def test_any_bytes(self, load, data):
        readers = [(kind.from_json, text) for kind, text in KINDS.items()]
        for read, text in [*readers, (load, TOML)]:
            damaged = spliced(data, without_calibration(text).encode())
            for content in (damaged, data.draw(st.binary())):
                with contextlib.suppress(fb.FedBoTorchError):
                    assert read(content).to_json()
