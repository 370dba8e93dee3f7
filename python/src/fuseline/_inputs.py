"""Turns the caller's values into inputs of the API."""

import io
import numbers
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from ._errors import InputError


class PillowImage(Protocol):
    """Stands for PIL.Image.Image, which need not be installed."""

    def getbands(self) -> tuple[str, ...]: ...


# A text, or an image as its file's contents, its path or its pixels.
One: TypeAlias = str | bytes | bytearray | memoryview | os.PathLike[str] | PillowImage
# In a list there may also be pairs of texts, and lists of token ids.
Input: TypeAlias = One | Sequence[str] | Sequence[int]


class Encoded(NamedTuple):
    wire: Any  # What the request's list of inputs takes.
    size: int  # About as many bytes.


class Unusable(Exception):
    """Its text follows "input 3" in a message."""


def _is_pillow(value: object) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def is_one(value: object) -> bool:
    """Whether a method was given a lone input, rather than many."""
    return isinstance(value, str | bytes | bytearray | memoryview | os.PathLike) or _is_pillow(value)


def as_many(inputs: Any) -> Iterable[Any]:
    if is_one(inputs):
        return [inputs]
    kind = type(inputs).__name__
    if isinstance(inputs, Mapping) or hasattr(inputs, "columns"):  # A loop would give its keys.
        raise TypeError(f"expected inputs, but got a whole {kind}; pass its values, or one column")
    if not hasattr(inputs, "__iter__") and not hasattr(inputs, "__getitem__"):
        raise TypeError(f"expected a text, an image or an iterable of inputs, but got {kind}")
    return inputs


def text_or_ids(value: Any) -> Any:
    """For a method that takes one input, where a list of two texts would pass for a pair."""
    if isinstance(value, list | tuple | np.ndarray) and any(isinstance(part, str) for part in value):
        raise TypeError("expected one text or its token ids, but got several texts; make a call for each")
    return value


def _text_size(text: str) -> int:
    try:
        return len(text.encode())
    except UnicodeEncodeError as error:
        raise Unusable(
            f" has the lone surrogate U+{ord(text[error.start]):X} at character {error.start}, which UTF-8"
            " cannot hold; decode its source with the right encoding"
        ) from None


def _image_file(value: Any) -> bytes:
    if isinstance(value, os.PathLike):
        try:
            return Path(value).read_bytes()
        except OSError as error:
            raise Unusable(f": cannot read {os.fspath(value)!r}: {error.strerror}") from None
    if not _is_pillow(value):
        return bytes(value)
    from PIL import ImageOps

    # Upright, RGB and lossless: the pixels that the server would get from the image's own file.
    file = io.BytesIO()
    try:
        upright = ImageOps.exif_transpose(value) or value
        upright.convert("RGB").save(file, "PNG", compress_level=1)
    except (OSError, ValueError, SyntaxError, SystemError) as error:
        raise Unusable(f": Pillow cannot give its pixels: {error}") from None
    return file.getvalue()


def _describe(value: object) -> str:
    if value is None or type(value).__name__ == "NAType" or (isinstance(value, float) and value != value):
        return f"missing ({value})"
    return f"of type {type(value).__name__}"


def encode_text(value: object) -> Encoded:
    if not isinstance(value, str):
        raise Unusable(f" is {_describe(value)}, but must be a text")
    return Encoded(value, _text_size(value))


def encode_input(value: Any) -> Encoded:
    if isinstance(value, str):
        return Encoded({"text": value}, _text_size(value))
    if is_one(value):
        file = _image_file(value)
        return Encoded({"image": file}, len(file))
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1):
        if len(value) == 2 and all(isinstance(part, str) for part in value):
            return Encoded({"pair": {"first": value[0], "second": value[1]}}, sum(map(_text_size, value)))
        if all(isinstance(part, numbers.Integral) for part in value):
            ids = [int(part) for part in value]
            if any(abs(token) >= 2**31 for token in ids):
                raise Unusable(f" has token id {max(ids, key=abs)}, which no vocabulary has")
            return Encoded({"tokens": {"ids": ids}}, 4 * len(ids))
    raise Unusable(
        f" is {_describe(value)}, but must be a text, a pair of texts, token ids, or an image as a Path,"
        " bytes or a Pillow image"
    )


def is_one_latent(value: object) -> bool:
    return getattr(value, "ndim", None) == 3


def encode_latents(value: Any) -> Encoded:
    if hasattr(value, "detach"):  # A tensor of PyTorch, which may be on a GPU, or in bfloat16.
        value = value.detach().cpu().float().numpy()
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise Unusable(f" is no array: {error}") from None
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim != 3 or array.dtype.kind not in "fiu":
        found = f"of {array.dtype} and shape {list(array.shape)}" if array.ndim else _describe(value)
        raise Unusable(f" is {found}, but must be numbers of shape [channels, height, width]")
    data = array.astype("<f4").tobytes()
    return Encoded(dict(zip(("channels", "height", "width"), array.shape), data=data), len(data))


def prepare(encode: Callable[[Any], Encoded], index: int, value: Any) -> Encoded | InputError:
    try:
        return encode(value.as_py() if hasattr(value, "as_py") else value)  # Arrow wraps its elements.
    except Unusable as reason:
        return InputError(index, str(reason))
