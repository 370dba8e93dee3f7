"""Generation and the autoencoder on a GPU, at full size with random weights. -s shows the figures.

FUSELINE_TEST_DEVICE names the device to test (default cuda). With cpu, smaller models run in fp32.
"""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from devices import DEVICE, ON_GPU, needs_device
from diffusers import AutoencoderKL
from diffusers.image_processor import VaeImageProcessor
from family_tokenizers import write_tokenizer
from pass_tool import convert, generate, take
from PIL import Image
from random_checkpoints import DTYPES, TORCH_DEVICE, check_16_bit_errors, exact_and_narrow, randomise_vae
from sample_images import encoded, picture
from serving import Server

pytestmark = needs_device

STEPS = 140 if ON_GPU else 20  # Past the last position bucket.
T5_SHAPES = {
    "t5-small": {},
    "flan-t5-base": {
        "num_layers": 12 if ON_GPU else 2,
        "d_model": 768,
        "num_heads": 12,
        "feed_forward_proj": "gated-gelu",
        "tie_word_embeddings": False,
    },
}
SIZES = [(768, 1024), (200, 136)] if ON_GPU else [(48, 64)]


def where(precision):
    return DEVICE, precision if ON_GPU else "fp32"


@pytest.fixture(scope="module", autouse=True)
def without_cudnn_attention():
    torch.backends.cuda.enable_cudnn_sdp(False)  # It spends half a second on each new shape.
    yield
    torch.backends.cuda.enable_cudnn_sdp(True)


@pytest.fixture(scope="module", params=T5_SHAPES)
def t5(request, tmp_path_factory):
    """It never stops, its attention is peaked, and its tokens vary."""
    folder = tmp_path_factory.mktemp("models") / request.param
    torch.manual_seed(0)
    config = transformers.T5Config(decoder_start_token_id=0, **T5_SHAPES[request.param])
    model = transformers.T5ForConditionalGeneration(config).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("norm.weight"):
                parameter.normal_(1, 0.2)
            elif "attention_bias" in name:
                parameter.normal_(0, 2)
            elif name.endswith((".q.weight", "wo.weight")):
                parameter *= 1.5
            elif name.endswith(".o.weight"):
                parameter *= 0.3  # Or the mean of the values would drown the token.
        # A tied head would always choose the token that it was given.
        model.shared.weight *= 0.3
        model.get_output_embeddings().weight.mul_(torch.rand(config.vocab_size, 1))[config.eos_token_id] = 0
        model.decoder.final_layer_norm.weight *= torch.randn(config.d_model).sign()
    model.save_pretrained(folder)
    write_tokenizer("t5", folder)
    sources = [
        np.random.default_rng(n).integers(2, 1000, n).tolist() for n in (1, 9, 33, 66, 129, 200, 511, 512)
    ]
    return folder, model, sources


def test_each_step_errs_no_more_than_twice_as_much_as_transformers(bin_dir, t5):
    folder, model, sources = t5
    ours = np.stack(generate(bin_dir, folder, sources, 5, STEPS, where("bf16")))
    assert np.array_equal(ours["token"], ours["logits"].argmax(-1))
    assert len(np.unique(ours["token"])) > STEPS // 2

    def forward(t5):
        """On our tokens, as one choice that differed would change all later steps."""
        pairs = zip(sources, np.pad(ours["token"][:, :-1], ((0, 0), (1, 0))).tolist())
        tensors = [[torch.tensor([ids], device=TORCH_DEVICE) for ids in pair] for pair in pairs]
        return torch.cat([t5(source, decoder_input_ids=made).logits for source, made in tensors])

    exact, theirs = exact_and_narrow(model, forward, "bf16")
    own, allowed = np.abs(ours["logits"] - exact), np.abs(theirs - exact)
    rms = np.sqrt(np.square(own).mean(2) / np.square(allowed).mean(2))
    largest = own.max(2) / allowed.max(2)
    print(
        f"\n{folder.name}: over transformers' in bf16, a step's RMS error is {rms.mean():.2f}x on average,"
        f" {rms.max():.2f}x at worst, and its largest error {largest.mean():.2f}x and {largest.max():.2f}x"
    )
    assert np.sqrt(np.square(allowed).mean()) < exact.std(1).mean() / 4, "the bound cannot tell steps apart"
    assert rms.max() <= 2 and largest.max() <= 2


def test_a_crowd_gets_the_tokens_that_each_input_gets_alone(bin_dir, t5):
    folder, _, sources = t5
    alone = [steps["token"].tolist() for steps in generate(bin_dir, folder, sources, 1, STEPS, where("bf16"))]
    device, precision = where("bf16")
    with Server(
        bin_dir / "fuseline", folder, "--device", device, "--precision", precision, "--kv-cache-slots", 12
    ) as server:

        def stream(index):
            with server.client(max_new_tokens=STEPS - index) as client:
                replies = client.stream([sources[index % len(sources)]])
                return [token for reply in replies for piece in reply.outputs for token in piece.token_ids]

        with ThreadPoolExecutor(16) as pool, server.client() as client:
            streams = pool.map(stream, range(16))
            left = client.stream(sources[:2], max_new_tokens=STEPS)
            next(left)
            left.cancel()
            assert client.embed(sources[:1]).shape[0] == 1
            assert list(streams) == [alone[index % len(sources)][: STEPS - index] for index in range(16)]
        server.wait_until_idle()
        assert server.metric("fuseline_kv_cache_used_slots") == 0


@pytest.fixture(scope="module")
def vae(tmp_path_factory):
    """Stable Diffusion's shape."""
    folder = tmp_path_factory.mktemp("models") / "vae"
    torch.manual_seed(0)
    types = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    model = AutoencoderKL(
        block_out_channels=[128, 256, 512, 512], layers_per_block=2, scaling_factor=1, **types
    )
    randomise_vae(model, peak=3)
    model.save_pretrained(folder)
    return folder, model.eval()


def like(model, tensor):
    return tensor.to(model.device, model.dtype)


@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_pictures_err_no_more_than_twice_as_much_as_diffusers(bin_dir, vae, size, precision):
    folder, model = vae
    image = picture(*size)
    pixels = VaeImageProcessor(do_resize=False).preprocess(image)
    latents, theirs = exact_and_narrow(
        model, lambda m: m.encode(like(m, pixels)).latent_dist.mean[0], precision
    )
    ours = take(convert(bin_dir, "encode", folder, [(size, np.asarray(image))], where(precision)), latents)
    check_16_bit_errors(f"encode {size}, {precision}", *(x.reshape(4, -1).T for x in (ours, latents, theirs)))

    exact, theirs = exact_and_narrow(
        model, lambda m: m.decode(like(m, torch.tensor(latents[None]))).sample[0].permute(1, 2, 0), precision
    )
    ours = take(
        convert(bin_dir, "decode", folder, [(latents.shape[:0:-1], latents)], where(precision)), exact
    )
    check_16_bit_errors(f"decode {size}, {precision}", *(x.reshape(-1, 3) for x in (ours, exact, theirs)))


def test_the_server_gives_those_pictures_as_sizes_change_and_repeat(bin_dir, vae):
    folder, model = vae
    device, precision = where("bf16")
    expected = {}
    for size in SIZES:
        image, shape = picture(*size), (4, size[1] // 8, size[0] // 8)
        reply = convert(bin_dir, "encode", folder, [(size, np.asarray(image))], where("bf16"))
        latents = take(reply, np.empty(shape, np.float32))
        reply = convert(bin_dir, "decode", folder, [(shape[:0:-1], latents)], where("bf16"))
        take(reply, np.asarray(image, np.float32))
        expected[size] = encoded(image, "PNG"), latents, take(reply, np.asarray(image))

    flags = ["--device", device, "--precision", precision, "--max-vae-pixels", 768 * 1024]
    with Server(bin_dir / "fuseline", folder, *flags) as server, server.client() as client:
        for size in [SIZES[0]] * 3 + SIZES[::-1] * 2:
            file, latents, pixels = expected[size]
            made = client.call("EncodeImage", [file]).latents[0]
            assert np.array_equal(made.values, latents.ravel())
            for image in client.call("DecodeLatents", [made] * 3).images:
                assert np.array_equal(Image.open(io.BytesIO(image.data)), pixels)
        if ON_GPU:
            weights = 2 * sum(parameter.numel() for parameter in model.parameters())
            rest = server.metric("fuseline_device_memory_bytes") - weights
            print(f"\nbeside {weights >> 20} MiB of weights, the server holds {rest / 2**20:.0f} MiB")
            assert rest < 2**30
