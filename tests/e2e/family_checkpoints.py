"""A small checkpoint for each family and head, written by transformers and sentence-transformers.

Each table maps a model's name to the function that writes its folder. Heads have their real sizes. A name
that ends in "old" has its files rewritten as earlier versions of the libraries saved them.
"""

import functools
import json
import shutil
import tempfile
from pathlib import Path

import torch
import transformers
from family_tokenizers import write_tokenizer
from random_checkpoints import TINY, randomise
from sentence_transformers import CrossEncoder, SentenceTransformer, SparseEncoder
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    LayerNorm,
    Normalize,
    Pooling,
    Transformer,
)
from sentence_transformers.sparse_encoder.modules import SpladePooling

HIDDEN = TINY["hidden_size"]
LIMIT = 300  # Tokens: past every window, and past the last bucket of distances.
PROMPTS = {"query": "Find the answer: ", "document": ""}
MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
# Every word starts an entity, so the number of entities does not hang on close scores.
ENTITIES = {"id2label": {i: f"B-{kind}" for i, kind in enumerate("ABCDEFGHI")}}

GROUPED = TINY | {"num_attention_heads": 4, "num_key_value_heads": 2}
ROBERTA = TINY | {"max_position_embeddings": LIMIT + 2, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
SIZES = {
    "bert": TINY,
    "roberta": ROBERTA,
    "xlm-roberta": ROBERTA,
    "camembert": ROBERTA,
    "distilbert": {"dim": HIDDEN, "n_layers": 2, "n_heads": 2, "hidden_dim": 256},
    "mpnet": TINY | {"max_position_embeddings": LIMIT + 2},
    "modernbert": TINY | {"num_hidden_layers": 3},
    "qwen3": GROUPED | {"head_dim": 128, "rope_theta": 1e6, "tie_word_embeddings": True},
    "gemma3_text": GROUPED | {"num_hidden_layers": 3, "sliding_window": 200, "sliding_window_pattern": 2},
    "t5": {"d_model": HIDDEN, "num_layers": 2, "num_heads": 3, "d_ff": 256},
}

# Qwen3-Reranker's prompt.
PREFIX = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the"
    ' Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
)
BODY = "<Instruct>: {}\n<Query>: {}\n<Document>: {}"
SUFFIX = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"


def chat_template():
    said = 'messages | selectattr("role", "eq", "{}") | map(attribute="content") | first'.format
    task = f'{{%- set task_text = {said("system")} | default("{INSTRUCTION}") -%}}\n'
    slots = ("{{ " + slot + " }}" for slot in ("task_text", said("query"), said("document")))
    return task + PREFIX + BODY.format(*slots) + SUFFIX + "\n"


def edit(file, drop=(), **changes):
    settings = json.loads(file.read_text())
    file.write_text(json.dumps({key: value for key, value in settings.items() if key not in drop} | changes))


@functools.cache
def trained_tokenizer(family):
    """The folder that it is saved in, and the tokenizer."""
    folder = tempfile.TemporaryDirectory()
    return folder, write_tokenizer(family, Path(folder.name))


def add_tokenizer(folder, family, limit, **settings):
    """Returns what a config must say of it."""
    source, tokenizer = trained_tokenizer(family)
    shutil.copytree(source.name, folder, dirs_exist_ok=True)
    edit(folder / "tokenizer_config.json", model_max_length=limit, **settings)
    ids = {
        f"{name}_token_id": getattr(tokenizer, f"{name}_token_id")
        for name in ("pad", "bos", "eos", "cls", "sep")
    }
    return {"vocab_size": len(tokenizer)} | ids


def text_model(folder, class_name, tokenizer=None, limit=LIMIT, **changes):
    kind = getattr(transformers, class_name)
    family = kind.config_class.model_type
    tokens = add_tokenizer(folder, tokenizer or family, limit)
    model = randomise(kind(kind.config_class(**SIZES[family] | tokens | changes)))
    model.save_pretrained(folder)
    return model


def plain(class_name, **changes):
    return functools.partial(text_model, class_name=class_name, **changes)


def dense(inputs, outputs, activation=None, **options):
    return Dense(inputs, outputs, activation_function=activation, **options)


def save_modules(folder, kind, modules, task="feature-extraction", **options):
    """Puts the library's modules after the model in `folder`."""
    with torch.no_grad():
        for parameter in (p for module in modules for p in module.parameters() if p.dim() == 1):
            parameter.add_(0.1 * torch.randn_like(parameter))
    first = Transformer(str(folder), transformer_task=task)
    kind(modules=[first, *modules], device="cpu", **options).save(str(folder), create_model_card=False)


def embedder(folder, *modules, **options):
    save_modules(folder, SentenceTransformer, modules, prompts=PROMPTS, **options)


def bert_every_module(folder):
    text_model(folder, "BertModel")
    embedder(
        folder,
        Pooling(HIDDEN, MODES[::-1], include_prompt=False),
        dense(6 * HIDDEN, 192, torch.nn.Tanh(), use_residual=True),
        LayerNorm(192),
        dense(192, 192, torch.nn.GELU(), use_residual=True),
        Normalize(),
    )


def bert_old(folder):
    text_model(folder, "BertModel")
    embedder(folder, Pooling(HIDDEN), truncate_dim=5 * HIDDEN + 8)
    flags = (
        "mean_tokens",
        "lasttoken",
        "weightedmean_tokens",
        "cls_token",
        "mean_sqrt_len_tokens",
        "max_tokens",
    )
    edit(
        folder / "1_Pooling/config.json", ["pooling_mode"], **{f"pooling_mode_{flag}": True for flag in flags}
    )
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 200}))


def pooled(class_name, mode, include_prompt=True, **changes):
    def write(folder):
        text_model(folder, class_name, **changes)
        embedder(folder, Pooling(HIDDEN, mode, include_prompt=include_prompt))

    return write


def modernbert_old(folder):
    text_model(folder, "ModernBertForMaskedLM", limit=8192)
    old = {"global_rope_theta": 80000.0, "local_rope_theta": 5000.0, "global_attn_every_n_layers": 2}
    edit(folder / "config.json", ["rope_parameters", "layer_types"], **old)


def qwen3_embedding_old(folder):
    text_model(folder, "Qwen3Model")
    embedder(folder, Pooling(HIDDEN, "lasttoken"), Normalize())
    old = {"rope_theta": 5e5, "rope_scaling": None, "architectures": ["Qwen3ForCausalLM"]}
    edit(folder / "config.json", ["rope_parameters", "layer_types"], **old)


def embedding_gemma(folder):
    text_model(folder, "Gemma3TextModel", use_bidirectional_attention=True)
    layers = dense(HIDDEN, 256, bias=False), dense(256, HIDDEN, bias=False)
    embedder(folder, Pooling(HIDDEN), *layers, Normalize())


def gemma_causal_old(folder):
    text_model(folder, "Gemma3TextModel", query_pre_attn_scalar=200)
    old = {"rope_theta": 5e5, "rope_local_base_freq": 5e3, "sliding_window_pattern": 3}
    scaling = {"rope_type": "linear", "factor": 8.0}
    edit(folder / "config.json", ["rope_parameters", "layer_types"], rope_scaling=scaling, **old)


def sentence_t5(folder):
    text_model(folder, "T5EncoderModel")
    embedder(folder, Pooling(HIDDEN), dense(HIDDEN, 64, bias=False), Normalize())


EMBEDDERS = {
    "bert-every-module": bert_every_module,
    "bert-old": bert_old,
    "roberta": plain("RobertaForMaskedLM"),
    "xlm-roberta-cls": pooled("XLMRobertaModel", "cls"),
    "distilbert-cls-after-prompt": pooled("DistilBertModel", "cls", include_prompt=False),
    "mpnet": plain("MPNetModel"),
    "modernbert-cls": pooled("ModernBertModel", "cls"),
    "modernbert-old": modernbert_old,
    "qwen3-embedding-old": qwen3_embedding_old,
    "qwen3-window": plain("Qwen3Model", use_sliding_window=True, sliding_window=70, max_window_layers=1),
    "embedding-gemma": embedding_gemma,
    "gemma-causal-old": gemma_causal_old,
    "sentence-t5": sentence_t5,
    "t5-gated-cls": pooled(
        "T5EncoderModel", "cls", feed_forward_proj="gated-gelu", relative_attention_max_distance=100
    ),
}


def splade(class_name, activation="relu", **changes):
    def write(folder):
        text_model(folder, class_name, **changes)
        save_modules(folder, SparseEncoder, [SpladePooling("max", activation)], "fill-mask")

    return write


def bert_splade_old(folder):
    splade("BertForMaskedLM")(folder)
    chain = json.loads((folder / "modules.json").read_text())
    chain[0]["type"] = "sentence_transformers.sparse_encoder.models.MLMTransformer"
    (folder / "modules.json").write_text(json.dumps(chain))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 200}))


SPARSE_ENCODERS = {
    "bert-splade-old": bert_splade_old,
    "roberta-splade": splade("RobertaForMaskedLM", "log1p_relu", tie_word_embeddings=False),
    "distilbert-splade": splade("DistilBertForMaskedLM"),
    "mpnet-splade": splade("MPNetForMaskedLM"),
    "modernbert-splade": splade("ModernBertForMaskedLM"),
}


def bert_cross_encoder(folder):
    text_model(folder, "BertForSequenceClassification", num_labels=1)
    save_modules(folder, CrossEncoder, [], "sequence-classification")


def modernbert_cross_encoder(folder):
    text_model(folder, "ModernBertModel")
    head = (
        dense(HIDDEN, HIDDEN, torch.nn.GELU()),
        LayerNorm(HIDDEN),
        dense(HIDDEN, 1, module_output_name="scores"),
    )
    save_modules(folder, CrossEncoder, [Pooling(HIDDEN, "cls"), *head])


def qwen3_language_model(folder, **changes):
    return text_model(folder, "Qwen3ForCausalLM", "qwen3-reranker", limit=2 * LIMIT, **changes)


def qwen3_cross_encoder(folder):
    qwen3_language_model(folder, tie_word_embeddings=False)
    (folder / "chat_template.jinja").write_text(chat_template())
    CrossEncoder(str(folder), device="cpu").save(str(folder), create_model_card=False)


def qwen3_converted(folder):
    source = qwen3_language_model(folder)
    source.config.num_labels = 1
    model = transformers.Qwen3ForSequenceClassification(source.config)
    model.model = source.model
    yes, no = source.lm_head.weight.data[
        trained_tokenizer("qwen3-reranker")[1].convert_tokens_to_ids(["yes", "no"])
    ]
    model.score.weight.data[0] = yes - no
    model.save_pretrained(folder)


CROSS_ENCODERS = {
    "bert-reranker": bert_cross_encoder,
    "xlm-roberta-reranker": plain("XLMRobertaForSequenceClassification", num_labels=1),
    "modernbert-reranker": modernbert_cross_encoder,
    "qwen3-reranker": qwen3_cross_encoder,
}
# These folders do not hold their prompt. Their users add it as the model card says.
CARD_RERANKERS = {
    "qwen3-reranker-original": qwen3_language_model,
    "qwen3-reranker-converted": qwen3_converted,
}

BIASES = dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), True)
CLASSIFIERS = {
    "bert-classifier": plain("BertForSequenceClassification", num_labels=3),
    "roberta-classifier": plain("RobertaForSequenceClassification", num_labels=3),
    "distilbert-classifier": plain("DistilBertForSequenceClassification", num_labels=2),
    "mpnet-classifier": plain("MPNetForSequenceClassification", num_labels=3),
    "modernbert-classifier": plain("ModernBertForSequenceClassification", num_labels=3, **BIASES),
    "modernbert-mean-classifier": plain("ModernBertForSequenceClassification", classifier_pooling="mean"),
    "qwen3-classifier": plain("Qwen3ForSequenceClassification", num_labels=3),
}

TAGGERS = {
    f"{stem.lower()}-tagger": plain(f"{stem}ForTokenClassification", **ENTITIES)
    for stem in ("Bert", "Camembert", "DistilBert", "MPNet", "ModernBert")
}


def image_model(folder, class_name, processor, **changes):
    kind = getattr(transformers, class_name)
    randomise(kind(kind.config_class(**TINY | changes))).save_pretrained(folder)
    processor.save_pretrained(folder)


def vit_mean(folder):
    image_model(
        folder,
        "ViTModel",
        transformers.ViTImageProcessor(size={"height": 64, "width": 96}),
        image_size=[64, 96],
    )
    embedder(folder, Pooling(HIDDEN), Normalize())


def dinov2(class_name, size, crop, **changes):
    processor = functools.partial(
        transformers.BitImageProcessor, size=size, crop_size=dict(zip(("height", "width"), crop))
    )
    return lambda folder: image_model(folder, class_name, processor(), image_size=98, mlp_ratio=3, **changes)


IMAGE_EMBEDDERS = {
    "vit": lambda folder: image_model(folder, "ViTModel", transformers.ViTImageProcessor(), qkv_bias=False),
    "dinov2": dinov2("Dinov2Model", {"shortest_edge": 80}, (70, 70)),
}
IMAGE_SENTENCE_MODELS = {"vit-mean": vit_mean}
IMAGE_CLASSIFIERS = {
    "dinov2-classifier": dinov2(
        "Dinov2ForImageClassification",
        {"height": 160, "width": 90},
        (140, 56),
        use_swiglu_ffn=True,
        num_labels=10,
    )
}


def towers(folder, stem, processor, text, vision, **changes):
    config = getattr(transformers, f"{stem}Config")(
        text_config=TINY | text, vision_config=TINY | vision, **changes
    )
    randomise(getattr(transformers, f"{stem}Model")(config)).save_pretrained(folder)
    processor.save_pretrained(folder)


def clip(folder, **text):
    text = add_tokenizer(folder, "clip", 77) | text
    towers(folder, "CLIP", transformers.CLIPImageProcessor(), text, {}, projection_dim=96)


def clip_old(folder):
    """As the first versions of sentence-transformers saved it."""
    inner = folder / "0_CLIPModel"
    clip(inner, eos_token_id=2)
    module = {"idx": 0, "name": "0", "path": inner.name, "type": "sentence_transformers.models.CLIPModel"}
    (folder / "modules.json").write_text(json.dumps([module]))
    old = {"feature_extractor_type": "CLIPFeatureExtractor", "size": 224, "crop_size": 224}
    edit(inner / "preprocessor_config.json", ["image_processor_type"], **old)


def siglip(folder):
    # As in the released models, the config's padding id is not the tokenizer's.
    text = add_tokenizer(folder, "siglip", 64, model_input_names=["input_ids"]) | {"pad_token_id": 5}
    processor = transformers.SiglipImageProcessor(size={"height": 90, "width": 90})
    towers(folder, "Siglip", processor, text, {"image_size": 90, "patch_size": 14})


TWO_TOWERS = {"clip": clip, "clip-old": clip_old, "siglip": siglip}

WRITERS = (
    EMBEDDERS
    | SPARSE_ENCODERS
    | CROSS_ENCODERS
    | CARD_RERANKERS
    | CLASSIFIERS
    | TAGGERS
    | IMAGE_EMBEDDERS
    | IMAGE_SENTENCE_MODELS
    | IMAGE_CLASSIFIERS
    | TWO_TOWERS
)
