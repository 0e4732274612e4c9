"""PixNerd as a network `(x, t, label)`, which keeps what does not depend on the image."""

import hashlib

import torch
from torch import Tensor, nn

from flowmatch.pretrained.pixnerd.blocks import KeysAndValues
from flowmatch.pretrained.pixnerd.network import Generator, PixNerd, Timing

_KEPT_BYTES = 13 * 10**8
_KEPT_TIMES = 1000


class CachedPixNerd(nn.Module):
    """A label is a prompt's features (tokens, width)."""

    def __init__(self, network: PixNerd, pixels: tuple[int, int] | None) -> None:
        super().__init__()
        self.network, self.pixels = network, pixels
        self._texts: dict[bytes, Tensor] = {}
        self._timings: dict[float, Timing] = {}
        self._keys: dict[tuple[bytes, float], list[KeysAndValues]] = {}
        self._last: Generator | None = None

    def forward(self, x: Tensor, t: Tensor, label: Tensor) -> Tensor:
        time = float(t[0])
        if len(times := t.unique()) > 1:  # What is kept is for one time, so each time's rows go separately.
            v = torch.empty_like(x)
            for rows in times[:, None] == t:
                v[rows] = self(x[rows], t[rows], label[rows]).to(v)
            return v
        with torch.no_grad():
            self._last = self._last or self.network.last_generator()
            if time not in self._timings:
                if len(self._timings) == _KEPT_TIMES:
                    self._timings.clear()
                self._timings[time] = self.network.timing(t[:1])
            keys = self._text_keys(label, time)
        return self.network.velocity(_unrepeated(x), self._timings[time], keys, self._last, self.pixels)

    def _text_keys(self, features: Tensor, t: float) -> list[KeysAndValues]:
        labels = [hashlib.sha256(row.tobytes()).digest() for row in features.numpy(force=True)]
        distinct = dict(zip(labels, features, strict=True))
        for label in distinct.keys() - self._texts.keys():
            self._texts[label] = self.network.embedded_text(distinct[label][None])
        found = {label: self._keys[label, t] for label in distinct if (label, t) in self._keys}
        if new := [label for label in distinct if label not in found]:
            text = self.network.refined_text(torch.cat([self._texts[each] for each in new]), self._timings[t])
            keys = self.network.text_keys(text)
            # Runs go through their times in turn, so forgetting the oldest would forget each before its
            # reuse.
            capacity = _KEPT_BYTES // sum(k[0].nbytes + v[0].nbytes for k, v in keys)
            if len(self._keys) >= capacity:
                self._keys = {key: kept for key, kept in self._keys.items() if key[0] in distinct}
            for row, label in enumerate(new):
                found[label] = [(k[row, None].clone(), v[row, None].clone()) for k, v in keys]
                if len(self._keys) < capacity:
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
