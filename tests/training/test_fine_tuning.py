"""Before its first step, a fine-tune computes what its parent does."""

import numpy as np
import pytest
import torch
from stubs import Stop, Tiny, bars, same_weights, stop_at
from torch import nn
from torch.testing import assert_close

import flowmatch as fm

STILL = {"steps": 1, "learning_rate": 1e-12, "report": False, "previews": False}


class Positions(nn.Module):
    """Its table of rows is as long as a table of two classes, and has nothing to do with classes."""

    def __init__(self, classes):
        super().__init__()
        self.rows, self.table = nn.Embedding(3, 12), nn.Embedding(classes + 1, 1)

    def forward(self, x, t, label):
        label = torch.full((len(x),), len(self.table.weight) - 1) if label is None else label
        return x * self.rows(torch.arange(12) % 3) + self.table(label)[..., None, None]


class OneHot(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.tensor([0.1, 0.2, 0.3]))

    def forward(self, x, t, label):
        return x + self.shift[label].view(-1, 1, 1, 1)


def labelled(path, names, channels=1):
    images, _ = bars(count=24, channels=channels)
    np.savez(path, images=images, **{"labels": np.resize(names, 24)} if names else {})
    return path


@pytest.mark.parametrize("network", ["compact", "unet", "mlp", Tiny, Positions])
@pytest.mark.parametrize(("before", "after"), [("ab", "bcd"), ("ab", ""), ("", "ab")])
def test_the_field_is_the_parents(network, before, after, tmp_path):
    own = {} if isinstance(network, str) else {"network": network}
    options = STILL | {"steps": 4, "learning_rate": 3e-3, "batch_size": 8, "network": network}
    fm.train(labelled(tmp_path / "old.npz", [*before]), tmp_path / "old", **options)
    data = labelled(tmp_path / "new.npz", [*after])
    fm.train(data, tmp_path / "new", from_model=tmp_path / "old", **STILL | own)
    parent, child = (fm.load(tmp_path / name, **own) for name in ("old", "new"))
    for name, buffer in parent.flow.named_buffers():  # Batch statistics move at any rate.
        child.flow.get_buffer(name).copy_(buffer)
    x = parent.noise(0, range(2))
    assert child.classes == tuple(after)
    for prompt in [*after, None]:
        expected = parent.field(prompt if prompt in parent.classes else None)(x, 0.4)
        assert_close(child.field(prompt)(x, 0.4), expected, atol=1e-5, rtol=0)


def test_a_fine_tune_without_classes_resumes_and_can_be_given_classes_again(bars_run, tmp_path):
    data, options = labelled(tmp_path / "bare.npz", []), {"steps": 4, "report": False, "from_model": bars_run}
    fm.train(data, tmp_path / "whole", **options)
    with pytest.raises(Stop):
        fm.train(data, tmp_path / "stopped", **options, observe=stop_at(2))
    fm.train(data, tmp_path / "stopped", **options)
    assert same_weights(tmp_path / "whole", tmp_path / "stopped")
    fm.train(
        labelled(tmp_path / "new.npz", ["z"]), tmp_path / "again", from_model=tmp_path / "whole", **STILL
    )
    assert_close(
        *(fm.sample(tmp_path / name, count=2, guidance=1) for name in ("again", "whole")), atol=1e-3, rtol=0
    )


def test_classes_that_cannot_be_matched_are_refused(tmp_path):
    fm.train(labelled(tmp_path / "old.npz", ["a", "b"]), tmp_path / "old", network=OneHot, **STILL)
    with pytest.raises(fm.UserError, match="cannot change"):
        fm.train(
            labelled(tmp_path / "new.npz", ["b", "c"]),
            tmp_path / "new",
            network=OneHot,
            from_model=tmp_path / "old",
            **STILL,
        )
    assert not (tmp_path / "new").exists()


def test_lost_classes_and_colour_are_named_before_training(tmp_path):
    events = []
    data = labelled(tmp_path / "colour.npz", ["3", "cat"], channels=3)
    fm.train(data, tmp_path / "run", from_model="digits", **STILL, batch_size=2, observe=events.append)
    said = " ".join(event.text for event in events if isinstance(event, fm.Notice))
    assert "drops the classes that this data lacks: 0, 1, 2, 4, 5 and 4 more." in said
    assert said.index("turned grey") < said.index("Plan:")
