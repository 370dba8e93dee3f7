"""Large JPEGs on a GPU's JPEG engines, against Pillow. Run it with -s to see the figures."""

import functools
import io
import itertools
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from devices import needs_gpu
from PIL import ExifTags, Image, ImageOps

pytestmark = needs_gpu


class Resize(NamedTuple):
    width: int = 224
    height: int = 224
    short_side: int = 0
    filter: str = "bilinear"

    def of(self, image):
        size = (
            [self.short_side * side // min(image.size) for side in image.size]
            if self.short_side
            else self[:2]
        )
        left, top = (size[0] - self.width) // 2, (size[1] - self.height) // 2
        resized = image.resize(size, Image.Resampling[self.filter.upper()])
        return np.asarray(resized.crop((left, top, left + self.width, top + self.height)), np.int16)


VIT, DINO = Resize(), Resize(short_side=256, filter="bicubic")
KINDS = {"4:2:0": ("RGB", 2), "4:2:2": ("RGB", 1), "4:4:4": ("RGB", 0), "grey": ("L", 0)}


def in_parallel(function, items):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(function, items))


def by_pillow(job):
    return job[1].of(ImageOps.exif_transpose(Image.open(job[0])).convert("RGB"))


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("jpegs"), itertools.count()

    def write(image, kind="4:2:0", orientation=1, **options):
        path, exif = folder / f"{next(numbers)}.jpg", Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        image.convert(KINDS[kind][0]).save(path, subsampling=KINDS[kind][1], exif=exif, **options)
        return path

    return write


@pytest.fixture(scope="module")
def decode(bin_dir):
    def run(jobs, threads=16):
        """For each (path, resize): who decoded it, or the error; and its pixels."""
        lines = "".join(f"{' '.join(map(str, resize))} {path}\n" for path, resize in jobs)
        command = [bin_dir / "gpu_jpeg_tool", str(threads)]
        done = subprocess.run(command, input=lines.encode(), capture_output=True, timeout=120)
        print(done.stderr.decode(), end="")
        assert done.returncode == 0
        output, results = io.BytesIO(done.stdout), []
        for _, (width, height, *_) in jobs:
            who = output.readline().decode().strip()
            pixels = output.read(3 * width * height if who in ("gpu", "host") else 0)
            results.append((who, np.frombuffer(pixels, np.uint8).reshape(-1, width, 3)))
        return results

    return run


@pytest.fixture(scope="module")
def mosaic(data_dir):
    """Photos side by side, since an enlarged one would be too smooth."""
    paths = sorted((data_dir / "photos").glob("*.jpg"))
    tile = functools.cache(lambda index: Image.open(paths[index]).convert("RGB").resize((403, 301)))

    def make(width, height, seed=0):
        image, random = Image.new("RGB", (width, height)), np.random.default_rng(seed)
        for corner in itertools.product(range(0, width, 403), range(0, height, 301)):
            image.paste(tile(random.integers(len(paths))), corner)
        return image

    return make


def test_noise_has_pillows_bytes_in_any_turn_and_crop(save, decode):
    """Odd sides, where the last chroma sample has only one pixel."""
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (1209, 1785, 3), np.uint8))
    resizes = [VIT, DINO, Resize(75, 45, 81), Resize(1024, 1024, 0, "bicubic"), Resize(1, 1, 0, "bicubic")]
    paths = [save(image, kind, turn, quality=12 * turn + 4) for kind in KINDS for turn in range(1, 9)]
    jobs = list(itertools.product(paths, resizes))
    results = zip(jobs, decode(jobs), in_parallel(by_pillow, jobs))
    outcomes = [(job, who, np.abs(pixels - expected).max()) for job, (who, pixels), expected in results]
    assert [outcome for outcome in outcomes if outcome[1:] != ("gpu", 0)] == []


def test_photos_have_pillows_bytes_alone_and_in_any_batch(save, decode, mosaic):
    sizes = [(4032, 3024), (1920, 1080), (2001, 1503), (1499, 2203), (2592, 1944)] * 5
    sizes += [(6144, 4096), (4096, 6144), (8192, 3072), (3072, 8192), (8191, 249), (249, 8191)]

    def write(index):
        image = mosaic(*sizes[index], seed=index)
        options = {
            "quality": (92, 75, 98)[index % 3],
            "restart_marker_rows": index % 2,
            "optimize": index % 4 == 3,
        }
        return [save(image, kind, 1 + index % 8, **options) for kind in KINDS]

    paths = itertools.chain(*in_parallel(write, range(len(sizes))))
    jobs = [(path, DINO if i // len(KINDS) % 2 else VIT) for i, path in enumerate(paths)]
    together = decode(jobs)
    assert [job for job, (who, _) in zip(jobs, together) if who != "gpu"] == []
    errors = np.abs(
        [pixels - expected for (_, pixels), expected in zip(together, in_parallel(by_pillow, jobs))]
    )
    for i, kind in enumerate(KINDS):
        own = errors[i :: len(KINDS)]
        print(f"{kind}: {len(own)} photos, {(own > 0).mean():.2%} of bytes differ, by at most {own.max()}")
    assert errors.max() == 0
    for (_, pixels), (_, alone) in zip(together[::3], decode(jobs[::3], threads=1)):
        np.testing.assert_array_equal(pixels, alone)


def test_the_rest_goes_to_libjpeg_and_harms_no_neighbour(save, decode, mosaic):
    photo = mosaic(1920, 1080)
    good, cut, holed = (save(photo) for _ in range(3))
    whole = good.read_bytes()
    cut.write_bytes(whole[:-300])
    holed.write_bytes(whole[:100_000] + whole[150_000:])
    others = [save(photo, progressive=True), save(photo, "4:4:4", keep_rgb=True)]
    others += [save(mosaic(*size)) for size in ((1600, 1200), (8200, 300), (6200, 4100))]
    jobs = [(path, DINO) for other in [cut, holed, *others] for path in (good, other)]
    results = decode(jobs)
    assert {(who, pixels.tobytes()) for who, pixels in results[::2]} == {("gpu", results[0][1].tobytes())}
    assert "cut short" in results[1][0] and "cannot be decoded" in results[3][0]
    for job, (who, pixels) in zip(jobs[5::2], results[5::2]):
        assert who == "host"
        np.testing.assert_array_equal(pixels, by_pillow(job))
