"""Each family that has small public weights, on the CPU against its library in fp32."""

import contextlib

import family_references as reference
import numpy as np
import pytest
import torch
from sample_images import encoded, picture
from serving import Server, cosines

TEXTS = [
    "The ferry leaves at dawn, weather permitting.",
    "Zoë's CAFÉ—isn't in 東京?! Привет, мир 😀",
    "",
    "7.1",
    "It was a long way to the lighthouse, and nobody had brought a map. " * 10,  # Past every window.
]
IMAGES = [
    encoded(picture(*size, seed), "PNG") for seed, size in enumerate([(224, 224), (401, 300), (150, 333)])
]


@pytest.fixture
def serve(program, remember):
    """Gives a client of one model, and a function that computes or recalls a reference's result for it."""

    @contextlib.contextmanager
    def start(hub_id, *flags):
        with Server(program, hub_id, *flags) as server, server.client() as client:
            (model,) = client.models().values()

            def expected(compute, inputs):
                key = (hub_id, model.commit, compute.__name__, inputs)
                return remember(key, lambda: compute(hub_id, torch.float32, inputs))

            yield client, expected

    yield start
    reference.load.cache_clear()


def assert_same_vectors(ours, theirs):
    print(f"\nleast cosine {cosines(ours, theirs).min():.9f}")
    assert cosines(ours, theirs).min() >= 0.99999
    np.testing.assert_allclose(np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1), rtol=1e-4)


@pytest.mark.parametrize(
    "hub_id",
    [
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "answerdotai/ModernBERT-base",
    ],
)
def test_embedders(serve, hub_id):
    with serve(hub_id) as (client, expected):
        assert_same_vectors(client.embed(TEXTS), expected(reference.vectors, TEXTS))


@pytest.mark.parametrize("hub_id", ["google-t5/t5-small", "google/flan-t5-small"])
def test_t5_encoders(serve, hub_id):
    texts = [*TEXTS, "summarize: " + "Invoice 4471-B, $9,310.55; ref <extra_id_0>. " * 20]
    with serve(hub_id) as (client, expected):
        assert_same_vectors(client.embed(texts), expected(reference.vectors, texts))


def test_distilbert_classifies(serve):
    with serve("distilbert/distilbert-base-uncased-finetuned-sst-2-english") as (client, expected):
        error = np.abs(client.logits(TEXTS) - expected(reference.logits, TEXTS)).max()
        print(f"\nlargest logit error {error:.1e}")
        assert error <= 1e-3
        assert (
            client.call("Classify", ["What a lovely film."]).classifications[0].scores[0].label == "POSITIVE"
        )


def test_a_masked_language_model_as_splade(serve):
    with serve("google-bert/bert-base-uncased", "--pooling", "splade") as (client, expected):
        ours = client.embed(TEXTS, output="EMBED_OUTPUT_DENSE")
        assert_same_vectors(ours, expected(reference.sparse_vectors, TEXTS))


def test_dinov2(serve):
    with serve("facebook/dinov2-small") as (client, expected):
        assert_same_vectors(client.embed(IMAGES), expected(reference.patch_vectors, IMAGES)[:, 0])


def test_siglip(serve):
    with serve("google/siglip-base-patch16-224") as (client, expected):
        assert_same_vectors(client.embed(TEXTS), expected(reference.text_features, TEXTS))
        assert_same_vectors(client.embed(IMAGES), expected(reference.image_features, IMAGES))
