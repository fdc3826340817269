import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedbotorch.models.scores import normal_ranks, warp, warped

any_scores = st.lists(
    st.floats(allow_infinity=False) | st.sampled_from([0.0, 1.0, math.nan]),
    min_size=1,
    max_size=20,
)
SCORES = torch.tensor([0.3, -1.2, 0.9, 0.1, 0.5, -0.4, 0.8], dtype=torch.float64)


@pytest.mark.parametrize("transform", [warped, normal_ranks])
@given(any_scores)
def test_any_scores_become_finite_keep_their_order_and_put_failures_last(
    transform, raw
):
    scores = torch.tensor(raw, dtype=torch.float64)
    out, failed = transform(scores[None])[0], scores.isnan()
    assert out.isfinite().all()
    assert (out[:, None] >= out)[scores[:, None] >= scores].all()
    assert (out[failed][:, None] < out[~failed]).all()


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e300, 0), (3, 1e4)])
def test_the_warp_is_blind_to_scale_and_shift(scale, shift):
    assert torch.allclose(warped(SCORES * scale + shift), warped(SCORES))


@pytest.mark.parametrize("outliers", [[1e9], [-1e9], [-1e9] * 9])
def test_outliers_leave_the_other_scores_apart(outliers):
    result = warped(torch.cat([SCORES.new_tensor(outliers), SCORES]))
    others = result[len(outliers) :]
    assert others.std() > 0.1 * result.std()
    assert torch.equal(others.argsort(), SCORES.argsort())


def test_normal_ranks_agree_with_scipy():
    scores = torch.tensor([3.0, 1, 3, 7, -2], dtype=torch.float64)
    expected = stats.norm.ppf((stats.rankdata(scores) - 0.5) / 5)
    assert normal_ranks(scores).tolist() == pytest.approx(expected)


def test_the_public_warp_takes_botorchs_shapes_and_infinite_failures():
    Y = torch.tensor([[[1.0], [math.inf], [3.0], [2.0]]])
    result = warp(Y)
    assert (result.shape, result.dtype) == (Y.shape, Y.dtype)
    assert result[0, :, 0].argsort().tolist() == [1, 0, 3, 2]
    assert result.max() == 0
    with pytest.raises(ValueError, match="train_Y's shape"):
        warp(Y[0, :, 0])
