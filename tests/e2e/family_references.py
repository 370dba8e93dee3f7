"""What transformers and sentence-transformers make of some inputs, as float64 arrays.

`source` is a folder or a hub id. Each model is loaded in `dtype`, as a user would: converting it later would
round its rotary frequencies too, and make it err more.
"""

import functools

import numpy as np
import torch
import transformers
from family_checkpoints import BODY, INSTRUCTION, PREFIX, SUFFIX
from sample_images import upright
from sentence_transformers import CrossEncoder, SentenceTransformer, SparseEncoder

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def array(tensor):
    return tensor.detach().double().cpu().numpy()


def pool_in_fp32(module, dtype):
    def widen(_, arguments):
        arguments[0]["token_embeddings"] = arguments[0]["token_embeddings"].float()

    def narrow(_module, _arguments, features):
        features["sentence_embedding"] = features["sentence_embedding"].to(dtype)

    module.register_forward_pre_hook(widen)
    module.register_forward_hook(narrow)


@functools.lru_cache(maxsize=2)
def load(kind, source, dtype):
    if kind in (SentenceTransformer, CrossEncoder, SparseEncoder):
        model = kind(str(source), device=DEVICE, model_kwargs={"dtype": dtype}).to(DEVICE)
        for module in model:
            if "weightedmean" in getattr(module, "pooling_mode", ()):  # Its sums overflow fp16.
                pool_in_fp32(module, dtype)
        return model
    return kind.from_pretrained(source, dtype=dtype).to(DEVICE).requires_grad_(False)


@functools.cache
def tokenizer_of(source):
    return transformers.AutoTokenizer.from_pretrained(source)


def vectors(source, dtype, texts, **options):
    return array(
        load(SentenceTransformer, source, dtype).encode(
            texts, batch_size=8, convert_to_tensor=True, **options
        )
    )


def token_vectors(source, dtype, texts):
    """The rows of all the texts, one after the other."""
    model = load(SentenceTransformer, source, dtype)
    return array(torch.cat(model.encode(texts, batch_size=1, output_value="token_embeddings")))


def sparse_vectors(source, dtype, texts):
    return array(
        load(SparseEncoder, source, dtype).encode(texts, batch_size=8, convert_to_sparse_tensor=False)
    )


def pair_logits(source, dtype, pairs, **options):
    model = load(CrossEncoder, source, dtype)
    scores = model.predict(
        pairs, batch_size=8, activation_fn=torch.nn.Identity(), convert_to_tensor=True, **options
    )
    return array(scores)[:, None]


def card_logits(source, dtype, pairs, prompt=INSTRUCTION):
    """Qwen3-Reranker's log-odds of "yes", with the prompt put together and cut as its model card does."""
    tokenizer = tokenizer_of(source)
    prefix, suffix, *bodies = tokenizer(
        [PREFIX, SUFFIX, *(BODY.format(prompt, *pair) for pair in pairs)]
    ).input_ids
    room = tokenizer.model_max_length - len(prefix) - len(suffix)
    batch = tokenizer.pad(
        {"input_ids": [prefix + body[:room] + suffix for body in bodies]},
        padding_side="left",
        return_tensors="pt",
    ).to(DEVICE)
    name = transformers.AutoConfig.from_pretrained(source).architectures[0]
    logits = array(load(getattr(transformers, name), source, dtype)(**batch, logits_to_keep=1).logits)
    if logits.ndim == 2:
        return logits
    yes, no = tokenizer.convert_tokens_to_ids(["yes", "no"])
    return logits[:, :, yes] - logits[:, :, no]


def logits(source, dtype, inputs):
    """`inputs` are all texts or all pairs."""
    model = load(transformers.AutoModelForSequenceClassification, source, dtype)
    tokens = tokenizer_of(source)(
        inputs, padding=True, padding_side="right", truncation=True, return_tensors="pt"
    )
    return array(model(**tokens.to(DEVICE)).logits)


def entities(source, dtype, texts):
    """The label and the score of each, over all the texts."""
    model = load(transformers.AutoModelForTokenClassification, source, dtype)
    tag = transformers.pipeline(
        "token-classification",
        model,
        tokenizer=tokenizer_of(source),
        device=DEVICE,
        aggregation_strategy="first",
    )
    found = [entity for result in tag(texts) for entity in result]
    return [e["entity_group"] for e in found], np.array([[e["score"]] for e in found], np.float64)


def pixels(source, dtype, files):
    processor = transformers.AutoImageProcessor.from_pretrained(source, backend="pil")
    return processor([upright(file) for file in files], return_tensors="pt").pixel_values.to(DEVICE, dtype)


def patch_vectors(source, dtype, files):
    """[images, class token and patches, hidden]"""
    return array(load(transformers.AutoModel, source, dtype)(pixels(source, dtype, files)).last_hidden_state)


def image_logits(source, dtype, files):
    model = load(transformers.AutoModelForImageClassification, source, dtype)
    return array(model(pixels(source, dtype, files)).logits)


def image_features(source, dtype, files):
    model = load(transformers.AutoModel, source, dtype)
    return array(model.get_image_features(pixels(source, dtype, files)).pooler_output)


def text_features(source, dtype, texts):
    tokens = tokenizer_of(source)(texts, padding="max_length", truncation=True, return_tensors="pt")
    return array(
        load(transformers.AutoModel, source, dtype).get_text_features(**tokens.to(DEVICE)).pooler_output
    )
