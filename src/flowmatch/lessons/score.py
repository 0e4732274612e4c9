"""The course's loss on held-out digits, for any model of them."""

import numpy as np
import torch

from flowmatch.core.fields import interpolate, shift_time
from flowmatch.data import Split
from flowmatch.models import Model
from flowmatch.runtime.devices import batches


@torch.no_grad()
def course_score(model: Model, split: Split, count: int) -> float:
    """The velocity error with pixels in [0, 1], t uniform, and the class dropped for 10% of `count` draws.

    The course's time t is our s = t / (2 - t), and its velocity error is ours divided by 2 - t.
    """
    random = np.random.default_rng(0)
    times = (random.permutation(count) + random.random(count)) / count
    dropped = random.permutation(count) < 0.1 * count
    total, chosen = 0.0, split.spread(count)
    for batch in batches(count, 125):
        rows = chosen[np.array(batch) % len(chosen)]
        x1 = split.images(rows).to(model.device)
        x0 = torch.from_numpy(random.standard_normal(x1.shape, dtype=np.float32)).to(x1)
        t = torch.from_numpy(times[batch]).to(x1)
        unknown = dropped[batch] | (split.labels[rows] < 0)
        label = torch.from_numpy(np.where(unknown, len(model.classes), split.labels[rows])).to(model.device)
        s = shift_time(t, 2)
        error = model.flow(interpolate(x0, x1, s), s, label if model.classes else None) - (x1 - x0)
        total += float((error.square().mean((1, 2, 3)) / (2 - t) ** 2).sum())
    return total / count
