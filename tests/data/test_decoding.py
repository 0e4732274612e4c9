import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from flowmatch.core.errors import UserError
from flowmatch.data import open_data, parse_size, read_image

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)
QUADRANTS = np.array([[RED, GREEN], [BLUE, WHITE]], np.uint8)

# What a camera stores for each EXIF orientation, from the tag's definition of row 0 and column 0.
AS_STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: a.swapaxes(0, 1)[::-1],
    7: lambda a: a.swapaxes(0, 1)[::-1, ::-1],
    8: lambda a: a.swapaxes(0, 1)[:, ::-1],
}


@pytest.fixture
def load(tmp_path, pictures):
    def load(image, format="PNG", save=None, **options):
        path = tmp_path / "image"
        path.write_bytes(image if isinstance(image, bytes) else pictures.encode(image, format, **save or {}))
        return pictures.levels(read_image(path, **options))

    return load


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return {"exif": exif}


def test_all_256_levels_survive(tmp_path, pictures):
    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16)
    x = open_data(pictures.write(tmp_path, {"ramp.png": ramp})).train.images(np.array([0]))
    np.testing.assert_allclose(x.flatten(), np.linspace(-1, 1, 256), atol=1e-6)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", AS_STORED)
def test_every_orientation_is_upright_before_cropping(load, pictures, orientation, format):
    upright = pictures.noise(0, (6, 12, 3))
    stored, save = AS_STORED[orientation](upright), oriented(orientation) | {"lossless": True}
    np.testing.assert_array_equal(load(stored, format, save), upright)
    np.testing.assert_array_equal(load(stored, format, save, size=(6, 4)), upright[:, 4:8])
    np.testing.assert_array_equal(load(stored, format, save, size=(10, 12), fit="pad")[2:8], upright)


@pytest.mark.parametrize("format", ["JPEG", "MPO"])
@pytest.mark.parametrize("orientation", AS_STORED)
def test_large_photos_are_upright_and_centred_when_drafted(load, orientation, format):
    upright = QUADRANTS.repeat(201, 0).repeat(301, 1)
    extra = {"save_all": True, "append_images": [Image.new("RGB", (9, 9))]} if format == "MPO" else {}
    result = load(AS_STORED[orientation](upright), format, oriented(orientation) | extra, size=(8, 12))
    assert np.abs(result[[1, 6]][:, [1, 10]] - QUADRANTS).max() < 8
    assert abs(result[1, 5, 0] + result[1, 6, 0] - 255) < 12


def test_a_turned_heic_is_upright(pictures):
    result = pictures.levels(read_image(Path(__file__).with_name("quadrants.heic")))
    assert result.shape == (64, 96, 3)
    assert np.abs(result[16::32, 24::48] - QUADRANTS).max() < 8


def test_alpha_is_blended_onto_white(load, pictures):
    rgba = pictures.noise(0, (8, 8, 4))
    alpha = rgba[..., 3:] / 255
    assert np.abs(load(rgba) - (rgba[..., :3] * alpha + 255 * (1 - alpha))).max() <= 1
    assert np.abs(load(rgba[..., 2:]) - (rgba[..., 2:3] * alpha + 255 * (1 - alpha))).max() <= 1


@pytest.mark.parametrize("size", [None, 5])
def test_colour_under_zero_alpha_has_no_effect(load, pictures, size):
    one, other = pictures.noise(0, (32, 32, 4)), pictures.noise(1, (32, 32, 4))
    one[::2, :, 3] = other[::2, :, 3] = 0
    other[1::2] = one[1::2]
    np.testing.assert_array_equal(load(one, size=size), load(other, size=size))


@pytest.mark.parametrize("format", ["PNG", "GIF"])
@pytest.mark.parametrize("transparent", [False, True])
def test_a_palette_image_loads_like_its_full_colour_twin(load, pictures, format, transparent):
    indices, palette = pictures.noise(0, (24, 24)) % 16, pictures.noise(1, (16, 3))
    image = Image.fromarray(indices)
    image.putpalette(palette.tobytes())
    twin = palette[indices]
    if transparent:
        twin = np.dstack([twin, (indices != 3).astype(np.uint8) * 255])
    for size in (None, 7):
        result = load(image, format, {"transparency": 3} if transparent else {}, size=size)
        np.testing.assert_array_equal(result, load(twin, size=size))


@pytest.mark.parametrize(
    ("format", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2"), ("PPM", "<u2")]
)
def test_a_16_bit_ramp_rises_from_black_to_white(load, format, dtype):
    ramp = (np.arange(256) * 257).astype(dtype).reshape(16, 16)
    np.testing.assert_array_equal(load(ramp, format).ravel(), np.arange(256))


def test_a_16_bit_colour_key_is_transparent(load):
    assert load(np.array([[0, 1]], np.uint16), save={"transparency": 1}).ravel().tolist() == [0, 255]


def test_float_images_need_a_stated_range(tmp_path, pictures):
    ramp = np.linspace(-2, 3, 256, dtype=np.float32).reshape(16, 16)
    pictures.write(tmp_path, {"depth.tif": pictures.encode(ramp, "TIFF")})
    with pytest.raises(UserError, match=r"depth\.tif .* -2 to 3.*value_range="):
        open_data(tmp_path)
    with pytest.raises(UserError, match="far outside 0 to 1"):
        open_data(tmp_path, value_range=(0, 1))
    result = pictures.levels(open_data(tmp_path, value_range=(-2, 3)).train)
    np.testing.assert_array_equal(result.ravel(), np.arange(256))


def test_a_red_cmyk_jpeg_is_red(load):
    result = load(Image.new("CMYK", (16, 16), (0, 255, 255, 0)), "JPEG")
    assert result.shape == (16, 16, 3)
    assert np.abs(result - RED).max() <= 2


def test_modes_and_sizes_mix_in_one_shape(tmp_path, pictures):
    sizes = {
        "1": (40, 40),
        "L": (90, 30),
        "LA": (33, 77),
        "P": (64, 48),
        "RGBA": (300, 500),
        "CMYK": (35, 35),
    }
    files = {
        f"{mode}.tif": pictures.encode(Image.new("RGB", size, "white").convert(mode), "TIFF")
        for mode, size in sizes.items()
    }
    data = open_data(pictures.write(tmp_path, files), fallback_side=16)
    assert data.shape == (3, 16, 16)
    images = np.concatenate([pictures.levels(data.train), pictures.levels(data.test)])
    np.testing.assert_array_equal(images, np.full((6, 16, 16, 3), 255))


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_shrinking_is_antialiased(load, format):
    stripes = np.tile(np.array([0, 0, 255], np.uint8), (504, 168))
    assert np.abs(load(stripes, format, {"quality": 100}, size=16)[:, 2:-2] - 85).max() <= 2


@pytest.mark.parametrize(("fit", "diameter"), [("crop", 32), ("pad", 16)])
def test_shrinking_keeps_proportions(load, fit, diameter):
    y, x = np.ogrid[-99.5:100, -199.5:200]
    disc = np.where(x**2 + y**2 < 80**2, 0, 255).astype(np.uint8)
    dark = load(disc, size=40, fit=fit)[..., 0] < 128
    assert dark.any(0).sum() == dark.any(1).sum() == diameter
    np.testing.assert_array_equal(dark, dark[::-1, ::-1])


def test_colour_profiles_become_srgb_and_damaged_ones_are_ignored(load):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_and_blue_swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    for mode in ("RGB", "RGBA", "P"):
        red = Image.new("RGB", (8, 8), RED).convert(mode)
        assert np.abs(load(red, save={"icc_profile": red_and_blue_swapped}, size=4) - BLUE).max() <= 1
    assert (load(red, save={"icc_profile": b"nonsense"}) == RED).all()


def test_channels_convert_both_ways(load):
    assert load(QUADRANTS, channels=1).ravel().tolist() == [76, 150, 29, 255]  # ITU-R 601 luma
    assert load(np.array([[7]], np.uint8), channels=3).ravel().tolist() == [7, 7, 7]


def test_a_header_that_claims_too_many_pixels_is_refused(load, pictures):
    content = bytearray(pictures.encode(QUADRANTS))
    content[16:24] = struct.pack(">II", 100_000, 100_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(UserError, match="250 megapixels"):
        load(bytes(content))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"absent\.jpg: No such file"):
        read_image(tmp_path / "absent.jpg")


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.tuples(*[st.integers(1, 70)] * 4), st.sampled_from(["PNG", "JPEG"]))
def test_any_size_crops_to_any_size_and_keeps_a_flat_colour(tmp_path_factory, pictures, sides, format):
    path = tmp_path_factory.getbasetemp() / "flat"
    buffer = io.BytesIO()
    Image.new("L", sides[:2], 90).save(buffer, format)
    path.write_bytes(buffer.getvalue())
    np.testing.assert_array_equal(pictures.levels(read_image(path, sides[2:])), np.full((*sides[2:], 1), 90))


@pytest.mark.parametrize(
    ("size", "expected"), [(64, (64, 64)), ("64", (64, 64)), ("24x40", (24, 40)), ((24, 40), (24, 40))]
)
def test_sizes_are_height_by_width(size, expected):
    assert parse_size(size) == expected


@pytest.mark.parametrize("size", [0, -4, 1.5, True, "", "big", "8x", "8x8x3", (8, 0), 10**6])
def test_bad_sizes_are_refused(size):
    with pytest.raises(UserError, match="such as 24x40"):
        parse_size(size)
