"""Decides which of a model's modules move onto the kernels."""

import collections
import functools
from typing import Any

import torch
from torch import Tensor, nn

from . import _routing
from ._attention import WIDEST_HEAD, attention
from ._conv import conv2d
from ._layers import FusedSiLU, FuselineConv2d, FuselineGroupNorm, FuselineLinear, is_plain
from ._library import UnsupportedError
from ._linear import linear
from ._norms import MOST_CHANNELS, group_norm_silu
from ._packing import pack
from ._report import Report
from ._tensors import NARROW, has_channels_last, is_on_gpu

_LAYERS = {
    nn.Linear: (FuselineLinear, "linear"),
    nn.Conv2d: (FuselineConv2d, "conv2d"),
    nn.GroupNorm: (FuselineGroupNorm, "group_norm"),
}
_TRIALS = {
    "attention": lambda x: attention(x, x, x),
    "linear": lambda x: linear(x, x[0, 0]),
    "conv2d": lambda x: conv2d(x, x),
    "group_norm": lambda x: group_norm_silu(x, 1),
}
# Classes of diffusers. These are known to work with channels last, and to end in the layers named below.
_UNETS = ("unets.unet_2d.UNet2DModel", "unets.unet_2d_condition.UNet2DConditionModel")
_PICTURE_MODELS = (
    *_UNETS,
    "controlnets.controlnet.ControlNetModel",
    "autoencoders.autoencoder_kl.AutoencoderKL",
)
_LAST_LAYERS = {"conv_out", "quant_conv", "controlnet_down_blocks", "controlnet_mid_block"}
# These pass each of the norms straight to the activation, and give it no other picture.
_NORMS_BEFORE_ACTIVATION = {
    "resnet.ResnetBlock2D": (["norm1", "norm2"], "nonlinearity"),
    **dict.fromkeys(
        (*_UNETS, "autoencoders.vae.Encoder", "autoencoders.vae.Decoder"), (["conv_norm_out"], "conv_act")
    ),
}


def optimize(model: Any, *, frozen: bool = False) -> Report:
    """Moves a module, or a pipeline of diffusers, onto the kernels in place. Call it once the model is on
    its GPU in fp16 or bf16. Parameters and their names stay as they are. `frozen` is as for `pack`."""
    if not isinstance(model, nn.Module):
        if not isinstance(getattr(model, "components", None), dict):
            raise TypeError(
                f"optimize: expected a module or a diffusers pipeline, not {type(model).__name__}"
            )
        model = nn.ModuleDict({k: v for k, v in model.components.items() if isinstance(v, nn.Module)})
    report = Report()
    modules = dict(model.named_modules())
    for name, module in modules.items():
        if kind := next((kind for kind in _LAYERS if isinstance(module, kind)), None):
            op, refusal = _LAYERS[kind][1], _move_layer(module, kind, frozen)
        elif _inherits(module, "transformers", "PreTrainedModel"):
            if not _owns_attention(module):
                continue
            op, refusal = "attention", _move_transformers_attention(module)
        elif _inherits(module, "diffusers", "Attention", "AttentionModuleMixin"):
            op, refusal = "attention", _move_diffusers_attention(module)
        else:
            continue
        (report.left if refusal else report.changed)[name] = refusal or op

    uses = collections.Counter(module for _, module in model.named_modules(remove_duplicate=False))
    for name, module in modules.items():
        if _diffusers_class(module) in _PICTURE_MODELS:
            _keep_channels_last(module)
        if _diffusers_class(module) in _NORMS_BEFORE_ACTIVATION:
            _fuse_silu(module, uses)
        if name in report.changed and isinstance(module, FuselineGroupNorm) and module.silu:
            report.changed[name] = "group_norm_silu"
    return report


def _inherits(module: nn.Module, package: str, *names: str) -> bool:
    """Without importing the package, which need not be installed."""
    return any(c.__name__ in names and c.__module__.startswith(f"{package}.") for c in type(module).__mro__)


def _diffusers_class(module: nn.Module) -> str:
    return f"{type(module).__module__}.{type(module).__name__}".removeprefix("diffusers.models.")


@functools.cache
def _build_refusal(op: str, device: torch.device, dtype: torch.dtype) -> str | None:
    try:
        _TRIALS[op](torch.zeros(1, 8, 8, 8, device=device, dtype=dtype))
    except UnsupportedError as error:
        return f"this build refuses it ({error})"
    return None


def _weight_refusal(op: str, weight: Tensor | None) -> str | None:
    if weight is None:
        return "it has no weights to tell its device and type by"
    if not is_on_gpu(weight):
        return f"it is on {weight.device}, not a GPU"
    if weight.dtype not in NARROW:
        return f"it is in {weight.dtype}, not fp16 or bf16"
    return _build_refusal(op, weight.device, weight.dtype)


def _layer_refusal(layer: nn.Module, kind: type) -> str | None:
    ours, op = _LAYERS[kind]
    if type(layer) not in (kind, ours):
        return f"it is a {type(layer).__name__}, a subclass that may work in its own way"
    if "forward" in vars(layer) or "_conv_forward" in vars(layer):
        return "its forward has been replaced"
    if layer.weight is not None and (type(layer.weight) is not nn.Parameter or not is_plain(layer.weight)):
        return "its weight is not a plain parameter"
    if kind is nn.Conv2d and layer.groups != 1:
        return "it is a grouped convolution"
    if kind is nn.Conv2d and layer.padding_mode != "zeros":
        return f"its padding is {layer.padding_mode}, not zeros"
    if kind is nn.GroupNorm and layer.num_channels > MOST_CHANNELS:
        return f"it has more than {MOST_CHANNELS} channels"
    if refusal := _weight_refusal(op, layer.weight):
        return refusal
    if layer.training and layer.weight.requires_grad:
        return f"it is in training, and {op} has no gradient; for inference, call eval() first"
    return None


def _move_layer(layer: nn.Module, kind: type, frozen: bool) -> str | None:
    """Returns why not, as the two below do."""
    if refusal := _layer_refusal(layer, kind):
        return refusal
    if kind is not nn.GroupNorm:
        try:
            pack(layer.weight, layer.bias, frozen=frozen)
        except (TypeError, ValueError, UnsupportedError) as error:
            return f"its weights cannot be packed ({error})"
        layer.frozen = frozen
    # The object stays, and with it its hooks and every reference to it.
    layer.__class__ = _LAYERS[kind][0]
    return None


def _owns_attention(model: nn.Module) -> bool:
    """Whether it has attention outside the models within it."""
    return any(
        "Attention" in type(child).__name__ or _owns_attention(child)
        for child in model.children()
        if not _inherits(child, "transformers", "PreTrainedModel")
    )


def _attention_refusal(module: nn.Module) -> str | None:
    matrices = (weight for weight in module.parameters() if weight.dim() > 1 and weight.is_floating_point())
    return _weight_refusal("attention", next(matrices, None))


def _move_transformers_attention(model: nn.Module) -> str | None:
    if refusal := _routing.transformers_refusal(model) or _attention_refusal(model):
        return refusal
    rates = ("attention_dropout", "attention_probs_dropout_prob", "attn_pdrop", "dropout_rate")
    if model.training and any(getattr(model.config, rate, 0) for rate in rates):
        return "it is in training, and attention has no dropout"
    _routing.register_with_transformers()
    # A dict changes this model alone: each of those within it has its own turn.
    model.set_attn_implementation({"": _routing.IMPLEMENTATION})
    is_set = model.config._attn_implementation == _routing.IMPLEMENTATION
    return None if is_set else "transformers cannot change its attention"


def _move_diffusers_attention(module: nn.Module) -> str | None:
    if "forward" in vars(module) and not isinstance(module.forward, _routing.RoutedForward):
        return "its forward has been replaced"
    if getattr(module, "inner_dim", 0) // getattr(module, "heads", 1) > WIDEST_HEAD:
        return f"its heads are wider than {WIDEST_HEAD}"
    if refusal := _routing.diffusers_refusal(module) or _attention_refusal(module):
        return refusal
    module.forward = _routing.RoutedForward(module)
    return None


def _keep_channels_last(model: nn.Module) -> None:
    """Between its layers only: its results are contiguous, unless its user has chosen channels last."""
    convolutions = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    is_chosen = any(has_channels_last(layer.weight) for layer in convolutions)
    if not is_chosen and not all(isinstance(layer, FuselineConv2d) for layer in convolutions):
        return
    for name, layer in model.named_modules():
        if isinstance(layer, FuselineConv2d):
            layer.channels_last = is_chosen or _LAST_LAYERS.isdisjoint(name.split("."))
        elif isinstance(layer, FuselineGroupNorm):
            layer.keeps_layout = True


def _fuse_silu(block: nn.Module, uses: collections.Counter[nn.Module]) -> None:
    names, activation_name = _NORMS_BEFORE_ACTIVATION[_diffusers_class(block)]
    norms, activation = [getattr(block, name) for name in names], getattr(block, activation_name)
    if (
        type(activation) is nn.SiLU
        and getattr(block, "time_embedding_norm", None) != "scale_shift"  # Which comes between the two.
        and all(type(norm) is FuselineGroupNorm and uses[norm] == uses[block] for norm in norms)
        # These would see other values than before.
        and not any(m._forward_hooks or m._forward_pre_hooks for m in (*norms, activation))
        and not any("forward" in vars(m) for m in (block, *norms, activation))
    ):
        for norm in norms:
            norm.silu = True
        setattr(block, activation_name, FusedSiLU().train(block.training))
