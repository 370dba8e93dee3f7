"""Sends the attention of transformers and diffusers to the kernels.

Both prepare heads and masks in many ways, and then call `scaled_dot_product_attention`. Their code runs as it
is, and only that call is replaced.
"""

import inspect
import re
import sys
from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ._attention import WIDEST_HEAD, WIDEST_HEAD_WITH_GRADIENTS, attention, autocast_dtype
from ._layers import is_plain
from ._tensors import NARROW, is_on_gpu, needs_gradient

IMPLEMENTATION = "fuseline_sdpa"  # Its name in transformers.


def _can_run(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    *_: Any,
    **__: Any,
) -> bool:
    widest = WIDEST_HEAD_WITH_GRADIENTS if needs_gradient(query, key, value) else WIDEST_HEAD
    return (
        dropout_p == 0
        and is_on_gpu(query)
        and all(t is None or is_plain(t) for t in (query, key, value, attn_mask))
        and (autocast_dtype(query) or query.dtype) in NARROW
        and max(query.shape[-1], value.shape[-1]) <= widest
        and not needs_gradient(attn_mask)
    )


class _Routing(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention and _can_run(*args, **kwargs):
            return attention(*args, **kwargs)
        return func(*args, **kwargs)


class RoutedForward:
    """The `forward` of an attention module of diffusers, whichever processor it has. Unlike a closure, it
    is copied and pickled with its module."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self.function = module, type(module).forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with _Routing():
            return self.function(self.module, *args, **kwargs)


def register_with_transformers() -> None:
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.integrations.sdpa_attention import sdpa_attention_forward
    from transformers.masking_utils import sdpa_mask

    def forward(*args: Any, **kwargs: Any) -> Any:
        with _Routing():
            return sdpa_attention_forward(*args, **kwargs)

    AttentionInterface.register(IMPLEMENTATION, forward)
    AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)


def _source(thing: Any) -> str:
    try:
        return inspect.getsource(thing)
    except (OSError, TypeError):
        return ""


def transformers_refusal(model: nn.Module) -> str | None:
    """Why a model cannot take another implementation of attention. Its source is all that tells."""
    implementation = model.config._attn_implementation
    if implementation not in ("sdpa", IMPLEMENTATION):
        return f'its attention is "{implementation}", not "sdpa"'
    files = {sys.modules.get(type(module).__module__) for module in model.modules()}
    source = "".join(_source(file) for file in files if file and not file.__name__.startswith("torch."))
    if "ALL_ATTENTION_FUNCTIONS" not in source:
        return "it does not use transformers' attention interface"
    if re.search(r'_attn_implementation (==|!=|in|not in) .*"sdpa"', source):
        return 'it works differently unless its attention is named "sdpa"'
    return None


def diffusers_refusal(module: nn.Module) -> str | None:
    processor = type(module.processor)
    if not re.search("scaled_dot_product_attention|dispatch_attention_fn", _source(processor)):
        return f"its processor, {processor.__name__}, does not use PyTorch's attention"
    backend = getattr(module.processor, "_attention_backend", None)
    if backend is not None and backend != "native":
        return f"it has been given the attention back end {getattr(backend, 'value', backend)}"
    return None


# A model that is unpickled imports transformers and then this, and expects the name to be known.
if "transformers.modeling_utils" in sys.modules:
    register_with_transformers()
