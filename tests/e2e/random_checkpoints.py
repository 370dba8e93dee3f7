"""Checkpoints written by transformers, with weights that hide no fault.

A freshly initialised model has zero biases, unit gains and flat attention, so a kernel that dropped any of
them would pass. Here every parameter is random, attention is peaked, and a few channels are outliers.
"""

import json
import re
import string

import tokenizers
import torch
import transformers

BASE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
TINY = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 256}
VOCABULARY_SIZE = 2000
OUTLIERS = [5, 77, 100]


@torch.no_grad()
def randomise(model):
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.normal_(0, 0.5 if parameter.dim() > 1 else 0.03)
    peaked, feed_forward = 0, []
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.LayerNorm):
            module.weight.normal_(1, 0.1)
        elif isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
            # Scores have a deviation near 3. Stronger other layers would make the stack forget its input.
            scores = re.search(r"(query|key|q_proj|k_proj)$", name) is not None
            peaked += scores
            gain = 1.75 if scores else 2.0 if isinstance(module, torch.nn.Conv2d) else 0.5
            module.weight.normal_(0, gain * module.weight[0].numel() ** -0.5)
            if module.weight.shape[1] == model.config.intermediate_size:
                feed_forward.append(module)
    # The residual stream carries them on from here. Added at every layer, they would swamp it.
    feed_forward[0].weight[OUTLIERS] *= 8
    feed_forward[0].bias[OUTLIERS] += torch.tensor([8.0, -12.0, 6.0])
    assert peaked == 2 * model.config.num_hidden_layers
    return model.eval()


def write_bert(folder, sizes, nan_token=None):
    """An embedder that spells words letter by letter. The embedding of `nan_token` is NaN."""
    model = randomise(transformers.BertModel(transformers.BertConfig(vocab_size=VOCABULARY_SIZE, **sizes)))
    if nan_token is not None:
        model.get_input_embeddings().weight.data[nan_token] = torch.nan
    model.save_pretrained(folder)

    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, *letters]
    tokens += [f"##{letter}" for letter in letters]
    tokens += [f"[unused{i}]" for i in range(VOCABULARY_SIZE - len(tokens))]
    tokenizer = tokenizers.BertWordPieceTokenizer({token: i for i, token in enumerate(tokens)})
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": True, "model_max_length": 512}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return model


def write_vit(folder, sizes, labels=1000):
    """A classifier whose preprocessing is that of `sample_images.pixel_values`."""
    config = transformers.ViTConfig(num_labels=labels, **sizes)
    model = randomise(transformers.ViTForImageClassification(config))
    model.save_pretrained(folder)
    settings = {
        "image_processor_type": "ViTImageProcessor",
        "do_resize": True,
        "size": {"height": 224, "width": 224},
        "resample": 2,
        "do_normalize": True,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return model
