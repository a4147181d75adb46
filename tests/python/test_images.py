"""Decoding and resizing against Pillow."""

import io
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageOps

from build_folder import built


def ours(path, *resize):
    command = [built("tests/dump_image"), path, *map(str, resize)]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    return np.asarray(Image.open(io.BytesIO(output)).convert("RGB"), int)


def pillows(path):
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image).convert("RGB"), int)


def noise(width=53, height=37):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 4), np.uint8)
    return Image.fromarray(pixels)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("baseline.jpg", "RGB", {}),
        ("full_chroma.jpg", "RGB", {"subsampling": 0}),
        ("progressive.jpg", "RGB", {"progressive": True}),
        ("restarts.jpg", "RGB", {"restart_marker_blocks": 2}),
        ("grey.jpg", "L", {}),
        ("cmyk.jpg", "CMYK", {}),
        ("one_bit.png", "1", {}),
        ("grey.png", "L", {}),
        ("grey_with_key.png", "L", {"transparency": 128}),
        ("grey_alpha.png", "LA", {}),
        ("palette.png", "P", {}),
        ("palette_alpha.png", "P", {"transparency": bytes(range(256))}),
        ("colour.png", "RGB", {}),
        ("alpha.png", "RGBA", {}),
    ],
)
def test_decoding(tmp_path, name, mode, options):
    image = Image.frombytes("CMYK", (53, 37), noise().tobytes()) if mode == "CMYK" else noise()
    (image.convert("RGB") if mode == "P" else image).convert(mode).save(tmp_path / name, **options)
    # Builds of libjpeg, and ways to blend, may round differently.
    assert np.abs(ours(tmp_path / name) - pillows(tmp_path / name)).max() <= 1


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"turned.{suffix}"
    noise().convert("RGB").save(path, exif=exif)
    assert ours(path).shape == ((53, 37, 3) if orientation > 4 else (37, 53, 3))
    assert np.abs(ours(path) - pillows(path)).max() <= 1


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    ("source", "target"),
    [
        ((800, 600), (341, 256)),
        ((28, 28), (224, 224)),
        ((301, 17), (19, 40)),
        ((97, 61), (97, 30)),
        ((200, 150), (7, 1)),
        ((1, 1), (5, 4)),
    ],
)
def test_resizing(tmp_path, method, mode, source, target):
    image = noise(*source).convert(mode)
    image.save(tmp_path / "source.png", compress_level=0)
    expected = image.resize(target, Image.Resampling[method.upper()]).convert("RGB")
    difference = np.abs(ours(tmp_path / "source.png", *target, method) - np.asarray(expected))
    # Pillow computes in fixed point, so a value near a half may round the other way.
    assert difference.max() <= 1
    assert difference.mean() < 0.02
