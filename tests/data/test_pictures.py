from fractions import Fraction

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from simmer import InputError, limits
from simmer.data.pictures import convert_channels, probe_image, read_picture
from simmer.data.resize import fit, resize

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
sizes = st.integers(1, 13)


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(sizes, sizes, sizes, sizes)
def test_resize_is_exact_mean_of_covered_area(height, width, new_height, new_width):
    image = np.random.default_rng(height).integers(0, 256, (height, width, 1), np.uint8)
    upsampled = image.repeat(new_height, 0).repeat(new_width, 1).astype(int)
    sums = upsampled.reshape(new_height, height, new_width, width).sum(axis=(1, 3))
    expected = [[int(Fraction(int(total), height * width) + Fraction(1, 2)) for total in row] for row in sums]
    assert resize(image, (new_height, new_width))[..., 0].tolist() == expected


def test_fit_resizes_batch_like_single_images():
    batch = np.stack([PIXELS, PIXELS[::-1]])
    assert np.array_equal(fit(batch, (4, 3)), [fit(image, (4, 3)) for image in batch])


def test_fit_crops_center():
    assert np.array_equal(fit(PIXELS, (6, 6)), PIXELS[:, 2:8])


def test_convert_channels_matches_pillow_grayscale():
    assert np.array_equal(convert_channels(PIXELS, 1)[..., 0], Image.fromarray(PIXELS).convert("L"))


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_read_picture_applies_exif_orientation(tmp_path, suffix):
    path, exif = tmp_path / f"rotated.{suffix}", Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(PIXELS)).save(path, exif=exif)
    assert np.array_equal(read_picture(path, 3), PIXELS)
    assert probe_image(path, 1)[0] == PIXELS.shape


def test_read_picture_scales_16_bit_values(tmp_path):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert np.array_equal(read_picture(tmp_path / "deep.png", 3), PIXELS[..., :1].repeat(3, 2))


def test_read_picture_composites_transparency_on_white(tmp_path):
    Image.fromarray(np.array([[[9, 8, 7, 255], [9, 8, 7, 0]]], np.uint8)).save(tmp_path / "a.png")
    assert read_picture(tmp_path / "a.png", 3).tolist() == [[[9, 8, 7], [255, 255, 255]]]


@pytest.mark.parametrize("mode", ["P", "CMYK", "LA", "1"])
def test_read_picture_converts_other_color_modes(tmp_path, mode):
    Image.new("RGB", (4, 4), "white").convert(mode).save(tmp_path / "white.tiff")
    assert (read_picture(tmp_path / "white.tiff", 3) == 255).all()


@pytest.mark.parametrize("read", [probe_image, read_picture])
def test_image_readers_name_truncated_file(tmp_path, read):
    path = tmp_path / "half.jpg"
    Image.fromarray(np.tile(PIXELS, (20, 20, 1))).save(path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match=r"half\.jpg"):
        read(path, 3)


def test_read_picture_rejects_floating_point_pixels(tmp_path):
    Image.fromarray(PIXELS[..., 0].astype(np.float32) / 255).save(tmp_path / "float.tif")
    with pytest.raises(InputError, match=r"float\.tif.*floating point"):
        read_picture(tmp_path / "float.tif", 1)


def test_read_picture_rejects_image_above_pixel_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IMAGE_PIXEL_COUNT", 59)
    Image.fromarray(PIXELS).save(tmp_path / "big.png")
    with pytest.raises(InputError, match="limit"):
        read_picture(tmp_path / "big.png", 3)
