"""What only a GPU can show: that the ops keep to the current stream and device, and that graphs hold them."""

import fuseline.torch as ft
import pytest
import torch
from torch_kernels import HAS_GPU, if_supported, launches, normal  # noqa: F401

pytestmark = pytest.mark.skipif(not HAS_GPU, reason="PyTorch sees no GPU")
DELAY = 200_000_000  # Cycles, which are a tenth of a second or more.


def attend(x, weight):
    x = x.detach().requires_grad_()
    out = ft.attention(x, x, x, weight > -1)
    return out.detach() + torch.autograd.grad(out, x, out.detach())[0]


def add_and_norm(x, weight):
    x, residual = x.clone(), x.clone()
    ft.fused_add_rms_norm(x, residual, weight[0])
    return x


OPS = {
    "attention": attend,
    "fused_add_rms_norm": add_and_norm,
    "linear": ft.linear,
    "w8a8_linear": lambda x, weight: ft.w8a8_linear(ft.layer_norm_quantize(x, weight[0]), weight),
    "conv2d": lambda x, weight: ft.conv2d(x, weight[..., None, None]),
    "group_norm_silu": lambda x, weight: ft.group_norm_silu(x, 4, weight[0]),
}
each_op = pytest.mark.parametrize("op", OPS.values(), ids=OPS)


def operands():
    return normal(2, 32, 32, 32), normal(32, 32)


@each_op
@if_supported
def test_an_op_joins_the_current_stream_and_does_not_wait(op):
    x, weight = operands()
    expected, late, stream = op(x, weight), torch.zeros_like(x), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        op(late, weight)  # Leaves memory with the stream, as allocating may wait.
        torch.cuda._sleep(DELAY)
        out = op(late.copy_(x), weight)
    assert not stream.query()
    stream.synchronize()
    assert torch.equal(out, expected)


@each_op
@if_supported
def test_a_graph_sees_new_inputs_and_weights(op):
    x, weight = operands()
    ft.pack(weight)
    op(x, weight)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = op(x, weight)
    for tensor, new in zip((x, weight), operands()):
        tensor.copy_(new)
    graph.replay()
    assert torch.equal(out, op(x, weight.clone()))


def test_a_frozen_graph_sees_weights_that_are_packed_again():
    x, weight = operands()
    ft.pack(weight, frozen=True)
    before, graph = ft.linear(x, weight), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = ft.linear(x, weight)
    ft.pack(weight.neg_(), frozen=True)
    graph.replay()
    assert torch.equal(out, -before)


def test_a_stream_waits_for_a_pack_that_another_fills():
    x, weight = operands()
    expected = ft.linear(x, weight)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY)
        ft.pack(weight)
    assert torch.equal(ft.linear(x, weight), expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="PyTorch sees fewer than two GPUs")
@each_op
@if_supported
def test_an_op_runs_on_its_tensors_device(op):
    x, weight = operands()
    torch.testing.assert_close(op(x.to(1), weight.to(1)).to(0), op(x, weight))
    assert torch.cuda.current_device() == 0
    with pytest.raises(ValueError, match="cuda:0 and cuda:1"):
        op(x, weight.to(1))
