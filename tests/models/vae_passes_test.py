"""The autoencoder's two passes on the CPU, against diffusers in fp32."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from diffusers import AutoencoderKL
from diffusers.image_processor import VaeImageProcessor
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError
from pass_tool import convert, take
from PIL import Image
from random_checkpoints import randomise_vae
from sample_images import picture


def assert_close(reply, expected):
    expected = expected.numpy()
    error = np.abs(take(reply, expected) - expected).max() / np.abs(expected).max()
    print(f"error {error:.1e} of the largest value")
    assert error < 1e-4


def scale_of(config):
    """What pipelines subtract from a latent, and multiply it by."""
    if config.latents_mean is None:
        return config.shift_factor or 0, config.scaling_factor
    means, deviations = (
        torch.tensor(each).view(-1, 1, 1) for each in (config.latents_mean, config.latents_std)
    )
    return means, config.scaling_factor / deviations


@torch.no_grad()
def check(bin_dir, folder, model, pictures):
    shift, factor = scale_of(model.config)
    processor = VaeImageProcessor(do_resize=False)
    reply = convert(bin_dir, "encode", folder, [(each.size, np.asarray(each)) for each in pictures])
    latents = []
    for each in pictures:
        theirs = model.encode(processor.preprocess(each)).latent_dist
        latents.append((theirs.mean[0] - shift) * factor)
        assert_close(reply, latents[-1])
        assert_close(reply, theirs.std[0] * factor)
    assert not reply.read()

    reply = convert(
        bin_dir, "decode", folder, [((each.shape[2], each.shape[1]), each.numpy()) for each in latents]
    )
    for each in latents:
        theirs = model.decode((each / factor + shift)[None]).sample
        assert_close(reply, theirs[0].permute(1, 2, 0))
        rgb = np.asarray(processor.postprocess(theirs)[0])
        apart = np.abs(take(reply, rgb).astype(int) - rgb)
        assert apart.max() <= 1
        assert apart.mean() < 0.01
    assert not reply.read()


def test_public_weights(bin_dir):
    try:
        for name in ("config.json", "diffusion_pytorch_model.safetensors"):
            folder = Path(hf_hub_download("stabilityai/sd-vae-ft-mse", name)).parent
    except (EntryNotFoundError, HfHubHTTPError) as error:
        pytest.skip(f"the hub does not give stabilityai/sd-vae-ft-mse: {error}")
    chequered = Image.fromarray((np.indices((24, 24)).sum(0) % 2 * 255).astype(np.uint8)).convert("RGB")
    pictures = [picture(136, 72, 0), Image.new("RGB", (16, 16), "white"), chequered]
    check(bin_dir, folder, AutoencoderKL.from_pretrained(folder), pictures)


FLUX = {"latent_channels": 16, "use_quant_conv": False, "use_post_quant_conv": False, "shift_factor": 0.1159}
MOMENTS = {
    "latents_mean": [-1.5, 0.25, 2, 0],
    "latents_std": [8.0, 5.5, 0.5, 1],
    "mid_block_add_attention": False,
}


def give_attention_its_old_names(path):
    tensors = safetensors.torch.load(path.read_bytes())
    for now, old in {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}.items():
        assert any(now in name for name in tensors)
        tensors = {name.replace(now, old): tensor for name, tensor in tensors.items()}
    safetensors.torch.save_file(tensors, path)


@pytest.mark.parametrize(
    ("settings", "saving"),
    [
        ({"layers_per_block": 2}, {"max_shard_size": "300KB"}),
        (FLUX | {"scaling_factor": 0.3611}, {"safe_serialization": False}),
        (MOMENTS, {"variant": "fp16"}),
        ({"scaling_factor": 0.13025, "force_upcast": True}, {}),
    ],
    ids=["sharded", "flux-pickled", "moments-fp16", "sdxl-old-names"],
)
def test_random_weights(bin_dir, tmp_path, settings, saving):
    torch.manual_seed(0)
    types = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    model = AutoencoderKL(block_out_channels=[8, 32, 48], norm_num_groups=4, **types, **settings)
    randomise_vae(model, peak=2)
    (model.half() if "variant" in saving else model).save_pretrained(tmp_path / "vae", **saving)
    if not saving:
        give_attention_its_old_names(tmp_path / "vae/diffusion_pytorch_model.safetensors")
    (tmp_path / "model_index.json").write_text("{}")
    sizes = [(64, 48), (4, 4), (37, 70), (131, 7)]
    check(bin_dir, tmp_path, model.float().eval(), [picture(*size, seed) for seed, size in enumerate(sizes)])
