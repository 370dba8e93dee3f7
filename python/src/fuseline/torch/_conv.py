"""Convolution."""

from collections.abc import Sequence

import torch
from torch import Tensor

from . import _library, _structs
from ._packing import packed, require_weights
from ._structs import TYPES
from ._tensors import (
    Matrix,
    address,
    gpu_of,
    has_channels_last,
    require,
    require_broadcast,
    require_dims,
    require_int32,
)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    residual: Tensor | None = None,
    upsample: bool = False,
    memory_format: torch.memory_format | None = None,
) -> Tensor:
    """`torch.nn.functional.conv2d` in one group, plus `residual`. `upsample` first doubles the input's
    height and width, by repeating pixels. See `pack`.

    The kernel reads and writes channels last, so any other layout costs a copy. By default the result has
    its channels last if the input or the weight has, as in PyTorch."""
    if groups != 1:
        raise ValueError(f"conv2d: groups must be 1, not {groups}")
    require_dims("conv2d", "input", input, 3, 4)
    require_weights("conv2d", weight, bias, (4,))
    strides, dilations = _pair("stride", stride, 1), _pair("dilation", dilation, 1)
    if padding == "same" and strides == [1, 1]:
        totals = [step * (size - 1) for step, size in zip(dilations, weight.shape[2:])]
        before, after = [total // 2 for total in totals], [total - total // 2 for total in totals]
    elif isinstance(padding, str) and padding != "valid":
        raise ValueError(
            f"conv2d: padding may be numbers, 'valid', or at a stride of 1 'same', not {padding!r}"
        )
    else:
        before = after = _pair("padding", 0 if isinstance(padding, str) else padding, 0)
    x = input if input.dim() == 4 else input[None]
    if memory_format is None:
        is_last = has_channels_last(x) or has_channels_last(weight)
        memory_format = torch.channels_last if is_last else torch.contiguous_format
    out = _conv2d(x, weight, bias, residual, strides, dilations, before, after, upsample)
    out = out.contiguous(memory_format=memory_format)
    return out if input.dim() == 4 else out[0]


def _pair(name: str, given: int | Sequence[int], least: int) -> list[int]:
    sizes = list(given) if isinstance(given, Sequence) else [given]
    if len(sizes) not in (1, 2) or min(sizes) < least:
        raise ValueError(f"conv2d: {name} must be one or two numbers of at least {least}, not {given}")
    return [sizes[0], sizes[-1]]


def _result(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: list[int],
    dilation: list[int],
    before: list[int],
    after: list[int],
    upsample: bool,
) -> Tensor:
    require_weights("conv2d", weight, bias, (4,))
    require("conv2d", "input", x, [weight.dtype], (x.shape[0], weight.shape[1], *x.shape[2:]))
    sizes = []
    for axis in range(2):
        pixels = x.shape[2 + axis] * (2 if upsample else 1) + before[axis] + after[axis]
        reach = dilation[axis] * (weight.shape[2 + axis] - 1) + 1
        if pixels < reach:
            raise ValueError(f"conv2d: the kernel spans {reach} pixels, but the padded input only {pixels}")
        sizes.append((pixels - reach) // stride[axis] + 1)
    shape = (x.shape[0], weight.shape[0], *sizes)
    require("conv2d", "residual", residual, [x.dtype])
    require_broadcast("conv2d", "residual", residual, shape)
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)


@torch.library.custom_op("fuseline::conv2d", mutates_args=())
def _conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: list[int],
    dilation: list[int],
    before: list[int],
    after: list[int],
    upsample: bool,
) -> Tensor:
    device = gpu_of("conv2d", x, weight, bias, residual)
    out = _result(x, weight, bias, residual, stride, dilation, before, after, upsample)
    if out.numel() == 0:
        return out
    require_int32("conv2d", *x.shape, *stride, *dilation, *before, *after)
    source, result = Matrix(x.movedim(1, -1)), Matrix(out.movedim(1, -1), is_result=True)
    weights = packed(weight, bias)
    op = _structs.Conv2d(x=source.struct, out=result.struct, packed=address(weights), upsamples=upsample)
    if residual is not None:
        added = Matrix(residual.expand_as(out).movedim(1, -1))
        op.residual = added.struct
    axes = zip(x.shape[2:], weight.shape[2:], stride, dilation, before, after)
    op.down, op.across = [_structs.Axis(*axis) for axis in axes]
    op.batch, op.inputs, op.outputs, op.type = len(x), source.columns, result.columns, TYPES[x.dtype]
    _library.launch("conv2d", device, op)
    result.finish()
    return out


_conv2d.register_fake(_result)
