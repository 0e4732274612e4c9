"""PixNerd as a network `(x, t, label)`, which keeps what does not depend on the image."""

from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from flowmatch.pretrained.pixnerd.blocks import KeysAndValues
from flowmatch.pretrained.pixnerd.network import Generator, PixNerd, Timing

_KEPT_BYTES = 13 * 10**8
_KEPT_TIMES = 1000


class Prompted(nn.Module):
    """A label stands for a prompt that `labels` has encoded. All rows of a call share one time."""

    def __init__(
        self, network: PixNerd, encode: Callable[[Sequence[str]], Tensor], pixels: tuple[int, int] | None
    ) -> None:
        super().__init__()
        self.network, self.encode, self.pixels = network, encode, pixels
        self._labels: dict[str, int] = {}
        self._features: list[Tensor] = []
        self._texts: dict[int, Tensor] = {}
        self._timings: dict[float, Timing] = {}
        self._keys: dict[tuple[int, float], list[KeysAndValues]] = {}
        self._last: Generator | None = None

    def labels(self, prompts: Sequence[str]) -> list[int]:
        # The empty prompt comes along, so that guidance never has to load the encoder again.
        if new := [prompt for prompt in dict.fromkeys([*prompts, ""]) if prompt not in self._labels]:
            for prompt, features in zip(new, self.encode(new), strict=True):
                self._labels[prompt] = len(self._features)
                self._features.append(features)
        return [self._labels[prompt] for prompt in prompts]

    def forward(self, x: Tensor, t: Tensor, label: Tensor) -> Tensor:
        time, labels = float(t[0]), cast(list[int], label.tolist())
        with torch.no_grad():
            self._last = self._last or self.network.last_generator()
            if time not in self._timings:
                if len(self._timings) == _KEPT_TIMES:
                    self._timings.clear()
                self._timings[time] = self.network.timing(t[:1])
            keys = self._text_keys(labels, time, x.device)
        return self.network.velocity(_unrepeated(x), self._timings[time], keys, self._last, self.pixels)

    def _text_keys(self, labels: list[int], t: float, device: torch.device) -> list[KeysAndValues]:
        distinct = list(dict.fromkeys(labels))
        for label in set(distinct) - self._texts.keys():
            self._texts[label] = self.network.embedded_text(self._features[label][None].to(device))
        found = {label: self._keys[label, t] for label in distinct if (label, t) in self._keys}
        if new := [label for label in distinct if label not in found]:
            text = self.network.refined_text(torch.cat([self._texts[each] for each in new]), self._timings[t])
            keys = self.network.text_keys(text)
            # Runs go through their times in turn, so forgetting the oldest would forget each before its
            # reuse.
            room = _KEPT_BYTES // sum(k[0].nbytes + v[0].nbytes for k, v in keys)
            if len(self._keys) >= room:
                self._keys = {key: kept for key, kept in self._keys.items() if key[0] in distinct}
            for row, label in enumerate(new):
                found[label] = [(k[row, None].clone(), v[row, None].clone()) for k, v in keys]
                if len(self._keys) < room:
                    self._keys[label, t] = found[label]
        rows = [found[label] for label in labels]
        return [
            (torch.cat([k for k, _ in block]), torch.cat([v for _, v in block]))
            for block in zip(*rows, strict=True)
        ]


def _unrepeated(x: Tensor) -> Tensor:
    """The shortest run of rows that `x` repeats, as it does for the halves of guidance."""
    counts = (count for count in range(1, len(x) + 1) if len(x) % count == 0)
    return next((x[:count] for count in counts if torch.equal(x[count:], x[: len(x) - count])), x)
