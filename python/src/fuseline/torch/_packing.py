"""Packs weights for the products, and keeps packs for as long as they are true to their weights.

A pack belongs to its weight's storage, so it goes when the weight moves. The ops look it up as they run,
which a compiled model therefore does too. They refill a kept pack but never make one, as memory that
outlives an op must not come from a graph's pool.
"""

import contextlib
import dataclasses
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from . import _library, _structs
from ._structs import TYPES
from ._tensors import BYTES, NARROW, address, gpu_of, require, require_int32


@dataclasses.dataclass
class _Pack:
    memory: Tensor
    bias_storage: weakref.ref[Any] | None
    frozen: bool = False
    stamp: object = None  # Of the weights that it holds.
    ready: object = None  # A mark on the stream that filled it.


# By storage. Each value's keys are from `_key`.
_packs: weakref.WeakKeyDictionary[Any, dict[object, _Pack]] = weakref.WeakKeyDictionary()
_writes: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()


def pack(
    weight: Tensor, bias: Tensor | None = None, *, dtype: torch.dtype | None = None, frozen: bool = False
) -> None:
    """Packs a layer's weights once, so that `linear` and `conv2d` need not at each call. For `w8a8_linear`,
    give its `dtype`. The pack is renewed when the weights are written, and freed when they move.

    A captured graph cannot see a write, so it packs at each replay. `frozen` spares it that, on the promise
    that after any write to the weights you call `pack` again."""
    device = gpu_of("pack", weight, bias)
    require_weights("pack", weight, bias, (2, 4))
    if dtype is not None and (dtype not in BYTES or weight.dim() != 2):
        raise ValueError(f"pack: dtype must be None, or for a linear layer int8 or FP8 E4M3, not {dtype}")
    if weight.numel() == 0 or _library.gpus.is_capturing(device):
        return
    packs = _packs.setdefault(weight.untyped_storage(), {})
    for key in [key for key, old in packs.items() if old.bias_storage and old.bias_storage() is None]:
        del packs[key]
    kept = _find(weight, bias, dtype)
    if kept is None:
        kept = _Pack(
            _allocate(weight, bias, dtype), None if bias is None else weakref.ref(bias.untyped_storage())
        )
    kept.frozen = frozen
    _refill(kept, weight, bias, dtype, _stamp(weight, bias, frozen))
    packs[_key(weight, bias, dtype)] = kept


def is_packed(weight: Tensor, bias: Tensor | None) -> bool:
    return _find(weight, bias, None) is not None


def packed(weight: Tensor, bias: Tensor | None, dtype: torch.dtype | None = None) -> Tensor:
    """The weights as they are now, packed by the time that the current stream gets there."""
    if (kept := _find(weight, bias, dtype)) is not None:
        stamp = _stamp(weight, bias, kept.frozen)
        if not _library.gpus.is_capturing(weight.device):
            _library.gpus.follow(weight.device, kept.ready)
            if stamp != kept.stamp:
                _refill(kept, weight, bias, dtype, stamp)
            return kept.memory
        if kept.frozen and stamp == kept.stamp:
            return kept.memory
    memory = _allocate(weight, bias, dtype)
    _fill(memory, weight, bias, dtype)
    return memory


def require_weights(op: str, weight: Tensor, bias: Tensor | None, dims: tuple[int, ...]) -> None:
    if weight.dim() not in dims:
        wanted = " or ".join(map(str, dims))
        raise ValueError(f"{op}: weight must have {wanted} dimensions, but its shape is {list(weight.shape)}")
    require(op, "weight", weight, NARROW)
    require(op, "bias", bias, [weight.dtype], weight.shape[:1])


def _key(weight: Tensor, bias: Tensor | None, dtype: torch.dtype | None) -> object:
    places = [(t.storage_offset(), t.shape, t.stride(), t.dtype) for t in (weight, bias) if t is not None]
    return dtype, None if bias is None else id(bias.untyped_storage()), *places


def _find(weight: Tensor, bias: Tensor | None, dtype: torch.dtype | None) -> _Pack | None:
    packs = _packs.get(weight.untyped_storage())
    kept = packs.get(_key(weight, bias, dtype)) if packs else None
    # A new storage may have the id of one that is gone.
    return None if kept is None or (kept.bias_storage and kept.bias_storage() is None) else kept


def _last_write(tensor: Tensor) -> object:
    """A token that is replaced whenever the tensor's storage may have been written.

    Version counters miss writes through `.data`, which is how LoRA is merged, and inference tensors have
    none. But any write ends a storage's copy-on-write state, and with no other owner it copies nothing."""
    storage = tensor.untyped_storage()
    if storage not in _writes or not torch._C._is_cow_tensor(tensor):
        _writes[storage] = object()
        # Memory that PyTorch did not allocate cannot be watched, and so counts as written each time.
        with contextlib.suppress(RuntimeError), torch.no_grad():
            torch._lazy_clone(tensor)
    return _writes[storage]


def _note_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """On a GPU, a fused optimizer's writes neither raise a version nor end that state."""
    if torch.compiler.is_compiling() or not _writes:
        return
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            with contextlib.suppress(RuntimeError):  # A sparse or sharded one has no storage.
                _writes.pop(parameter.untyped_storage(), None)


register_optimizer_step_post_hook(_note_step)


def _stamp(weight: Tensor, bias: Tensor | None, frozen: bool) -> object:
    return [
        (None if tensor.is_inference() else tensor._version, None if frozen else _last_write(tensor))
        for tensor in (weight, bias)
        if tensor is not None
    ]


def _describe(weight: Tensor, bias: Tensor | None, dtype: torch.dtype | None) -> _structs.Weights:
    require_int32("pack", *weight.shape)
    weights = _structs.Weights(weight=address(weight), bias=address(bias), type=TYPES[weight.dtype])
    weights.outputs, weights.inputs, weights.height, weights.width = (*weight.shape, 1, 1)[:4]
    strides = (*weight.stride(), 0, 0)[:4]
    weights.output_stride, weights.input_stride, weights.y_stride, weights.x_stride = strides
    weights.byte_type = 0 if dtype is None else TYPES[dtype]
    return weights


def _allocate(weight: Tensor, bias: Tensor | None, dtype: torch.dtype | None) -> Tensor:
    size = _library.functions()["packed_bytes"](_describe(weight, bias, dtype))
    if size == 0:
        raise ValueError(_library.last_error())
    return torch.empty(size, dtype=torch.uint8, device=weight.device)


def _fill(memory: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype | None) -> None:
    bias = None if bias is None else bias.contiguous()
    _library.launch("pack_weights", weight.device, _describe(weight, bias, dtype), address(memory))


def _refill(
    kept: _Pack, weight: Tensor, bias: Tensor | None, dtype: torch.dtype | None, stamp: object
) -> None:
    _fill(kept.memory, weight, bias, dtype)
    kept.ready = _library.gpus.mark(weight.device)
    kept.stamp = stamp
