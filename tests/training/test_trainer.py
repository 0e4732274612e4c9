import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from stubs import Tiny

import flowmatch as fm
from flowmatch.data import open_data
from flowmatch.training.batches import rows_at
from flowmatch.training.optimizers import Adam, Muon
from flowmatch.training.planning import make_plan
from flowmatch.training.request import Request
from flowmatch.training.setup import TrainingSetup

CPU = torch.device("cpu")


def trainer_for(path, factory=None, objective=None, **options):
    request = Request(steps=200, network=factory and "stubs:Tiny", **{"batch_size": 8} | options)
    setup = TrainingSetup(request, open_data(path), objective or fm.Denoising(), CPU, factory)
    return setup.trainer(make_plan(setup))


def copied(trainer):
    return {name: value.clone() for name, value in trainer.state().items() if name != "counters"}


def test_weights_averages_and_moments_stay_in_float32(bars_file):
    trainer = trainer_for(bars_file, precision="bfloat16", batch_size=2)
    trainer.advance()
    assert {value.dtype for value in copied(trainer).values()} == {torch.float32}


@pytest.mark.parametrize("factory", [None, Tiny])
@pytest.mark.parametrize("poisoned", ["loss", "gradient"])
def test_a_non_finite_step_changes_nothing_and_is_counted(factory, poisoned, bars_file):
    trainer = trainer_for(bars_file, factory)
    for _ in range(3):
        trainer.advance()
    before = copied(trainer)
    if poisoned == "loss":
        hook = trainer.flow.network.register_forward_pre_hook(
            lambda _, args: (args[0] * torch.nan, *args[1:])
        )
    else:
        hook = next(trainer.flow.parameters()).register_hook(lambda gradient: gradient + torch.inf)

    assert trainer.advance().loss is None

    torch.testing.assert_close(copied(trainer), before, atol=0, rtol=0)
    hook.remove()
    assert trainer.advance().loss > 0
    assert (trainer.step, trainer.skipped) == (5, 1)


def test_the_average_forgets_the_initial_weights(bars_file):
    plain, marked = trainer_for(bars_file, Tiny), trainer_for(bars_file, Tiny)
    for weight in marked.average.parameters():
        weight += 1
    history = []
    for _ in range(200):
        plain.advance()
        marked.advance()
        history.append(plain.flow.network.first.bias.detach().clone())

    average = plain.average.network.first.bias
    assert (marked.average.network.first.bias - average).abs().max() < 0.01
    shares = (torch.arange(201) / 200).pow(plain.schedule.average_power + 1).diff()
    torch.testing.assert_close(average, shares @ torch.stack(history))


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_classes_are_dropped_per_image_at_the_configured_rate(rate, bars_file):
    trainer = trainer_for(bars_file, class_dropout=rate, batch_size=100)
    labels = torch.stack([trainer.loss.batch(step).label for step in range(200)])
    per_batch = (labels == 2).sum(1).float()
    assert per_batch.mean().item() == pytest.approx(100 * rate, abs=1)
    assert per_batch.var().item() == pytest.approx(100 * rate * (1 - rate), rel=0.3)


def test_mirroring_is_off_by_default_and_flips_about_half(bars_file):
    plain, mirrored = (
        trainer_for(bars_file, batch_size=400, **options) for options in ({}, {"mirror": True})
    )
    a, b = (each.loss.batch(0).x1 for each in (plain, mirrored))
    assert torch.equal(a, plain.loss.data.train.images(rows_at(len(plain.loss.data.train), 0, 0, 400)))
    kept, flipped = (a == b).flatten(1).all(1), (a.flip(-1) == b).flatten(1).all(1)
    assert (kept ^ flipped).all()
    assert 160 < flipped.sum() < 240


@given(count=st.integers(1, 40), batch=st.integers(1, 70))
def test_batches_visit_every_image_once_per_epoch(count, batch):
    rows = np.concatenate([rows_at(count, 0, step * batch, (step + 1) * batch) for step in range(count)])
    assert (np.sort(rows.reshape(batch, count)) == np.arange(count)).all()


@pytest.mark.parametrize("shape", [(16, 48), (48, 16), (16, 4, 3, 3)])
def test_muon_agrees_with_torchs_on_the_same_matrix(shape):
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(shape, generator=generator)
    layout = torch.channels_last if len(shape) == 4 else torch.contiguous_format
    ours = torch.nn.Parameter(start.clone(memory_format=layout))
    theirs = torch.nn.Parameter(start.flatten(1).clone())
    muon = Muon([ours], torch.float32, weight_decay=0.1)
    muon.iterations = 5
    reference = torch.optim.Muon(
        [theirs], lr=0.1, momentum=0.9, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"
    )
    for _ in range(3):
        gradient = torch.randn(shape, generator=generator)
        ours.grad, theirs.grad = gradient.clone(memory_format=layout), gradient.flatten(1).clone()
        muon.step(0.1)
        reference.step()
    # torch's runs in bfloat16.
    assert (ours.flatten(1) - theirs).norm() < 0.03 * (theirs - start.flatten(1)).norm()


def test_adam_is_torchs():
    ours, theirs = (torch.nn.Parameter(torch.ones(5)) for _ in range(2))
    adam, reference = Adam([ours], (0.8, 0.9)), torch.optim.Adam([theirs], 0.1, (0.8, 0.9))
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(5)
        adam.step(0.1)
        reference.step()
    torch.testing.assert_close(ours, theirs)
