"""The norms and products of fuseline.torch against PyTorch's."""

import fuseline.torch as ft
import pytest
import torch
import torch.nn.functional as F
from torch_kernels import (
    LAYOUTS,
    assert_as_close,
    assert_matches,
    each_type,
    if_supported,
    launches,  # noqa: F401
    normal,
    unaligned,
)

ACTIVATIONS = {
    None: lambda x: x,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "silu": F.silu,
    "relu": F.relu,
    "tanh": torch.tanh,
}
TOPS = {torch.int8: 127, torch.float8_e4m3fn: 448}
each_layout = pytest.mark.parametrize("layout", LAYOUTS)
each_byte_type = pytest.mark.parametrize("byte_type", TOPS, ids=["int8", "fp8"])


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


@each_type
@each_layout
@pytest.mark.parametrize(("columns", "gemma"), [(64, False), (37, True)])
def test_fused_add_rms_norm(dtype, layout, columns, gemma):
    def norm(x, residual, weight):
        return F.rms_norm(x + residual, [columns], weight + gemma, 1e-2)

    x, residual, weight = [normal(*shape, columns, dtype=dtype) for shape in ([2, 3], [2, 3], [])]
    for ours in ([layout(x), layout(residual)], [layout(x), residual.clone()]):
        ft.fused_add_rms_norm(*ours, unaligned(weight), 1e-2, gemma=gemma)
        assert_matches(ours[0], norm, x, residual, weight)
        assert torch.equal(ours[1], x + residual)


def plain_linear(x, weight, bias=None, activation=None, residual=0):
    return ACTIVATIONS[activation](F.linear(x, weight, bias)) + residual


@each_type
@each_layout
@pytest.mark.parametrize(("inputs", "outputs"), [(64, 24), (37, 3)])
def test_linear(dtype, layout, inputs, outputs):
    shapes = [(2, 9, inputs), (outputs, inputs), (outputs,), (2, 9, outputs)]
    x, weight, bias, residual = [normal(*shape, dtype=dtype) for shape in shapes]
    out = ft.linear(layout(x), layout(weight), bias.repeat_interleave(2)[::2], residual=layout(residual))
    assert_matches(out, plain_linear, x, weight, bias, residual=residual)
    assert out.is_contiguous()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_linear_activations(activation):
    arguments, settings = (normal(9, 16), normal(40, 16, scale=0.4)), {"residual": normal(40, scale=0.01)}
    out = ft.linear(*arguments, activation=activation, **settings)
    assert_matches(out, plain_linear, *arguments, activation=activation, **settings)


@pytest.mark.parametrize(("shape", "outputs"), [([16], 24), ([0, 16], 8), ([3, 16], 0), ([3, 0], 8)])
def test_linear_of_a_vector_or_nothing(shape, outputs):
    arguments = normal(*shape), normal(outputs, shape[-1]), normal(outputs)
    assert_matches(ft.linear(*arguments), F.linear, *arguments)


def test_linear_of_repeated_and_chosen_rows():
    weight = normal(8, 16)
    for x in (
        normal(16).expand(5, 16),
        normal(3, 4, 16)[:, 0],
        normal(3, 4, 16)[:, 1:],
        normal(40).unfold(0, 16, 8),
    ):
        assert_matches(ft.linear(x, weight), F.linear, x, weight)


def rounded(x, byte_type):
    """What each row comes to in 8 bits, in fp64."""
    scales = x.double().abs().amax(-1, keepdim=True) / TOPS[byte_type]
    return (
        torch.round(x / scales) if byte_type == torch.int8 else (x / scales).to(byte_type).double()
    ) * scales


@each_byte_type
@pytest.mark.parametrize(("layout", "columns"), list(zip(LAYOUTS, [64, 48, 37, 24])))
@if_supported
def test_layer_norm_quantize(byte_type, layout, columns):
    x, weight, bias = normal(2, 5, columns), normal(columns), normal(columns, dtype=torch.float32)
    exact = F.layer_norm(x.double(), [columns], weight.double(), bias.double(), 0.1)
    quantized, scales = ft.layer_norm_quantize(layout(x), weight, unaligned(bias), 0.1, dtype=byte_type)
    assert quantized.dtype == byte_type and quantized.is_contiguous()
    torch.testing.assert_close(scales.double(), exact.abs().amax(-1) / TOPS[byte_type], rtol=1e-3, atol=0)
    error = quantized.double() * scales[..., None] - exact
    assert error.norm() <= 1.05 * (rounded(exact, byte_type) - exact).norm()


@each_byte_type
@pytest.mark.parametrize(("dtype", "inputs", "outputs"), [(torch.float16, 64, 24), (torch.bfloat16, 37, 5)])
@if_supported
def test_w8a8_linear(byte_type, dtype, inputs, outputs):
    shapes = [(2, 9, inputs), (outputs, inputs), (outputs,), (2, 9, outputs)]
    x, weight, bias, residual = [normal(*shape, dtype=dtype) for shape in shapes]
    settings = {"activation": "relu", "residual": residual}
    out = ft.w8a8_linear(x, weight, bias, dtype=byte_type, **settings)
    exact = plain_linear(x.double(), weight.double(), bias.double(), **settings)
    theirs = plain_linear(
        rounded(x, byte_type).to(dtype), rounded(weight, byte_type).to(dtype), bias, **settings
    )
    assert_as_close(out, theirs, exact)

    quantized, scales = ft.layer_norm_quantize(x, None, dtype=byte_type)
    ft.pack(weight, bias, dtype=byte_type)
    for pair in [(quantized, scales), (unaligned(quantized), scales.clone())]:
        assert torch.equal(ft.w8a8_linear(pair, weight, bias, **settings), out)
    assert ft.w8a8_linear(x[:0], weight, dtype=byte_type).shape == (0, 9, outputs)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("dtype", "layout", "inputs", "outputs", "size", "settings"),
    [
        (torch.float16, torch.clone, 3, 16, (3, 3), {"padding": 1}),
        (torch.bfloat16, channels_last, 16, 3, (3, 3), {"padding": (0, 2), "stride": (2, 1)}),
        (torch.float16, channels_last, 8, 8, (1, 1), {"padding": "valid"}),
        (torch.bfloat16, unaligned, 4, 12, (2, 3), {"padding": "same", "dilation": (1, 2)}),
    ],
)
@if_supported
def test_conv2d(dtype, layout, inputs, outputs, size, settings):
    shapes = [(2, inputs, 6, 7), (outputs, inputs, *size), (outputs,)]
    x, weight, bias = [normal(*shape, dtype=dtype) for shape in shapes]
    out = ft.conv2d(layout(x), layout(weight), bias, **settings)
    assert_matches(out, F.conv2d, x, weight, bias, **settings)
    assert out.stride() == (channels_last(out) if layout is channels_last else out.contiguous()).stride()
    assert torch.equal(ft.conv2d(x[1], weight, bias, **settings), out[1])
    assert ft.conv2d(x[:0], weight, bias, **settings).shape == out[:0].shape


@each_type
@pytest.mark.parametrize(
    ("outputs", "stride", "upsample"), [(72, 1, False), (72, 2, False), (3, 1, False), (40, 1, True)]
)
@pytest.mark.parametrize("shape", [(5, 40, 9, 13), (3, 32, 300, 301)])
@if_supported
def test_conv2d_keeps_a_batch_s_pictures_apart(dtype, shape, outputs, stride, upsample):
    def plain(x, weight):
        return F.conv2d(F.interpolate(x, scale_factor=1.0 + upsample), weight, None, stride, 1)

    x, weight = normal(*shape, dtype=dtype), normal(outputs, shape[1], 3, 3, dtype=dtype)
    out = ft.conv2d(x, weight, None, stride, 1, upsample=upsample)
    assert_matches(out, plain, x, weight)
    assert torch.equal(ft.conv2d(x[-1], weight, None, stride, 1, upsample=upsample), out[-1])
    twice = ft.conv2d(x, weight, None, stride, 1, upsample=upsample, residual=out)
    assert_matches(twice, lambda x, weight, residual: plain(x, weight) + residual, x, weight, out)


@pytest.mark.parametrize("residual_shape", [(2, 8, 6, 10), (2, 8, 1, 1)])
@if_supported
def test_conv2d_upsamples_and_adds(residual_shape):
    def plain(x, weight, residual):
        return F.conv2d(F.interpolate(x, scale_factor=2.0), weight, padding=1) + residual

    x, weight, residual = normal(2, 8, 3, 5), normal(8, 8, 3, 3), normal(*residual_shape)
    assert_matches(
        ft.conv2d(x, weight, padding=1, residual=residual, upsample=True), plain, x, weight, residual
    )


@each_type
@pytest.mark.parametrize(
    ("layout", "shape", "groups"),
    [
        (torch.clone, (2, 16, 5, 3), 4),
        (channels_last, (2, 40, 5, 3), 4),
        (channels_last, (1, 3, 5, 7), 3),
        (unaligned, (2, 12, 9), 2),
        (torch.clone, (19, 16), 1),
        (channels_last, (3, 640, 9, 7), 32),
        (torch.clone, (0, 8, 2, 2), 2),
    ],
)
def test_group_norm_silu(dtype, layout, shape, groups):
    x, weight, bias = layout(normal(*shape, dtype=dtype) + 3), *normal(2, shape[1], dtype=dtype)
    out = ft.group_norm_silu(x, groups, weight, bias, 0.1)
    assert_matches(out, lambda *given: F.silu(F.group_norm(*given)), x, groups, weight, bias, 0.1)
    assert out.stride() == x.stride() or out.numel() == 0
    assert_matches(ft.group_norm_silu(x, groups, silu=False), F.group_norm, x, groups)


def test_what_cannot_run_is_named():
    x, weight, picture, kernel = normal(4, 8), normal(6, 8), normal(1, 8, 2, 2), normal(8, 8, 3, 3)
    for kind, words, call in [
        (TypeError, "weight must be torch.float16 or", lambda: ft.linear(x.float(), weight.float())),
        (TypeError, "input must be torch.float16, not", lambda: ft.linear(x.bfloat16(), weight)),
        (ValueError, r"input must have the shape \[4, 6\], not \[4, 8\]", lambda: ft.linear(x, weight.T)),
        (ValueError, r"bias must have the shape \[6\]", lambda: ft.linear(x, weight, x[0])),
        (ValueError, "one of .*silu.*not 'swish'", lambda: ft.linear(x, weight, activation="swish")),
        (ValueError, "does not broadcast", lambda: ft.linear(x, weight, residual=x)),
        (RuntimeError, "no autograd", lambda: ft.linear(x.clone().requires_grad_(), weight).sum().backward()),
        (TypeError, "input must be torch.int8 or", lambda: ft.w8a8_linear((x, x[:, 0].float()), weight)),
        (
            TypeError,
            "dtype must be torch.int8 or",
            lambda: ft.layer_norm_quantize(x, None, dtype=torch.uint8),
        ),
        (ValueError, "no bias", lambda: ft.layer_norm_quantize(x, None, x[0])),
        (ValueError, "groups must be 1", lambda: ft.conv2d(picture, kernel, groups=2)),
        (ValueError, "spans 3 pixels", lambda: ft.conv2d(picture, kernel)),
        (ValueError, "stride must be", lambda: ft.conv2d(picture, kernel, stride=0)),
        (ValueError, "at a stride of 1", lambda: ft.conv2d(picture, kernel, None, 2, "same")),
        (ValueError, "at most 2147483647", lambda: ft.conv2d(picture, kernel, None, 2**32 + 1, 1)),
        (ValueError, "8 channels cannot make 3 groups", lambda: ft.group_norm_silu(picture, 3)),
        (ValueError, "4096 channels, not 4104", lambda: ft.group_norm_silu(normal(1, 4104), 1)),
        (ValueError, "share memory", lambda: ft.fused_add_rms_norm(x, x, weight[0])),
        (ValueError, "share memory", lambda: ft.fused_add_rms_norm(x, weight[0].expand(4, 8), weight[1])),
        (ValueError, "16384", lambda: ft.fused_add_rms_norm(*normal(3, 16385))),
        (NotImplementedError, "no_grad", lambda: ft.fused_add_rms_norm(*normal(3, 8).requires_grad_())),
    ]:
        with pytest.raises(kind, match=words):
            call()


def example(op):
    x, weight, bias, picture = normal(2, 3, 12), normal(5, 12), normal(5), normal(2, 12, 3, 3)
    if op == "w8a8_linear":
        quantized, scales = ft.layer_norm_quantize(x, None)
        return quantized, weight, bias, None, None, scales
    return {
        "fused_add_rms_norm": (x, normal(2, 3, 12), weight[0], 1e-6, False),
        "layer_norm_quantize": (x, weight[0], None, 1e-5, torch.int8),
        "linear": (x, weight, bias, "gelu", normal(2, 3, 5)),
        "conv2d": (picture, normal(5, 12, 3, 3), bias, None, [1, 1], [1, 1], [1, 1], [1, 1], False),
        "group_norm_silu": (x, 3, weight[0], weight[1], 1e-5, True),
    }[op]


@pytest.mark.parametrize(
    "op", ["fused_add_rms_norm", "layer_norm_quantize", "linear", "w8a8_linear", "conv2d", "group_norm_silu"]
)
@if_supported
def test_the_ops_obey_pytorch_s_rules(op):
    function, arguments = getattr(torch.ops.fuseline, op), example(op)
    function(*arguments)  # opcheck would wrap a refusal in an error of its own.
    torch.library.opcheck(function, arguments)


def norm_and_multiply(x, weight):
    x, residual = x.flatten(2).mT.clone(), x.flatten(2).mT * 2
    ft.fused_add_rms_norm(x, residual, weight[0])
    return ft.group_norm_silu(ft.linear(x, weight, residual=residual).mT, 2)


def convolve_and_quantize(x, weight):
    x = ft.conv2d(x, weight[..., None, None], padding="same", upsample=True).movedim(1, -1)
    return ft.w8a8_linear(ft.layer_norm_quantize(x, weight[0]), weight)


@pytest.mark.parametrize("function", [norm_and_multiply, convolve_and_quantize])
@if_supported
def test_the_ops_compile_whole_for_any_size(function):
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    weight = normal(8, 8)
    for shape, stance in [((2, 8, 3, 4), "default"), ((3, 8, 2, 5), "fail_on_recompile")]:
        x = normal(*shape)
        expected = function(x, weight)
        with torch.compiler.set_stance(stance):
            assert torch.equal(compiled(x, weight), expected)
