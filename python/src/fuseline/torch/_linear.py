"""Linear layers, in 16 bits and in 8."""

import torch
import torch.nn.functional as F
from torch import Tensor

from . import _library, _structs
from ._norms import layer_norm_quantize
from ._packing import packed, require_weights
from ._structs import ACTIVATIONS, TYPES
from ._tensors import (
    BYTES,
    SCALE_ROWS,
    Matrix,
    address,
    floats,
    gpu_of,
    require,
    require_broadcast,
    require_int32,
)


def linear(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """`activation(input @ weight.T + bias) + residual`, with sums in fp32. See `pack`."""
    return _linear(input, weight, bias, activation, residual)


def w8a8_linear(
    input: Tensor | tuple[Tensor, Tensor],
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    residual: Tensor | None = None,
    dtype: torch.dtype = torch.int8,
) -> Tensor:
    """`linear` in 8 bits. `input` is what `layer_norm_quantize` returns, or a tensor to round to `dtype`.
    The weight is in 16 bits, as the result is, and is rounded as it is packed, with a scale an output."""
    x, scales = layer_norm_quantize(input, None, dtype=dtype) if isinstance(input, Tensor) else input
    return _w8a8_linear(x, weight, bias, activation, residual, scales)


def _product(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
    residual: Tensor | None,
    scales: Tensor | None = None,
) -> Tensor:
    op = "linear" if scales is None else "w8a8_linear"
    require_weights(op, weight, bias, (2,))
    require(op, "input", x, [weight.dtype] if scales is None else BYTES, (*x.shape[:-1], weight.shape[1]))
    require(op, "the scales", scales, [torch.float32], x.shape[:-1])
    if activation is not None and activation not in ACTIVATIONS:
        raise ValueError(f"{op}: activation must be None or one of {list(ACTIVATIONS)}, not {activation!r}")
    out = weight.new_empty((*x.shape[:-1], weight.shape[0]))
    require(op, "residual", residual, [out.dtype])
    require_broadcast(op, "residual", residual, out.shape)
    return out


def _multiply(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
    residual: Tensor | None,
    scales: Tensor | None,
) -> Tensor:
    name, byte_type = ("linear", None) if scales is None else ("w8a8_linear", x.dtype)
    device = gpu_of(name, x, weight, bias, residual, scales)
    out = _product(x, weight, bias, activation, residual, scales)
    if out.numel() == 0:
        return out
    if x.shape[-1] == 0:  # The sum of nothing.
        x, weight = x.new_zeros((*x.shape[:-1], 1)), F.pad(weight, (0, 1))
    source, result = Matrix(x), Matrix(out, is_result=True)
    require_int32(name, source.rows)
    weights, scales = packed(weight, bias, byte_type), floats(scales, SCALE_ROWS)
    op = _structs.Linear(
        x=source.struct, out=result.struct, packed=address(weights), x_scales=address(scales)
    )
    if residual is not None:
        added = Matrix(residual.expand_as(out))
        op.residual = added.struct
    op.rows, op.inputs, op.outputs, op.type = source.rows, source.columns, result.columns, TYPES[out.dtype]
    op.byte_type = 0 if byte_type is None else TYPES[byte_type]
    op.activation = 0 if activation is None else ACTIVATIONS[activation]
    _library.launch("linear", device, op)
    result.finish()
    return out


@torch.library.custom_op("fuseline::linear", mutates_args=())
def _linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None, residual: Tensor | None
) -> Tensor:
    return _multiply(x, weight, bias, activation, residual, None)


@torch.library.custom_op("fuseline::w8a8_linear", mutates_args=())
def _w8a8_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
    residual: Tensor | None,
    scales: Tensor,
) -> Tensor:
    return _multiply(x, weight, bias, activation, residual, scales)


_linear.register_fake(_product)
_w8a8_linear.register_fake(_product)
