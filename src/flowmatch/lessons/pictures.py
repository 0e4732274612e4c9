"""The images that Part A works on, in place of the course's own."""

import math
from importlib.resources import files

import numpy as np
from PIL import Image, ImageDraw

from flowmatch.data import Picture, open_data

_SIDE = 512


def usual_pictures(shape: tuple[int, ...]) -> dict[str, Picture]:
    """Photos and drawings. A model of small grey images is given a real digit and line drawings as well."""
    photos = {
        name: str(files("flowmatch") / "bundled" / "photos" / f"{name}.jpg")
        for name in ("rocket", "cat", "coffee")
    }
    if shape[0] == 1 and max(shape[1:]) <= 32:
        digit = open_data("mnist-5k").test.images(np.array([0]))[0]
        return {
            "a digit": digit,
            "a drawn box": _box(),
            "a drawn zigzag": _zigzag(),
            "a photo of a cat": photos["cat"],
        }
    return {
        "a rocket": photos["rocket"],
        "a drawn mountain": _mountain(),
        "a cat": photos["cat"],
        "a coffee": photos["coffee"],
        "a drawn flower": _flower(),
    }


def _paper(colour: str) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    picture = Image.new("RGB", (_SIDE, _SIDE), colour)
    return picture, ImageDraw.Draw(picture)


def _mountain() -> Image.Image:
    picture, draw = _paper("#9ccbf0")
    draw.polygon([(20, 420), (250, 90), (490, 420)], "#6b6f78")
    draw.polygon([(180, 190), (250, 90), (323, 190), (280, 170), (250, 205), (220, 170)], "white")
    draw.rectangle((0, 400, _SIDE, _SIDE), "#3f7d3a")
    return picture


def _flower() -> Image.Image:
    picture, draw = _paper("#286428")
    draw.line((256, 300, 240, _SIDE), "#5aa03c", 28)
    for petal in range(8):
        draw.circle(
            (256 + 124 * math.cos(petal * math.pi / 4), 230 + 124 * math.sin(petal * math.pi / 4)),
            60,
            "#fadc3c",
        )
    draw.circle((256, 230), 72, "#6e3c14")
    return picture


def _box() -> Image.Image:
    picture, draw = _paper("black")
    draw.rectangle((140, 110, 372, 402), outline="white", width=36)
    return picture


def _zigzag() -> Image.Image:
    picture, draw = _paper("black")
    draw.line([(140, 130), (370, 130), (150, 390), (380, 390)], "white", 36, "curve")
    return picture
