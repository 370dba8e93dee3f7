"""Tiny checkpoints with a head for each task, written by transformers and sentence-transformers."""

import torch
import transformers
from family_tokenizers import write_tokenizer

SIZES = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 128}
POSITIONS = 66


def write_model(folder, kind, config):
    torch.manual_seed(0)
    model = kind.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.15)
    model.save_pretrained(folder)
    return model


def write_encoder(folder, kind, family="bert", labels=None, **settings):
    """Returns the model and its tokenizer. `kind` is an Auto class."""
    tokenizer = write_tokenizer(family, folder)
    if labels:
        settings["id2label"] = dict(enumerate(labels))
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        max_position_embeddings=POSITIONS,
        **SIZES | settings,
    )
    return write_model(folder, kind, config), tokenizer


def write_generator(folder, **settings):
    """Returns a T5 that never stops by itself, and its tokenizer."""
    tokenizer = write_tokenizer("t5", folder)
    sizes = {
        "vocab_size": len(tokenizer),
        "d_model": 64,
        "d_kv": 32,
        "d_ff": 128,
        "num_layers": 1,
        "num_heads": 2,
    } | settings
    config = transformers.T5Config(decoder_start_token_id=0, **sizes)
    model = write_model(folder, transformers.AutoModelForSeq2SeqLM, config)
    with torch.no_grad():
        # The head is this table too. A token's own row would always win, and a row of zeros never does.
        model.shared.weight.mul_(0.05)[tokenizer.all_special_ids] = 0
    model.save_pretrained(folder)
    return model, tokenizer


def write_autoencoder(folder, **settings):
    """Returns an AutoencoderKL whose latents stand for 4 by 4 pixels."""
    import diffusers

    torch.manual_seed(0)
    blocks = {
        f"{way.lower()}_block_types": [f"{way}{part}Block2D"] * 3
        for way, part in [("Down", "Encoder"), ("Up", "Decoder")]
    }
    model = diffusers.AutoencoderKL(
        block_out_channels=[8, 16, 16], norm_num_groups=4, **blocks, **settings
    ).eval()
    model.save_pretrained(folder)
    return model


def write_qwen3_reranker(folder):
    tokenizer = write_tokenizer("qwen3-reranker", folder)
    config = transformers.Qwen3Config(
        vocab_size=len(tokenizer), num_key_value_heads=1, head_dim=32, max_position_embeddings=512, **SIZES
    )
    return write_model(folder, transformers.AutoModelForCausalLM, config), tokenizer


def write_clip(folder):
    """Returns the model, its tokenizer and its image processor."""
    tokenizer = write_tokenizer("clip", folder)
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    config = transformers.CLIPConfig(
        text_config={"vocab_size": len(tokenizer), **ids, **SIZES},
        vision_config={"image_size": 32, "patch_size": 8, **SIZES},
        projection_dim=24,
    )
    images = transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)
    images.save_pretrained(folder)
    return write_model(folder, transformers.AutoModel, config), tokenizer, images


def write_dinov2(folder):
    """Returns the model and its image processor."""
    images = transformers.BitImageProcessorPil(size={"shortest_edge": 36}, crop_size=32)
    images.save_pretrained(folder)
    config = transformers.Dinov2Config(image_size=32, patch_size=8, **SIZES)
    return write_model(folder, transformers.AutoModel, config), images


def write_instructed(folder):
    """An embedder whose pooling leaves out its prompts. Returns it as a SentenceTransformer."""
    from sentence_transformers import SentenceTransformer

    write_encoder(folder / "plain", transformers.AutoModel)
    prompts = {"query": "what is the capital of: ", "document": "a photo of "}
    model = SentenceTransformer(
        str(folder / "plain"), device="cpu", prompts=prompts, default_prompt_name="document"
    )
    model.set_pooling_include_prompt(False)
    model.save(str(folder), create_model_card=False)
    return model
