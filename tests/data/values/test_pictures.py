"""Files as pixels."""

import contextlib
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from pg_automl.common.errors import BadData, LimitExceeded
from pg_automl.data.values import pictures
from tests.support.pictures import bar, saved, stored_variously

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8))


def read(file, height=12, width=20, channels=3):
    picture, _ = pictures.upright("it", file, max(height, width))
    return pictures.pixels(picture, height, width, channels)


def claiming(width, height):
    """A tiny PNG whose header gives another size."""
    file = saved(NOISE)
    header = b"IHDR" + struct.pack(">II", width, height) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_it_is_turned_as_pillow_would_turn_it(orientation, format, tmp_path):
    (path := tmp_path / "file").write_bytes(saved(NOISE, format, orientation))
    expected = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    picture, size = pictures.upright("it", path.read_bytes(), 64)
    assert size == expected.shape[:2]
    np.testing.assert_equal(np.asarray(picture), expected)


def test_damaged_tags_do_not_spoil_a_picture():
    np.testing.assert_equal(read(saved(NOISE, exif=b"Exif\0\0nonsense")), np.asarray(NOISE))


@pytest.mark.parametrize("way", range(6))
def test_every_way_of_storing_a_large_picture_gives_its_pixels(way):
    found = read(stored_variously(bar(0.3, 600, 400), way))
    assert np.abs(found - read(saved(bar(0.3, 600, 400)))).mean() < 2


@pytest.mark.parametrize("channels", [1, 3])
def test_grey_is_the_same_in_every_mode(channels):
    grey = NOISE.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    expected = np.repeat(np.asarray(grey)[..., None], channels, 2)
    for picture in (deep, *map(grey.convert, ("L", "LA", "P", "RGB", "RGBA"))):
        np.testing.assert_allclose(read(saved(picture), channels=channels), expected, atol=1e-3)
    assert set(read(saved(grey.convert("1"))).flat) == {0, 255}


def test_what_is_transparent_is_white():
    hidden = NOISE.copy()
    hidden.putalpha(0)
    assert (read(saved(hidden)) == 255).all()
    assert (read(saved(Image.new("P", (5, 5), 0), transparency=0)) == 255).all()


@pytest.mark.parametrize("levels", [[0], [255], [128], [0, 255], [255, 128]])
def test_strokes_of_any_level_show_on_a_transparent_picture(levels):
    layer = np.zeros((12, 20, 4), np.uint8)
    for row, level in enumerate(levels):
        layer[row] = level, level, level, 255
    found = read(saved(Image.fromarray(layer)), channels=1)[:, 0, 0]
    assert found[: len(levels)].tolist() == levels
    assert np.abs(found[: len(levels)] - found[-1]).min() > 100


def test_large_metadata_does_not_spoil_a_png():
    notes = PngImagePlugin.PngInfo()
    notes.add_text("history", "x" * 3_000_000, zip=True)
    file = saved(NOISE, pnginfo=notes, icc_profile=bytes(2_000_000))
    np.testing.assert_equal(read(file), np.asarray(NOISE))


@pytest.mark.parametrize("format", ["GIF", "BMP", "TIFF", "PPM"])
def test_other_formats_are_refused(format):
    with pytest.raises(BadData, match="it is not a PNG or JPEG image"):
        read(saved(NOISE, format))


@pytest.mark.parametrize("size", [(8001, 8000), (70_000, 1), (60_000, 60_000)])
def test_a_huge_picture_is_refused_by_its_header(size):
    with pytest.raises(LimitExceeded, match="64,000,000 in all and 65,535 a side"):
        read(claiming(*size))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_damage_gives_pixels_or_our_own_error(format):
    file, rng = saved(NOISE, format, orientation=6), np.random.default_rng(0)
    for length in (5, 30, len(file) - 40):
        with pytest.raises(BadData, match="it is a broken image"):
            read(file[:length])
    for _ in range(300):
        damaged = np.frombuffer(file, np.uint8).copy()
        damaged[rng.integers(len(file), size=2)] = rng.integers(256, size=2)
        with contextlib.suppress(BadData, LimitExceeded):
            assert np.isfinite(read(damaged.tobytes())).all()
