"""Checks tensors, and lays them out as the kernels need, by a copy only where they are not so already."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from . import _library
from ._structs import INT32_MAX, Rows

NARROW = (torch.float16, torch.bfloat16)
BYTES = (torch.int8, torch.float8_e4m3fn)
FLOATS = (*NARROW, torch.float32, torch.float64)
ALIGNMENT = 16  # Bytes.
SCALE_ROWS = 256  # Rows' scales are read in blocks of this many.


def round_up(size: int, step: int) -> int:
    return (size + step - 1) // step * step


def require(
    op: str,
    name: str,
    tensor: Tensor | None,
    dtypes: Sequence[torch.dtype],
    shape: Sequence[int] | None = None,
) -> None:
    if tensor is None:
        return
    if tensor.dtype not in dtypes:
        raise TypeError(f"{op}: {name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
    if shape is not None and tuple(tensor.shape) != tuple(shape):
        raise ValueError(f"{op}: {name} must have the shape {list(shape)}, not {list(tensor.shape)}")


def require_dims(op: str, name: str, tensor: Tensor, least: int, most: int | None = None) -> None:
    if tensor.dim() < least or (most is not None and tensor.dim() > most):
        wanted = f"{least} or more" if most is None else least if most == least else f"{least} or {most}"
        raise ValueError(f"{op}: {name} must have {wanted} dimensions, but its shape is {list(tensor.shape)}")


def require_broadcast(op: str, name: str, tensor: Tensor | None, shape: Sequence[int]) -> None:
    if tensor is not None and (
        tensor.dim() > len(shape)
        or any(has != 1 and has != to for has, to in zip(tensor.shape[::-1], shape[::-1]))
    ):
        raise ValueError(f"{op}: {name} is {list(tensor.shape)}, which does not broadcast to {list(shape)}")


def require_int32(op: str, *sizes: int) -> None:
    """ctypes would wrap a larger number without a word."""
    if max(sizes) > INT32_MAX:
        raise ValueError(f"{op}: a size must be at most {INT32_MAX}, not {max(sizes)}")


def is_on_gpu(tensor: Tensor) -> bool:
    return tensor.device.type == _library.gpus.device_type


def gpu_of(op: str, first: Tensor, *others: Tensor | None) -> torch.device:
    device = first.device
    if not is_on_gpu(first) or any(other is not None and other.device != device for other in others):
        places = sorted({str(tensor.device) for tensor in (first, *others) if tensor is not None})
        raise ValueError(f"{op}: the tensors must be on one GPU, but they are on {' and '.join(places)}")
    return device


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def _start(tensor: Tensor) -> int:
    """To PyTorch `data_ptr` is a write, after which a weight would be packed again."""
    if hasattr(tensor, "const_data_ptr"):
        return tensor.const_data_ptr()
    return torch._C._data_address(tensor) + int(tensor.storage_offset()) * tensor.itemsize  # Older versions.


def address(tensor: Tensor | None) -> int | None:
    """For reading."""
    return None if tensor is None else _start(tensor)


def is_aligned(tensor: Tensor) -> bool:
    return _start(tensor) % ALIGNMENT == 0


def _has_room(tensor: Tensor, elements: int) -> bool:
    """Whether it starts at a multiple of 16 bytes, with this many elements of memory from there."""
    end = (tensor.storage_offset() + elements) * tensor.itemsize
    return is_aligned(tensor) and end <= tensor.untyped_storage().nbytes()


def floats(vector: Tensor | None, step: int = 1) -> Tensor | None:
    """As aligned, dense fp32, with room up to a multiple of `step`."""
    if vector is None:
        return None
    size = vector.numel()
    if vector.dtype == torch.float32 and vector.is_contiguous() and _has_room(vector, round_up(size, step)):
        return vector
    return vector.new_empty(round_up(size, step), dtype=torch.float32)[:size].copy_(vector.flatten())


class Matrix:
    """A tensor's last axis as the columns of `FuselineRows`. It keeps their memory alive."""

    def __init__(self, tensor: Tensor, *, is_result: bool = False) -> None:
        """A result must be dense. Call `finish` once the kernel is enqueued."""
        self.tensor, self.columns = tensor, tensor.shape[-1]
        self.rows = math.prod(tensor.shape[:-1])
        step = ALIGNMENT // tensor.itemsize
        padded = round_up(self.columns, step)
        self.memory, self.stride = tensor, row_stride(tensor) or 0
        if not (
            padded <= self.stride <= INT32_MAX
            and self.stride % step == 0
            and _has_room(tensor, (self.rows - 1) * self.stride + padded)
        ):
            self.memory = tensor.new_empty((*tensor.shape[:-1], padded))[..., : self.columns]
            self.stride = padded
            if not is_result:
                self.memory.copy_(tensor)
        self.struct = Rows(address(self.memory), self.stride)

    def finish(self) -> None:
        if self.memory is not self.tensor:
            self.tensor.copy_(self.memory)


def row_stride(tensor: Tensor) -> int | None:
    """The one stride that all axes but the last amount to. None without one, or if columns lie apart."""
    if tensor.is_contiguous():
        return tensor.shape[-1]
    if tensor.stride(-1) != 1 and tensor.shape[-1] != 1:
        return None
    axes = [(size, stride) for size, stride in zip(tensor.shape[:-1], tensor.stride()) if size != 1]
    if any(outer != size * inner for (_, outer), (size, inner) in zip(axes, axes[1:])):
        return None
    return axes[-1][1]


def has_channels_last(pictures: Tensor) -> bool:
    return not pictures.is_contiguous() and pictures.movedim(1, -1).is_contiguous()
