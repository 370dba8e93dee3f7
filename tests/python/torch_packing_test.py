"""A kept pack is used again, and never once its weights have changed."""

# ruff: noqa: F811 (tests take an imported fixture by its name)
import weakref

import fuseline.torch as ft
import pytest
import torch
from fuseline.torch import _library, _packing
from torch_kernels import DEVICE, HAS_GPU, launches, normal  # noqa: F401


def new_layer():
    return torch.nn.Linear(16, 8, device=DEVICE, dtype=torch.float16).eval()


def afresh(layer, x):
    return ft.linear(x, layer.weight.detach().clone(), layer.bias.detach().clone())


def step(layer, **settings):
    for parameter in layer.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.SGD(layer.parameters(), lr=0.5, **settings).step()


def merge(layer):
    layer.weight.data += 1


def assign(layer):
    layer.weight.data = normal(8, 16)


CHANGES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "through data": merge,
    "through a view of data": lambda layer: layer.weight.data[3].zero_(),
    "bias through data": lambda layer: layer.bias.data.add_(1),
    "new data": assign,
    "transposed data": lambda layer: setattr(layer.weight, "data", layer.weight.data.view(16, 8).T),
    "new bias": lambda layer: setattr(layer, "bias", torch.nn.Parameter(normal(8))),
    "loaded": lambda layer: layer.load_state_dict(new_layer().state_dict()),
    "assigned": lambda layer: layer.load_state_dict(new_layer().state_dict(), assign=True),
    "stepped": step,
    "stepped by a fused optimizer": lambda layer: step(layer, fused=True),
    "moved": lambda layer: layer.float().apply(merge).half(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@torch.no_grad()
def test_a_change_is_seen_and_packed_once(change, launches):
    layer, x = new_layer(), normal(3, 16)
    ft.optimize(layer)
    launches.clear()
    before = layer(x)
    assert launches == ["linear"]
    change(layer)
    after, again = layer(x), layer(x)
    assert launches == ["linear", "pack_weights", "linear", "linear"]
    assert (
        torch.equal(after, afresh(layer, x)) and torch.equal(after, again) and not torch.equal(after, before)
    )


@torch.no_grad()
def test_any_optimizer_s_step_counts_as_a_write_to_its_parameters(launches):
    own, other, x = new_layer(), new_layer(), normal(3, 16)
    ft.optimize(torch.nn.ModuleList([own, other]))
    launches.clear()
    torch.optim.SGD(
        [*own.parameters(), torch.eye(2).to_sparse()]
    ).step()  # With no gradient it writes nothing.
    own(x), other(x)
    assert launches == ["pack_weights", "linear", "linear"]


@torch.inference_mode()
def test_a_change_to_an_inference_tensor_is_seen():
    layer, x = new_layer(), normal(3, 16)
    ft.optimize(layer)
    layer.weight.add_(1)
    assert torch.equal(layer(x), afresh(layer, x))


@pytest.mark.parametrize("change", [merge, assign])
@torch.no_grad()
def test_a_compiled_model_keeps_its_packs_and_sees_a_change(change, launches):
    model, x = torch.nn.Sequential(new_layer()), normal(3, 16)
    ft.optimize(model)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    compiled(x)
    launches.clear()
    compiled(x)
    assert launches == ["linear"]
    change(model[0])
    assert torch.equal(compiled(x), afresh(model[0], x))


def test_weights_in_one_buffer_each_see_a_write(launches):
    whole, x = normal(3, 8, 16), normal(3, 16)
    for weight in whole:
        ft.pack(weight)
    whole.data.neg_()
    for packings in (3, 0):
        launches.clear()
        results = [ft.linear(x, weight) for weight in whole]
        assert launches.count("pack_weights") == packings
        assert all(
            torch.equal(result, ft.linear(x, weight.clone())) for result, weight in zip(results, whole)
        )


@pytest.mark.skipif(HAS_GPU, reason="NumPy's memory is the host's")
def test_memory_that_cannot_be_watched_is_packed_each_time():
    array, x = normal(8, 16).numpy().copy(), normal(3, 16)
    weight = torch.from_numpy(array)
    ft.pack(weight)
    array *= 2
    assert torch.equal(ft.linear(x, weight), ft.linear(x, weight.clone()))


def test_a_pack_goes_with_its_weights():
    layer = new_layer()
    ft.pack(layer.weight, layer.bias)
    memory = weakref.ref(_packing.packed(layer.weight, layer.bias))
    layer.bias = torch.nn.Parameter(normal(8))
    ft.pack(layer.weight, layer.bias)
    assert memory() is None
    memory = weakref.ref(_packing.packed(layer.weight, layer.bias))
    assert memory() is not None
    layer.float()
    assert memory() is None


def test_a_graph_holds_the_packing_unless_it_is_frozen(launches, monkeypatch):
    def captured():
        with monkeypatch.context() as patch:
            patch.setattr(_library.gpus, "is_capturing", lambda device: True)
            launches.clear()
            ft.linear(x, weight)
        return launches

    weight, x = normal(8, 16), normal(3, 16)
    ft.pack(weight)
    assert captured() == ["pack_weights", "linear"]
    ft.pack(weight, frozen=True)
    assert captured() == ["linear"]
    weight.add_(1)
    assert captured() == ["pack_weights", "linear"]
    assert torch.equal(ft.linear(x, weight), ft.linear(x, weight.clone()))
    assert captured() == ["linear"]
