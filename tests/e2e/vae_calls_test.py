"""EncodeImage and DecodeLatents by gRPC, JSON and the Python client, against diffusers in fp32."""

import asyncio
import base64
import io
import json
import subprocess

import fuseline
import numpy as np
import pytest
import task_checkpoints
import torch
import tritonclient.grpc as triton
from diffusers import AutoencoderKL
from diffusers.image_processor import VaeImageProcessor
from PIL import Image
from sample_images import encoded, half_a_jpeg, picture, turned_jpeg, upright
from serving import PATIENCE, SERVICE, Server, refusal

REAL = "stabilityai/sd-vae-ft-mse"
MOST_PIXELS = 320 * 200
FACTORS = {
    "plain": {},
    "shifted": {"latent_channels": 16, "scaling_factor": 0.3611, "shift_factor": 0.1159},
    "spread": {"scaling_factor": 0.5, "latents_mean": [1, -2, 0.5, 0], "latents_std": [2, 0.5, 1, 3]},
}
FILES = [
    encoded(picture(32, 24), "PNG"),
    encoded(picture(45, 30, seed=1).convert("RGBA"), "WEBP"),  # Its sides are no multiples.
    encoded(picture(4, 4), "PNG"),
    encoded(picture(1000, 5).convert("L"), "JPEG"),
    turned_jpeg(6, "<"),  # The largest.
]


class Diffusers:
    """What its pipelines do around the autoencoder."""

    def __init__(self, model):
        self.model, config = model, model.config
        self.processor = VaeImageProcessor(vae_scale_factor=2 ** (len(config.block_out_channels) - 1))
        self.shift = np.reshape(config.latents_mean or config.shift_factor or 0, (-1, 1, 1))
        self.scale = config.scaling_factor / np.reshape(config.latents_std or 1, (-1, 1, 1))

    @torch.inference_mode()
    def encode(self, file):
        """The unscaled mean and deviation."""
        found = self.model.encode(self.processor.preprocess(upright(file))).latent_dist
        return found.mean[0].numpy(), found.std[0].numpy()

    @torch.inference_mode()
    def decode(self, unscaled):
        made = self.model.decode(torch.tensor(unscaled, dtype=torch.float32)[None]).sample
        return np.asarray(self.processor.postprocess(made)[0])


@pytest.fixture(scope="module")
def references(tmp_path_factory):
    """The folder of the models, and each by name. The first is a pipeline's."""
    root = tmp_path_factory.mktemp("autoencoders")
    models = {
        name: Diffusers(
            task_checkpoints.write_autoencoder(root / name / ("" if settings else "vae"), **settings)
        )
        for name, settings in FACTORS.items()
    }
    (root / "plain" / "model_index.json").write_text('{"_class_name": "StableDiffusionPipeline"}')
    return root, models


@pytest.fixture(scope="module")
def server(program, references, tiny_bert):
    folders = [references[0] / name for name in FACTORS]
    with Server(program, *folders, tiny_bert, "--max-vae-pixels", MOST_PIXELS, "--threads", 1) as running:
        yield running


@pytest.fixture
def client(server):
    """After each test, an ordinary call must still succeed."""
    with fuseline.Client(server.address, model="plain", batch_size=2) as connected:
        yield connected
        assert connected.encode_image(FILES[0]).shape == (4, 6, 8)
    server.wait_until_idle()


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    assert np.abs(ours - theirs).max() <= 2e-4 * np.abs(theirs).max()


def assert_same_picture(ours, theirs):
    """A value that lies between two levels may round to either."""
    assert ours.shape == theirs.shape and theirs.std() > 10
    difference = np.abs(ours.astype(int) - theirs)
    assert difference.max() <= 1 and np.count_nonzero(difference) <= 1 + difference.size // 200


def check_against(client, theirs, files):
    means, deviations = zip(*map(theirs.encode, files))
    scaled = [(mean - theirs.shift) * theirs.scale for mean in means]
    for ours, mean, deviation in zip(client.latent_distribution(files), scaled, deviations, strict=True):
        assert_close(ours.mean, mean)
        assert_close(ours.deviation, deviation * theirs.scale)
    assert_close(client.encode_image(files[0], unscaled=True), means[0])
    pictures = list(map(theirs.decode, means))
    for ours, expected in zip(client.decode_latents(scaled, format="rgb"), pictures, strict=True):
        assert_same_picture(ours, expected)
    assert_same_picture(client.decode_latents(means[0], format="rgb", unscaled=True), pictures[0])


@pytest.mark.parametrize("name", FACTORS)
def test_both_directions_match_with_each_kind_of_scaling(server, references, name):
    with fuseline.Client(server.address, model=name) as client:
        check_against(client, references[1][name], FILES)


def test_stable_diffusions_own_matches_by_its_hub_id(program):
    try:
        theirs = Diffusers(AutoencoderKL.from_pretrained(REAL))
    except OSError as error:
        pytest.skip(f"{REAL} cannot be had: {error}")
    squares = Image.fromarray((np.indices((32, 32)).sum(0) % 2 * 255).astype(np.uint8))
    with (
        Server(program, REAL, "--max-vae-pixels", 128 * 128) as server,
        fuseline.Client(server.address) as client,
    ):
        check_against(client, theirs, [encoded(picture(75, 50), "JPEG"), encoded(squares, "PNG")])
        white = encoded(Image.new("RGB", (32, 32), "white"), "PNG")
        assert_close(client.encode_image(white, unscaled=True), theirs.encode(white)[0])
        (model,) = client.models()
        assert (model.latent_channels, model.latent_stride) == (4, 8)
        assert model.scaling_factor == pytest.approx(0.18215) and model.tasks == [
            "decode_latents",
            "encode_image",
        ]


def test_files_hold_those_pixels(client):
    latents = client.encode_image(FILES[4])
    pixels = client.decode_latents(latents, format="rgb")
    png = Image.open(io.BytesIO(client.decode_latents(latents)))
    assert png.format == "PNG" and np.array_equal(png, pixels)
    for given, quality in [(None, 90), (35, 35)]:
        ours = client.decode_latents(latents, format="JPG", jpeg_quality=given)
        assert np.array_equal(upright(ours), upright(encoded(png, "JPEG", quality=quality)))


def test_latents_are_taken_however_a_pipeline_holds_them(server, client):
    latents = torch.randn(2, 4, 3, 5, generator=torch.Generator().manual_seed(0)).bfloat16().float()
    expected = [client.decode_latents(one) for one in latents.numpy()]
    assert expected[0] != expected[1]
    channels_last = latents.contiguous(memory_format=torch.channels_last).numpy()
    for held in (
        latents.bfloat16(),
        latents.clone().requires_grad_(),
        latents.split(1),
        channels_last,
        latents.tolist(),
    ):
        assert client.decode_latents(held) == expected

    async def there_and_back():
        async with fuseline.AsyncClient(server.address, model="plain") as other:
            return await other.decode_latents((await other.latent_distribution(FILES[0])).mean)

    assert asyncio.run(there_and_back()) == client.decode_latents(client.encode_image(FILES[0]))


@pytest.mark.parametrize(("form", "dtype"), [("floats", None), ("fp32_bytes", "<f4"), ("fp16_bytes", "<f2")])
def test_json_takes_back_what_it_gave(server, client, form, dtype):
    inputs = [{"image": base64.b64encode(FILES[0]).decode()}]
    request = {"model": "plain", "inputs": inputs, "format": form if dtype else None}
    (latents,) = server.post(f"/{SERVICE}/EncodeImage", request).result["latents"]
    values = (
        np.frombuffer(base64.b64decode(latents["data"]), dtype) if dtype else np.float32(latents["values"])
    )
    values = values.reshape(latents["channels"], latents["height"], latents["width"])
    assert np.array_equal(values, client.encode_image(FILES[0]).astype(values.dtype))
    (image,) = server.post(f"/{SERVICE}/DecodeLatents", {"model": "plain", "latents": [latents]}).result[
        "images"
    ]
    assert (image["width"], image["height"]) == (32, 24)
    assert base64.b64decode(image["data"]) == client.decode_latents(values)


GOOD = {"height": 1, "width": 2, "values": [0] * 8}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (GOOD | {"channels": 16}, "input 1 has 16 channels, but plain takes 4"),
        ({"values": [0] * 8}, "input 1 has a height of 0 and a width of 0"),
        (GOOD | {"width": 3}, "input 1 has 8 values in fp32, but [4, 1, 3] has 12"),
        ({"height": 1, "width": 1, "data": bytes(6)}, "input 1 has 1.5 values in fp32"),
        (
            {"height": 51, "width": 80},
            "320 x 204 pixels, but the limit is 64000 in all; send smaller latents, or raise",
        ),
        ({"height": 2**32 - 1, "width": 2**32 - 1}, "--max-vae-pixels"),
        (GOOD | {"values": [0, np.nan] * 4}, "input 1 has the value nan at position 1"),
        (GOOD | {"values": [1e30] * 8}, "each must be from -65504 to 65504"),
        (GOOD | {"data": bytes(32)}, "input 1 has both values and data"),
        (GOOD | {"format": "VECTOR_FORMAT_BINARY"}, "input 1: format is VECTOR_FORMAT_BINARY"),
    ],
)
def test_bad_latents_are_refused_by_their_index(server, client, bad, message):
    with server.client(model="plain") as raw:
        code, details = refusal(lambda: raw.call("DecodeLatents", [GOOD, bad]))
    assert code == "INVALID_ARGUMENT" and message in details


def test_other_mistakes_are_named(server, client):
    for method, bad, message in [
        (
            "encode_image",
            encoded(picture(321, 200), "PNG"),
            "the limit is 64000; scale it down, or raise --max-vae-pixels",
        ),
        ("encode_image", encoded(picture(3, 40), "PNG"), "3 x 40 pixels, but plain needs 4 along each side"),
        ("encode_image", half_a_jpeg(), "input 0: "),
        ("encode_image", "photo.png", "give a file as a pathlib.Path"),
        ("decode_latents", np.zeros((8, 8)), "must be numbers of shape"),
        ("decode_latents", np.zeros((8, 8, 4)), "has 8 channels, but plain takes 4"),
        ("decode_latents", None, "is missing"),
    ]:
        with pytest.raises(fuseline.InputError, match=message):
            getattr(client, method)([bad])
    with pytest.raises(fuseline.Error, match="jpeg_quality is 101, but must be from 1 to 100"):
        client.decode_latents(np.zeros((4, 1, 1)), format="jpeg", jpeg_quality=101)
    with pytest.raises(fuseline.Error, match=r"plain cannot embed; it can decode latents and encode images$"):
        client.embed(FILES[0])
    nested = {"model": "plain", "latents": [GOOD | {"values": [[0, 0]] * 4}]}
    assert server.post(f"/{SERVICE}/DecodeLatents", nested).message.startswith(
        "latents[0].values[0] must be a number"
    )


def test_the_other_protocols_pass_it_by(server):
    assert server.get("/info").result["model_id"] == "tiny-bert"
    with pytest.raises(triton.InferenceServerException, match="plain is an autoencoder; call EncodeImage"):
        triton.InferenceServerClient(server.address).get_model_config("plain")


def test_the_printed_call_works_as_printed(program, references):
    with Server(program, references[0] / "shifted") as alone:
        command = next(line for line in alone.lines if SERVICE in line)
        printed = subprocess.run(
            command, shell=True, capture_output=True, check=True, timeout=PATIENCE
        ).stdout
        assert alone.metric("fuseline_calls_total", method="decode_latents", status="ok") == 1
    assert upright(base64.b64decode(json.loads(printed)["images"][0]["data"])).size == (4, 4)
