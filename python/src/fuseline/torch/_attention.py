"""Attention and its gradients."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import _library, _structs
from ._structs import INT32_MAX, TYPES
from ._tensors import (
    NARROW,
    address,
    gpu_of,
    is_aligned,
    require,
    require_broadcast,
    require_dims,
    require_int32,
    round_up,
)

WIDEST_HEAD = 256
WIDEST_HEAD_WITH_GRADIENTS = 160 if torch.version.hip else 128
_STEP = 8  # Elements in 16 bytes.
_LONGEST_ROW_STRIDE = 1 << 23


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    window: int | None = None,
) -> Tensor:
    """`scaled_dot_product_attention`, without dropout. With `window`, query i sees key j only where
    |i - j| < window. A mask, `is_causal` and a window may be combined. A query left no key gives zeros."""
    if dropout_p != 0:
        raise ValueError(f"attention: there is no dropout, so dropout_p must be 0, not {dropout_p}")
    if window is not None and window < 1:
        raise ValueError(f"attention: the window must be None or at least 1, not {window}")
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        require_dims("attention", name, tensor, 2)
    if (dtype := autocast_dtype(query)) is not None:
        query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
    size, value_size = query.shape[-1], value.shape[-1]
    if key.shape[-1] != size or key.shape[-2] != value.shape[-2]:
        raise _mismatch(query, key, value)
    if scale is None:
        scale = 1 / math.sqrt(max(size, 1))
    elif scale == 0:  # Which the library would take for the default.
        query, scale = query * 0, 1.0

    dims = max(query.dim(), key.dim(), value.dim())
    q, k, v = _broadcast(query, key, value, enable_gqa)
    shape = (*q.shape[:-1], value_size)
    if attn_mask is not None:
        attn_mask = _fold(_broadcast_mask(attn_mask, q, k))
    # Columns of zeros change no score, and their results are dropped.
    padded = round_up(max(size, value_size, 1), _STEP)
    q, k, v = [_fold(x if x.shape[-1] == padded else F.pad(x, (0, padded - x.shape[-1]))) for x in (q, k, v)]
    out, _ = _forward(q, k, v, attn_mask, is_causal, scale, min(window or 0, INT32_MAX))
    if value_size != padded:
        out = out[..., :value_size].contiguous()
    return out if dims == 4 else out.reshape(shape[-dims:])


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    kind = tensor.device.type
    return torch.get_autocast_dtype(kind) if kind != "meta" and torch.is_autocast_enabled(kind) else None


def _mismatch(*tensors: Tensor) -> ValueError:
    return ValueError(
        "attention: expected query [..., heads, queries, size], key [..., heads, keys, size] and value "
        "[..., heads, keys, any], where only enable_gqa lets heads share keys, "
        f"but the shapes are {[list(tensor.shape) for tensor in tensors]}"
    )


def _broadcast(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> list[Tensor]:
    """Views with the same leading axes, of which there are at least two. Keys may keep fewer heads."""
    tensors = [query, key, value]
    if query.dim() >= 4 and query.shape[:-2] == key.shape[:-2] == value.shape[:-2]:
        return tensors
    dims = max(4, query.dim(), key.dim(), value.dim())
    q, k, v = [x[(None,) * (dims - x.dim())] for x in tensors]
    leading = []
    for axis in range(dims - 2):
        sizes = [x.shape[axis] for x in (q, k, v) if x.shape[axis] != 1] or [1]
        shared = enable_gqa and axis == dims - 3 and q.shape[axis] != 1
        if any(size != sizes[0] and not (shared and size > 0 and sizes[0] % size == 0) for size in sizes):
            raise _mismatch(*tensors)
        leading.append(sizes[0])
    if k.shape[-3] != v.shape[-3]:
        k, v = [x.repeat_interleave(leading[-1] // x.shape[-3], -3) for x in (k, v)]
    return [q.expand(*leading, -1, -1), *[x.expand(*leading[:-1], -1, -1, -1) for x in (k, v)]]


def _broadcast_mask(mask: Tensor, q: Tensor, k: Tensor) -> Tensor:
    shape = (*q.shape[:-1], k.shape[-2])
    require_broadcast("attention", "the mask", mask, shape)
    if mask.is_floating_point() and mask.dtype != q.dtype:
        mask = mask.float()
    # The op repeats it along the last three axes, so that folding never copies those repeats.
    mask = mask[(None,) * (len(shape) - mask.dim())]
    return mask if len(shape) == 4 else mask.expand(*shape[:-3], -1, -1, -1)


def _fold(tensor: Tensor) -> Tensor:
    return tensor if tensor.dim() == 4 else tensor.flatten(0, -4)


def _empty_heads(like: Tensor) -> Tensor:
    """Keeps heads within rows if they are so, as PyTorch does: joining them again then needs no copy."""
    batch, heads, rows, size = like.shape
    if like.stride(1) < like.stride(2):
        return like.new_empty_strided(like.shape, (rows * heads * size, size, heads * size, 1))
    return like.new_empty((batch, heads, rows, size))


def _strides(tensor: Tensor) -> list[int]:
    return [0 if size == 1 else stride for size, stride in zip(tensor.shape, tensor.stride())]


def _aligned(heads: Tensor) -> Tensor:
    batch, head, row, column = _strides(heads)
    rows_are_aligned = (batch | head | row) % _STEP == 0 and is_aligned(heads)
    if rows_are_aligned and column == 1 and row <= _LONGEST_ROW_STRIDE:
        return heads
    return heads.clone(memory_format=torch.contiguous_format)


def _heads(tensor: Tensor) -> _structs.Heads:
    return _structs.Heads(address(tensor), *_strides(tensor)[:3])


def _describe(
    heads: list[Tensor], mask: Tensor | None, log_sum_exp: Tensor, causal: bool, scale: float, window: int
) -> _structs.Attention:
    """`heads` are q, k, v and out, each aligned."""
    q, k, v, out = heads
    require_int32("attention", *q.shape, *k.shape, window)
    op = _structs.Attention(q=_heads(q), k=_heads(k), v=_heads(v), out=_heads(out), type=TYPES[q.dtype])
    op.batch, op.heads, op.queries, op.head_size = q.shape
    op.key_heads, op.keys = k.shape[1:3]
    op.log_sum_exp, op.causal, op.scale, op.window = address(log_sum_exp), causal, scale, window
    if mask is not None:
        strides = mask.expand(*q.shape[:3], k.shape[2]).stride()
        op.mask = _structs.Mask(address(mask), *strides, TYPES[mask.dtype])
    return op


def _results(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *_: Any) -> tuple[Tensor, Tensor]:
    require("attention", "query", q, NARROW)
    require("attention", "key", k, [q.dtype], (q.shape[0], *k.shape[1:3], q.shape[3]))
    require("attention", "value", v, [q.dtype], k.shape)
    require("attention", "the mask", mask, [torch.bool, q.dtype, torch.float32])
    if q.shape[3] > WIDEST_HEAD:
        raise ValueError(f"attention: heads must be at most {WIDEST_HEAD} wide, not {q.shape[3]}")
    return _empty_heads(q), q.new_empty(q.shape[:3], dtype=torch.float32)


@torch.library.custom_op("fuseline::attention", mutates_args=())
def _forward(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float, window: int
) -> tuple[Tensor, Tensor]:
    device = gpu_of("attention", q, k, v, mask)
    out, log_sum_exp = _results(q, k, v, mask)
    if out.numel() > 0:
        heads = [_aligned(q), _aligned(k), _aligned(v), out]
        _library.launch("attention", device, _describe(heads, mask, log_sum_exp, causal, scale, window))
    return out, log_sum_exp


def _gradients(
    gradient: Tensor, out: Tensor, log_sum_exp: Tensor, q: Tensor, k: Tensor, v: Tensor, *_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    require("attention", "the result", out, [q.dtype], q.shape)
    require("attention", "the result's gradient", gradient, [q.dtype], q.shape)
    require("attention", "log_sum_exp", log_sum_exp, [torch.float32], q.shape[:3])
    return _empty_heads(q), _empty_heads(k), _empty_heads(v)


@torch.library.custom_op("fuseline::attention_backward", mutates_args=())
def _backward(
    gradient: Tensor,
    out: Tensor,
    log_sum_exp: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float,
    window: int,
) -> tuple[Tensor, Tensor, Tensor]:
    device = gpu_of("attention", q, k, v, mask, gradient, out, log_sum_exp)
    dq, dk, dv = _gradients(gradient, out, log_sum_exp, q, k, v)
    if q.numel() == 0:
        return dq, dk.zero_(), dv.zero_()
    gradient, *heads = [_aligned(tensor) for tensor in (gradient, q, k, v, out)]
    log_sum_exp = log_sum_exp.contiguous()
    scratch = torch.empty_like(log_sum_exp)
    gradients = _structs.AttentionGradients(
        out=_heads(gradient), q=_heads(dq), k=_heads(dk), v=_heads(dv), scratch=address(scratch)
    )
    op = _describe(heads, mask, log_sum_exp, causal, scale, window)
    _library.launch("attention_backward", device, op, gradients)
    return dq, dk, dv


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:4])
    ctx.mark_non_differentiable(output[1])
    ctx.settings = inputs[4:]


def _differentiate(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.needs_input_grad[3]:
        raise NotImplementedError("attention: a mask has no gradient; detach it, or use PyTorch's attention")
    return *_backward(gradient, *ctx.saved_tensors, *ctx.settings), None, None, None, None


_forward.register_fake(_results)
_backward.register_fake(_gradients)
_forward.register_autograd(_differentiate, setup_context=_save)
