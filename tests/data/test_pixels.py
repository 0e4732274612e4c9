"""Depth, channels and transparency survive reading, and writing back."""

import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from flowmatch.core.errors import UserError
from flowmatch.core.notebook import showing
from flowmatch.core.pictures import gif, to_pillow, visible
from flowmatch.data import (
    PixelFormat,
    describe_data,
    encode_image,
    open_data,
    read_image,
    read_mask,
    read_original,
    read_text,
)

TWELVE_BITS = PixelFormat(dtype="uint16", white=4095, deep=True)
close = np.testing.assert_allclose


def draw(shape, top=4096, dtype=np.uint16, seed=0):
    return np.random.default_rng(seed).integers(0, top, shape).astype(dtype)


def deep_png(values, **chunks):
    """Written from the specification, without the libraries that read it."""
    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    parts = [
        kind.encode() + data for kind, data in {"IHDR": header, **chunks, "IDAT": rows, "IEND": b""}.items()
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in parts
    )


def tiff(values, **options):
    options = {"photometric": "rgb" if values.shape[2] == 3 else "minisblack"} | options
    if values.shape[2] > 1:
        options = {"planarconfig": "contig"} | options
    values = np.moveaxis(values, 2, 0) if options.get("planarconfig") == "separate" else values
    tifffile.imwrite(file := io.BytesIO(), values.squeeze(), **options)
    return file.getvalue()


def shares(images):
    """(..., H, W, C) in [0, 1], from a tensor or from a whole set in its files' order."""
    images = images.everything().images(slice(None)) if hasattr(images, "everything") else images
    return (images.movedim(-3, -1).double().numpy() + 1) / 2


def sprite(colour=255, seed=0):
    image = np.full((16, 16, 4), colour, np.uint8)
    image[..., 3] = 0
    image[2 + seed % 3 : 10, 4 : 9 + seed // 3, 3] = 255
    return image


@pytest.fixture
def saved(tmp_path, pictures):
    def saved(images, encode=pictures.encode, suffix=".png"):
        files = {f"{number:02}{suffix}": encode(image) for number, image in enumerate(images)}
        return pictures.write(tmp_path / "set", files)

    return saved


@pytest.fixture
def file_of(tmp_path, pictures):
    def file_of(content):
        return pictures.write(tmp_path, {"image": content}) / "image"

    return file_of


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("form", ["png", "tif", "npy", "array"])
def test_sixteen_bits_are_read_at_the_depth_of_the_whole_set(saved, tmp_path, bits, channels, form):
    values = draw((20, 6, 8, channels), 2**bits)
    values[:18] //= 16  # The first images are dim, and alone would suggest a smaller depth.
    np.save(tmp_path / "set.npy", values)
    source = {"npy": tmp_path / "set.npy", "array": values}.get(form)
    data = open_data(
        saved(values, {"png": deep_png, "tif": tiff}[form], f".{form}") if source is None else source
    )
    close(shares(data) * (2**bits - 1), values, atol=0.01)
    assert data.pixel_format == PixelFormat(dtype="uint16", white=2**bits - 1, deep=True)


def test_the_depth_that_was_found_is_told(saved, events):
    folder = saved(draw((3, 6, 8, 1)), deep_png)
    assert describe_data(folder).pixel_format == TWELVE_BITS.model_dump()
    open_data(folder, observe=events)
    assert events.notices == [
        "The 16-bit images hold 12-bit values, so white is 4095. `value_range` sets another."
    ]


@pytest.mark.parametrize(
    "encode",
    [
        deep_png,
        tiff,
        lambda values: tiff(values, compression="lzw", byteorder=">"),
        lambda values: tiff(values, planarconfig="separate"),
    ],
)
def test_a_stated_range_applies_to_deep_colour(file_of, encode):
    values = 100 + draw((6, 8, 3), 900)
    close(
        shares(read_image(file_of(encode(values)), value_range=(100, 1000))), (values - 100) / 900, atol=1e-6
    )


def test_ordinary_pictures_among_deep_ones_span_their_own_range(saved, pictures):
    deep, plain = draw((6, 8, 3)), pictures.noise(0, (6, 8, 3))
    data = open_data(saved([deep_png(deep), pictures.encode(plain)], bytes))
    close(shares(data), [deep / 4095, plain / 255], atol=1e-6)


@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize(
    "options", [{"size": 7}, {"size": "9x20", "fit": "pad"}, {"channels": 1}, {"channels": 4}]
)
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_deep_pictures_are_turned_scaled_and_blended_as_their_8_bit_twins(
    file_of, pictures, channels, options, orientation
):
    levels = 96 + draw((24, 30, channels), 64, np.uint8)
    levels[0, 0] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    twin = shares(read_image(file_of(pictures.encode(levels.squeeze(), exif=exif)), **options))
    values = levels * np.uint16(257)
    close(
        shares(read_image(file_of(deep_png(values, eXIf=exif.tobytes()[6:])), **options)), twin, atol=3 / 255
    )
    tags = {
        "extratags": [(0x0112, "H", 1, orientation)],
        "photometric": "rgb" if channels > 2 else "minisblack",
    }
    tags |= {"extrasamples": ["unassalpha"]} if channels in (2, 4) else {}
    close(shares(read_image(file_of(tiff(values, **tags)), **options)), twin, atol=3 / 255)


def test_a_deep_picture_follows_its_colour_profile(file_of):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    values = 20_000 + draw((6, 8, 3), 40_000)
    close(shares(read_image(file_of(tiff(values, iccprofile=swapped)))), values[..., ::-1] / 65535, atol=5e-4)
    close(shares(read_image(file_of(tiff(values, iccprofile=b"nonsense")))), values / 65535, atol=1e-6)


def test_a_deep_grey_picture_follows_its_profile_as_its_8_bit_twin_does(file_of, pictures):
    from imagecodecs import cms_profile

    linear, levels = cms_profile("gray", gamma=1.0), 50 + draw((6, 8, 1), 200, np.uint8)
    twin = shares(read_image(file_of(pictures.encode(levels[..., 0], icc_profile=linear))))
    assert (twin > levels / 255).all()
    close(shares(read_image(file_of(tiff(levels * np.uint16(257), iccprofile=linear)))), twin, atol=1 / 255)


@pytest.mark.parametrize("channels", [2, 4, 6, 13])
@pytest.mark.parametrize("form", ["last", "first", "tensor", "tif"])
def test_any_number_of_channels_is_read_as_it_is(saved, tmp_path, channels, form):
    values = np.random.default_rng(0).random((5, 8, 8, channels), np.float32)
    np.save(source := tmp_path / "set.npy", values if form == "last" else np.moveaxis(values, 3, 1))
    if form == "tif":  # Four channels are written as RGBA, unless the writer is told otherwise.
        source = saved(values, lambda x: tiff(x, photometric="rgb") if channels == 4 else tiff(x), ".tif")
    data = open_data(torch.tensor(values).movedim(3, 1) if form == "tensor" else source, value_range=(0, 1))
    close(shares(data), values, atol=1e-6)
    assert data.pixel_format == PixelFormat(dtype="float32", white=1, deep=True)


@pytest.mark.parametrize("channels", [2, 6])
def test_each_channel_is_scaled_as_a_grey_image_would_be(channels):
    levels = 64 + draw((3, 20, 20, channels), 128, np.uint8)
    alone = [shares(open_data(levels[..., channel], size=9)) for channel in range(channels)]
    close(shares(open_data(levels, size=9)), np.concatenate(alone, 3), atol=1.01 / 255)


def test_channels_that_cannot_be_converted_are_refused(saved):
    with pytest.raises(UserError, match="has 6 channels, and cannot be converted to 3"):
        open_data(draw((3, 8, 8, 6)), channels=3)
    with pytest.raises(UserError, match=r"00\.tif has 2 channels, and cannot be converted to 5"):
        open_data(saved([draw((8, 8, 2)), draw((8, 8, 5))], tiff, ".tif"))
    photo = draw((1, 8, 8, 3), 256, np.uint8)
    for read in (open_data, read_image):
        with pytest.raises(UserError, match="has 3 channels, and cannot be converted to 4"):
            read(photo, channels=4, pixel_format=TWELVE_BITS)


def test_floats_keep_their_precision_and_rescaled_levels_stay_ordinary():
    floats = torch.rand(5, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    data = open_data(2 * floats - 1)
    close(shares(data), floats.movedim(1, 3), atol=1e-6)
    rescaled = open_data((255 * floats).round() / 255, value_range=(0, 1))
    assert rescaled.train.pixels.dtype == np.uint8
    assert not data.pixel_format.deep
    assert not rescaled.pixel_format.deep


@pytest.mark.parametrize("form", ["files", "pillow", "array"])
def test_a_set_that_is_mostly_cut_outs_keeps_alpha(saved, form):
    images = np.stack([np.full((16, 16, 4), 255, np.uint8)] * 17 + [sprite(seed=seed) for seed in range(18)])
    source = (
        saved(images)
        if form == "files"
        else images
        if form == "array"
        else list(map(Image.fromarray, images))
    )
    data = open_data(source)
    close(shares(data) * 255, images, atol=1e-3)
    assert data.pixel_format == PixelFormat(alpha=True)
    again = open_data(source, channels=4)
    assert (again.fingerprint, again.pixel_format) == (data.fingerprint, data.pixel_format)
    assert (shares(open_data(source, size="16x20", fit="pad"))[:, :, :2, 3] == 0).all()
    assert open_data(source, pixel_format=PixelFormat()).shape == (3, 16, 16)


@pytest.mark.parametrize("colour", [0, 240, 255])
def test_no_cut_out_is_flattened_to_nothing(saved, file_of, pictures, colour):
    image = sprite(colour)
    expected = np.where(image[..., 3:], image[..., :3], 0 if colour else 255) / 255
    data = open_data(saved([image, pictures.noise(0, (16, 16, 3)), pictures.noise(1, (16, 16, 3))]))
    close(shares(data)[0], expected, atol=1e-6)
    for form in (image, Image.fromarray(image), file_of(deep_png(image * np.uint16(257)))):
        close(shares(read_image(form)), expected, atol=1e-6)
    assert shares(read_image(image, background="red"))[0, 0].tolist() == [1, 0, 0]


def test_new_images_are_read_as_the_models_own_were(saved, file_of, pictures):
    dim, photo = draw((6, 8, 1), 900), pictures.noise(0, (6, 8, 1))
    close(shares(open_data(saved([dim], deep_png), pixel_format=TWELVE_BITS))[0], dim / 4095, atol=1e-6)
    close(shares(open_data([dim], pixel_format=TWELVE_BITS))[0], dim / 4095, atol=1e-6)
    for form in (dim, file_of(deep_png(dim))):
        close(shares(read_image(form, pixel_format=TWELVE_BITS)), dim / 4095, atol=1e-6)
        close(shares(read_image(form, pixel_format=PixelFormat())), dim / 1023, atol=1e-6)
        close(shares(read_image(form, pixel_format=TWELVE_BITS, value_range=(0, 900))), dim / 900, atol=1e-6)
    for form in (photo, file_of(photo[..., 0])):
        close(shares(read_image(form, pixel_format=TWELVE_BITS)), photo / 255, atol=1e-6)
    with pytest.raises(UserError, match="far outside 0 to 4095, the range of the model's"):
        read_image(dim * 64, pixel_format=TWELVE_BITS)
    with pytest.raises(UserError, match="which values are black and white"):
        read_image(photo / 255, pixel_format=TWELVE_BITS)


def test_tensors_follow_a_models_range_unless_they_are_plainly_in_our_own():
    known = PixelFormat(dtype="float32", white=255, deep=True)
    floats = torch.rand(5, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    for tensor in (255 * floats, 2 * floats - 1):
        close(shares(open_data(tensor, pixel_format=known)), floats.movedim(1, 3), atol=1e-6)


FORMATS = [
    PixelFormat(),
    PixelFormat(alpha=True),
    TWELVE_BITS,
    TWELVE_BITS.updated({"alpha": True}),
    PixelFormat(dtype="int16", black=-1024, white=3071, deep=True),
    PixelFormat(dtype="float32", black=-2, white=3, deep=True),
]


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.sampled_from(FORMATS), st.integers(1, 6), st.integers(5, 9), st.text(), st.integers(0, 99))
def test_what_is_written_reads_back_the_same(tmp_path_factory, known, channels, width, words, seed):
    channels, steps = 4 if known.alpha else channels, 4095 if known.deep else 255
    image = torch.tensor(draw((channels, 7, width), steps + 1, np.float32, seed)) * 2 / steps - 1
    content, suffix = encode_image(image, known, {"recipe": words})
    (path := tmp_path_factory.getbasetemp() / f"written{suffix}").write_bytes(content)
    assert (suffix == ".png") == (known.dtype[0] == "u" and (known.alpha or channels in (1, 3)))
    close(read_image(path, pixel_format=known), image, atol=2e-5)
    assert read_text(path) == {"recipe": words}


def test_files_hold_the_values_of_their_format(file_of):
    ramp = torch.linspace(-1, 1, 4096).reshape(1, 64, 64)
    stored = np.asarray(Image.open(io.BytesIO(encode_image(ramp, TWELVE_BITS)[0])))
    np.testing.assert_array_equal(stored.ravel(), np.arange(4096))
    stored = np.asarray(Image.open(io.BytesIO(encode_image(ramp, FORMATS[-1])[0])))
    close(stored.ravel(), np.linspace(-2, 3, 4096), atol=1e-6)
    for other in (b"", b"II*\0junk", tiff(draw((4, 4, 1)), metadata=None), deep_png(draw((4, 4, 1)))):
        assert read_text(file_of(other)) == {}


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_an_original_is_restored_exactly(file_of, pictures, channels):
    from imagecodecs import png_decode

    deep = draw((6, 8, channels), 5000)  # Some lie above the model's white.
    plain = pictures.noise(0, (6, 8, channels))
    for values, content in [(deep, deep_png(deep)), (plain, pictures.encode(plain.squeeze()))]:
        restored, _ = encode_image(*read_original(file_of(content), pixel_format=TWELVE_BITS))
        np.testing.assert_array_equal(png_decode(restored), values.squeeze())


@pytest.mark.parametrize("rows", [slice(2, 5), slice(1, 15)])
def test_a_mask_marks_white_or_strokes_or_an_erased_hole(file_of, pictures, rows):
    marked = np.zeros((16, 16), bool)
    marked[rows, 1:15] = True
    white, photo, black = (
        marked * np.uint8(255),
        pictures.noise(0, (16, 16, 3)),
        np.zeros((16, 16, 3), np.uint8),
    )
    corrected = np.dstack([white] * 4)
    corrected[0, :, 3] = 255  # Black painted beside the white.
    masks = [white, np.dstack([white] * 4), np.dstack([black + 255, white // 3]), corrected]
    masks += [np.dstack([photo, 255 - white]), np.dstack([photo // 4, 255 - white])]
    masks += [
        np.dstack([black, 255 - white]),
        np.dstack([(photo[..., [0, 0, 0]] > 127) * np.uint8(255), 255 - white]),
    ]
    masks += [np.dstack([black, white]), np.dstack([white, 0 * white, 0 * white, white])]
    for mask in masks:
        for form in (mask, Image.fromarray(mask), file_of(mask)):
            np.testing.assert_array_equal(read_mask(form), marked)
    for form in (marked, torch.tensor(marked), torch.tensor(marked).float()):
        np.testing.assert_array_equal(read_mask(form), marked)
    assert not read_mask(np.zeros((16, 16, 4), np.uint8)).any()


@pytest.mark.parametrize("channels", [2, 4, 5, 9])
def test_every_channel_shows_in_a_picture_of_its_own_colour(channels):
    lit = (2 * torch.eye(channels) - 1)[:, :, None, None].expand(-1, -1, 6, 6)
    colours = {to_pillow(image, alpha=False).getpixel((0, 0)) for image in lit}
    assert len(colours - {(0, 0, 0)}) == channels
    close(visible(torch.ones(channels, 6, 6), alpha=False), 1, atol=1e-6)
    assert Image.open(io.BytesIO(gif(list(lit), alpha=False))).n_frames == channels
    shown = Image.open(io.BytesIO(showing(lit, alpha=False)[0]._repr_png_()))
    assert shown.getpixel((0, 0)) == to_pillow(lit[0], alpha=False).getpixel((0, 0))


@pytest.mark.parametrize("colour", [0, 255])
def test_a_cut_out_stays_transparent_in_pillow_and_shows_in_a_notebook(colour):
    image = read_image(sprite(colour), channels=4)
    np.testing.assert_array_equal(to_pillow(image), sprite(colour))
    least, most = Image.open(io.BytesIO(image._repr_png_())).convert("L").getextrema()
    assert most - least > 100


def test_without_the_heic_package_only_heic_is_unreadable(tmp_path, pictures):
    heic = Path(__file__).with_name("quadrants.heic").read_bytes()
    pictures.write(tmp_path, {"a.heic": heic, "b.png": pictures.noise(0)})
    script = (
        "import sys; sys.modules['pillow_heif'] = None; from flowmatch.data import describe_data;"
        "summary = describe_data(sys.argv[1]); print(summary.images, summary.problems[0].reason)"
    )
    printed = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True).stdout
    assert printed == "1 in a format that needs the package pillow_heif\n"


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.sampled_from([tiff, deep_png]), st.integers(0, 400), st.integers(0, 255), st.booleans())
def test_a_damaged_deep_file_is_read_or_named(tmp_path_factory, encode, place, value, cut):
    content = bytearray(encode(draw((5, 5, 3))))
    content[place % len(content)] = value
    (path := tmp_path_factory.getbasetemp() / "broken").write_bytes(content[: place if cut else None])
    try:
        outcome = "broken" if read_image(path, 4).shape[1:] == (4, 4) else ""
    except UserError as error:
        outcome = str(error)
    assert "broken" in outcome
