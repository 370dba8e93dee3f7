"""What the tests of int8 and FP8 share, on a CPU and on a GPU."""

import csv

import numpy as np
from sample_images import encoded, picture
from serving import cosines

IMITATING_FP8 = {"FUSELINE_IMITATE_FP8": "1"}
# One of each kind of layer, output and input that the families have.
FAMILIES = [
    *("bert-every-module", "distilbert-cls-after-prompt", "mpnet", "modernbert-cls", "qwen3-window"),
    *("embedding-gemma", "sentence-t5", "t5-gated-cls", "roberta-splade", "bert-reranker", "qwen3-reranker"),
    *("roberta-classifier", "bert-tagger", "vit", "dinov2-classifier", "clip", "siglip"),
]
# Low enough that random weights, whose attention is peaked, have every layer in 8 bits.
EVERY_LAYER = ("--min-cosine", 0)
# The root mean square of the error, over that of the differences between inputs.
MOST_ERROR = {"int8": 0.1, "fp8": 0.3}


def write_families(root):
    import family_checkpoints
    import torch

    for name in FAMILIES:
        torch.manual_seed(0)
        family_checkpoints.WRITERS[name](root / name)
    return [root / name for name in FAMILIES]


def results_of(server, name):
    """An array for each of the model's modalities, from inputs unlike the built-in samples."""
    from family_tokenizers import SENTENCES

    texts = [*SENTENCES, " ".join(SENTENCES)]
    images = [encoded(picture(120, 90, seed), "PNG") for seed in range(8)]
    with server.client(model=name) as client:
        model = client.models()[name]
        kinds = [{1: texts, 2: images}[modality] for modality in model.modalities]
        if model.dimensions:
            return [client.embed(inputs, output="EMBED_OUTPUT_DENSE") for inputs in kinds]
        if "tagger" in name:
            taggings = client.call("Tag", texts, token_logits=True).taggings
            return [np.concatenate([t.token_logits for t in taggings]).reshape(-1, len(model.labels))]
        return [client.logits(list(zip(texts, texts[1:])) if "reranker" in name else kinds[0])]


def errors_of(server, exact_server, name):
    pairs = zip(results_of(server, name), results_of(exact_server, name))
    return [np.sqrt(np.mean((ours - exact) ** 2) / exact.var(0).mean()) for ours, exact in pairs]


def check_family(server, exact_server, name, precision, error_in_16_bits=0):
    with server.client() as client:
        model = client.models()[name]
    assert model.precision == precision
    assert [part.modality for part in model.plan.parts] == list(model.modalities)
    for part, error in zip(model.plan.parts, errors_of(server, exact_server, name)):
        print(f"\n{name} in {precision}: error {error:.3f} of the spread; own cosine {part.mean_cosine:.5f}")
        assert part.layers >= 5 and not part.kept_layers
        assert 1e-4 < error < MOST_ERROR[precision] + error_in_16_bits


def read_sts(data_dir, step=1):
    """The sentences, pair after pair, and each pair's similarity."""
    with next((data_dir / "stsb").glob("*en*.csv")).open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))[::step]
    return [sentence for row in rows for sentence in row[:2]], np.array([float(row[2]) for row in rows])


def spearman(vectors, similarities):
    """In points. Ties share their mean rank."""

    def ranks(values):
        ordered = np.sort(values)
        return np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")

    return 100 * np.corrcoef(ranks(cosines(vectors[::2], vectors[1::2])), ranks(similarities))[0, 1]
