"""The image decoder against Pillow's exif_transpose and convert("RGB"), to the last bit."""

import io
import os
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin
from preprocess_probe import run_probe

FORMATS = ["JPEG", "PNG", "WEBP"]


def picture(mode="RGB", size=(83, 70), seed=0):
    """Noise, which no flip or swap of channels leaves the same."""
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 4), np.uint8)
    if mode == "CMYK":
        return Image.frombytes(mode, size, pixels.tobytes())
    return Image.fromarray(pixels if mode.endswith("A") else pixels[..., :3]).convert(mode)


def save(image, file_format, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def exif(orientation, order="<", long=False):
    """A TIFF header and one directory, whose first entry is the camera's make."""
    value = struct.pack(f"{order}I" if long else f"{order}H2x", orientation)
    return b"".join(
        [
            b"Exif\0\0II" if order == "<" else b"Exif\0\0MM",
            struct.pack(f"{order}HIH", 42, 8, 2),
            struct.pack(f"{order}HHI4s", 0x10F, 2, 4, b"abc"),
            struct.pack(f"{order}HHI4sI", 0x112, 4 if long else 3, 1, value, 0),
        ]
    )


def png_chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def raw_png(colour_type, depth, interlaced, extra=b"", width=13, height=11):
    """Random samples in any of PNG's layouts, most of which Pillow cannot write."""
    rng = random.Random(depth)
    bits = depth * {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour_type]
    adam7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
    rows = [
        bytes([rng.randrange(5)]) + rng.randbytes((len(range(x, width, x_step)) * bits + 7) // 8)
        for x, y, x_step, y_step in (adam7 if interlaced else [(0, 0, 1, 1)])
        for _ in range(y, height, y_step)
    ]
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced))
    palette = png_chunk(b"PLTE", rng.randbytes(3 << depth)) if colour_type == 3 else b""
    pixels = png_chunk(b"IDAT", zlib.compress(b"".join(rows)))
    return b"\x89PNG\r\n\x1a\n" + header + palette + extra + pixels + png_chunk(b"IEND", b"")


def with_adobe_transform(jpeg, transform):
    """The same samples, declared as RGB or CMYK (0), YCbCr (1) or YCCK (2)."""
    place = jpeg.index(b"Adobe") + 11
    return jpeg[:place] + bytes([transform]) + jpeg[place + 1 :]


def small_first_frame():
    canvas = Image.new("RGBA", (83, 70))
    canvas.paste(picture(size=(20, 30)), (10, 6))
    return save(canvas, "WEBP", save_all=True, append_images=[picture("RGBA")], lossless=True)


def samples():
    frames = {"save_all": True, "append_images": [picture(seed=1)]}
    files = {
        **{f"jpeg {mode}": save(picture(mode), "JPEG") for mode in ["L", "RGB", "CMYK"]},
        **{f"progressive {m}": save(picture(m), "JPEG", progressive=True) for m in ["L", "RGB", "CMYK"]},
        **{f"jpeg {s}": save(picture(), "JPEG", subsampling=s) for s in ["4:4:4", "4:2:2", "4:2:0"]},
        "jpeg stored as RGB": save(picture(), "JPEG", keep_rgb=True),
        "jpeg YCCK": with_adobe_transform(save(picture("CMYK"), "JPEG"), 2),
        "jpeg with restarts": save(picture(), "JPEG", restart_marker_blocks=2),
        "jpeg of two pictures": save(picture(), "MPO", **frames),
        **{f"png {mode}": save(picture(mode), "PNG") for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]},
        "png palette with alpha": save(picture("P"), "PNG", transparency=bytes(range(200))),
        "png with gamma": raw_png(2, 8, False, png_chunk(b"gAMA", struct.pack(">I", 20000))),
        "png with a bad profile": save(picture(), "PNG", icc_profile=b"not a profile"),
        "png animation": save(picture(), "PNG", **frames),
        **{f"webp {mode}": save(picture(mode), "WEBP") for mode in ["L", "RGB", "RGBA"]},
        **{
            f"webp lossless {mode}": save(picture(mode), "WEBP", lossless=True)
            for mode in ["P", "RGB", "RGBA"]
        },
        "webp animation": save(picture(), "WEBP", **frames),
        "webp with a small first frame": small_first_frame(),
    }
    for colour_type, depths in {
        0: [1, 2, 4, 8, 16],
        2: [8, 16],
        3: [1, 2, 4, 8],
        4: [8, 16],
        6: [8, 16],
    }.items():
        for depth in depths:
            for interlaced in (False, True):
                files[f"png type {colour_type}/{depth}/{interlaced}"] = raw_png(
                    colour_type, depth, interlaced
                )
    return files


def reference_pixels(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.mode == "I;16":
        # Pillow clips 16-bit grey at 255, which whitens it. We keep the high byte, as for colour.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image.info.pop("transparency", None)
    return np.asarray(image.convert("RGB"))


def pixels_of(answer):
    assert answer.error == ""
    return np.frombuffer(answer.data, np.uint8).reshape(*answer.numbers, 3)


def assert_same(bin_dir, files):
    answers = run_probe(bin_dir, files.values())
    for (name, file), answer in zip(files.items(), answers, strict=True):
        assert answer.error == "", name
        np.testing.assert_array_equal(pixels_of(answer), reference_pixels(file), err_msg=str(name))
    return answers


@pytest.mark.parametrize(("pattern", "count"), [("pngsuite/*.png", 60), ("photos/*.jpg", 125)])
def test_public_files(bin_dir, data_dir, pattern, count):
    files = {path.name: path.read_bytes() for path in data_dir.glob(pattern)}
    assert len(files) == count
    assert_same(bin_dir, files)


def test_colour_modes(bin_dir):
    assert_same(bin_dir, samples())


@pytest.mark.parametrize("file_format", FORMATS)
def test_extreme_shapes(bin_dir, file_format):
    sizes = [(1, 1), (1000, 1), (1, 1000), (2, 3)]
    assert_same(bin_dir, {size: save(picture(size=size), file_format, exif=exif(6)) for size in sizes})


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("long", [False, True])
def test_exif_orientation(bin_dir, file_format, order, long):
    files = {value: save(picture(), file_format, exif=exif(value, order, long)) for value in range(10)}
    assert len({answer.data for answer in assert_same(bin_dir, files)}) == 8


def test_orientation_stored_in_other_ways(bin_dir):
    def png_with_text(key, value, **options):
        info = PngImagePlugin.PngInfo()
        (info.add_itxt if key.startswith("XML") else info.add_text)(key, value, **options)
        return save(picture(), "PNG", pnginfo=info)

    png = save(picture(), "PNG")
    attribute, element = b'<x tiff:Orientation="6"/>', b"<tiff:Orientation>8</tiff:Orientation>"
    profile = f"\nexif\n{len(exif(6)):8}\n{exif(6)[:20].hex()}\n{exif(6)[20:].hex()}\n"
    files = {
        "after the pixels": png[:-12] + png_chunk(b"eXIf", exif(6)[6:]) + png[-12:],
        "with JPEG's prefix": png[:33] + png_chunk(b"eXIf", exif(6)) + png[33:],
        "raw profile": png_with_text("Raw profile type exif", profile, zip=True),
        "png xmp": png_with_text("XML:com.adobe.xmp", attribute.decode()),
        "jpeg xmp": save(picture(), "JPEG", xmp=attribute),
        "webp xmp": save(picture(), "WEBP", xmp=element),
        "exif over xmp": save(picture(), "JPEG", xmp=element, exif=exif(5)),
    }
    assert [answer.numbers.tolist() for answer in assert_same(bin_dir, files)] == [[83, 70]] * len(files)


def test_harmless_damage_is_let_pass(bin_dir):
    jpeg, png, webp = (save(picture(), file_format) for file_format in FORMATS)
    tables = jpeg.index(b"\xff\xdb")
    originals_and_damaged = [
        *((file, file + b"trailing bytes") for file in (jpeg, png, webp)),
        (jpeg, jpeg[:-2]),
        (jpeg, jpeg[:tables] + b"\0\0\0" + jpeg[tables:]),
        (jpeg, save(picture(), "JPEG", exif=b"Exif\0\0nonsense")),
        (png, png[:-12]),
    ]
    answers = run_probe(bin_dir, [damaged for _, damaged in originals_and_damaged])
    for (original, _), answer in zip(originals_and_damaged, answers, strict=True):
        np.testing.assert_array_equal(pixels_of(answer), reference_pixels(original))


@pytest.mark.parametrize(
    ("file_format", "options", "name", "trailer"),
    [
        ("JPEG", {}, "JPEG", 2),
        ("JPEG", {"progressive": True}, "JPEG", 0),
        ("JPEG", {"restart_marker_blocks": 1}, "JPEG", 2),
        ("PNG", {}, "PNG", 12),
        ("WEBP", {}, "WebP", 0),
        ("WEBP", {"lossless": True, "exif": exif(6)}, "WebP", 0),
    ],
)
def test_every_cut_is_refused(bin_dir, file_format, options, name, trailer):
    file = save(picture(size=(33, 20)), file_format, **options)
    *cut, whole = run_probe(bin_dir, [*(file[:size] for size in range(12, len(file) - trailer)), file])
    assert len(cut) > 100
    for answer in cut:
        assert answer.error.startswith(f"invalid_argument: the {name} image cannot be decoded")
        assert "cut short" in answer.error
    np.testing.assert_array_equal(pixels_of(whole), reference_pixels(file))


@pytest.mark.parametrize("file_format", FORMATS)
def test_pixel_limit(bin_dir, file_format):
    files = [save(picture(size=size), file_format) for size in [(10, 11), (10, 10)]]
    over, at_limit = run_probe(bin_dir, files, max_pixels=100)
    assert "10 x 11 = 110 pixels, but the limit is 100" in over.error
    assert pixels_of(at_limit).shape == (10, 10, 3)


def repair_png_checksums(file):
    """Lets a mutation reach the code behind the checksum."""
    position = 8
    while position + 12 <= len(file):
        end = position + 8 + int.from_bytes(file[position : position + 4])
        if end + 4 > len(file):
            break
        file[end : end + 4] = struct.pack(">I", zlib.crc32(file[position + 4 : end]))
        position = end + 4


def test_mutated_files_decode_or_are_refused(bin_dir):
    rng = random.Random(0)
    seeds = [*samples().values(), *(save(picture(), name, exif=exif(6)) for name in FORMATS * 5)]
    files = []
    for _ in range(int(os.environ.get("FUSELINE_TEST_MUTATIONS", "3000"))):
        file = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 4)):
            # Headers and metadata sit at the two ends.
            place = rng.choice([rng.randrange(len(file)), rng.randrange(200), -rng.randrange(60)]) % len(file)
            file[place : place + rng.choice([1, 1, 1, 0, 4])] = rng.randbytes(1)
        if file.startswith(b"\x89PNG"):
            repair_png_checksums(file)
        files.append(bytes(file))
    answers = run_probe(bin_dir, files, max_pixels=100_000)
    assert len(answers) == len(files)
    assert {answer.error.partition(":")[0] for answer in answers} == {"", "invalid_argument"}
