import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowmatch.evaluation import distances
from flowmatch.evaluation.distances import Moments, frechet_distance, moments, share_covered


def features(seed, count, width=6):
    random = np.random.default_rng(seed)
    return (random.standard_normal((count, width)) @ random.standard_normal((width, width)) + seed).astype(
        "f4"
    )


@given(seed=st.integers(0, 1000))
def test_the_distance_of_diagonal_gaussians_is_the_closed_form(seed):
    m1, m2, s1, s2 = torch.rand(4, 7, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    exact = (m1 - m2).square().sum() + (s1 - s2).square().sum()
    assert frechet_distance(
        Moments(m1, s1.square().diag()), Moments(m2, s2.square().diag())
    ) == pytest.approx(exact.item())


@pytest.mark.parametrize("count", [3, 500])  # With 3 rows of 6 the covariance is singular.
def test_it_is_symmetric_zero_on_itself_and_equal_to_torch_fidelitys(count):
    from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric

    a, b = features(0, count), features(1, count)
    (theirs,) = fid_statistics_to_metric(
        *(fid_features_to_statistics(torch.from_numpy(x).double()) for x in (a, b)), False
    ).values()
    assert frechet_distance(moments(a), moments(b)) == pytest.approx(theirs, abs=1e-4)
    assert frechet_distance(moments(b), moments(a)) == pytest.approx(theirs, abs=1e-4)
    assert frechet_distance(moments(a), moments(a)) == pytest.approx(0, abs=1e-4)


def test_blocks_give_the_whole_arrays_moments_precision_and_recall(monkeypatch):
    from torch_fidelity.metric_prc import calculate_precision_recall_full

    monkeypatch.setattr(distances, "_BLOCK", 37)
    real, made = features(0, 200, 3), features(0, 150, 3) * 0.6 + 0.3
    np.testing.assert_allclose(moments(real).covariance, np.cov(real.T.astype("f8")), rtol=1e-9)
    precision, recall = calculate_precision_recall_full(torch.from_numpy(made), torch.from_numpy(real), 3)
    assert (share_covered(made, real), share_covered(real, made)) == pytest.approx((precision, recall))
    assert recall < precision  # Shrunk samples are plausible, but miss the tails.
