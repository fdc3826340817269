"""Earlier trials from CSV files, as people and spreadsheets write them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedbotorch as fb
from tests.parties import federation

SPACE = fb.SearchSpace(
    {
        "lr": fb.Float(1e-4, 10, log=True),
        "batch_size": fb.Int(1, 4096),
        "kind": fb.Choice(["relu", None, True, 0.5]),
    }
)
TERMS = federation(space=SPACE, method="random")
HEADER = "lr,batch_size,kind,value\n"
CLEAN = HEADER + "0.001,64,relu,-1.5\n1.125,2048,None,1234.5\n2,8,True,\n3,8,0.5,7\n"
EXPECTED = [
    ({"lr": 0.001, "batch_size": 64, "kind": "relu"}, -1.5),
    ({"lr": 1.125, "batch_size": 2048, "kind": None}, 1234.5),
    ({"lr": 2.0, "batch_size": 8, "kind": True}, None),
    ({"lr": 3.0, "batch_size": 8, "kind": 0.5}, 7.0),
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("csv") / "trials.csv"

    def read(content, tuner=None, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        trials = (tuner or fb.Tuner(TERMS, "oslo")).add_csv(path, **options)
        return [(trial.params, trial.value) for trial in trials]

    return read


VARIANTS = {
    "clean": CLEAN,
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 and tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "cr": CLEAN.replace("\n", "\r"),
    "decimal commas": GERMAN,
    "semicolons and points": CLEAN.replace(",", ";"),
    "thousands": GERMAN.replace("1234,5", "1.234,5").replace("2048", "2 048"),
    "titles": "sep=;\nTrials, by lr;;;\n\n" + GERMAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "header": CLEAN.replace(HEADER, " LR , Batch Size,KIND,Value \n"),
    "other columns": "".join(
        f'{n},{line},"a,\nb"\n' for n, line in enumerate(CLEAN.split())
    ),
    "repeated header": CLEAN.replace("2,8", HEADER + "2,8"),
    "spellings": CLEAN.replace("None", "")
    .replace("True,", "TRUE,NaN")
    .replace("64", "64.0")
    .replace("0.001", "1E-03")
    .replace("-1.5", "−1.5"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_each_spelling_gives_the_same_trials(name, read):
    assert repr(read(VARIANTS[name])) == repr(EXPECTED)


def test_the_column_of_scores_can_be_named_and_a_file_is_imported_once(read):
    tuner = fb.Tuner(TERMS, "oslo")
    for _ in range(2):
        assert read(CLEAN.replace("value", "AUC"), tuner, value="auc") == EXPECTED
    assert (len(tuner.trials), read(HEADER)) == (4, [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("2048", "9999"), r"line 3: batch_size must be in \[1, 4096\]"),
        (CLEAN.replace("relu", "gelu"), "line 2: kind must be one of"),
        (CLEAN.replace("-1.5", "good"), "line 2: value must be a number, got 'good'"),
        (CLEAN.replace("0.001", "0,001"), "line 2 has 5 cells.* line 1 has 4"),
        (CLEAN[:-3], "line 5 has 3 cells"),
        (CLEAN.replace("2048", '"2,048"'), "line 3: .* a decimal or a whole number"),
        (GERMAN.replace("2048", "2.048"), "line 3: .* a decimal or a whole number"),
        (CLEAN.replace("kind", "kinds"), "no column 'kind'; did you mean 'kinds'"),
        ("LR,Lr," + CLEAN[3:], "line 1 has 2 columns 'lr'"),
        (CLEAN.replace(HEADER, ""), "no header names the columns"),
        (CLEAN.replace("relu", '"relu'), "line 2"),
        ('lr,batch_size,kind,value,note\n1,1,relu,1,"a\n2,2,relu,2,b\n', "line 2"),
        (CLEAN.replace("relu", "é").encode("cp1252"), "line 2 is not UTF-8"),
        (HEADER + "1,1,relu,1\n" * 2001, "limit of 2,000 rows"),
    ],
    ids=range(14),
)
def test_a_fault_names_its_line_and_nothing_is_imported(content, message, read):
    tuner = fb.Tuner(TERMS, "oslo")
    with pytest.raises(fb.FedBoTorchError, match=rf"trials\.csv.*{message}"):
        read(content, tuner)
    assert tuner.trials == []


def test_accents_match_however_they_are_composed(read):
    space = fb.SearchSpace({"größe": fb.Choice(["é", "e"])})
    tuner = fb.Tuner(federation(space=space), "oslo")
    assert read("gro\u0308ße,value\ne\u0301,0\n", tuner) == [({"größe": "é"}, 0)]


def test_a_cell_that_spells_two_options_is_refused(read):
    space = fb.SearchSpace({"c": fb.Choice([1, "1"])})
    with pytest.raises(fb.FedBoTorchError, match=r"line 2: .*any of \[1, '1'\]"):
        read("c,value\n1,0\n", fb.Tuner(federation(space=space), "oslo"))


@settings(max_examples=300)
@given(
    st.sampled_from([b"", CLEAN.encode(), GERMAN.encode()]),
    st.integers(0, len(CLEAN)),
    st.binary(max_size=20) | st.text('\n\r\0,;."e-19 ', max_size=6).map(str.encode),
    st.integers(0, 9),
)
def test_any_bytes_give_valid_trials_or_a_refusal(read, content, start, new, cut):
    try:
        trials = read(content[:start] + new + content[start + cut :])
    except fb.FedBoTorchError:
        return
    assert SPACE.encode([params for params, _ in trials]).isfinite().all()
