"""A classifier of handwritten digits that shares nothing with the flow models."""

import torch
from torch import Tensor, nn

from flowmatch.data import Split


class DigitReader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        stages = [nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 5, 2, 2), nn.ReLU(), nn.Flatten()]
        self.features = nn.Sequential(*stages, nn.Linear(32 * 49, 128), nn.ReLU())
        self.head = nn.Linear(128, 10)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images + 1))

    @torch.no_grad()
    def read(self, images: Tensor) -> Tensor:
        return self(images).argmax(1)


def train_reader(digits: Split, steps: int = 1500) -> DigitReader:
    """Trained on real, upright, sharp digits alone."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        reader = DigitReader()
        optimizer = torch.optim.Adam(reader.parameters(), 3e-3)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
        for rows in torch.randint(len(digits), (steps, 128)).numpy():
            optimizer.zero_grad()
            labels = torch.from_numpy(digits.labels[rows])
            nn.functional.cross_entropy(reader(digits.images(rows)), labels).backward()
            optimizer.step()
            schedule.step()
    return reader.requires_grad_(False)
