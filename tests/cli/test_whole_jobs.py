import pytest
import torch

import flowmatch as fm


def test_the_bundled_model_draws_the_digits_it_is_asked_for(reader):
    assert (reader.read(fm.sample("digits", count=100)) == torch.arange(100) % 10).float().mean() > 0.93


@pytest.mark.slow
def test_the_demo_draws_the_digits_it_is_asked_for(reader, tmp_path):
    result = fm.demo(tmp_path, minutes=1)
    images = torch.stack([fm.read_image(path) for path in sorted((tmp_path / "samples/images").iterdir())])
    assert (reader.read(images) == torch.arange(80) % 10).float().mean() > 0.85
    assert all(path.exists() for path in (result.report, result.anagrams, result.hybrids))
    assert fm.demo(tmp_path, minutes=1) == result
