import itertools
import json
import math
import re
import tomllib
from functools import partial
from pathlib import Path

import pytest

import fedbotorch as fb
from fedbotorch.planning.outlook import CLEAR_GAIN_LIMIT, GAIN_LIMIT, MEASURED_RELEASES
from fedbotorch.privacy.guarantee import upper_bound
from tests.cli.commands import agree, cli, data, in_an_empty_folder, refusal  # noqa: F401
from tests.helpers import MIXED, SQUARE
from tests.manual import execute

exact = partial(fb.privacy.epsilon, accountant="exact")


def test_init_writes_a_file_that_loads_and_explains_every_term():
    cli("init --sites 'São Paulo, a\"b' --trials 3 --epsilon 2")
    federation = fb.Federation.load("federation.toml")
    assert (federation.sites, federation.trials) == (("São Paulo", 'a"b'), 3)
    assert federation.privacy == fb.Privacy(epsilon=2)
    assert federation.method == fb.Ballots()
    text = Path("federation.toml").read_text(encoding="utf-8")
    assert tomllib.loads(text)["version"] == json.loads(federation.to_json())["version"]
    lines = text[text.index("version") : text.index("[[parameters]]")].splitlines()
    for above, line in itertools.pairwise(lines):
        assert above.startswith("#") or not line[:1].isalpha()


def test_every_line_that_the_template_offers_can_be_switched_on():
    cli("init")
    path = Path("federation.toml")
    text, count = re.subn(r"(?m)^# (?=\w+ = )", "", path.read_text(encoding="utf-8"))
    path.write_text(text, encoding="utf-8")
    federation = fb.Federation.load(path)
    assert (count, federation.steps, len(federation.start)) == (4, 27, 1)


@pytest.mark.parametrize("is_signed", [False, True])
def test_the_next_steps_that_init_prints_run_a_campaign(is_signed):
    for name in ("NAME", "lyon"):
        cli(f"keys {name}.key")
    roster = "--keys ." if is_signed else "--sites NAME,lyon"
    said = cli(f"init 'our terms.toml' {roster} --trials 3").stderr
    script = "\n".join(re.findall(r"(?m)^    (.*)", said))
    execute(script, NAME="NAME", BOARD="board", train=lambda params: params["lr"])
    for line in re.findall(r"`fedbotorch (site .*?)`", said):
        cli(line.replace("BOARD", "board"))
    (ballot,) = fb.Board("board").read(fb.Federation.load("our terms.toml"))
    assert (ballot.site, bool(ballot.signature)) == ("NAME", is_signed)


def test_init_gives_a_noised_sum_its_delta():
    for name in "ab":
        cli(f"keys {name}.key")
    for options in ("--method shared-gp", "--secure . --holders a,b"):
        assert "BOARD" not in cli(f"init {options} --force").stderr
        federation = fb.Federation.load("federation.toml")
        assert (federation.method, federation.privacy.delta) == (fb.SharedGP(), 1e-5)
    assert "give --keys" in refusal("init --secure . --holders a,b --method ballots")
    assert "signing ballots" in refusal("init --keys . --method shared-gp")
    assert "has no c.pub" in refusal("init --keys . --sites a,c")


def test_init_replaces_a_file_only_when_asked():
    cli("init")
    assert "--force" in refusal("init --sites 40")
    assert len(fb.Federation.load("federation.toml").sites) == 30
    for path in ("federation.toml", "new/folder/terms.toml"):
        cli(f"init {path} --sites 40 --force")
        assert len(fb.Federation.load(path).sites) == 40


def test_a_bare_init_can_gain_and_terms_that_cannot_are_warned_of():
    assert "Warning" not in cli("init").stderr
    assert data("budget federation.toml")["verdict"] == "clear-gain"
    assert data("budget federation.toml --secure")["verdict"] == "gain"
    assert "Warning" not in cli("init four.toml --sites 4").stderr
    assert "too few" in cli("init few.toml --sites a,b --epsilon 1").stderr


def test_each_init_is_a_new_campaign():
    prints = set()
    for _ in range(3):
        cli("init --force")
        prints.add(fb.Federation.load("federation.toml").fingerprint)
    assert len(prints) == 3


def test_a_rehearsal_and_the_demo_charge_no_ledger(data_home):
    agree(sites=2, trials=3, privacy=fb.Privacy(epsilon=3), schedule=None)
    cli("rehearse terms.json --seeds 2")
    cli("demo --sites 2 --trials 2 --seeds 1")
    assert not list(data_home.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("terms", [{"steps": 4}, {"method": fb.Ballots(common=True)}])
def test_a_rehearsal_takes_signed_ballots_of_any_kind(terms):
    keys = {name: fb.secure.Key.generate().public for name in "ab"}
    usual = {"privacy": fb.Privacy(epsilon=3), "initial": None, "schedule": None}
    agree(trials=4, keys=keys, **usual, **terms)
    gains = data("rehearse terms.json --seeds 2")["relations"].values()
    assert [math.isfinite(each["gain"]) for each in gains] == [True] * 3


def test_the_budget_of_ballots_is_that_of_randomised_response():
    plan = data("budget --sites 12")
    assert (plan["method"], plan["epsilon"], plan["delta"]) == ("ballots", 3, None)
    assert plan["options"] == 3
    assert plan["truth_chance"] == pytest.approx(math.e**3 / (math.e**3 + 2))
    assert plan["best_guess"] == pytest.approx(math.e**3 / (math.e**3 + 1))
    assert re.search(
        "91% of the time.*95% of the", cli("budget --sites 12").stdout, re.S
    )
    agree(privacy=fb.Privacy(epsilon=1), initial=5, schedule=None)
    assert data("budget terms.json")["truth_chance"] == pytest.approx(0.4046, abs=1e-4)
    assert "100%" not in cli("budget --sites 12 --epsilon 900").stdout


def test_the_verdict_on_ballots_turns_where_the_plan_says():
    plan = data("budget --sites 12 --epsilon 0.3")
    for key, verdicts in [
        ("epsilon_for_gain", ["drowned", "gain"]),
        ("epsilon_for_clear_gain", ["gain", "clear-gain"]),
    ]:
        lines = [f"budget --sites 12 --epsilon {n * plan[key]}" for n in (0.99, 1.01)]
        assert [data(line)["verdict"] for line in lines] == verdicts
    enough = plan["sites_for_gain"]
    lines = [f"budget --epsilon 0.3 --sites {n}" for n in (enough - 1, enough)]
    assert [data(line)["verdict"] for line in lines] == ["drowned", "gain"]
    assert "too noisy" in cli("budget --sites 12 --epsilon 1e-300").stderr


@pytest.mark.parametrize(
    ("sites", "epsilon", "best"),
    [
        (12, 0.15, "ballots"),
        (12, 3, "ballots"),
        (50, 3, "ballots"),
        (1000, 1, "ballots"),
        (1000, 0.15, "shared-gp"),
    ],
)
def test_the_best_method_is_the_one_that_was_measured(sites, epsilon, best):
    for method in ("ballots", "shared-gp"):
        line = f"budget --sites {sites} --epsilon {epsilon} --method {method}"
        assert data(line)["best_method"] == best
        assert re.search(f"best method +{best}", cli(line).stdout)


def test_a_plan_can_be_tried_with_another_method_or_roster():
    cli("keys a.key")
    cli("init --keys .")
    assert data("budget federation.toml --sites 9")["options"] == 3
    for option in ("--method shared-gp", "--secure", "--noise-multiplier 2"):
        plan = data(f"budget federation.toml --sites 9 {option}")
        assert (plan["method"], plan["rounds"], plan["delta"]) == ("shared-gp", 3, 1e-5)
    agree(privacy=fb.Privacy(epsilon=2, delta=1e-5))
    plan = data("budget terms.json --method ballots")
    assert (plan["options"], plan["epsilon"]) == (3, 2)


def test_budget_shows_the_settings_that_a_site_trains_on_first():
    federation = agree(space=MIXED, privacy=None, initial=None, schedule=None)
    tuner = fb.Tuner(federation, "b")
    first = [tuner.ask().params for _ in range(3)]
    assert data("budget terms.json --site b")["public_settings"] == first
    assert f"{first[2]['x']:.4g}" in cli("budget terms.json --site b").stdout
    assert data("budget terms.json")["public_settings"] is None
    assert "site must be" in refusal("budget terms.json --site c")


def test_common_settings_are_always_shown_with_what_epsilon_leaves_out():
    terms = {"privacy": fb.Privacy(epsilon=3), "schedule": None}
    agree(method=fb.Ballots(common=True), start=[{"x": 0.123}], **terms)
    assert re.search("0.123.*not the joint", cli("budget terms.json").stdout, re.S)


def test_from_epsilon_to_noise_and_back():
    line = "budget --sites 30 --epsilon 2 --delta 1e-6 --method shared-gp"
    plan, privacy = data(line), fb.Privacy(epsilon=2, delta=1e-6)
    usual = fb.Federation(SQUARE, 30, 30, privacy=privacy, method="shared-gp")
    noise, rounds = usual.noise_multiplier, len(usual.schedule)
    assert (plan["noise_multiplier"], plan["rounds"]) == (noise, rounds)
    assert plan["epsilon"] == pytest.approx(2, rel=1e-3)
    assert plan["replacement_epsilon"] == exact(noise / 2, 1, rounds, 1e-6)
    assert data(f"budget --sites 30 --noise-multiplier {noise} --delta 1e-6") == plan
    assert f"{noise:.4g}" in cli(line).stdout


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
    warning = cli("budget --sites 500 --delta 0.1 --method shared-gp --json").stderr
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
        ("budget --sites 9 --epsilon 1e-9 --delta 1e-9 --secure", "out of reach"),
        ("budget --sites 9 --method ballots --secure", "no secure sum"),
        ("budget --sites 9 --method balots", "did you mean 'ballots'"),
        ("budget --sites 9 --site 0", "needs a federation file"),
        ("init --keys .", "holds no NAME.pub"),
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
