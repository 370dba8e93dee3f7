"""The resize gives the same bytes as Pillow."""

import subprocess

import numpy as np
import pytest
from PIL import Image

FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
VIT = (224, 224)

pytestmark = pytest.mark.parametrize("filter_name", FILTERS)


def noise(size, seed):
    """Half the images are only black and white, where the bicubic filter overshoots most."""
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)
    return Image.fromarray(pixels if seed % 2 else pixels // 128 * 255)


def assert_equal_to_pillow(bin_dir, filter_name, jobs):
    request = b"".join(
        f"{image.width} {image.height} {size[0]} {size[1]} {filter_name}\n".encode() + image.tobytes()
        for image, size in jobs
    )
    reply = subprocess.run([bin_dir / "resize_tool"], input=request, capture_output=True, check=True).stdout
    at = 0
    for image, size in jobs:
        expected = np.asarray(image.resize(size, FILTERS[filter_name]))
        got = np.frombuffer(reply, np.uint8, expected.size, at).reshape(expected.shape)
        np.testing.assert_array_equal(got, expected, err_msg=f"{image.size} to {size}")
        at += expected.size
    assert at == len(reply) > 0


def test_usual_and_extreme_shapes(bin_dir, filter_name):
    sizes = [(1, 1), (1000, 1), (1, 1000), VIT, (224, 300), (300, 224), (223, 225), (640, 480), (4032, 3024)]
    sizes += [(100_000, 2), (2, 100_000)]
    assert_equal_to_pillow(bin_dir, filter_name, [(noise(size, i), VIT) for i, size in enumerate(sizes)])


def test_tall_images_change_the_order_of_the_passes(bin_dir, filter_name):
    jobs = [
        (noise((width, 100 * width + extra), extra + 1), size)
        for width in (2, 3, 7)
        for extra in (-1, 0, 1)
        for size in (VIT, (5, 100 * width + 1), (5, 900))
    ]
    assert_equal_to_pillow(bin_dir, filter_name, jobs)


def test_random_shapes(bin_dir, filter_name):
    shapes = np.exp(np.random.default_rng(0).uniform(0, 6.2, (400, 2, 2))).astype(int).tolist()
    jobs = [(noise(source, i), tuple(target)) for i, (source, target) in enumerate(shapes)]
    assert_equal_to_pillow(bin_dir, filter_name, jobs)


def test_photos(bin_dir, data_dir, filter_name):
    photos = [Image.open(path).convert("RGB") for path in sorted((data_dir / "photos").glob("*.jpg"))]
    assert_equal_to_pillow(bin_dir, filter_name, [(photo, VIT) for photo in photos])
