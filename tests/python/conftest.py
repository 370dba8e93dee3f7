"""Tiny models, and the servers that the tests of the Python client share."""

import json

import fuseline
import pytest
from serving import Server


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    import task_checkpoints as write
    import transformers

    root = tmp_path_factory.mktemp("client-models")
    scorer = transformers.AutoModelForSequenceClassification
    model, _ = write.write_encoder(root / "bert", transformers.AutoModel)
    write.write_encoder(root / "tuned", transformers.AutoModel)
    model.encoder.layer[0].output.dense.weight.data *= 1.1
    model.save_pretrained(root / "tuned")
    write.write_encoder(root / "splade", transformers.AutoModelForMaskedLM)
    write.write_encoder(root / "reranker", scorer, labels=["fit"])
    write.write_encoder(root / "classifier", scorer, labels=["calm", "glad", "sad"])
    write.write_encoder(root / "tagger", transformers.AutoModelForTokenClassification)
    write.write_clip(root / "clip")
    write.write_generator(root / "t5")
    return root


@pytest.fixture(scope="session")
def serve(bin_dir):
    return lambda *arguments: Server(bin_dir / "fuseline", *arguments, "--threads", 1)


@pytest.fixture(scope="session")
def server(serve, checkpoints):
    config = checkpoints / "server.json"
    config.write_text(json.dumps({"models": [{"model": str(checkpoints / "splade"), "pooling": "splade"}]}))
    names = ("bert", "tuned", "reranker", "classifier", "tagger", "clip")
    with serve(*(checkpoints / name for name in names), "--config", config) as running:
        yield running


@pytest.fixture
def client(server):
    """Its calls are small, so that every list is split."""
    with fuseline.Client(server.address, model="bert", batch_size=3) as connected:
        yield connected


@pytest.fixture
def raw(server):
    """The yardstick: one plain gRPC call for a whole list. Batches do not change a bit of a result."""
    with server.client(model="bert") as connected:
        yield connected
