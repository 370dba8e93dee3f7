"""Fuseline's GPU kernels as PyTorch ops: `fuseline.torch.optimize(model)`. See docs/pytorch.md."""

from ._attention import attention
from ._conv import conv2d
from ._library import UnsupportedError
from ._linear import linear, w8a8_linear
from ._norms import fused_add_rms_norm, group_norm_silu, layer_norm_quantize
from ._optimize import optimize
from ._packing import pack
from ._report import Report

__all__ = [
    "Report",
    "UnsupportedError",
    "attention",
    "conv2d",
    "fused_add_rms_norm",
    "group_norm_silu",
    "layer_norm_quantize",
    "linear",
    "optimize",
    "pack",
    "w8a8_linear",
]
