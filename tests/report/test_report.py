import hashlib
import json
import os
import re
from html.parser import HTMLParser
from pathlib import Path

import networkx as nx
import pytest

import fedbotorch as fb
from fedbotorch.privacy.guarantee import upper_bound
from fedbotorch.secure.terms import stand_in
from tests.cli.commands import agree, cli, in_an_empty_folder, refusal, send, train  # noqa: F401
from tests.helpers import bowl


class Report(HTMLParser):
    """A store's page: its tags, its text, and the cells of its tables' rows."""

    def __init__(self, store):
        super().__init__()
        self.tags, self.rows, self.text, self._in_cell = [], [], "", False
        cli(f"report {store} --force")
        self.source = Path("report.html").read_text(encoding="utf-8")
        self.feed(self.source)
        self.text = " ".join(self.text.split())
        self.top = self.text[: self.text.index("Made by")]
        self.releases = [row for row in self.rows if row[0].isdigit()]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, text):
        self.text += text
        if self._in_cell:
            self.rows[-1][-1] += text


def cost(releases, noise=1.0):
    return upper_bound(
        fb.privacy.epsilon(noise, 1.0, releases, 1e-5, accountant="exact")
    )


def digest(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def ledger(path):
    return fb.Ledger(path, delta=1e-5)


def serve(store="s.db", rounds=2, options=""):
    cli("server ledger l.db --delta 1e-5")
    cli(f"server init {store} terms.json --ledger l.db")
    for round_ in range(rounds):
        out = f"--out {round_}.json --force"
        cli(f"server release {store} {round_} {out} --min-updates 0 {options}")


def test_a_servers_report_gives_the_promise_and_each_release():
    agree()
    serve()
    page = Report("s.db")
    assert f"private with ε = {cost(2)} and δ = 1e-05" in page.text
    assert f"The terms allow ε = {cost(3)}" in page.text
    assert f"the same holds with ε = {cost(2, noise=0.5)}" in page.text
    assert "What it does not cover" in page.text
    assert "No privacy" not in page.text
    assert [[row[0], *row[2:]] for row in page.releases] == [
        ["0", "1", "1", cost(1), digest("0.json")],
        ["1", "1", "1", cost(2), digest("1.json")],
    ]


def test_a_servers_report_does_not_depend_on_what_the_sites_sent():
    federation = agree()
    send(federation, "a", 0)
    update = fb.Update.from_json(Path("a-0.json").read_text())
    odd = [
        fb.Update(site="b", round=0, vector=1e9 * update.vector),
        fb.Update(site="stranger", round=0, vector=update.vector),
    ]
    fb.Server(federation, storage="busy.db", ledger=ledger("1.db")).release(
        0, [update, *odd]
    )
    fb.Server(federation, storage="idle.db", ledger=ledger("2.db")).release(
        0, min_updates=0
    )
    times_and_digests = r"[-\d]{10} [:\d]{8}|[0-9a-f]{64}"
    busy, idle = (
        re.sub(times_and_digests, "", Report(store).source)
        for store in ("busy.db", "idle.db")
    )
    assert busy == idle


def test_a_sites_report_holds_exactly_what_it_sent_and_no_trial():
    agree()
    serve(rounds=1)
    cli("site init a.db terms.json a")
    assert "has made no update" in Report("a.db").text
    train("a", 1)
    x = cli("site ask a.db").stdout.split()[4]
    cli("site tell a.db 1 0.987654")
    cli("site update a.db 0 --out u.json")
    cli("site receive a.db 0.json")
    page = Report("a.db")
    assert Path("u.json").read_text().strip() in page.text
    assert digest("u.json") in page.text
    assert page.releases[0] == ["0", "1", "1", cost(1), digest("0.json")]
    assert f"private with ε = {cost(3)}" in page.text
    assert x not in page.text
    assert "0.987654" not in page.text
    assert os.name != "posix" or Path("report.html").stat().st_mode & 0o077 == 0


def test_a_ledgers_report_adds_up_campaigns():
    for name in ("spring", "autumn"):
        agree(name=name)
        serve(f"{name}.db")
    page = Report("l.db")
    assert f"private with ε = {cost(4)}" in page.text
    assert [(row[0], row[-1]) for row in page.rows[1:5] + page.rows[6:]] == [
        *zip(["spring"] * 2 + ["autumn"] * 2, map(cost, (1, 2, 3, 4)), strict=True),
        ("spring", cost(2)),
        ("autumn", cost(2)),
    ]


@pytest.mark.parametrize(
    ("terms", "options", "stores", "cause"),
    [
        ({}, "--insecure-seed 1", "sl", "insecure seed"),
        ({"privacy": None}, "", "sla", "noise"),
        ({"privacy": fb.Privacy(noise_multiplier=1e-9, delta=1e-5)}, "", "sla", "too"),
    ],
)
def test_no_privacy_is_said_at_the_top(terms, options, stores, cause):
    agree(**terms)
    serve(options=options)
    cli("site init a.db terms.json a")
    for store in stores:
        page = Report(f"{store}.db")
        assert re.search(f"No privacy.*{cause}", page.top)
        assert "differentially private" not in page.text
    agree(name="careful")
    serve("careful.db")
    assert "No privacy for this data" in Report("careful.db").top


def test_a_large_delta_is_pointed_out():
    with pytest.warns(fb.PrivacyWarning):
        agree(privacy=fb.Privacy(noise_multiplier=1.0, delta=0.1))
    serve(rounds=1)
    assert "exposed outright" in Report("s.db").text


def test_nothing_shared_and_nothing_released_raise_no_alarm():
    agree()
    serve(rounds=0)
    agree(method="alone", privacy=None)
    cli("site init a.db terms.json a")
    for store, words in [("s", "released yet"), ("l", "None so"), ("a", "is shared")]:
        page = Report(f"{store}.db")
        assert words in page.text
        assert "No privacy" not in page.text


def test_each_total_in_a_long_list_is_an_upper_bound():
    agree(trials=60, schedule=range(1, 54))
    totals = [row[3] for row in Report("terms.json").releases]
    assert totals[:3] + totals[-1:] == [cost(2), cost(2), cost(4), cost(53)]


def test_names_stay_text_and_the_page_needs_nothing_else():
    name = "</title></pre><script src='x'>&amp;{{ 1 }}"
    space = fb.SearchSpace({name: fb.Choice([name, 1]), "x": fb.Float(0, 1)})
    federation = agree(space=space, sites=[name, "b"], name=name)
    serve(options="--insecure-seed 1")
    tuner = fb.Tuner(federation, name, storage="a.db")
    tuner.update(0, early=True)
    for store in ("s.db", "l.db", "a.db"):
        page = Report(store)
        assert name in page.text
        assert "script" not in [tag for tag, _ in page.tags]
        attributes = {key for _, each in page.tags for key in each}
        assert not attributes & {"src", "href", "style"}
        assert not re.search(r"url\(|@import|://", page.source)


def test_what_a_report_refuses():
    agree()
    serve(rounds=0)
    assert "does not exist" in refusal("report nowhere.db")
    Path("other.json").write_text("{}")
    assert "other.json" in refusal("report other.json")
    assert "--force" in refusal("report s.db --out terms.json")
    assert "database" in refusal("report s.db --out l.db --force")


def test_a_bandit_agents_store_is_refused_by_its_kind():
    terms = {"horizon": 10, "epsilon": 1.0, "storage": "agent.db"}
    fb.bandits.Agent(nx.path_graph(2), 0, 2, **terms)
    assert "got 'agent store'" in refusal("report agent.db")


@pytest.mark.parametrize("is_secure", [False, True])
def test_a_federation_file_gives_a_report_before_the_campaign(is_secure):
    notes = {"purpose": "<script>sepsis</script>", "retention": "ten years"}
    secure = stand_in(2) if is_secure else None
    federation = agree(sites=2, secure=secure, notes=notes)
    page = Report("terms.json")
    assert federation.fingerprint == agree(sites=2, secure=secure).fingerprint
    assert page.rows[:2] == [["Purpose", notes["purpose"]], ["Retention", "ten years"]]
    assert page.releases == [[str(n), "1", "1", cost(n + 1)] for n in range(3)]
    (server,) = (row for row in page.rows if row[0] == "The server")
    assert (server[2] == "no") == is_secure == ("fedbotorch.envelope" in page.text)
    for gap in (
        "answers twice",
        "silent holder",
        "dishonest site",
        "send code",
        "Who took",
    ):
        assert (gap in page.text) == is_secure
    assert federation.fingerprint in page.text


def test_a_report_states_the_neighbours_that_were_asked_for():
    agree(privacy=fb.Privacy(epsilon=3.0, delta=1e-5, neighbours="replace"))
    text = Report("terms.json").text
    assert "private with ε = 3 and" in text
    assert "held any other data instead, the chance" in text
    assert "stricter" not in text


def verdict(store):
    first = re.search("<p.*?</p>", Report(store).source, re.DOTALL)[0]
    return " ".join(re.sub("<.*?>", "", first).replace("&nbsp;", " ").split())


def test_a_secure_report_opens_with_a_verdict_and_the_total_and_has_no_base64():
    for name in ("a", "b", "bank"):
        cli(f"keys {name}.key")
    sites, holders = (
        {name: Path(f"{name}.pub").read_text() for name in names}
        for names in (["a", "b"], ["b", "bank"])
    )
    secure = fb.secure.SecureSum(sites=sites, holders=holders)
    for name in ("spring", "autumn"):
        terms = agree(
            name=name, secure=secure, privacy=fb.Privacy(epsilon=3, delta=1e-5)
        )
        key = fb.secure.Key.load("a.key")
        tuner = fb.Tuner(terms, "a", key=key, storage=f"{name}.db")
        tuner.optimize(lambda params: params["x"], until=2)
        tuner.update(0)
    for store in ("terms.json", "autumn.db"):
        text = verdict(store)
        assert text.startswith("Verdict: private, on these conditions.")
        assert "ε = 3 and δ = 1e-05, for any change to the site's data" in text
        assert "at most 1 of the 2 holders (b, bank)" in text
        assert "count among those 2: b." in text
        page = Report(store)
        assert digest("bank.pub")[:20] in page.text
        assert not re.search(r"[\w+/-]{80}", page.text)
    total = fb.Ledger.default("a").spent
    assert total > terms.cost(1)
    assert f"together spent ε = {upper_bound(total)} at" in text


def test_a_verdict_gives_the_epsilon_for_changed_data_under_older_terms():
    terms = agree(privacy=fb.Privacy(epsilon=3, delta=1e-5, neighbours="zero"))
    text = verdict("terms.json")
    assert f"private with ε = {upper_bound(terms.replacement_cost())} and" in text
    assert "own ε = 3 is only for a site that sends zeros" in text
    assert "provided that the server" in text


@pytest.mark.parametrize(
    ("privacy", "words"),
    [(None, "not private"), (fb.Privacy(epsilon=50, delta=1e-5), "do not sign yet")],
)
def test_weak_terms_get_no_approving_verdict(privacy, words):
    agree(privacy=privacy)
    assert verdict("terms.json").startswith(f"Verdict: {words}.")


def agree_on_ballots(epsilon=3, **terms):
    privacy = epsilon and fb.Privacy(epsilon=epsilon)
    terms = {"method": "ballots", "initial": None, "schedule": None} | terms
    return agree(privacy=privacy, **terms)


def vote(federation, site="a", **options):
    tuner = fb.Tuner(federation, site, storage=f"{site}.db", **options)
    tuner.optimize(lambda params: 0.987654 + bowl(site, params), until=4)
    return tuner, tuner.update(0)


@pytest.mark.parametrize(
    ("epsilon", "initial", "truth", "guess"),
    [(3, 3, "91%", "95%"), (1, 4, "48%", "73%"), (9, 2, "over 99%", "over 99%")],
)
def test_every_report_of_ballots_gives_the_promise_and_the_best_guess(
    epsilon, initial, truth, guess
):
    federation = agree_on_ballots(epsilon, initial=initial)
    fb.Server(federation, storage="s.db").submit(vote(federation)[1])
    for store in ("terms.json", "s.db", "a.db"):
        page = Report(store)
        assert f"ε = {epsilon} and δ = 0, for any change" in page.top
        assert f"right up to {guess} of the time" in page.top
        assert f"is the true one {truth} of the time" in page.text
        assert f"first trains with {initial} public settings" in page.text
        assert "Who voted, and when" in page.text
        assert ["The board or the server", "no"] in [row[::2] for row in page.rows]
        assert not re.search("Gaussian|multiplier|broadcast|joint|confid", page.text)
    assert "holds the ballots of 1 of the 2 sites" in Report("s.db").text


def test_a_sites_report_holds_its_ballot_and_nothing_of_its_later_trials():
    federation = agree_on_ballots()
    fb.Tuner(federation, "a", storage="a.db")
    assert "has not voted" in Report("a.db").text
    tuner, ballot = vote(federation)
    tuner.receive(vote(federation, "b")[1])
    cli("site update a.db 0 --out ballot.json")
    page = Report("a.db")
    assert ballot.to_json() in page.text
    assert digest("ballot.json") in page.text
    assert "holds the ballots of 1 of the 2 sites" in page.text
    assert "together spent ε = 3 " in page.top
    assert json.dumps(tuner.trials[3].params, separators=",:") not in page.text
    assert not any(str(trial.value)[:8] in page.text for trial in tuner.trials)


def test_a_report_says_that_epsilon_does_not_cover_joint_training():
    agree_on_ballots(method=fb.Ballots(common=True))
    page = Report("terms.json")
    assert "ε covers the vote, and not the joint training" in page.top
    assert "and nothing else" not in page.text


def test_a_report_says_whether_ballots_are_signed():
    agree_on_ballots()
    assert "Ballots are not signed" in Report("terms.json").text
    agree_on_ballots(keys={name: cli(f"keys {name}.key").stdout for name in "ab"})
    text = Report("terms.json").text
    assert "Ballots are signed" in text
    assert digest("b.pub")[:20] in text


def test_ballots_without_privacy_get_an_alarm():
    vote(agree_on_ballots(None))
    for store in ("terms.json", "a.db", fb.Ledger.default("a").path):
        page = Report(store)
        assert "No privacy" in page.top
        assert "differentially private" not in page.text


def test_a_ledgers_report_adds_ballots_to_noised_sums():
    book = ledger("l.db")
    for site, epsilon in [("a", 1), ("b", 2)]:
        vote(agree_on_ballots(epsilon), site, ledger=book)
    page = Report("l.db")
    assert "ε = 3 and δ = 0," in page.top
    assert [row[3].split()[-1] + row[4] for row in page.rows[1:3]] == ["11", "23"]
    assert "must be trusted" not in page.text
    agree()
    serve(rounds=1)
    page = Report("l.db")
    total = 3 + fb.privacy.epsilon(1.0, 1.0, 1, 1e-5, accountant="exact")
    assert f"private with ε = {upper_bound(total)} and δ = 1e-05" in page.text
    assert "must be trusted" in page.text
