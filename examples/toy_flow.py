"""A flow in two dimensions, with your own network and loop. It writes toy-flow.png."""

import torch
from matplotlib.figure import Figure
from torch import nn

import flowmatch as fm


class Toy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(3, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 2)
        )

    def forward(self, x, t, label):
        return self.layers(torch.cat([x, t[:, None]], 1))


torch.manual_seed(0)
flow = fm.Flow(Toy(), parameterization="velocity")
objective = fm.Denoising(weighting="velocity")
optimizer = torch.optim.Adam(flow.parameters(), 1e-2)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=2000)
for _ in range(2000):
    circle = 3 * nn.functional.normalize(torch.randn(256, 2))
    optimizer.zero_grad()
    objective(flow, circle).mean().backward()
    optimizer.step()
    schedule.step()

model, noise = fm.Model(flow, shape=(2,)), torch.randn(1000, 2)
points = fm.sample(model, noise=noise)
print(f"Median distance from the circle: {(points.norm(dim=1) - 3).abs().median():.3f}")

figure = Figure(figsize=(5, 5), layout="constrained")
axes = figure.subplots(subplot_kw={"aspect": "equal"})
axes.plot(*torch.stack([noise[:80], points[:80]]).permute(2, 0, 1), color="0.8", linewidth=0.7, zorder=0)
axes.scatter(*noise.T, s=4, label="noise, t = 0")
axes.scatter(*points.T, s=4, label="samples, t = 1")
figure.legend(loc="outside upper center", ncols=2, frameon=False)
figure.savefig("toy-flow.png")
