"""fuseline.torch.attention against PyTorch's, with its gradients."""

from contextlib import nullcontext

import fuseline.torch as ft
import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_kernels import (  # noqa: F401
    DEVICE,
    HAS_GPU,
    LAYOUTS,
    assert_as_close,
    each_type,
    launches,
    normal,
    wide,
)


@pytest.fixture(autouse=True)
def in_16_bits():
    """For shapes that its fused kernels do not take, PyTorch would work in fp32 throughout. cuDNN would spend
    half a second on each new shape."""
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        yield
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(False)


def reference(q, k, v, attn_mask=None, window=None, is_causal=False, **settings):
    """PyTorch takes one kind of mask at a time."""
    if window is not None or (is_causal and attn_mask is not None):
        back = torch.arange(q.shape[-2], device=DEVICE)[:, None] - torch.arange(k.shape[-2], device=DEVICE)
        seen = (back.abs() < (window or torch.inf)) & ((back >= 0) | (not is_causal))
        attn_mask, is_causal = seen if attn_mask is None else seen & attn_mask, False
    # On a GPU its fused kernels scale the minus infinity that they mask with.
    with sdpa_kernel(SDPBackend.MATH) if HAS_GPU and settings.get("scale", 1) <= 0 else nullcontext():
        return F.scaled_dot_product_attention(q, k, v, attn_mask, is_causal=is_causal, **settings)


def check(q, k, v, layout=None, gradients=True, **settings):
    def run(function, convert):
        mask = settings.get("attn_mask")
        own = settings if mask is None else {**settings, "attn_mask": convert(mask)}
        inputs = [convert(x).detach().requires_grad_(gradients) for x in (q, k, v)]
        out = function(*inputs, **own)
        if not gradients:
            return [out]
        torch.manual_seed(1)
        return out, *torch.autograd.grad(out, inputs, convert(normal(*out.shape, dtype=q.dtype)))

    def same(x):
        return x

    for results in zip(run(ft.attention, layout or same), run(reference, same), run(reference, wide)):
        assert_as_close(*[result.detach() for result in results])


def heads(dtype=torch.float16, size=16, queries=19, keys=23):
    return [normal(2, 2, rows, size, dtype=dtype) for rows in (queries, keys, keys)]


@each_type
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"is_causal": True},
        {"window": 5},
        {"window": 7, "is_causal": True},
        {"scale": 0.4},
        {"scale": -0.2},
    ],
    ids=str,
)
def test_settings(dtype, settings):
    check(*heads(dtype), **settings)


@pytest.mark.parametrize(("size", "queries", "keys"), [(40, 70, 77), (5, 3, 9), (128, 1, 20), (256, 9, 9)])
def test_sizes(size, queries, keys):
    check(*[x[:1] for x in heads(size=size, queries=queries, keys=keys)], gradients=size <= 128)


@pytest.mark.skipif(not HAS_GPU, reason="too long for the emulator")
@each_type
@pytest.mark.parametrize("size", [8, 40, 64, 80, 128, 160, 192, 256])
@pytest.mark.parametrize(("queries", "keys"), [(333, 333), (1025, 77), (130, 700)])
def test_many_tiles(dtype, size, queries, keys):
    q, (k, v) = normal(5, 8, queries, size, dtype=dtype), normal(2, 5, 4, keys, size, dtype=dtype)
    mask = normal(5, 1, queries, keys, dtype=dtype)
    for settings in (
        {},
        {"is_causal": True},
        {"window": 1000},
        {"attn_mask": mask},
        {"attn_mask": mask > -1},
    ):
        check(q, k, v, gradients=size <= 128, enable_gqa=True, **settings)
    check(q[:, :4, :keys], k, v, gradients=size <= 128, window=50)


@pytest.mark.skipif(not HAS_GPU, reason="too long for the emulator")
@pytest.mark.parametrize("size", [40, 128, 160])
def test_long_sequences(size):
    """A whole square of the longest would take the reference 44 GB."""
    q, k, v = normal(3, 1, 1, 36864, size)
    for queries, keys in [(4097, 4097), (36864, 300), (256, 36864)]:
        check(q[:, :, -queries:], k[:, :, -keys:], v[:, :, -keys:], gradients=size <= 128)
    assert torch.equal(ft.attention(q, k, v)[:, :, -256:], ft.attention(q[:, :, -256:], k, v))


def test_a_window_may_leave_whole_tiles_no_key():
    inputs = [x[:1, :1].requires_grad_() for x in heads(queries=300, keys=9)]
    out, near = ft.attention(*inputs, window=4), ft.attention(inputs[0][:, :, :12], *inputs[1:], window=4)
    assert torch.equal(out, F.pad(near, (0, 0, 0, 288)))
    torch.testing.assert_close(*[torch.autograd.grad(x.sum(), inputs) for x in (out, near)], atol=0, rtol=0)


def test_a_scale_of_zero_and_a_huge_window():
    check(*heads(), scale=0.0)
    check(*heads(), window=2**32 + 1, gradients=False)


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_layouts(layout):
    check(*heads(), layout, attn_mask=normal(19, 23))


def test_heads_of_one_projection_are_read_in_place_and_join_without_a_copy(monkeypatch):
    q, k, v = normal(2, 11, 3, 2, 16).permute(2, 0, 3, 1, 4)
    check(q, k, v)
    monkeypatch.setattr(torch.Tensor, "clone", None)
    assert ft.attention(q, k, v).transpose(1, 2).is_contiguous()


@pytest.mark.parametrize(
    ("shapes", "enable_gqa"),
    [
        ([(9, 8), (7, 8), (7, 8)], False),
        ([(3, 9, 8), (3, 7, 8), (3, 7, 24)], False),
        ([(2, 2, 2, 9, 8), (2, 1, 2, 7, 8), (2, 7, 8)], False),
        ([(2, 3, 9, 8), (1, 1, 7, 8), (1, 1, 7, 8)], False),
        ([(1, 1, 9, 16), (2, 3, 7, 16), (2, 3, 7, 8)], False),
        ([(2, 4, 9, 8), (2, 2, 7, 8), (2, 2, 7, 8)], True),
        ([(1, 6, 9, 8), (1, 2, 7, 8), (1, 3, 7, 8)], True),
    ],
)
def test_shapes_broadcast(shapes, enable_gqa):
    check(*[normal(*shape) for shape in shapes], attn_mask=normal(9, 7), enable_gqa=enable_gqa)


@pytest.mark.parametrize("shape", [(19, 23), (2, 1, 1, 23), (1, 2, 19, 23), (2, 19, 23)])
def test_masks_broadcast(shape):
    check(*heads(), attn_mask=normal(*shape) > -0.5)
    check(*heads(), attn_mask=normal(*shape), gradients=False)


def test_a_mask_combines_with_causality_and_may_be_in_any_float_type():
    check(*heads(), attn_mask=normal(2, 1, 1, 23) > -1, is_causal=True)
    inputs, mask = heads(), normal(19, 23, dtype=torch.bfloat16)
    results = [
        ft.attention(*inputs, mask.to(dtype)) for dtype in (torch.bfloat16, torch.float32, torch.float64)
    ]
    assert all(torch.equal(result, ft.attention(*inputs, mask.half())) for result in results)


@each_type
def test_masks_of_the_lowest_number(dtype):
    mask = torch.zeros(2, 1, 19, 23, dtype=dtype, device=DEVICE)
    mask[0, ..., :9] = mask[1, ..., 20:] = torch.finfo(dtype).min
    check(*heads(dtype), attn_mask=mask)


@each_type
def test_a_row_of_the_lowest_number_spoils_nothing(dtype):
    """Padding on the left makes such rows. A loss ignores them, so their own gradient is zero."""
    mask = torch.zeros(19, 23, dtype=dtype, device=DEVICE)
    mask[:4] = torch.finfo(dtype).min
    inputs = [x.requires_grad_() for x in heads(dtype)]
    out, unmasked = ft.attention(*inputs, mask), ft.attention(*inputs)
    assert_as_close(
        out.detach(), *[reference(*map(cast, (*inputs, mask))).detach() for cast in (torch.clone, wide)]
    )
    torch.testing.assert_close(
        *[(x[:, :, 4:], *torch.autograd.grad(x[:, :, 4:].sum(), inputs)) for x in (out, unmasked)],
        atol=4 * torch.finfo(dtype).eps,
        rtol=0,
    )


def test_a_query_with_no_key_gives_zeros():
    mask = normal(19, 23) > 0
    mask[3] = False
    inputs = heads()
    check(*inputs, attn_mask=mask)
    assert not ft.attention(*inputs, mask)[:, :, 3].any()


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 3, 3), (2, 0, 3), (2, 3, 0)])
def test_empty_tensors(batch, queries, keys):
    inputs = [normal(batch, 2, rows, 8).requires_grad_() for rows in (queries, keys, keys)]
    out = ft.attention(*inputs, normal(queries, keys))
    for result, like in zip((out, *torch.autograd.grad(out.sum(), inputs)), (inputs[0], *inputs)):
        assert torch.equal(result, torch.zeros_like(like))


def test_autocast_chooses_the_type():
    inputs = heads(torch.float32)
    with torch.autocast(DEVICE, torch.bfloat16):
        out = ft.attention(*inputs)
    assert torch.equal(out, ft.attention(*[x.bfloat16() for x in inputs]))


def test_what_cannot_run_is_named():
    q, k, v = heads()
    four = normal(2, 4, 19, 16)
    for kind, words, call in [
        (TypeError, "query must be torch.float16 or torch.bfloat16, not torch.float32", (q.float(), k, v)),
        (TypeError, "value must be torch.float16, not torch.bfloat16", (q, k, v.bfloat16())),
        (TypeError, "the mask must be .* not torch.int64", (q, k, v, normal(23).long())),
        (ValueError, "dropout_p must be 0, not 0.1", (q, k, v, None, 0.1)),
        (ValueError, r"the mask is \[19, 22\], which does not broadcast", (q, k, v, normal(19, 22))),
        (ValueError, "only enable_gqa", (four, k, v)),
        (ValueError, "shapes are", (four[:, :3], k, v, None, 0.0, False, None, True)),
        (ValueError, "shapes are", (q, k, v[:, :, 1:])),
        (ValueError, "at most 256 wide, not 264", heads(size=264)),
        (ValueError, "finite scale", (q, k, v, None, 0.0, False, torch.nan)),
    ]:
        with pytest.raises(kind, match=words):
            ft.attention(*call)
    with pytest.raises(ValueError, match="at least 1, not 0"):
        ft.attention(q, k, v, window=0)
    with pytest.raises(NotImplementedError, match="a mask has no gradient"):
        ft.attention(q, k, v, normal(23).requires_grad_()).sum().backward()
    x = normal(1, 1, 2, 192).requires_grad_()
    with pytest.raises(ft.UnsupportedError, match="gradients need a head size of at most"):
        ft.attention(x, x, x).sum().backward()


def test_the_op_obeys_pytorch_s_rules():
    inputs = [normal(1, 5, 2, 8).transpose(1, 2).requires_grad_() for _ in range(3)]
    torch.library.opcheck(torch.ops.fuseline.attention, (*inputs, normal(1, 1, 5, 5) > -1, True, 0.3, 0))


def test_it_compiles_whole_for_any_length():
    def attend(q, k, v, mask):
        return ft.attention(q, k, v, mask, enable_gqa=True)

    compiled = torch.compile(attend, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows, stance in [(5, "default"), (9, "fail_on_recompile")]:
        inputs = [normal(2, count, rows, 12).requires_grad_() for count in (4, 2, 2)]
        mask = normal(rows) > -1
        with torch.compiler.set_stance(stance):
            outs = [function(*inputs, mask) for function in (compiled, attend)]
        torch.testing.assert_close(
            *[(x, *torch.autograd.grad(x.sum(), inputs)) for x in outs], atol=0, rtol=0
        )
