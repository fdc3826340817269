import pytest

import fedbotorch as fb
from fedbotorch.formats.table import parse_number


@pytest.mark.parametrize(
    ("text", "number"),
    [("0,5", 0.5), ("1.000", 1), ("1,000", 1), ("−2,5e-1", -0.25), ("1.234,5", 1234.5)],
)
def test_a_lone_number_may_have_either_decimal_mark(text, number):
    assert parse_number("reward", text) == number


@pytest.mark.parametrize(
    ("text", "marks", "cause"),
    [
        ("1,024", ".", "may be a decimal"),
        ("1.024", "", "may be a"),
        ("1,2,3", ",", "a number"),
    ],
)
def test_what_is_ambiguous_or_no_number_is_refused(text, marks, cause):
    with pytest.raises(fb.FedBoTorchError, match=f"width .*{cause}"):
        parse_number("width", text, marks)
