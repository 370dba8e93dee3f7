"""What is handed to a GPU's JPEG engines: the same picture, and never one that libjpeg would refuse."""

import io
import random

import numpy as np
import pytest
from PIL import ExifTags, Image
from preprocess_probe import run_probe


def jpeg(mode="RGB", size=(75, 53), noise=30, **options):
    ramp = np.add.outer(np.arange(size[1]) * 3, np.arange(size[0]) * 2)[..., None] + [0, 60, 120]
    pixels = (ramp % 256 + np.random.default_rng(0).normal(0, noise, ramp.shape)).clip(0, 255)
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).convert(mode).save(file, **{"format": "JPEG"} | options)
    return file.getvalue()


def plain(bin_dir, files):
    return [answer.data for answer in run_probe(bin_dir, files, plain_jpeg=True)]


def pixels(file):
    return Image.open(io.BytesIO(file)).convert("RGB").tobytes()


USUAL = [
    jpeg(mode, size, noise, subsampling=subsampling, quality=quality, **options)
    for mode, subsampling in (("RGB", 0), ("RGB", 1), ("RGB", 2), ("L", 0), ("L", 2))
    for size in ((75, 53), (1, 1))
    for noise, quality in ((0, 30), (6, 85), (200, 100))
    for options in ({}, {"optimize": True}, {"restart_marker_blocks": 1}, {"restart_marker_blocks": 7})
]


def test_usual_files_keep_their_pixels(bin_dir):
    files = [*USUAL, USUAL[4][:-2], USUAL[4] + b"a phone's trailer \xff\xd8\xff"]
    assert [pixels(file) for file in plain(bin_dir, files)] == [
        pixels(USUAL[i]) for i in [*range(len(USUAL)), 4, 4]
    ]


def test_photos_keep_their_pixels(bin_dir, data_dir):
    photos = [path.read_bytes() for path in sorted((data_dir / "photos").glob("*.jpg"))]
    taken = [(photo, file) for photo, file in zip(photos, plain(bin_dir, photos)) if file]
    assert len(taken) > 0.9 * len(photos)
    assert all(pixels(photo) == pixels(file) for photo, file in taken)


def test_metadata_is_left_behind(bin_dir):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    tagged, bare = plain(bin_dir, [jpeg(exif=exif, comment="note", icc_profile=bytes(500)), jpeg()])
    assert tagged == bare != b""


@pytest.mark.parametrize(
    "file",
    [
        jpeg(progressive=True),
        jpeg("CMYK"),
        jpeg(keep_rgb=True),
        jpeg(qtables=[[300] * 64] * 2),
        jpeg(format="PNG"),
    ],
    ids=["progressive", "CMYK", "RGB", "16-bit steps", "PNG"],
)
def test_other_kinds_are_left_to_the_host(bin_dir, file):
    assert run_probe(bin_dir, [file], plain_jpeg=True)[0][::2] == ("", b"")


def test_no_cut_file_passes(bin_dir):
    cuts = [file[:end] for file in (USUAL[4], USUAL[7]) for end in range(len(file) - 2)]
    assert set(plain(bin_dir, cuts)) == {b""}


def test_a_damaged_file_passes_only_if_libjpeg_finds_the_same_picture_in_it(bin_dir):
    rng, files = random.Random(0), []
    for _ in range(6000):
        file = bytearray(rng.choice(USUAL))
        at = rng.randrange(2, len(file))
        file[at : at + rng.choice((0, 1, 1, 1, 40))] = rng.choice(
            (b"", b"\xff", b"\xff\xd3", rng.randbytes(1))
        )
        files.append(bytes(file))
    flags = {"max_pixels": 100_000}
    decoded = run_probe(bin_dir, files, **flags)
    passed = [
        (a.data, d) for a, d in zip(run_probe(bin_dir, files, plain_jpeg=True, **flags), decoded) if a.data
    ]
    assert len(passed) > 500 and sum(bool(answer.error) for answer in decoded) > 2000
    for again, (_, first) in zip(run_probe(bin_dir, [file for file, _ in passed]), passed):
        assert (first.error, again.error) == ("", "") and first.data == again.data
