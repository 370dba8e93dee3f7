"""Tiny models of transformers and diffusers, before and after fuseline.torch.optimize."""

# ruff: noqa: F811 (tests take an imported fixture by its name)
import copy
import pickle
import runpy
import types

import diffusers
import fuseline.torch as ft
import pytest
import torch
import transformers
from torch import nn
from torch_kernels import DEVICE, ROOT, assert_as_close, launches, normal, wide  # noqa: F401

SIZES = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "initializer_range": 0.2,
}
IDS = torch.arange(2, 26, device=DEVICE).view(2, 12)


def on_device(model, dtype=torch.float16):
    return nn.Module.to(model, DEVICE, dtype).eval()


def bert(**settings):
    return on_device(transformers.BertModel(transformers.BertConfig(**SIZES, **settings)))


def unet(**settings):
    blocks = {
        "down_block_types": ["CrossAttnDownBlock2D", "DownBlock2D"],
        "up_block_types": ["UpBlock2D", "UpBlock2D"],
        "mid_block_type": None,
    }
    sizes = {"layers_per_block": 1, "norm_num_groups": 4, "cross_attention_dim": 12, "attention_head_dim": 2}
    return on_device(
        diffusers.UNet2DConditionModel(block_out_channels=[16, 16], **blocks, **sizes, **settings)
    )


def has_conv2d():
    try:
        ft.conv2d(normal(1, 8, 1, 1), normal(8, 8, 1, 1))
    except ft.UnsupportedError:
        return False
    return True


@torch.no_grad()
def optimize_and_compare(model, run, launches):
    """`run` takes a model, and a function that gives a tensor the model's type."""
    exact, before = run(copy.deepcopy(model).double(), wide), run(model, lambda x: x)
    parameters = model.state_dict(keep_vars=True)
    report = ft.optimize(model)
    launches.clear()
    after = run(model, lambda x: x)
    assert_as_close(after, before, exact)
    assert after.stride() == before.stride() and "pack_weights" not in launches
    kept = model.state_dict(keep_vars=True)
    assert list(kept) == list(parameters) and all(kept[name] is parameters[name] for name in kept)
    return report


def test_bert(launches):
    mask = (IDS < 22).long()
    report = optimize_and_compare(bert(), lambda model, _: model(IDS, mask).last_hidden_state, launches)
    assert (launches.count("attention"), launches.count("linear")) == (1, 7)
    assert str(report).splitlines() == [
        "Changed the model: attention",
        "Changed encoder.layer.0.attention.self.query and 6 more: linear",
    ]


@pytest.mark.parametrize(
    ("family", "settings", "padding"),
    [
        ("llama", {}, 0),
        ("qwen3", {"head_dim": 16}, 3),
        ("mistral", {"sliding_window": 4}, 0),
    ],
)
def test_decoders_with_a_cache(family, settings, padding, launches):
    def run(model, _):
        prompt = model(IDS[:, :-1], mask[:, :-1], use_cache=True)
        last = model(IDS[:, -1:], mask, past_key_values=prompt.past_key_values)
        return torch.cat([prompt.logits[:, padding:], last.logits], 1)

    mask = (2 + padding <= IDS).long()
    config = transformers.AutoConfig.for_model(
        family, num_key_value_heads=2, tie_word_embeddings=True, **SIZES, **settings
    )
    model = on_device(transformers.AutoModelForCausalLM.from_config(config), torch.bfloat16)
    assert not optimize_and_compare(model, run, launches).left
    assert launches.count("attention") == 2


def test_each_tower_of_clip(launches):
    vision = {**SIZES, "image_size": 8, "patch_size": 4}
    config = transformers.CLIPConfig(text_config=SIZES, vision_config=vision, projection_dim=16)
    pixels = normal(2, 3, 8, 8)

    def run(model, cast):
        out = model(IDS, cast(pixels))
        return torch.cat([out.text_embeds, out.image_embeds])

    report = optimize_and_compare(on_device(transformers.CLIPModel(config)), run, launches)
    assert [name for name, op in report.changed.items() if op == "attention"] == [
        "text_model",
        "vision_model",
    ]
    assert launches.count("attention") == 2


@pytest.mark.parametrize(("embedding", "fused"), [("default", 13), ("scale_shift", 1)])
def test_unet(embedding, fused, launches):
    latents, text, mask = normal(1, 4, 4, 4), normal(1, 5, 12), IDS[:1, :5] < 5

    def run(model, cast):
        return model(cast(latents), 10, cast(text), encoder_attention_mask=mask).sample

    model = unet(resnet_time_scale_shift=embedding)
    report = optimize_and_compare(model, run, launches)
    ops = list(report.changed.values())
    assert ops.count("group_norm_silu") == fused
    assert (launches.count("attention"), launches.count("group_norm")) == (2, 14)
    convolutions = sum(isinstance(module, nn.Conv2d) for module in model.modules())
    assert launches.count("conv2d") == ops.count("conv2d") == convolutions * has_conv2d()
    assert len(report.left) == convolutions - ops.count("conv2d")
    assert all("this build refuses" in reason for reason in report.left.values())


def test_vae_of_a_pipeline(launches):
    vae = on_device(diffusers.AutoencoderKL(block_out_channels=[16], norm_num_groups=4), torch.bfloat16)
    pixels = normal(1, 3, 4, 4, dtype=torch.bfloat16)
    report = optimize_and_compare(vae, lambda model, cast: model(cast(pixels)).sample, launches)
    assert launches.count("attention") == 2 and report.changed["decoder.conv_norm_out"] == "group_norm_silu"
    again = ft.optimize(types.SimpleNamespace(components={"vae": vae, "scheduler": None}))
    assert again.changed == {f"vae.{name}": op for name, op in report.changed.items()}


def test_controlnet(launches):
    sizes = {"layers_per_block": 1, "norm_num_groups": 4, "cross_attention_dim": 12, "attention_head_dim": 2}
    blocks = {"block_out_channels": [16], "down_block_types": ["DownBlock2D"]}
    model = diffusers.ControlNetModel(conditioning_embedding_out_channels=[8], **blocks, **sizes)
    nn.init.normal_(model.controlnet_mid_block.weight)  # It starts as zeros.
    latents, text, hint = normal(2, 4, 3, 3), normal(2, 5, 12), normal(2, 3, 3, 3)

    def run(model, cast):
        return model(cast(latents), 10, cast(text), cast(hint)).mid_block_res_sample

    report = optimize_and_compare(on_device(model), run, launches)
    assert report.changed["mid_block.resnets.0.norm1"] == "group_norm_silu"


def test_attention_through_diffusers_dispatcher(launches):
    from diffusers.models.transformers.transformer_flux import FluxAttention

    x = normal(1, 9, 16)
    optimize_and_compare(
        on_device(FluxAttention(16, 2, 8, pre_only=True)), lambda m, cast: m(cast(x)), launches
    )
    assert launches.count("attention") == 1


@torch.no_grad()
def test_an_optimized_model_is_copied_pickled_and_cast(launches):
    model, inputs = unet(), (normal(1, 4, 2, 2), 10, normal(1, 5, 12))
    exact = copy.deepcopy(model).double()(*map(wide, inputs)).sample
    ft.optimize(model)
    expected = model(*inputs).sample
    twin = pickle.loads(pickle.dumps(copy.deepcopy(model)))
    launches.clear()
    assert torch.equal(model.double()(*map(wide, inputs)).sample, exact) and not launches
    assert torch.equal(twin(*inputs).sample, expected)


@pytest.mark.parametrize("kind", ["bert", "block"])
@torch.no_grad()
def test_an_optimized_model_compiles_whole(kind, launches):
    if kind == "bert":
        model, inputs = bert(), (IDS,)
    else:
        model, inputs = unet().down_blocks[0], (normal(1, 16, 2, 2), normal(1, 64), normal(1, 5, 12))
    ft.optimize(model)
    launches.clear()
    expected, eager = model(*inputs)[0], launches.copy()
    launches.clear()
    assert torch.equal(torch.compile(model, backend="aot_eager", fullgraph=True)(*inputs)[0], expected)
    assert launches == eager and "attention" in eager


def test_training_takes_attention_alone(launches):
    def gradients(model):
        (model(IDS).last_hidden_state * direction).sum().backward()
        return torch.cat([weight.grad.flatten() for weight in model.encoder.parameters()])

    model, direction = bert(hidden_dropout_prob=0, attention_probs_dropout_prob=0).train(), normal(2, 12, 32)
    exact, before = gradients(copy.deepcopy(model).double()), gradients(copy.deepcopy(model))
    report = ft.optimize(model)
    assert report.changed == {"": "attention"} and all("eval()" in why for why in report.left.values())
    launches.clear()
    assert_as_close(gradients(model), before, exact)
    assert launches == ["attention", "attention_backward"]


def test_a_call_that_needs_dropout_or_gradients_goes_to_pytorch(launches):
    model = bert()
    assert "dropout" in ft.optimize(model.train()).left[""]
    assert not ft.optimize(model.eval()).left
    launches.clear()
    model.train()(IDS).pooler_output.sum().backward()
    assert not launches and all(weight.grad is not None for weight in model.parameters())


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_what_cannot_run_is_left_and_reported():
    patched = nn.Linear(8, 8)
    patched.forward = lambda x: x
    attention = diffusers.models.attention_processor
    falcon = transformers.FalconConfig(
        vocab_size=50, hidden_size=32, num_hidden_layers=1, num_attention_heads=4
    )
    cases = {
        "subclass": Doubling(8, 8),
        "ParametrizedLinear": nn.utils.parametrizations.weight_norm(nn.Linear(8, 8)),
        "replaced": patched,
        "grouped": nn.Conv2d(8, 8, 3, groups=2),
        "circular": nn.Conv2d(8, 8, 3, padding_mode="circular"),
        "4096 channels": nn.GroupNorm(2, 4104),
        "float32": nn.Linear(8, 8),
        "wider than 256": attention.Attention(8, heads=1, dim_head=512),
        "AttnProcessor,": attention.Attention(8, heads=1, processor=attention.AttnProcessor()),
        '"eager"': bert(attn_implementation="eager"),
        "interface": transformers.FalconModel(falcon),
    }
    model = on_device(nn.ModuleDict(cases))
    model["float32"].float()
    kinds = [type(module) for module in cases.values()]
    left = ft.optimize(model).left
    assert all(words in left[words] for words in cases), left
    assert [type(module) for module in cases.values()] == kinds
    with pytest.raises(TypeError, match="not str"):
        ft.optimize("bert-base-uncased")


def test_a_norm_that_is_watched_or_shared_is_not_fused():
    model = unet()
    model.conv_norm_out.register_forward_hook(lambda *_: None)
    model.extra = model.up_blocks[0].resnets[0].norm2
    changed = ft.optimize(model).changed
    assert changed["conv_norm_out"] == changed["up_blocks.0.resnets.0.norm1"] == "group_norm"
    assert changed["up_blocks.0.resnets.1.norm1"] == "group_norm_silu"


def test_the_benchmark_runs(capsys, launches):
    main = runpy.run_path(str(ROOT / "bench" / "torch_models.py"))["main"]
    main(["bert", "unet", "--tiny", "--device", DEVICE, "--backend", "eager", "--repeats", "1"])
    rows = [
        line.split()
        for line in capsys.readouterr().out.splitlines()
        if line.startswith(("pytorch", "fuseline"))
    ]
    assert len(rows) == 8 and all(float(row[2]) > 0 and 0 < float(row[4]) < 0.01 for row in rows)
    assert {"attention", "linear", "group_norm"} <= set(launches)
