"""The course's loss on held-out digits, for a model whose pixels lie in [-1, 1]."""

import numpy as np
import torch

from flowmatch import Model
from flowmatch.core.devices import batches
from flowmatch.core.fields import interpolate
from flowmatch.data import Split

COURSE_SCORE = 0.08463


@torch.no_grad()
def course_score(model: Model, split: Split, draws: int = 4) -> float:
    """The velocity error with pixels in [0, 1], t uniform, and the class dropped for 10% of images.

    The course's time t is our s = t / (2 - t), and its velocity error is ours divided by 2 - t.
    """
    random = np.random.default_rng(0)
    count = draws * len(split)
    times = (random.permutation(count) + random.random(count)) / count
    dropped = random.permutation(count) < 0.1 * count
    total = 0.0
    for batch in batches(count, 125):
        rows = np.array(batch) % len(split)
        x1 = split.images(rows).to(model.device)
        x0 = torch.from_numpy(random.standard_normal(x1.shape, dtype=np.float32)).to(x1)
        t = torch.from_numpy(times[batch]).to(x1)
        label = torch.from_numpy(np.where(dropped[batch], len(model.classes), split.labels[rows]))
        s = t / (2 - t)
        error = model.flow(interpolate(x0, x1, s), s, label.to(model.device)) - (x1 - x0)
        total += float((error.square().mean((1, 2, 3)) / (2 - t) ** 2).sum())
    return total / count
