"""Whether a run trains on latents, and on which autoencoder's."""

import math
import time
from dataclasses import dataclass

import torch

from flowmatch.codecs import Latents
from flowmatch.codecs.autoencoders import BUNDLED, BUNDLED_STRIDE, Autoencoder, open_autoencoder
from flowmatch.core import hub
from flowmatch.core.errors import UserError, option
from flowmatch.core.events import Notice, Observer, ignore
from flowmatch.core.files import user_path
from flowmatch.data import ImageSet
from flowmatch.data.reading import Rules
from flowmatch.runtime.group import ProcessGroup
from flowmatch.training.data import are_large_photos
from flowmatch.training.encoding import encode, measured_codec, views_wanted
from flowmatch.training.recipes import RECIPES
from flowmatch.training.request import Request

LATENT_TIMES = "logit-normal:-0.5,1"
_ENCODING_SHARE = 0.25
"""Encoding stops after this share of the minutes, and the images that are left are not trained on."""


def latent_batch_size(device: torch.device) -> int:
    return 32 if device.type == "cpu" else 128


@dataclass(frozen=True)
class AutoencoderChoice:
    request: Request
    device: torch.device
    observe: Observer
    autoencoder: Autoencoder | None = None
    """The one that the user, a stored run or a parent requires."""
    codec: Latents | None = None
    if_it_suits: bool = False
    """Whether the bundled one is taken if the images turn out to be large photos."""

    @staticmethod
    def of(
        request: Request,
        rules: Rules,
        codec: Latents | None,
        fixed: bool,
        device: torch.device,
        observe: Observer,
    ) -> "AutoencoderChoice":
        """`fixed` says that a stored run or a parent has decided: for `codec`, or without one for pixels."""
        asked = request.autoencoder
        if fixed and asked and (asked == "none") == bool(codec):
            space = "latents" if codec else "pixels"
            raise UserError(
                f"The model that this run goes on from works on {space}. Leave out {option('autoencoder')}."
            )
        if codec and not (asked or codec.source):
            raise UserError(
                f"This run needs the autoencoder that it began with. Give it as {option('autoencoder')}."
            )
        if source := None if asked == "none" else asked or (codec and codec.source):
            autoencoder = open_autoencoder(source, device, observe=observe)
            return AutoencoderChoice(
                request, device, observe, autoencoder, codec and codec.using(autoencoder)
            )
        usual = request.network in (None, "compact") and not (request.parameterization or request.grey)
        usual = usual and RECIPES[request.recipe].adapts and not request.times.startswith("fixed")
        return AutoencoderChoice(
            request, device, observe, if_it_suits=usual and not (asked or fixed) and rules > 1
        )

    @property
    def stride(self) -> int | None:
        """What the images' sides must be multiples of, if they go to latents."""
        return self.autoencoder.stride if self.autoencoder else BUNDLED_STRIDE if self.if_it_suits else None

    def encode(
        self, images: ImageSet, views: int | None, group: ProcessGroup
    ) -> tuple[Latents, ImageSet] | None:
        """The codec and the latents of so many `views`, or of as many as suit; None for a run on pixels."""
        if not (self.autoencoder or (self.if_it_suits and are_large_photos(images))):
            return None
        autoencoder, mirror = self.autoencoder or open_autoencoder(BUNDLED, self.device), self.request.mirror
        channels, height, width = images.shape
        if channels != 3 or height % autoencoder.stride or width % autoencoder.stride:
            otherwise = f", or {option('autoencoder', 'none')}"
            raise UserError(
                f"This autoencoder takes colour images whose sides {autoencoder.stride} divides, "
                f"not {channels}x{height}x{width}. "
                f"Give another {option('size')}{'' if self.codec else otherwise}."
            )

        request, deadline = self.request, math.inf
        count = views or views_wanted(images, mirror)
        if views is None and request.seconds:
            deadline = time.monotonic() + _ENCODING_SHARE * request.seconds
        elif views is None and request.steps:
            count = min(count, request.steps * (request.batch_size or latent_batch_size(self.device)))
        first = group.on_leader(lambda: encode(images, autoencoder, mirror, count, self.observe, deadline))
        afforded = group.broadcast(len(first.train) if first else 0)
        latents = first or encode(images, autoencoder, mirror, afforded, ignore)
        if self.request.seconds and len(latents.train) < len(images.train):
            self.observe(
                Notice(
                    f"There was time to encode {len(latents.train):,} of the {len(images.train):,} images. "
                    f"More {option('minutes')} would use more."
                )
            )
        source = str(self.request.autoencoder or BUNDLED)
        is_named = source == BUNDLED or (hub.looks_like_hub_id(source) and not user_path(source).exists())
        codec = self.codec or group.broadcast(
            measured_codec(latents, autoencoder, source if is_named else None)
        )
        return codec.using(autoencoder), latents
