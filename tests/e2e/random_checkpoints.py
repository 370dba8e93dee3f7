"""Checkpoints written by transformers, with weights that hide no fault.

A freshly initialised model has zero biases, unit gains and flat attention, so a kernel that dropped any of
them would pass. Here every parameter is random, attention is peaked, and a few channels are outliers.
"""

import copy
import json
import re
import string

import numpy as np
import tokenizers
import torch
import transformers

BASE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
TINY = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 256}
TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
VOCABULARY_SIZE = 2000
OUTLIERS = [5, 77, 100]
# The ends of modules' names, in every family.
SCORES = re.compile(r"\.(query|key|[qk]|[qk]_proj|[qk]_lin)$")
DOWN = re.compile(r"(\d\.output\.dense|lin2|fc2|mlp\.Wo|down_proj|\.wo|weights_out)$")
# For queries and keys, so that scores have a deviation near 3.
PEAK = 1.75


def fill(matrix, gain):
    matrix.normal_(0, gain * matrix[0].numel() ** -0.5)


def randomise_module(name, module):
    """Returns how many matrices of queries or keys it has."""
    kind = type(module).__name__
    if kind.endswith("Norm"):
        gain = PEAK if name.endswith(("q_norm", "k_norm")) else 1
        module.weight.normal_(gain - kind.startswith("Gemma"), 0.1)
    elif kind.endswith("LayerScale"):
        module.lambda1.normal_(1, 0.3)
    elif kind.endswith("ScaledWordEmbedding"):
        fill(module.weight, 0.5)
    elif name.endswith("relative_attention_bias"):
        module.weight.normal_(0, 2)
    elif name.endswith("Wqkv") or kind == "MultiheadAttention":
        for part, gain in zip(next(module.parameters()).chunk(3), (PEAK, PEAK, 0.5)):
            fill(part, gain)
        return 2
    elif isinstance(module, torch.nn.Linear) and SCORES.search(name):
        fill(module.weight, PEAK / 8 if name.endswith("SelfAttention.q") else PEAK)  # T5 does not scale them.
        return 1
    elif isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
        # Stronger layers would make the stack forget its input.
        fill(module.weight, 2.0 if isinstance(module, torch.nn.Conv2d) else 0.5)
    return 0


@torch.no_grad()
def randomise(model):
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.normal_(0, 0.5 if parameter.dim() > 1 else 0.03)
    modules = dict(model.named_modules())
    tables = {id(module.weight) for module in modules.values() if isinstance(module, torch.nn.Embedding)}
    tied = [n for n, m in modules.items() if isinstance(m, torch.nn.Linear) and id(m.weight) in tables]
    peaked = sum(randomise_module(name, module) for name, module in modules.items() if name not in tied)
    down = [name for name in modules if DOWN.search(name)]
    assert peaked == 2 * len(down) > 0
    # The residual stream carries them on from the first layer. Added at every layer, they would swamp it.
    for module in (modules[name] for name in down if ".0." in name):
        module.weight[OUTLIERS] *= 8
        if module.bias is not None:
            module.bias[OUTLIERS] += torch.tensor([8.0, -12.0, 6.0])
    return model.eval()


@torch.no_grad()
def randomise_vae(model, peak):
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1:
            parameter.normal_(name.endswith("weight"), 0.2)
        else:
            fill(parameter, peak if "to_q" in name else 1)


def exact_and_narrow(model, forward, precision):
    """`forward` of a copy of the model in fp32, and of one in 16 bits."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    with torch.inference_mode():
        return [
            forward(copy.deepcopy(model).to(TORCH_DEVICE, dtype)).float().cpu().numpy()
            for dtype in (torch.float32, DTYPES[precision])
        ]


def check_16_bit_errors(what, ours, exact, theirs):
    """Against `exact`, we err at most twice as much as transformers in our type, on average and at worst."""
    assert ours.shape == exact.shape
    assert np.isfinite(theirs).all(), "the library overflows, so it gives no bound"
    (our_rms, our_max), (their_rms, their_max) = (
        (np.sqrt(np.mean((result - exact) ** 2)), np.abs(result - exact).max()) for result in (ours, theirs)
    )
    spread = exact.std(0).mean()
    print(
        f"\n{what}:"
        f" RMS error {our_rms:.2e}, {our_rms / their_rms:.2f}x transformers' {their_rms:.2e};"
        f" largest {our_max:.2e}, {our_max / their_max:.2f}x {their_max:.2e}; inputs differ by {spread:.2e}"
    )
    assert their_rms < spread / 4, "the bound is too loose to tell one input's result from another's"
    worst = np.abs(ours - exact).max(1).argmax()
    assert our_rms <= 2 * their_rms and our_max <= 2 * their_max, f"row {worst} is the worst"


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
