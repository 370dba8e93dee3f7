"""The classes that `optimize` gives to PyTorch's layers. A call that the kernels cannot run goes to PyTorch,
so a model may still be moved, cast or trained."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ._conv import conv2d
from ._linear import linear
from ._norms import group_norm_silu
from ._packing import is_packed, pack
from ._tensors import NARROW, is_on_gpu, needs_gradient


def is_plain(tensor: Tensor) -> bool:
    """Not quantised, sharded or sparse."""
    return type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided


def _can_run(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> bool:
    dtype = x.dtype
    return (
        dtype in NARROW
        and is_on_gpu(x)
        and all(t is None or (is_plain(t) and t.dtype == dtype) for t in (x, weight, bias))
        and not needs_gradient(x, weight, bias)
        and not torch.is_autocast_enabled(x.device.type)
    )


def _keep_packed(layer: "FuselineLinear | FuselineConv2d") -> None:
    """A layer that has moved, or is a copy, has no pack."""
    if not torch.compiler.is_compiling() and not is_packed(layer.weight, layer.bias):
        pack(layer.weight, layer.bias, frozen=layer.frozen)


class FuselineLinear(nn.Linear):
    frozen = False

    def forward(self, input: Tensor) -> Tensor:
        if not _can_run(input, self.weight, self.bias):
            return super().forward(input)
        _keep_packed(self)
        return linear(input, self.weight, self.bias)


class FuselineConv2d(nn.Conv2d):
    frozen = False
    channels_last: bool | None = None  # Of the result. None for PyTorch's rule.

    def forward(self, input: Tensor) -> Tensor:
        # Pictures are made to tile by changing the padding of a loaded model.
        if self.padding_mode != "zeros" or not _can_run(input, self.weight, self.bias):
            return super().forward(input)
        _keep_packed(self)
        layout = {None: None, True: torch.channels_last, False: torch.contiguous_format}[self.channels_last]
        settings = (self.stride, self.padding, self.dilation, self.groups)
        return conv2d(input, self.weight, self.bias, *settings, memory_format=layout)


class FuselineGroupNorm(nn.GroupNorm):
    silu = False
    keeps_layout = False  # Otherwise the result is contiguous, so that its model may take any view of it.

    def forward(self, input: Tensor) -> Tensor:
        if _can_run(input, self.weight, self.bias):
            out = group_norm_silu(input, self.num_groups, self.weight, self.bias, self.eps, silu=self.silu)
            return out if self.keeps_layout else out.contiguous()
        out = super().forward(input)
        return F.silu(out) if self.silu else out

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, silu={self.silu}"


class FusedSiLU(nn.Module):
    """Stands where a SiLU was, which the norm before it now applies. A ResNet block also passes its time
    embedding, of [batch, channels], through the same module, and that has had no norm."""

    def forward(self, input: Tensor) -> Tensor:
        return input if input.dim() == 4 else F.silu(input)
