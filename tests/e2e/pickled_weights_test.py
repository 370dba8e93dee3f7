"""A model gives the same bits from pytorch_model.bin as from safetensors."""

import shutil

import numpy as np
import torch
import transformers
from family_tokenizers import SENTENCES
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense
from serving import Server
from task_checkpoints import write_encoder


def test_tied_and_strided_weights_and_a_dense_module(program, tmp_path):
    encoder, _ = write_encoder(
        tmp_path / "t5", transformers.AutoModelForTextEncoding, "t5", d_ff=128, d_kv=32
    )
    model = SentenceTransformer(str(tmp_path / "t5"), device="cpu")
    model.append(Dense(64, 16))
    model.save(str(tmp_path / "safe"), create_model_card=False)

    weights = encoder.state_dict()
    assert weights["shared.weight"].data_ptr() == weights["encoder.embed_tokens.weight"].data_ptr()
    # As in checkpoints that were converted from TensorFlow's.
    weights |= {name: value.t().contiguous().t() for name, value in weights.items() if "block" in name}
    for name, zipped in (("zip", True), ("old", False)):
        folder = shutil.copytree(
            tmp_path / "safe", tmp_path / name, ignore=shutil.ignore_patterns("*.safetensors")
        )
        for path, tensors in ((folder, weights), (folder / "2_Dense", model[2].state_dict())):
            torch.save(tensors, path / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)

    names = ("safe", "zip", "old")
    with Server(program, *(tmp_path / name for name in names)) as server, server.client() as client:
        safe, *pickled = (client.embed(SENTENCES[:4], model=name) for name in names)
    assert safe.shape == (4, 16)
    np.testing.assert_array_equal(pickled, [safe, safe])
