"""The resize gives the same bytes as Pillow, and the crop as transformers' image processors."""

import subprocess

import numpy as np
import pytest
from PIL import Image
from transformers import CLIPImageProcessorPil

FILTERS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}
VIT = (224, 224)

pytestmark = pytest.mark.parametrize("filter_name", FILTERS)


def noise(size, seed):
    """Half the images are only black and white, where the bicubic filter overshoots most."""
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)
    return Image.fromarray(pixels if seed % 2 else pixels // 128 * 255)


def resized(bin_dir, filter_name, jobs):
    """A job is an image, the final size, and the short side and the two uncropped sides, or zeros."""
    request = b"".join(
        " ".join(map(str, (*image.size, *size, *crop, filter_name))).encode() + b"\n" + image.tobytes()
        for image, size, crop in jobs
    )
    reply = subprocess.run([bin_dir / "resize_tool"], input=request, capture_output=True, check=True).stdout
    ends = np.cumsum([3 * width * height for _, (width, height), _ in jobs])
    parts = np.split(np.frombuffer(reply, np.uint8), ends[:-1])
    return [part.reshape(size[1], size[0], 3) for part, (_, size, _) in zip(parts, jobs)]


def assert_equal_to_pillow(bin_dir, filter_name, jobs):
    results = resized(bin_dir, filter_name, [(image, size, (0, 0, 0)) for image, size in jobs])
    for got, (image, size) in zip(results, jobs):
        expected = np.asarray(image.resize(size, FILTERS[filter_name]))
        np.testing.assert_array_equal(got, expected, err_msg=f"{image.size} to {size}")


def assert_equal_to_transformers(bin_dir, filter_name, jobs):
    processor = CLIPImageProcessorPil(resample=FILTERS[filter_name], do_rescale=False, do_normalize=False)
    for got, (image, size, (short, width, height)) in zip(resized(bin_dir, filter_name, jobs), jobs):
        expected = processor(
            image,
            size={"shortest_edge": short} if short else {"width": width, "height": height},
            crop_size={"width": size[0], "height": size[1]},
        ).pixel_values[0]
        np.testing.assert_array_equal(got, expected.transpose(1, 2, 0), err_msg=f"{image.size} to {size}")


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


def test_the_crops_of_clip_and_dinov2(bin_dir, filter_name):
    sizes = [(1, 1), (60, 1), (1, 60), VIT, (256, 256), (224, 301), (301, 224), (257, 256), (2016, 1512)]
    crops = [(224, 0, 0), (256, 0, 0), (0, 256, 256)]
    jobs = [(noise(size, i), VIT, crop) for i, size in enumerate(sizes) for crop in crops]
    assert_equal_to_transformers(bin_dir, filter_name, jobs)


def test_random_crops(bin_dir, filter_name):
    random = np.random.default_rng(1)
    sources = (
        np.exp(random.uniform(0, 6.2, (300, 2))).astype(int).tolist() + [(7, 700), (7, 701), (9, 2000)] * 8
    )
    jobs = []
    for i, source in enumerate(sources):
        width, height, right, below = random.integers(0, 30 if source[1] < 700 else 4, 4).tolist()
        size = (width + 1, height + 1)
        crop = (max(size) + right, 0, 0) if i % 2 else (0, size[0] + right, size[1] + below)
        jobs.append((noise(source, i // 2), size, crop))
    assert_equal_to_transformers(bin_dir, filter_name, jobs)


def test_a_thread_of_an_image_is_never_enlarged_whole(bin_dir, filter_name):
    """Its resized self would have 2.6e9 columns, but the crop sees only the middle five pixels."""
    middle = noise((9, 1), 1)
    thread = Image.new("RGB", (10_000_001, 1))
    thread.paste(middle, (4_999_996, 0))
    long, short = resized(bin_dir, filter_name, [(image, VIT, (256, 0, 0)) for image in (thread, middle)])
    np.testing.assert_array_equal(long, short)
