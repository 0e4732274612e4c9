import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from stubs import Gaussian

from flowmatch.evaluation.copying import nearest
from flowmatch.evaluation.psnr import denoising_psnr, psnr


def test_an_error_of_a_tenth_of_the_range_is_20_db():
    x = torch.ones(1, 3, 4, 4)
    assert psnr(x + 0.2, x).item() == pytest.approx(20, abs=1e-4)  # Clipping would hide this error.


def test_psnr_is_taken_per_image():
    errors = torch.tensor([[0.2], [0.02]]).expand(2, 9)
    assert psnr(errors, torch.zeros(2, 9)).tolist() == pytest.approx([20, 40], abs=1e-4)


def test_the_exact_denoiser_scores_the_posterior_variance():
    gaussian = Gaussian()
    x0, z = torch.randn(2, 4, 50_000, generator=torch.Generator().manual_seed(0))
    scores = denoising_psnr(gaussian.field, x0, gaussian.transport(z), [0.1, 0.6, 0.95]).mean(1)
    exact = [10 * math.log10(4 * (4 + (t / (1 - t)) ** 2)) for t in (0.1, 0.6, 0.95)]
    assert scores.tolist() == pytest.approx(exact, abs=0.05)


@given(count=st.integers(1, 40), batch=st.integers(1, 50))
def test_the_batched_search_finds_what_brute_force_does(count, batch):
    generator = torch.Generator().manual_seed(count)
    references, queries = (
        torch.randn(count, 2, 3, generator=generator),
        torch.randn(5, 2, 3, generator=generator),
    )
    distances, rows = (queries[:, None] - references).square().mean((2, 3)).sqrt().sort()
    found = nearest(queries, references.split(batch))
    assert torch.equal(found.rows, rows[:, :8])
    torch.testing.assert_close(found.distances, distances[:, :8], atol=1e-4, rtol=0)
