"""T5's two passes on the CPU give transformers' greedy tokens, and the same bits alone and in a crowd."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from pass_tool import generate

PROMPTS = [
    "translate English to German: The ferry leaves at dawn, weather permitting.",
    "",
    "summarize: " + "Invoice 4471-B, $9,310.55; ref <extra_id_0>. " * 20,
    "translate English to French: Zoë's café isn't in Tokyo.",
    "Answer the question: what do bees make?",
    "The <extra_id_0> walks in <extra_id_1> park",
]


def check(bin_dir, folder, sources, new_tokens):
    alone = generate(bin_dir, folder, sources, 1, new_tokens)
    crowd = generate(bin_dir, folder, sources * 2, 9, new_tokens)
    assert [steps.tobytes() for steps in crowd[: len(alone)]] == [steps.tobytes() for steps in alone]
    for again, steps in zip(crowd[len(alone) :], alone):
        np.testing.assert_array_equal(again["logits"], steps["logits"])

    model = transformers.T5ForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    # Its cache has only as many layers as the encoder.
    model.generation_config.use_cache = model.config.num_decoder_layers <= model.config.num_layers
    for ids, steps in zip(sources, alone):
        theirs = model.generate(
            torch.tensor([ids]), max_new_tokens=new_tokens, output_logits=True, return_dict_in_generate=True
        )
        assert steps["token"].tolist() == theirs.sequences[0, 1:].tolist()
        logits = torch.cat(theirs.logits).numpy()
        np.testing.assert_allclose(steps["logits"], logits, rtol=0, atol=5e-5 * np.abs(logits).max())
    return [len(steps) for steps in alone]


@pytest.mark.parametrize("hub_id", ["google-t5/t5-small", "google/flan-t5-small"])
def test_public_weights(bin_dir, hub_id):
    folder = Path(snapshot_download(hub_id, allow_patterns=["*.json", "*.model", "model.safetensors"]))
    lengths = check(
        bin_dir, folder, transformers.AutoTokenizer.from_pretrained(folder)(PROMPTS).input_ids, 24
    )
    assert min(lengths) < max(lengths) == 24  # Both ways to end.


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 3},
        {"d_kv": 5, "num_decoder_layers": 1, "decoder_start_token_id": 7, "eos_token_id": [3, 90, 91]},
    ],
    ids=["tied", "gated-unscaled", "odd"],
)
def test_random_weights(bin_dir, tmp_path, settings):
    """They run past the last position bucket."""
    shape = {"vocab_size": 99, "d_model": 48, "d_kv": 16, "d_ff": 80, "num_layers": 2, "num_heads": 4}
    usual = {"decoder_start_token_id": 0, "relative_attention_max_distance": 40}
    torch.manual_seed(0)
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**shape | usual | settings))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(name.endswith("norm.weight"), 2 if "attention_bias" in name else 0.15)
    model.save_pretrained(tmp_path)
    sources = [np.random.default_rng(length).integers(0, 99, length).tolist() for length in (1, 2, 17, 70, 9)]
    assert max(check(bin_dir, tmp_path, sources, 50)) == 50
