"""Embed's outputs, formats and prompts, against sentence-transformers and transformers."""

import json
import subprocess
import types

import numpy as np
import pytest
import task_checkpoints
import torch
import transformers
from sample_images import encoded, half_a_jpeg, picture, upright
from sentence_transformers import SentenceTransformer, SparseEncoder
from sentence_transformers.util.quantization import quantize_embeddings
from serving import MINILM, PATIENCE, Server, assert_same_bits_in_any_batch, cosines, refusal, vectors_of

TEXTS = ["The ferry leaves at dawn.", "", "Zoë's CAFÉ—isn't in 東京?!", "cat " * 300]
IMAGES = [encoded(picture(50 + 20 * seed, 60, seed), "PNG") for seed in range(3)]
POOLINGS = {
    "cls": "cls",
    "Last-Token": "lasttoken",
    "max": "max",
    "weighted-mean+CLS": "weightedmean+cls",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
}
TOKENS = {"output": "EMBED_OUTPUT_TOKENS"}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    root = tmp_path_factory.mktemp("embedders")
    task_checkpoints.write_encoder(root / "masked", transformers.AutoModelForMaskedLM)
    return types.SimpleNamespace(
        root=root,
        clip=task_checkpoints.write_clip(root / "clip"),
        dino=task_checkpoints.write_dinov2(root / "dino"),
        instructed=task_checkpoints.write_instructed(root / "instructed"),
    )


@pytest.fixture(scope="module")
def embedders(program, tiny):
    pooled = [{"model": f"{mode}={tiny.root}/masked", "pooling": mode} for mode in [*POOLINGS, "splade"]]
    (tiny.root / "config.json").write_text(json.dumps({"models": pooled}))
    models = (MINILM, tiny.root / "clip", tiny.root / "dino", tiny.root / "instructed")
    with Server(program, *models, "--config", tiny.root / "config.json") as running:
        yield running


@pytest.fixture
def client(embedders):
    with embedders.client(model=MINILM) as connected:
        yield connected
        assert connected.embed(["blue door"]).shape == (1, 384)
    embedders.wait_until_idle()


@pytest.fixture(scope="module")
def minilm():
    return SentenceTransformer(MINILM, device="cpu")


def unpacked(embedding, dtype):
    return np.frombuffer(embedding.data, dtype)


@pytest.mark.parametrize("dimensions", [1, 100, 384])
def test_vectors_are_cut_and_then_normalised(client, minilm, dimensions):
    reply = client.call("Embed", TEXTS[:3], dimensions=dimensions)
    theirs = minilm.encode(TEXTS[:3], truncate_dim=dimensions, normalize_embeddings=True)
    np.testing.assert_allclose(vectors_of(reply), theirs, atol=1e-5)
    assert reply.dimensions == dimensions


def test_token_vectors_match(client, minilm):
    reply = client.call("Embed", TEXTS, **TOKENS)
    for ours, theirs in zip(
        reply.embeddings, minilm.encode(TEXTS, output_value="token_embeddings"), strict=True
    ):
        np.testing.assert_allclose(
            np.reshape(ours.values, (ours.token_count, reply.dimensions)), theirs, atol=1e-4
        )
    assert client.models()["all-MiniLM-L6-v2"].token_dimensions == 384


@pytest.mark.parametrize("options", [{}, {"dimensions": 21}, {"dimensions": 21, **TOKENS}], ids=str)
def test_each_format_holds_the_same_vectors(client, options):
    def embed(name):
        return client.call("Embed", TEXTS[:3], format=f"VECTOR_FORMAT_{name}", **options).embeddings

    formats = map(embed, ["FLOATS", "FP32_BYTES", "FP16_BYTES", "INT8_BYTES", "BINARY"])
    for floats, fp32, fp16, int8, binary in zip(*formats, strict=True):
        rows = np.array(floats.values, "<f4").reshape(-1, options.get("dimensions", 384))
        assert (fp32.data, fp16.data) == (rows.tobytes(), rows.astype("<f2").tobytes())
        assert binary.data == quantize_embeddings(rows, "ubinary").tobytes()
        steps, scales = unpacked(int8, np.int8).reshape(rows.shape), np.array(int8.scales)[:, None]
        assert (np.abs(steps).max(1) == 127).all()
        assert np.abs(rows / scales - steps).max() <= 0.5001
        assert not (floats.data or fp32.values or binary.scales)


def test_int8_vectors_do_not_depend_on_their_batch_mates(client):
    def run(texts):
        reply = client.call("Embed", texts, format="VECTOR_FORMAT_INT8_BYTES")
        return np.array([[*unpacked(e, np.int8), *e.scales] for e in reply.embeddings])

    assert_same_bits_in_any_batch(run, TEXTS[:3])


def test_int8_keeps_the_direction(client, sts_sentences):
    texts = sts_sentences[::30]
    reply = client.call("Embed", texts, format="VECTOR_FORMAT_INT8_BYTES")
    least = cosines([unpacked(e, np.int8) for e in reply.embeddings], client.embed(texts)).min()
    print(f"int8: least cosine {least:.6f} over {len(texts)} texts")
    assert least >= 0.9999


@pytest.mark.parametrize(
    "options", [{}, {"prompt_name": "query"}, {"prompt": "two women are "}, {"prompt": ""}], ids=str
)
def test_pooling_leaves_out_the_prompt(client, tiny, options):
    ours = client.embed(TEXTS, model="instructed", **options)
    np.testing.assert_allclose(ours, tiny.instructed.encode(TEXTS, **options), atol=1e-4)


@pytest.mark.parametrize(("flag", "mode"), POOLINGS.items())
def test_the_pooling_option_sets_the_mode(client, tiny, flag, mode):
    model = SentenceTransformer(str(tiny.root / "masked"), device="cpu")
    model[1].pooling_mode = tuple(mode.split("+"))
    np.testing.assert_allclose(client.embed(TEXTS, model=flag), model.encode(TEXTS), atol=1e-4)
    assert client.models()[flag].pooling == mode


def test_sparse_vectors_match(client, tiny):
    theirs = SparseEncoder(str(tiny.root / "masked"), device="cpu").encode(TEXTS).to_dense().numpy()
    reply = client.call("Embed", TEXTS, model="splade")
    halves = client.call("Embed", TEXTS, model="splade", format="VECTOR_FORMAT_FP16_BYTES").embeddings
    ours = np.zeros((len(TEXTS), reply.dimensions), np.float32)
    for row, embedding, half in zip(ours, reply.embeddings, halves, strict=True):
        row[list(embedding.indices)] = embedding.values
        assert list(embedding.indices) == list(half.indices) == list(np.flatnonzero(row))
        assert half.data == np.array(embedding.values, "<f2").tobytes()
    assert (theirs == 0).any()
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert (client.embed(TEXTS, model="splade", output="EMBED_OUTPUT_DENSE") == ours).all()
    assert client.models()["splade"].sparse and "EMBED_OUTPUT_SPARSE" in str(reply)


def test_an_image_has_a_vector_for_each_patch(client, tiny):
    model, processor = tiny.dino
    with torch.inference_mode():
        theirs = model(**processor([upright(file) for file in IMAGES], return_tensors="pt"))
    np.testing.assert_allclose(client.embed(IMAGES, model="dino"), theirs.pooler_output, atol=1e-4)
    ours = client.embed(IMAGES, model="dino", **TOKENS)
    np.testing.assert_allclose(ours, theirs.last_hidden_state.flatten(1), atol=1e-4)


def test_an_unknown_pooling_gets_the_choices(program):
    result = subprocess.run(
        [program, "serve", MINILM, "--pooling", "median"],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert result.returncode == 2 and "one of auto, cls, mean, max, last-token" in result.stderr


def test_one_call_mixes_texts_and_images(client, tiny):
    model, tokenizer, processor = tiny.clip

    @torch.inference_mode()
    def reference(value):
        if isinstance(value, bytes):
            return model.get_image_features(**processor(upright(value), return_tensors="pt")).pooler_output[0]
        return model.get_text_features(**tokenizer(value, return_tensors="pt")).pooler_output[0]

    inputs = ["A photo of a cat.", IMAGES[0], IMAGES[1], "", IMAGES[2], "Two cats, sleeping"]
    ours = client.embed(inputs, model="clip", normalize=False)
    np.testing.assert_allclose(ours, np.stack([reference(value) for value in inputs]), atol=1e-4)
    assert_same_bits_in_any_batch(lambda some: client.embed(some, model="clip"), inputs)
    # So many texts are tokenised by other threads, and only this model takes the call.
    assert (client.embed(inputs * 200, model="", normalize=False) == np.tile(ours, (200, 1))).all()
    described = client.models()["clip"]
    assert (len(described.modalities), described.image_tokens, described.max_input_tokens) == (2, 17, 77)


@pytest.mark.parametrize(
    ("inputs", "fields", "words"),
    [
        (["a"], {"dimensions": 385}, "dimensions is 385, but must be from 1 to 384"),
        (["a"], {"dimensions": 2**32 - 1}, "must be from 1 to 384"),
        (["a"], {"output": "EMBED_OUTPUT_SPARSE"}, "has mean pooling, but sparse output needs SPLADE's"),
        (["a"], {"output": 4}, "output is 4"),
        (["a"], {"format": -1}, "format is -1"),
        (["a"], {"prompt": "a", "prompt_name": "query"}, "both a prompt and a prompt's name"),
        (["a"], {"model": "splade", "format": "VECTOR_FORMAT_BINARY"}, "ask for another format"),
        (["a"], {"model": "splade", "dimensions": 8}, "one for each token of its vocabulary"),
        (["a"], {"model": "clip", **TOKENS}, "clip gives no vector for each token"),
        (["a", IMAGES[0], half_a_jpeg(), "b"], {"model": "clip"}, "input 2"),
        ([IMAGES[0], [-1], IMAGES[1]], {"model": "clip"}, "input 1 has token id -1"),
        (["a", IMAGES[0]], {}, "input 1 is an image"),
        (["cat " * 100] * 3000, TOKENS, "raise --max-queued-bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_calls_are_refused(client, inputs, fields, words):
    code, message = refusal(lambda: client.call("Embed", inputs, **fields))
    assert code == "INVALID_ARGUMENT" and words in message
