"""RMSNorm with a residual, LayerNorm into 8 bits, and GroupNorm."""

import math
from typing import Any

import torch
from torch import Tensor

from . import _library, _structs
from ._structs import ACTIVATIONS, TYPES
from ._tensors import (
    BYTES,
    FLOATS,
    NARROW,
    SCALE_ROWS,
    Matrix,
    address,
    floats,
    gpu_of,
    has_channels_last,
    needs_gradient,
    require,
    require_dims,
    require_int32,
    round_up,
    row_stride,
)

MOST_CHANNELS = 4096  # Of GroupNorm.


def fused_add_rms_norm(
    input: Tensor, residual: Tensor, weight: Tensor, eps: float = 1e-6, *, gemma: bool = False
) -> None:
    """In place: `residual += input`, and then `input = rms_norm(residual) * weight`, or `* (1 + weight)`
    with `gemma`. The norm takes the sum before it is rounded."""
    # The other ops fail in the backward pass. This one has no result to fail from.
    if needs_gradient(input, residual, weight):
        raise NotImplementedError("fused_add_rms_norm: there is no gradient; call it under torch.no_grad()")
    _add_rms_norm(input, residual, weight, eps, gemma)


def _check_add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, *_: Any) -> None:
    require_dims("fused_add_rms_norm", "input", x, 1)
    require("fused_add_rms_norm", "input", x, NARROW)
    require("fused_add_rms_norm", "residual", residual, [x.dtype], x.shape)
    require("fused_add_rms_norm", "weight", weight, [x.dtype], x.shape[-1:])


@torch.library.custom_op("fuseline::fused_add_rms_norm", mutates_args=("x", "residual"))
def _add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float, gemma: bool) -> None:
    device = gpu_of("fused_add_rms_norm", x, residual, weight)
    _check_add_rms_norm(x, residual, weight)
    if x.numel() == 0:
        return
    repeats = any(step == 0 and size > 1 for t in (x, residual) for size, step in zip(t.shape, t.stride()))
    if repeats or address(x) == address(residual):
        raise ValueError(
            "fused_add_rms_norm: input and residual are written, so no elements may share memory"
        )
    columns, stride = x.shape[-1], row_stride(x) or 0
    given = own = (x, residual)
    if stride < columns or stride != row_stride(residual):
        own, stride = (x.contiguous(), residual.contiguous()), columns
    weight = weight.contiguous()
    op = _structs.AddRmsNorm(x=own[0].data_ptr(), residual=own[1].data_ptr(), weight=address(weight))
    op.rows, op.columns, op.stride = sizes = x.numel() // columns, columns, stride
    op.type, op.epsilon, op.gemma = TYPES[x.dtype], eps, gemma
    require_int32("fused_add_rms_norm", *sizes)
    _library.launch("add_rms_norm", device, op)
    for target, source in zip(given, own):
        if target is not source:
            target.copy_(source)


def layer_norm_quantize(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    dtype: torch.dtype = torch.int8,
) -> tuple[Tensor, Tensor]:
    """LayerNorm over the last axis, as int8 or FP8, and an fp32 scale for each row:
    `bytes * scales[..., None]` is the norm. With a weight of None there is no norm, only the rounding."""
    return _layer_norm_quantize(input, weight, bias, eps, dtype)


def _quantized(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    require_dims("layer_norm_quantize", "input", x, 1)
    require("layer_norm_quantize", "input", x, NARROW)
    require("layer_norm_quantize", "weight", weight, FLOATS, x.shape[-1:])
    require("layer_norm_quantize", "bias", bias, FLOATS, x.shape[-1:])
    if weight is None and bias is not None:
        raise ValueError("layer_norm_quantize: without a weight there is no norm, so there can be no bias")
    quantized = x.new_empty(x.shape, dtype=dtype)
    require("layer_norm_quantize", "dtype", quantized, BYTES)
    rows = math.prod(x.shape[:-1])
    return quantized, x.new_empty(round_up(rows, SCALE_ROWS), dtype=torch.float32)[:rows].view(x.shape[:-1])


@torch.library.custom_op("fuseline::layer_norm_quantize", mutates_args=())
def _layer_norm_quantize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    device = gpu_of("layer_norm_quantize", x, weight, bias)
    quantized, scales = _quantized(x, weight, bias, eps, dtype)
    if x.numel() == 0:
        return quantized, scales.fill_(1)
    source, result, weight, bias = Matrix(x), Matrix(quantized, is_result=True), floats(weight), floats(bias)
    require_int32("layer_norm_quantize", source.rows, source.columns)
    op = _structs.LayerNormQuantize(x=source.struct, bytes=result.struct, scales=address(scales))
    op.weight, op.bias, op.rows, op.columns = address(weight), address(bias), source.rows, source.columns
    op.type, op.byte_type, op.epsilon = TYPES[x.dtype], TYPES[dtype], eps
    _library.launch("layer_norm_quantize", device, op)
    result.finish()
    return quantized, scales


def group_norm_silu(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    silu: bool = True,
) -> Tensor:
    """`silu(group_norm(input))` for [batch, channels, ...]. The result has its channels last if the input
    has, which saves two copies."""
    require_dims("group_norm_silu", "input", input, 2)
    out = _group_norm(input.movedim(1, -1), num_groups, weight, bias, eps, silu).movedim(-1, 1)
    return out if has_channels_last(input) else out.contiguous()


def _normed(x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, *_: Any) -> Tensor:
    require("group_norm_silu", "input", x, NARROW)
    require("group_norm_silu", "weight", weight, FLOATS, x.shape[-1:])
    require("group_norm_silu", "bias", bias, FLOATS, x.shape[-1:])
    if groups < 1 or x.shape[-1] % groups != 0:
        raise ValueError(f"group_norm_silu: {x.shape[-1]} channels cannot make {groups} groups")
    if x.shape[-1] > MOST_CHANNELS:
        raise ValueError(f"group_norm_silu: there may be {MOST_CHANNELS} channels, not {x.shape[-1]}")
    return x.new_empty(x.shape)


@torch.library.custom_op("fuseline::group_norm_silu", mutates_args=())
def _group_norm(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float, silu: bool
) -> Tensor:
    """x is [batch, ..., channels]."""
    device = gpu_of("group_norm_silu", x, weight, bias)
    out = _normed(x, groups, weight, bias)
    if out.numel() == 0:
        return out
    source, result, channels = Matrix(x), Matrix(out, is_result=True), x.shape[-1]
    require_int32("group_norm_silu", source.rows)
    weight = x.new_ones(channels, dtype=torch.float32) if weight is None else floats(weight)
    bias = floats(bias)
    scratch_bytes = _library.functions()["group_norm_scratch_bytes"](channels, groups)
    scratch = x.new_empty(scratch_bytes, dtype=torch.uint8)
    op = _structs.GroupNorm(x=source.struct, out=result.struct, weight=address(weight), bias=address(bias))
    op.batch, op.pixels, op.channels, op.groups = len(x), source.rows // len(x), channels, groups
    op.scratch, op.type, op.epsilon = address(scratch), TYPES[x.dtype], eps
    op.activation = ACTIVATIONS["silu"] if silu else 0
    _library.launch("group_norm", device, op)
    result.finish()
    return out


_add_rms_norm.register_fake(_check_add_rms_norm)
_layer_norm_quantize.register_fake(_quantized)
_group_norm.register_fake(_normed)
