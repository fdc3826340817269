import csv
import math
import sys
from xml.etree import ElementTree

import pytest

import fedbotorch as fb
from tests.helpers import MIXED, PRIVACY, SQUARE, bowl, run


@pytest.fixture(scope="module")
def result():
    def objective(site, params):
        if site == "void":
            return None
        if params["x"] > 0.8:
            raise OSError('a "quote", a comma\nand \udcff')
        return bowl(site, params) - 1

    sites = ["oslo", "Zürich", "void"]
    options = {"trials": {"oslo": 7}}
    return run("shared-prior", objective, MIXED, sites, 6, options, privacy=PRIVACY)


def csv_rows(result, path):
    result.to_csv(path)
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def html_rows(result):
    page = ElementTree.fromstring(f"<div>{result._repr_html_()}</div>")
    return [[cell.text for cell in row] for row in page.iter("tr")]


def test_it_prints_each_sites_best_trial(result):
    title, header, *lines = str(result).splitlines()
    assert title.startswith("3 sites, 19 trials, ")
    assert title.endswith(f"epsilon = {result.epsilon:.3g}, lower is better")
    assert len({len(line) for line in [header, *lines]}) == 1
    site, trials, failed, value, number, x, *_ = lines[0].split()
    best = result.best["oslo"]
    assert (site, trials, int(number)) == ("oslo", "7", best.id)
    assert int(failed) == result.values[0].isnan().sum() > 0
    assert [float(value), float(x)] == pytest.approx(
        [best.value, best.params["x"]], 1e-4
    )
    assert lines[2].split() == ["void", "6", "6", *"------"]
    assert html_rows(result)[1:] == [line.split() for line in lines]


def test_the_title_says_when_nothing_protects_the_sites():
    shown = repr(run("fts", sites=1, trials=6, direction="maximize"))
    assert shown.startswith("1 site, 6 trials, 1 broadcast, no privacy, higher is")


def test_printing_is_bounded():
    space = fb.SearchSpace({f"{i}" * 99: fb.Float(0, 1) for i in range(10)})
    large = run("random", lambda *_: 1.0, space, sites=2_012, trials=1)
    for shown in (repr(large), large._repr_html_()):
        assert len(shown) < 4_000
        assert "2,000 more sites and 4 more parameters" in shown
    assert large.to_pandas().shape == (2_012, 16)


def test_the_csv_and_the_data_frame_hold_every_trial_exactly(result, tmp_path):
    header, *rows = csv_rows(result, tmp_path / "trials.csv")
    frame = result.to_pandas()
    assert header == [
        "site",
        "trial",
        "state",
        "value",
        "source",
        "reason",
        *MIXED.parameters,
    ]
    assert list(frame) == header
    trials = [(site, t) for site, own in result.trials.items() for t in own]
    for (site, trial), row, record in zip(
        trials, rows, frame.itertuples(), strict=True
    ):
        assert row[:3] == [site, str(trial.id), trial.state]
        assert (float(row[3]) if row[3] else None) == trial.value
        assert row[4] == trial.metadata["source"]
        assert row[5] == (trial.reason or "").replace("\udcff", r"\udcff")
        assert float(row[6]) == record.x == trial.params["x"]
        assert (record.site, record.trial) == (site, trial.id)
        assert record.value == trial.value or math.isnan(record.value)
    assert frame["value"].isna().sum() == sum(t.state == "failed" for _, t in trials)


def test_a_tuner_reads_its_own_rows_of_the_csv(result, tmp_path):
    result.to_csv(tmp_path / "trials.csv")
    added = fb.Tuner(result.federation, "oslo").add_csv(tmp_path / "trials.csv")
    trials = result.trials["oslo"]
    assert [(t.params, t.value) for t in added] == [(t.params, t.value) for t in trials]


def test_names_stay_text(tmp_path):
    sites = ["=1+1", "+1", "-1", "@a", "\t=1", "<b>&\n"]
    space = fb.SearchSpace({"=x": fb.Choice(["=y"]), "<i>": fb.Choice([-1])})
    result = run("random", lambda *_: -2.0, space, sites, trials=1)
    header, *rows = csv_rows(result, tmp_path / "trials.csv")
    assert [row[0] for row in rows] == [f"'{site}" for site in sites[:5]] + sites[5:]
    assert (header[6], rows[0][6], rows[0][7], rows[0][3]) == (
        "'=x",
        "'=y",
        "-1",
        "-2.0",
    )
    assert result.to_pandas()["site"].tolist() == sites
    assert (html_rows(result)[0][-1], html_rows(result)[-1][0]) == (
        "<i>",
        repr(sites[5]),
    )
    assert len(repr(result).splitlines()) == 2 + len(sites)


def test_a_parameter_may_share_a_columns_name():
    space = fb.SearchSpace({"value": fb.Choice([1]), "params_value": fb.Choice([2])})
    row = run("random", lambda *_: 0.0, space, 1, 1).to_pandas().iloc[0]
    assert row[["value", "params_params_value", "params_value"]].tolist() == [0, 1, 2]


def test_what_cannot_be_exported_is_refused(tmp_path, monkeypatch):
    result = run("random", space=SQUARE, trials=1)
    with pytest.raises(fb.FedBoTorchError, match=r"cannot write.*missing"):
        result.to_csv(tmp_path / "missing" / "trials.csv")
    with pytest.raises(fb.FedBoTorchError, match="path must be"):
        result.to_csv(3)
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(fb.FedBoTorchError, match=r"\[tutorials\]"):
        result.to_pandas()
