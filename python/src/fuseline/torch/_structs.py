"""The types and constants of fuseline_kernels.h, which has each field's meaning."""

import ctypes
from ctypes import c_float, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

import torch

OK, INVALID_ARGUMENT, UNSUPPORTED = 0, 1, 2
TYPES = {
    torch.float16: 1,
    torch.bfloat16: 2,
    torch.float32: 3,
    torch.bool: 4,
    torch.int8: 5,
    torch.float8_e4m3fn: 6,
}
ACTIVATIONS = {"gelu": 1, "gelu_tanh": 2, "quick_gelu": 3, "silu": 4, "relu": 5, "tanh": 6}
INT32_MAX = 2**31 - 1


def _each(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Sized(ctypes.Structure):
    """A struct that begins with its own size."""

    _fields_ = _each(c_size_t, "struct_size")

    def __init__(self, **fields: Any) -> None:
        super().__init__(struct_size=ctypes.sizeof(self), **fields)


class Heads(ctypes.Structure):
    _fields_ = _each(c_void_p, "data") + _each(c_int64, "batch_stride head_stride row_stride")


class Mask(ctypes.Structure):
    _fields_ = (
        _each(c_void_p, "data")
        + _each(c_int64, "batch_stride head_stride query_stride key_stride")
        + _each(c_int32, "type")
    )


class Rows(ctypes.Structure):
    _fields_ = _each(c_void_p, "data") + _each(c_int32, "stride")


class Axis(ctypes.Structure):
    _fields_ = _each(c_int32, "pixels size stride dilation before after")


class AddRmsNorm(Sized):
    _fields_ = (
        _each(c_void_p, "x residual weight")
        + _each(c_int32, "rows columns stride type")
        + _each(c_float, "epsilon")
        + _each(c_int32, "gemma")
    )


class Attention(Sized):
    _fields_ = (
        _each(Heads, "q k v out")
        + _each(Mask, "mask")
        + _each(c_void_p, "log_sum_exp")
        + _each(c_int32, "batch heads queries keys key_heads head_size type")
        + _each(c_float, "scale")
        + _each(c_int32, "causal window")
    )


class AttentionGradients(Sized):
    _fields_ = _each(Heads, "out q k v") + _each(c_void_p, "scratch")


class Weights(Sized):
    _fields_ = (
        _each(c_void_p, "weight bias")
        + _each(c_int64, "output_stride input_stride y_stride x_stride")
        + _each(c_int32, "outputs inputs height width type byte_type")
    )


class Linear(Sized):
    _fields_ = (
        _each(Rows, "x out residual")
        + _each(c_void_p, "packed x_scales")
        + _each(c_int32, "rows inputs outputs type byte_type activation")
    )


class LayerNormQuantize(Sized):
    _fields_ = (
        _each(Rows, "x bytes")
        + _each(c_void_p, "weight bias scales")
        + _each(c_int32, "rows columns type byte_type")
        + _each(c_float, "epsilon")
    )


class Conv2d(Sized):
    _fields_ = (
        _each(Rows, "x out residual")
        + _each(c_void_p, "packed")
        + _each(Axis, "down across")
        + _each(c_int32, "batch inputs outputs type upsamples")
    )


class GroupNorm(Sized):
    _fields_ = (
        _each(Rows, "x out")
        + _each(c_void_p, "weight bias scratch")
        + _each(c_int32, "batch pixels channels groups type activation")
        + _each(c_float, "epsilon")
    )


# Each function's result and arguments. Those that give a status take a stream last.
FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {
    "last_error": (ctypes.c_char_p, []),
    "runtime": (ctypes.c_char_p, []),
    "add_rms_norm": (ctypes.c_int, [ctypes.POINTER(AddRmsNorm), c_void_p]),
    "attention": (ctypes.c_int, [ctypes.POINTER(Attention), c_void_p]),
    "attention_backward": (
        ctypes.c_int,
        [ctypes.POINTER(Attention), ctypes.POINTER(AttentionGradients), c_void_p],
    ),
    "packed_bytes": (c_size_t, [ctypes.POINTER(Weights)]),
    "pack_weights": (ctypes.c_int, [ctypes.POINTER(Weights), c_void_p, c_void_p]),
    "linear": (ctypes.c_int, [ctypes.POINTER(Linear), c_void_p]),
    "layer_norm_quantize": (ctypes.c_int, [ctypes.POINTER(LayerNormQuantize), c_void_p]),
    "conv2d": (ctypes.c_int, [ctypes.POINTER(Conv2d), c_void_p]),
    "group_norm_scratch_bytes": (c_size_t, [c_int32, c_int32]),
    "group_norm": (ctypes.c_int, [ctypes.POINTER(GroupNorm), c_void_p]),
}
