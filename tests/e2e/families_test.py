"""Every family and head on a small random checkpoint, against its library. Run it with -s to see the figures.

One server holds them all, and nothing is downloaded. It runs on the CPU in fp32, and where there is a GPU
also on that, in fp16 and bf16. FUSELINE_TEST_DEVICE names one --device to test instead.
"""

import os
import random

import family_checkpoints as checkpoints
import family_references as reference
import numpy as np
import pytest
import torch
from devices import HAS_NVIDIA_GPU
from family_tokenizers import SENTENCES
from random_checkpoints import check_16_bit_errors
from sample_images import encoded, picture
from serving import Server, assert_same_bits_in_any_batch, cosines

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
DEVICES = os.environ.get("FUSELINE_TEST_DEVICE", "cpu cuda" if HAS_NVIDIA_GPU else "cpu").split()
TARGETS = [(d, precision) for d in DEVICES for precision in (["fp32"] if d == "cpu" else ["fp16", "bf16"])]
# A ratio of two errors needs many results to be steady.
COUNT = 12 if DEVICES == ["cpu"] else 64
WORDS = " ".join(SENTENCES).split()


def text_of(words, seed):
    """Of a few words of its own, or the means of long texts would all be alike."""
    generator = random.Random(seed)
    return " ".join(generator.choices(generator.sample(WORDS, 6), k=words))


def texts_of(count):
    """From one word to past every limit, after a few with tokens that some family treats specially."""
    special = ["", "a <pad> b <pad> dog", "the cat <|endoftext|> sat"]
    lengths = np.geomspace(1, 400, count - len(special)).astype(int)
    return special + [text_of(words, seed) for seed, words in enumerate(lengths)]


TEXTS = texts_of(COUNT)
QUERY = "What is the capital of France?"
PAIRS = [(QUERY, text) for text in TEXTS[1:]]
SHAPES = [(224, 224), (301, 200), (97, 260), (40, 33)]
IMAGES = [encoded(picture(*SHAPES[i % 4], i), "PNG") for i in range(COUNT // 2)]


@pytest.fixture(scope="module")
def folders(request, tmp_path_factory):
    """Holds the models of the tests that were selected."""
    root = tmp_path_factory.mktemp("families")
    for name in {item.callspec.params["name"] for item in request.session.items if item.path == request.path}:
        torch.manual_seed(0)
        checkpoints.WRITERS[name](root / name)
    return root


@pytest.fixture(scope="module", params=TARGETS, ids="-".join)
def served(request, program, folders):
    device, precision = request.param
    models = sorted(folders.iterdir())
    with Server(program, *models, "--device", device, "--precision", precision) as server:
        yield server, precision


@pytest.fixture
def client(served, name):
    with served[0].client(model=name) as connected:
        yield connected


@pytest.fixture(scope="module")
def exact_results():
    return {}


@pytest.fixture
def check(served, folders, name, exact_results):
    """`check(ours, compute, *arguments)` holds rows against `compute(folder, dtype, *arguments)`."""
    precision = served[1]

    def run(ours, compute, *arguments, **options):
        folder = next((folders / name).glob("0_*"), folders / name)
        what = f"{name}, {compute.__name__}"
        key = (what, repr((arguments, options)))
        if key not in exact_results:
            exact_results[key] = compute(folder, torch.float32, *arguments, **options)
        exact = exact_results[key]
        if precision != "fp32":
            theirs = compute(folder, DTYPES[precision], *arguments, **options)
            return check_16_bit_errors(f"{what}, {precision}", ours, exact, theirs)
        assert ours.shape == exact.shape
        error, spread = np.abs(ours - exact).max(), exact.std(0).mean()
        print(f"\n{what}: largest error {error:.1e}; inputs differ by {spread:.1e}")
        assert error <= min(1e-3, spread / 500)
        assert exact.shape[1] < 64 or cosines(ours, exact).min() >= 0.99999

    return run


def token_rows(client, inputs):
    reply = client.call("Embed", inputs, output="EMBED_OUTPUT_TOKENS", format="VECTOR_FORMAT_FP32_BYTES")
    return np.frombuffer(b"".join(e.data for e in reply.embeddings), "<f4").reshape(-1, reply.dimensions)


def rerank_logits(client, **options):
    ranks = client.call("Rerank", [text for _, text in PAIRS], query=QUERY, raw_scores=True, **options).ranks
    return np.array([[rank.score] for rank in sorted(ranks, key=lambda rank: rank.index)])


@pytest.mark.parametrize("name", checkpoints.EMBEDDERS)
def test_embedders(client, check, name):
    check(client.embed(TEXTS), reference.vectors, TEXTS)
    if client.models()[name].prompts.get("query"):
        check(client.embed(TEXTS, prompt_name="query"), reference.vectors, TEXTS, prompt_name="query")
    some = TEXTS[1 :: COUNT // 6]
    check(token_rows(client, some), reference.token_vectors, some)


@pytest.mark.parametrize("name", ["modernbert-old"])
def test_an_input_of_8192_tokens(client, check):
    text = " ".join(text_of(100, seed) for seed in range(90))
    ours = token_rows(client, [text])
    assert len(ours) == 8192
    check(ours, reference.token_vectors, [text])


@pytest.mark.parametrize("name", checkpoints.SPARSE_ENCODERS)
def test_sparse_encoders(client, check):
    check(client.embed(TEXTS, output="EMBED_OUTPUT_DENSE"), reference.sparse_vectors, TEXTS)


@pytest.mark.parametrize("name", checkpoints.CROSS_ENCODERS)
def test_cross_encoders(client, check):
    check(rerank_logits(client), reference.pair_logits, PAIRS)
    check(rerank_logits(client, prompt="Find cities"), reference.pair_logits, PAIRS, prompt="Find cities")


@pytest.mark.parametrize("name", checkpoints.CARD_RERANKERS)
def test_rerankers_get_the_prompt_of_their_model_card(client, check):
    check(rerank_logits(client), reference.card_logits, PAIRS)
    # A caller who follows the card must not get it twice.
    start = checkpoints.PREFIX + checkpoints.BODY.format("Find cities", QUERY, "")
    written = client.logits([(start, text + checkpoints.SUFFIX) for _, text in PAIRS])
    check(written, reference.card_logits, PAIRS, "Find cities")


@pytest.mark.parametrize("name", checkpoints.CLASSIFIERS)
def test_classifiers(client, check):
    for inputs in (TEXTS[1:], PAIRS):
        check(client.logits(inputs), reference.logits, inputs)


@pytest.mark.filterwarnings("ignore:Tokenizer does not support real words")
@pytest.mark.parametrize("name", checkpoints.TAGGERS)
def test_taggers(served, folders, client, check, name):
    def entity_scores(folder, dtype):
        return reference.entities(folder, dtype, texts)[1]

    texts = TEXTS[3 :: COUNT // 6]
    found = [entity for tagging in client.call("Tag", texts).taggings for entity in tagging.entities]
    check(np.array([[entity.score] for entity in found]), entity_scores)
    if served[1] == "fp32":  # In 16 bits, the best two labels may change places.
        assert [entity.label for entity in found] == reference.entities(folders / name, torch.float32, texts)[
            0
        ]


@pytest.mark.parametrize("name", checkpoints.IMAGE_EMBEDDERS)
def test_image_embedders(client, check):
    def class_tokens(folder, dtype):
        return reference.patch_vectors(folder, dtype, IMAGES)[:, 0]

    def patch_rows(folder, dtype):
        return np.concatenate(reference.patch_vectors(folder, dtype, IMAGES[:2]))

    check(client.embed(IMAGES), class_tokens)
    check(token_rows(client, IMAGES[:2]), patch_rows)


@pytest.mark.parametrize("name", checkpoints.IMAGE_SENTENCE_MODELS)
def test_images_under_sentence_transformers(client, check):
    # Of the model's own size, since the library does not resize with Pillow.
    images = [picture(96, 64, seed) for seed in range(len(IMAGES))]
    check(client.embed([encoded(image, "PNG") for image in images]), reference.vectors, images)


@pytest.mark.parametrize("name", checkpoints.IMAGE_CLASSIFIERS)
def test_image_classifiers(client, check):
    check(client.logits(IMAGES), reference.image_logits, IMAGES)


@pytest.mark.parametrize("name", checkpoints.TWO_TOWERS)
def test_texts_and_images_in_one_space(client, check):
    both = client.embed([*TEXTS, *IMAGES])
    check(both[: len(TEXTS)], reference.text_features, TEXTS)
    check(both[len(TEXTS) :], reference.image_features, IMAGES)


@pytest.mark.parametrize(
    "name", ["mpnet", "modernbert-cls", "qwen3-window", "embedding-gemma", "sentence-t5"]
)
def test_the_same_bits_in_any_batch(client):
    assert_same_bits_in_any_batch(client.embed, texts_of(12))
