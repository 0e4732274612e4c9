import itertools

import pytest
import torch
from stubs import PARAMETERIZATIONS, FromDenoiser, Gaussian, Tiny, paper_coefficients
from torch import nn

import flowmatch as fm
from flowmatch.flow.pairing import optimal_transport
from flowmatch.flow.weightings import WEIGHTINGS


def snr(t):
    return t**2 / (1 - t) ** 2


CONTRACT = {
    "clean": lambda t: t**0,
    "velocity": lambda t: 1 / (1 - t) ** 2,
    "noise": snr,
    "snr": snr,
    "classic": lambda t: torch.where(t >= 0.05, t**-2, 0),
    "classic:1": lambda t: torch.where(t >= 0.5, t**-2, 0),
    "power:3": lambda t: 1 / (1 - t) ** 3,
    "min-snr:5": lambda t: torch.minimum(snr(t), torch.tensor(5)),
    "truncated-snr": lambda t: torch.maximum(snr(t), torch.tensor(1)),
    "sqrt-snr": lambda t: snr(t).sqrt(),
    "p2": lambda t: t**2 / (t**2 + (1 - t) ** 2),
    "inverse-variance:0.5": lambda t: 4 + snr(t),
    "constant:0.25": lambda t: 0.25 + 0 * t,
    "course": lambda t: (0.5 + t / (1 - t)) ** 2,
}
PAIRS = list(itertools.product(CONTRACT, PARAMETERIZATIONS))


class Wavy(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(1.7))

    def forward(self, x, t, label):
        return self.gain * torch.sin(3 * x + t.view(-1, *[1] * (x.ndim - 1)))


def ends(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    x0 = torch.randn(shape, generator=generator, dtype=dtype)
    return x0, torch.rand(shape, generator=generator, dtype=dtype) * 2 - 1


def test_every_weighting_is_checked_here():
    assert {name.partition(":")[0] for name in CONTRACT} == set(WEIGHTINGS)


@pytest.mark.parametrize(("weighting", "parameterization"), PAIRS)
def test_loss_is_the_papers_equation_2(weighting, parameterization):
    t = torch.tensor([0.01, 0.04, 0.2, 0.5, 0.77, 0.99], dtype=torch.float64)
    x0, x1 = ends(6, 5, dtype=torch.float64)
    x = (1 - t[:, None]) * x0 + t[:, None] * x1
    a, b, c = paper_coefficients(parameterization, t[:, None])
    denoised = a * x + b * Wavy()(c * x, t, None)
    if parameterization.startswith("bounded"):
        denoised = denoised.clamp(-1, 1)
    flow = fm.Flow(Wavy(), parameterization)

    loss = fm.Denoising(weighting)(flow, x1, x0=x0, t=t)

    torch.testing.assert_close(loss, CONTRACT[weighting](t) * (denoised - x1).square().mean(1))
    torch.testing.assert_close(x + (1 - t[:, None]) * flow(x, t), denoised)


@pytest.mark.parametrize(("weighting", "parameterization"), PAIRS)
def test_loss_and_gradients_are_finite_at_the_ends(weighting, parameterization):
    flow = fm.Flow(Wavy(), parameterization)
    x0, x1 = ends(4, 5)
    t = torch.tensor([0, 1e-7, 1 - 1e-7, 1])
    loss = fm.Denoising(weighting)(flow, x1, x0=x0, t=t)
    loss.sum().backward()
    assert loss.isfinite().all()
    assert flow.network.gain.grad.isfinite()
    assert flow(x0, t).isfinite().all()


@pytest.mark.parametrize("name", ["velocity", "noise", "clean"])
def test_matched_pairs_are_plain_squared_error(name):
    t = torch.tensor([1e-4, 0.005, 0.5, 0.995, 0.9999])
    x0, x1 = ends(5, 64)
    target = {"velocity": x1 - x0, "noise": x0, "clean": x1}[name]
    plain = (Wavy()((1 - t[:, None]) * x0 + t[:, None] * x1, t, None) - target).square().mean(1)
    loss = fm.Denoising(name)(fm.Flow(Wavy(), name), x1, x0=x0, t=t)
    torch.testing.assert_close(loss, plain, rtol=1e-5, atol=0)


def test_a_bounded_output_past_the_wrong_bound_is_pulled_back_and_one_past_the_right_bound_is_not():
    class Constant(nn.Module):
        def __init__(self):
            super().__init__()
            self.value = nn.Parameter(torch.tensor([50.0, 50.0]))

        def forward(self, x, t, label):
            return self.value.expand_as(x)

    flow = fm.Flow(Constant(), "bounded")
    fm.Denoising()(flow, torch.tensor([[0.2, 1.0]]), x0=torch.zeros(1, 2), t=0.5).sum().backward()
    wrong, right = flow.network.value.grad.tolist()
    assert wrong > 0.1
    assert right == pytest.approx(0, abs=1e-5)


def test_only_the_network_runs_in_bfloat16():
    seen = {}
    network = Tiny((4,))
    network.register_forward_hook(lambda _, inputs, out: seen.update(t=inputs[1], out=out.dtype))
    flow = fm.Flow(network, "clean", precision="bfloat16")
    objective = fm.Denoising(weighting=lambda t: seen.setdefault("weights", 1 + t))

    loss = objective(flow, ends(2, 4)[1].bfloat16(), t=torch.tensor([0.999, 0.9995]))

    assert seen["out"] == torch.bfloat16
    assert seen["t"].tolist() == pytest.approx([0.999, 0.9995], abs=1e-7)
    assert loss.dtype == seen["weights"].dtype == torch.float32
    assert fm.sample(fm.Model(flow, (4,)), count=2).dtype == torch.float32


@pytest.mark.parametrize("shape", [(), (2,), (3, 4), (2, 3, 4, 5)])
def test_the_exact_denoiser_scores_the_posterior_variance_on_any_shape(shape):
    gaussian, t = Gaussian(), 0.6
    flow = fm.Flow(FromDenoiser(gaussian.denoiser, "velocity"))
    generator = torch.Generator().manual_seed(0)
    x1 = gaussian.transport(torch.randn(20_000, *shape, generator=generator))
    loss = fm.Denoising("inverse-variance:0.5")(flow, x1, t=t, generator=generator)
    assert loss.shape == (20_000,)
    assert loss.mean().item() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("times", "transform", "mean", "std"),
    [
        ("uniform", lambda t: t, 0.5, 12**-0.5),
        ("logit-normal:-0.8,1.2", torch.logit, -0.8, 1.2),
        (lambda u: u**2, torch.sqrt, 0.5, 12**-0.5),
    ],
)
def test_times_have_the_stated_distribution(times, transform, mean, std):
    drawn = []
    network = Wavy()
    network.register_forward_hook(lambda _, inputs, out: drawn.append(inputs[1]))
    generator = torch.Generator().manual_seed(0)
    fm.Denoising(times=times)(fm.Flow(network), torch.zeros(50_000, 1), generator=generator)
    values = transform(drawn[0])
    assert (values.mean().item(), values.std().item()) == pytest.approx((mean, std), abs=0.015)


def test_velocity_loss_matches_torchcfm():
    from torchcfm import ConditionalFlowMatcher

    x0, x1 = ends(16, 3, 4, 4)
    t, x, target = ConditionalFlowMatcher(sigma=0.0).sample_location_and_conditional_flow(
        x0, x1, t=torch.linspace(0, 1, 16)
    )
    theirs = (Wavy()(x, t, None) - target).square().mean()
    torch.testing.assert_close(fm.Denoising()(fm.Flow(Wavy()), x1, x0=x0, t=t).mean(), theirs)


def test_pairing_matches_torchcfm():
    from torchcfm.optimal_transport import OTPlanSampler

    x0, x1 = ends(32, 3, 4, 4)
    order = torch.from_numpy(OTPlanSampler(method="exact").get_map(x0, x1)).argmax(0)
    assert torch.equal(optimal_transport(x0, x1), x0[order])
    paired = fm.Denoising(pairing="ot")(fm.Flow(Wavy()), x1, x0=x0, t=0.4)
    assert torch.equal(paired, fm.Denoising()(fm.Flow(Wavy()), x1, x0=x0[order], t=0.4))


def test_pairing_stays_within_each_class():
    x0, x1 = ends(30, 6)
    label = torch.arange(30) % 3
    paired = optimal_transport(x0, x1, label)
    for rows in (label == 0, label == 1, label == 2):
        assert torch.equal(paired[rows], optimal_transport(x0[rows], x1[rows]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weighting": "velocty"}, "Unknown weighting 'velocty'.*velocity.*power:P"),
        ({"weighting": "power"}, "as power:P"),
        ({"weighting": "power:x"}, "as power:P"),
        ({"weighting": "power:nan"}, "as power:P"),
        ({"weighting": "min-snr:-1"}, "above 0"),
        ({"weighting": "no.such_module:weight"}, "Cannot import"),
        ({"times": "logit-normal:1"}, "as logit-normal:MEAN,STD"),
        ({"floor": 0.05}, "floor"),
    ],
)
def test_a_bad_choice_is_named_with_what_would_work(options, message):
    with pytest.raises(fm.UserError, match=message):
        fm.Denoising(**options)


def test_your_own_weighting_takes_numbers_as_the_built_in_ones_do():
    own = "flowmatch.flow.weightings:power"
    assert fm.Denoising(f"{own}:3").weighting(torch.tensor(0.5)) == 8
    with pytest.raises(fm.UserError, match=f"as {own}:P"):
        fm.Denoising(f"{own}:1,2")
    with pytest.raises(fm.UserError, match=r"package.module:name\[:NUMBERS"):
        fm.Denoising("mine")


def test_a_weighting_can_be_imported():
    assert fm.Denoising("torch:exp").weighting is torch.exp
