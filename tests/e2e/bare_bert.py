"""A BERT of one layer that needs no torch to write."""

import json
import math
import struct

import numpy as np

HIDDEN = 64
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmnopqrstuvwxyz"]


def shapes(inner):
    layer = "encoder.layer.0"
    found = {
        "embeddings.word_embeddings.weight": (len(WORDS), HIDDEN),
        "embeddings.position_embeddings.weight": (512, HIDDEN),
        "embeddings.token_type_embeddings.weight": (2, HIDDEN),
    }
    parts = ("self.query", "self.key", "self.value", "output.dense")
    modules = {f"{layer}.attention.{part}": (HIDDEN, HIDDEN) for part in parts}
    modules |= {
        f"{owner}.LayerNorm": (HIDDEN,)
        for owner in ("embeddings", f"{layer}.attention.output", f"{layer}.output")
    }
    modules |= {f"{layer}.intermediate.dense": (inner, HIDDEN), f"{layer}.output.dense": (HIDDEN, inner)}
    for name, shape in modules.items():
        found |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return found


def write_bare_bert(folder, inner=512, hollow=False):
    """The weights of a hollow one are a hole in their file, so that it can be of any size."""
    folder.mkdir()
    sizes = {
        "hidden_size": HIDDEN,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "intermediate_size": inner,
    }
    (folder / "config.json").write_text(json.dumps({"model_type": "bert", "vocab_size": len(WORDS), **sizes}))
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    tensors, end = {}, 0
    for name, shape in shapes(inner).items():
        begin, end = end, end + 4 * math.prod(shape)
        tensors[name] = {"dtype": "F32", "shape": shape, "data_offsets": [begin, end]}
    header = json.dumps(tensors).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        if hollow:
            file.truncate(file.tell() + end)
        else:
            file.write(np.random.default_rng(0).normal(0, 0.1, end // 4).astype("<f4").tobytes())
    return folder
