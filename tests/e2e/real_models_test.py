"""Four real models in one server, against sentence-transformers and transformers in fp32."""

import hashlib

import numpy as np
import pytest
from sample_images import encoded, picture, upright
from serving import MINILM, Server, cosines

EMBEDDERS = [MINILM, "intfloat/e5-small-v2", "google-bert/bert-base-uncased"]
VIT = "google/vit-base-patch16-224"
TEXTS = [
    "The ferry leaves at dawn, weather permitting.",
    "query: how long do tulips take to flower?",
    "Zoë's CAFÉ—isn't in 東京?!",
    "",
    "7.1",
    "It was a long way to the lighthouse, and nobody had brought a map. " * 45,  # Past every model's limit.
]


@pytest.fixture(scope="module")
def real(program):
    with Server(program, *EMBEDDERS, VIT) as server, server.client() as client:
        yield client


def described(client, hub_id):
    return client.models()[hub_id.split("/")[1]]


def check_embeddings(client, reference_vectors, hub_id, texts):
    ours = client.embed(texts, model=hub_id)
    theirs = reference_vectors(described(client, hub_id), texts)
    print(f"{hub_id}: least cosine {cosines(ours, theirs).min():.9f} over {len(texts)} texts")
    assert cosines(ours, theirs).min() >= 0.99999
    np.testing.assert_allclose(np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1), rtol=1e-4)


@pytest.mark.parametrize("hub_id", EMBEDDERS)
def test_embeddings_match(real, reference_vectors, hub_id):
    check_embeddings(real, reference_vectors, hub_id, TEXTS)


@pytest.mark.parametrize(("hub_id", "stride"), list(zip(EMBEDDERS, [1, 5, 20])))
def test_embeddings_of_sts_sentences_match(real, reference_vectors, sts_sentences, hub_id, stride):
    check_embeddings(real, reference_vectors, hub_id, sts_sentences[::stride])


def test_a_cross_encoders_logits_match(program):
    import torch
    import transformers

    hub_id, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "when do bees swarm"
    texts = ["Colonies swarm in late spring, once the hive is crowded.", "The ferry leaves at dawn."]
    tokens = transformers.AutoTokenizer.from_pretrained(hub_id)(
        [query] * 2, texts, padding=True, return_tensors="pt"
    )
    with torch.inference_mode():
        theirs = transformers.AutoModelForSequenceClassification.from_pretrained(hub_id)(
            **tokens
        ).logits.numpy()
    with Server(program, hub_id) as server, server.client() as client:
        ours = client.logits([{"pair": {"first": query, "second": text}} for text in texts])
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def reference_logits(client, remember, files):
    commit = described(client, VIT).commit

    def compute():
        import torch
        import transformers

        processor = transformers.AutoImageProcessor.from_pretrained(VIT, revision=commit)
        model = transformers.AutoModelForImageClassification.from_pretrained(VIT, revision=commit).float()
        with torch.inference_mode():
            return torch.cat(
                [model(**processor(upright(f), return_tensors="pt")).logits for f in files]
            ).numpy()

    return remember((commit, [hashlib.sha256(file).hexdigest() for file in files]), compute)


def test_logits_match_from_equal_pixels(real, remember):
    files = [encoded(picture(224, 224, seed), "PNG") for seed in range(3)]
    error = np.abs(real.logits(files) - reference_logits(real, remember, files)).max()
    print(f"{VIT}: largest logit error {error:.2e}")
    assert error <= 1e-3


def test_photos_get_the_same_top_class(real, remember, data_dir):
    files = [path.read_bytes() for path in sorted((data_dir / "photos").glob("*.jpg"))]
    assert len(files) == 125
    replies = [real.call("Classify", files[i : i + 16], top_k=1) for i in range(0, len(files), 16)]
    best = [result.scores[0] for reply in replies for result in reply.classifications]
    same = np.sum([score.index for score in best] == reference_logits(real, remember, files).argmax(1))
    print(f"{VIT}: the same top class on {same} of 125 photos")
    assert same >= 124
    assert best[0].label == "tench, Tinca tinca"


def test_models_are_described_from_their_own_files(real):
    minilm, e5, bert, vit = real.models().values()
    assert [(m.dimensions, m.max_input_tokens, m.pooling, m.normalizes) for m in (minilm, e5, bert)] == [
        (384, 256, "mean", True),
        (384, 512, "mean", True),
        (768, 512, "mean", False),
    ]
    assert (minilm.name, minilm.id, len(minilm.commit)) == ("all-MiniLM-L6-v2", MINILM, 40)
    assert (vit.architecture, vit.precision, vit.image_width, len(vit.labels)) == ("vit", "fp32", 224, 1000)


def test_a_call_must_choose_among_several_embedders(real):
    error = real.start("Embed", ["blue door"]).exception()
    assert error.code().name == "INVALID_ARGUMENT"
    assert "e5-small-v2" in error.details()


def test_cased_and_uncased_ids_match(program, real):
    import transformers

    text, cased_id = "Zoë's CAFÉ—isn't in 東京?!", "google-bert/bert-base-cased"
    with Server(program, cased_id) as server, server.client() as cased:
        for client, hub_id in ((cased, cased_id), (real, EMBEDDERS[2])):
            tokens = client.call("Tokenize", [text], model=hub_id).tokenizations[0].tokens
            assert [t.id for t in tokens] == transformers.AutoTokenizer.from_pretrained(hub_id)(
                text
            ).input_ids
