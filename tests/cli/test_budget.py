import itertools
import math
from functools import partial
from pathlib import Path

import pytest

import fedbotorch as fb
from fedbotorch.planning.outlook import CLEAR_GAIN_LIMIT, GAIN_LIMIT, MEASURED_RELEASES
from fedbotorch.privacy.guarantee import upper_bound
from tests.cli.commands import agree, cli, data, in_an_empty_folder, refusal  # noqa: F401
from tests.helpers import SQUARE

exact = partial(fb.privacy.epsilon, accountant="exact")


def test_init_writes_a_file_that_loads_and_explains_every_term():
    cli("init --sites 'São Paulo, a\"b' --trials 3 --epsilon 2")
    federation = fb.Federation.load("federation.toml")
    assert (federation.sites, federation.trials) == (("São Paulo", 'a"b'), 3)
    assert federation.privacy == fb.Privacy(epsilon=2, delta=1e-5, accountant="exact")
    assert federation.method == fb.SharedGP()
    text = Path("federation.toml").read_text(encoding="utf-8")
    lines = text[text.index("version") : text.index("[[parameters]]")].splitlines()
    for above, line in itertools.pairwise(lines):
        assert above.startswith("#") or not line[:1].isalpha()


def test_init_replaces_a_file_only_when_asked():
    cli("init")
    assert "--force" in refusal("init --sites 40")
    assert len(fb.Federation.load("federation.toml").sites) == 30
    for path in ("federation.toml", "new/folder/terms.toml"):
        cli(f"init {path} --sites 40 --force")
        assert len(fb.Federation.load(path).sites) == 40


def test_a_bare_init_can_gain_and_terms_that_cannot_are_warned_of():
    assert "Warning" not in cli("init").stderr
    for flag in ("", "--secure"):
        assert data(f"budget federation.toml {flag}")["verdict"] == "gain"
    assert "drown" in cli("init few.toml --sites a,b").stderr


def test_each_init_is_a_new_campaign():
    prints = set()
    for _ in range(3):
        cli("init --force")
        prints.add(fb.Federation.load("federation.toml").fingerprint)
    assert len(prints) == 3


def test_a_rehearsal_and_the_demo_charge_no_ledger(data_home):
    cli("init --sites 3 --trials 4")
    cli("rehearse federation.toml --seeds 2")
    cli("demo --sites 2 --trials 6 --seeds 1")
    assert not list(data_home.iterdir())


def test_from_epsilon_to_noise_and_back():
    plan = data("budget --sites 30 --epsilon 2 --delta 1e-6")
    usual = fb.Federation(SQUARE, 30, 30, privacy=fb.Privacy(epsilon=2, delta=1e-6))
    noise, rounds = usual.noise_multiplier, len(usual.schedule)
    assert (plan["noise_multiplier"], plan["rounds"]) == (noise, rounds)
    assert plan["epsilon"] == pytest.approx(2, rel=1e-3)
    assert plan["replacement_epsilon"] == exact(noise / 2, 1, rounds, 1e-6)
    assert data(f"budget --sites 30 --noise-multiplier {noise} --delta 1e-6") == plan
    assert f"{noise:.4g}" in cli("budget --sites 30 --epsilon 2 --delta 1e-6").stdout


def test_the_verdict_turns_where_the_plan_says():
    agree(sites=12, schedule=range(1, 1 + MEASURED_RELEASES), trials=20)
    plan = data("budget terms.json --epsilon 0.5")
    for key, limit, below, above in [
        ("epsilon_for_gain", GAIN_LIMIT, "drowned", "gain"),
        ("epsilon_for_clear_gain", CLEAR_GAIN_LIMIT, "gain", "clear-gain"),
    ]:
        assert plan[key] == pytest.approx(exact(12 * limit, 1, MEASURED_RELEASES, 1e-5))
        for factor, verdict in [(0.99, below), (1.01, above)]:
            line = f"budget terms.json --epsilon {factor * plan[key]}"
            assert data(line)["verdict"] == verdict
            assert ("drown" in cli(line).stderr) == (verdict == "drowned")
    line, enough = "budget terms.json --epsilon 0.5 --sites", plan["sites_for_gain"]
    assert data(f"{line} {enough - 1}")["verdict"] == "drowned"
    assert data(f"{line} {enough}")["verdict"] == "gain"


def test_the_epsilon_for_a_gain_does_not_depend_on_the_schedule():
    agree("one.json", sites=12, schedule=[2])
    agree("five.json", sites=12, schedule=range(1, 6))
    one, five = (data(f"budget {name}.json") for name in ("one", "five"))
    assert one["epsilon_for_gain"] == pytest.approx(five["epsilon_for_gain"])


def test_for_fts_the_noise_is_that_of_a_real_broadcast_over_a_clipped_update():
    method = fb.FederatedTS(regions=4, features=900, clip_norm=6.0, sample_rate=1.0)
    federation = agree(sites=40, method=method)
    plan = data("budget terms.json")
    noise = fb.Server(federation, insecure_seed=0).release(0, min_updates=0).vectors
    measured = noise.norm(dim=-1).mean().item() / (6.0 / math.sqrt(4))
    assert plan["relative_noise"] == pytest.approx(measured, rel=0.04)
    assert plan["verdict"] == "drowned"
    assert "size of a clipped update" in cli("budget terms.json").stdout
    even = data(f"budget terms.json --epsilon {1.001 * plan['epsilon_for_gain']}")
    assert even["verdict"] == "above-noise"
    assert even["relative_noise"] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize(
    ("terms", "verdict", "words"),
    [
        ({"privacy": None}, "no-privacy", "no privacy"),
        ({"privacy": fb.Privacy(noise_multiplier=1e-9, delta=1e-5)}, "no-privacy", "∞"),
        ({"method": "alone"}, "nothing-shared", "Nothing is shared"),
        ({"sites": 1}, "one-site", "nobody to learn from"),
    ],
)
def test_a_plan_with_no_gain_to_weigh(terms, verdict, words):
    agree(**terms)
    plan = data("budget terms.json")
    assert (plan["verdict"], plan["epsilon_for_gain"]) == (verdict, None)
    assert (plan["epsilon"] is None) == (verdict == "no-privacy")
    assert words in cli("budget terms.json").output


def test_a_large_delta_gets_a_plain_warning():
    warning = cli("budget --sites 500 --delta 0.1 --json").stderr
    assert warning.startswith("Warning: delta=0.1 is above")
    assert warning.count("\n") == 1


@pytest.mark.parametrize(
    ("epsilon", "shown"),
    [(0.0, "0"), (2.99996, "3"), (3.0, "3"), (3.001, "3.01"), (0.1, "0.1")],
)
def test_a_printed_epsilon_is_rounded_up(epsilon, shown):
    assert upper_bound(epsilon) == shown


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("budget", "--sites"),
        ("budget --sites 0", "sites must be at least 1"),
        ("budget --sites 9 --epsilon nan", "epsilon must be a finite number"),
        ("budget --sites 9 --epsilon 1e-9 --delta 1e-9", "out of reach"),
        ("budget --sites 9 --delta 1", "delta must be in (0, 1)"),
        ("budget --sites 9 --epsilon 1 --noise-multiplier 1", "not both"),
        ("budget nowhere.toml", "nowhere.toml"),
        ("init --sites a,a", "'a' 2 times"),
        ("init --sites a,,b", "non-empty"),
        ("init --sites -3", "sites must be at least 1"),
        ("init --epsilon 0", "epsilon must be above 0"),
        ("init --secure .", "--secure needs --holders"),
        ("init --secure . --holders ''", "--secure needs --holders"),
        ("init terms.json", "terms.toml"),
    ],
)
def test_bad_input_gets_one_line_and_no_file(line, message):
    assert message in refusal(line)
    assert not list(Path().iterdir())
