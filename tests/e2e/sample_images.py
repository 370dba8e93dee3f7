"""Image files made on the spot, and what Pillow reads in them."""

import io
import struct

import numpy as np
from PIL import Image, ImageOps


def picture(width, height, seed=0):
    """Soft blobs of colour with some grain: no two of its turns or mirror images are alike."""
    random = np.random.default_rng(seed)
    blobs = Image.fromarray(random.integers(0, 256, (7, 9, 3), np.uint8))
    smooth = np.asarray(blobs.resize((width, height), Image.Resampling.BICUBIC), np.int16)
    return Image.fromarray((smooth + random.integers(-12, 13, smooth.shape)).clip(0, 255).astype(np.uint8))


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def turned_jpeg(orientation, byte_order):
    mark = {"<": b"II", ">": b"MM"}[byte_order]
    tiff = mark + struct.pack(f"{byte_order}HIHHHIHHI", 42, 8, 1, 0x0112, 3, 1, orientation, 0, 0)
    return encoded(picture(320, 200), "JPEG", exif=b"Exif\0\0" + tiff)


def odd_images():
    """By name: files of the shapes, orientations and colour modes that servers get wrong."""
    photo = picture(300, 260)
    translucent = photo.copy()
    translucent.putalpha(picture(300, 260, seed=1).convert("L"))
    return {
        "1x1": encoded(picture(1, 1), "PNG"),
        "1000x1": encoded(picture(1000, 1), "PNG"),
        "1x1000": encoded(picture(1, 1000), "PNG"),
        "12 megapixels": encoded(picture(1008, 756).resize((4032, 3024)), "JPEG"),
        "CMYK": encoded(photo.convert("CMYK"), "JPEG"),
        "grey": encoded(photo.convert("L"), "JPEG"),
        "progressive": encoded(photo, "JPEG", progressive=True),
        "palette": encoded(photo.quantize(64), "PNG"),
        "RGBA": encoded(translucent, "PNG"),
        "WebP": encoded(photo, "WEBP"),
    } | {f"orientation {order}{n}": turned_jpeg(n, order) for order in "<>" for n in range(1, 9)}


def half_a_jpeg():
    whole = encoded(picture(300, 260), "JPEG")
    return whole[: len(whole) // 2]


def upright(file):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")


def pixel_values(files):
    """[files, 3, 224, 224], as ViT's processor makes them with Pillow."""
    images = np.stack([upright(file).resize((224, 224), Image.Resampling.BILINEAR) for file in files])
    return np.ascontiguousarray((images.astype(np.float32) / 127.5 - 1).transpose(0, 3, 1, 2))
