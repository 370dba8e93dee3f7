"""The keyword arguments of the methods. One that is left out, or None, gets the server's default."""

import numbers
from typing import Any, Literal, TypedDict

import numpy as np

from ._inputs import Unusable, encode_text


class Options(TypedDict, total=False):
    model: str | None
    truncation: Literal["right", "left", "none"] | None


class PromptOptions(Options, total=False):
    prompt_name: str | None
    prompt: str | None


class VectorOptions(PromptOptions, total=False):
    normalize: bool | None


class EmbedOptions(VectorOptions, total=False):
    dimensions: int | None
    dtype: Literal["float32", "float16", "int8", "binary"] | None


class RerankOptions(PromptOptions, total=False):
    top_n: int | None
    raw_scores: bool | None


class ClassifyOptions(PromptOptions, total=False):
    top_k: int | None
    raw_scores: bool | None


class GenerateOptions(PromptOptions, total=False):
    max_new_tokens: int | None


class LatentOptions(TypedDict, total=False):
    model: str | None
    unscaled: bool | None


class DecodeLatentsOptions(LatentOptions, total=False):
    format: Literal["png", "jpeg", "rgb"] | None
    jpeg_quality: int | None


class TokenizeOptions(PromptOptions, total=False):
    add_special_tokens: bool | None


TRUNCATIONS = {"right": "TRUNCATION_RIGHT", "left": "TRUNCATION_LEFT", "none": "TRUNCATION_NONE"}
FORMATS = {
    "float32": "VECTOR_FORMAT_FP32_BYTES",
    "float16": "VECTOR_FORMAT_FP16_BYTES",
    "int8": "VECTOR_FORMAT_INT8_BYTES",
    "binary": "VECTOR_FORMAT_BINARY",
}
IMAGE_FORMATS = {"png": "IMAGE_FORMAT_PNG", "jpeg": "IMAGE_FORMAT_JPEG", "rgb": "IMAGE_FORMAT_RGB"}


def check_text(name: str, value: object) -> object:
    try:
        return encode_text(value).wire
    except Unusable as reason:
        raise ValueError(f"{name}{reason}") from None


def check_count(name: str, value: object) -> int:
    if not isinstance(value, numbers.Integral) or not 0 < int(value) < 2**31:
        raise ValueError(f"{name} is {value!r}, but must be a whole number from 1 to {2**31 - 1}")
    return int(value)


def _choose(name: str, value: Any, choices: dict[str, str]) -> str:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(map(repr, choices))}")
    return choices[value]


def request_fields(options: Any, allowed: type) -> dict[str, Any]:
    """The fields of a request, for options of the TypedDict `allowed`."""
    fields: dict[str, Any] = {}
    for name, value in options.items():
        if name not in allowed.__annotations__:
            raise TypeError(f"there is no option {name!r}; there are {', '.join(allowed.__annotations__)}")
        if value is None:
            continue
        if name == "truncation":
            fields[name] = _choose(name, value, TRUNCATIONS)
        elif name == "format":
            fields[name] = _choose(name, str(value).lower().replace("jpg", "jpeg"), IMAGE_FORMATS)
        elif name == "dtype":
            fields["format"] = _choose(
                name, value if isinstance(value, str) else np.dtype(value).name, FORMATS
            )
        elif name in ("dimensions", "top_n", "top_k", "max_new_tokens", "jpeg_quality"):
            fields[name] = check_count(name, value)
        elif name in ("model", "prompt", "prompt_name"):
            fields[name] = check_text(name, value)
        elif value in (True, False):
            fields[name] = bool(value)
        else:
            raise ValueError(f"{name} is {value!r}, but must be True or False")
    return fields
