"""Servers and references that the end-to-end tests share."""

import csv
import functools
import hashlib
import importlib.metadata
import os

import numpy as np
import pytest
from serving import MINILM, Server


@pytest.fixture(scope="session")
def program(bin_dir):
    return bin_dir / "fuseline"


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    import random_checkpoints

    folder = tmp_path_factory.mktemp("models") / "tiny-bert"
    random_checkpoints.write_bert(folder, random_checkpoints.TINY, nan_token=1999)
    return folder


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    """Its folder, and the same model in transformers."""
    import random_checkpoints

    folder = tmp_path_factory.mktemp("models") / "tiny-vit"
    return folder, random_checkpoints.write_vit(folder, random_checkpoints.TINY, labels=50)


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    import task_checkpoints

    folder = tmp_path_factory.mktemp("models") / "tiny-t5"
    task_checkpoints.write_generator(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_heads(tmp_path_factory):
    """The folders of a reranker, a classifier, a tagger, and an embedder of texts and images."""
    import task_checkpoints
    import transformers

    root = tmp_path_factory.mktemp("models")
    scorer = transformers.AutoModelForSequenceClassification
    task_checkpoints.write_encoder(root / "reranker", scorer, labels=["fit"])
    task_checkpoints.write_encoder(root / "classifier", scorer, labels=["calm", "glad"])
    task_checkpoints.write_encoder(root / "tagger", transformers.AutoModelForTokenClassification)
    task_checkpoints.write_clip(root / "clip")
    return [root / name for name in ("reranker", "classifier", "tagger", "clip")]


@pytest.fixture(scope="session")
def server(program, tiny_vit):
    """One embedder and one classifier, so that calls need name neither."""
    with Server(program, MINILM, tiny_vit[0]) as running:
        yield running


@pytest.fixture
def client(server):
    """After each test, an ordinary call must still succeed."""
    with server.client() as connected:
        yield connected
        assert connected.embed(["blue door"]).shape == (1, 384)


@pytest.fixture(scope="session")
def sts_sentences(data_dir):
    """The distinct English sentences of the STS dev set."""
    with next((data_dir / "stsb").glob("*en*.csv")).open(encoding="utf-8", newline="") as file:
        return list(dict.fromkeys(sentence for row in csv.reader(file) for sentence in row[:2]))


@pytest.fixture(scope="session")
def remember(pytestconfig, tmp_path_factory):
    """`remember(key, compute)`: a reference's array, kept between runs while the libraries stay the same."""
    cache = getattr(pytestconfig, "cache", None)
    folder = cache.mkdir("references") if cache else tmp_path_factory.mktemp("references")
    libraries = ("torch", "transformers", "sentence-transformers", "diffusers", "pillow")
    versions = [importlib.metadata.version(name) for name in libraries]

    def recall(key, compute):
        path = folder / f"{hashlib.sha256(repr((versions, key)).encode()).hexdigest()}.npy"
        if not path.exists():
            partial = path.with_suffix(f".{os.getpid()}.npy")  # Another worker may be at it too.
            np.save(partial, compute())
            partial.rename(path)
        return np.load(path)

    return recall


@pytest.fixture(scope="session")
def reference_vectors(remember):
    """`reference_vectors(model, inputs)`: what sentence-transformers makes of them, for a `Model` message."""

    @functools.lru_cache(maxsize=1)
    def load(name, commit):
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(name, revision=commit, device="cpu").float()

    def vectors(model, inputs):
        key = (model.id, model.commit)
        return remember((key, inputs), lambda: load(*key).encode(inputs, batch_size=8))

    return vectors
