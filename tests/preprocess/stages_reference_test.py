"""The options of tokenizer.json that BPE and Unigram bring, and every code point, against transformers."""

import base64
import json
import unicodedata

import pytest
from family_tokenizers import corpus
from tokenizer_checks import (
    EVERY_CHAR,
    FRAGMENTS,
    assert_same,
    assert_same_text,
    model_folder,
    random_texts,
    write_folder,
)
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splitters
from transformers import AutoTokenizer, Qwen2Tokenizer

SPECIAL = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
GENERIC = {"tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"}}


def real_char_map():
    saved = json.loads((model_folder("google-t5/t5-small") / "tokenizer.json").read_bytes())
    return normalizers.Precompiled(base64.b64decode(saved["normalizer"]["precompiled_charsmap"]))


def build(folder, model=None, added=(), **stages):
    """Trains BPE, or Unigram if `model` has that type, and then sets the other members of `model`."""
    model = model or {}
    options = {"vocab_size": 800, "special_tokens": SPECIAL + BYTES, "show_progress": False}
    if model.get("type") == "Unigram":
        tokenizer, trainer = (
            Tokenizer(models.Unigram()),
            trainers.UnigramTrainer(unk_token="<unk>", **options),
        )
    else:
        marks = {key: value for key, value in model.items() if key.endswith(("prefix", "suffix"))}
        tokenizer, trainer = Tokenizer(models.BPE(unk_token="<unk>")), trainers.BpeTrainer(**options, **marks)
    for name, stage in stages.items():
        setattr(tokenizer, name, stage)
    tokenizer.train_from_iterator(corpus(), trainer)
    tokenizer.add_tokens(list(added))
    saved = json.loads(tokenizer.to_str())
    saved["model"].update(model)
    saved["added_tokens"] = [token for token in saved["added_tokens"] if token["content"] not in BYTES]
    write_folder(folder, {"tokenizer.json": saved, **GENERIC})
    return AutoTokenizer.from_pretrained(folder)


def byte_level(post_processor, prefix_space=False, **more):
    return {
        "pre_tokenizer": splitters.ByteLevel(add_prefix_space=prefix_space),
        "post_processor": post_processor,
        "decoder": decoders.ByteLevel(),
        **more,
    }


def metaspace(model, **options):
    return {
        "model": model,
        "pre_tokenizer": splitters.Metaspace(**options),
        "decoder": decoders.Metaspace(**options),
    }


UNIGRAM = {"type": "Unigram"}
TEMPLATE = processors.TemplateProcessing("<s> $A", "<s> $A </s>:1 $B:1", [("<s>", 1), ("</s>", 2)])
STAGES = {
    "bpe_of_whole_texts": {},
    "bpe_without_unknown": {"model": {"unk_token": None}, "pre_tokenizer": splitters.Whitespace()},
    "bpe_fusing_unknown": {"model": {"fuse_unk": True}},
    "bpe_ignoring_merges": metaspace({"ignore_merges": True, "merges": []}),
    "bpe_with_marks": {
        "model": {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"},
        "pre_tokenizer": splitters.BertPreTokenizer(),
        "decoder": decoders.WordPiece(cleanup=False),
    },
    "bpe_with_bytes": {
        **metaspace({"byte_fallback": True}, prepend_scheme="first", split=False),
        "decoder": decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
        ),
    },
    "unigram_with_bytes": metaspace({**UNIGRAM, "byte_fallback": True}),
    "unigram_without_prefix": metaspace(UNIGRAM, prepend_scheme="never", replacement="_"),
    "unigram_of_whole_texts": metaspace(UNIGRAM, split=False),
    "trimming": byte_level(processors.ByteLevel(add_prefix_space=False)),
    "trimming_with_prefix": byte_level(processors.RobertaProcessing(("</s>", 2), ("<s>", 1)), True),
    "trimming_then_template": byte_level(processors.Sequence([processors.ByteLevel(), TEMPLATE]), True),
    "bytes_without_splitting": {"pre_tokenizer": splitters.ByteLevel(use_regex=False)},
    **{
        f"added_{flag}": byte_level(
            processors.ByteLevel(),
            True,
            added=[AddedToken(content, **{flag: True}) for content in ["the", "do not", "語", "!"]],
        )
        for flag in ["normalized", "single_word", "lstrip", "rstrip"]
    },
    **{
        f"split_{behavior}_{invert}": {
            "pre_tokenizer": splitters.Sequence(
                [splitters.Split(pattern, behavior, invert) for pattern in ["x", Regex(r"[\s\d]")][invert:]]
            )
        }
        for behavior in ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
        for invert in [False, True]
    },
    "split_by_string": {"pre_tokenizer": splitters.Split("  ", "merged_with_next")},
    "split_by_empty_matches": {"pre_tokenizer": splitters.Split(Regex(r"x*"), "isolated")},
    "replacing": {
        "normalizer": normalizers.Sequence(
            [
                normalizers.Replace("xx", "語y"),
                normalizers.Replace(Regex("[!?]"), ""),
                normalizers.Replace(Regex(" {2,}"), "_"),
                normalizers.Strip(),
            ]
        )
    },
    "replacing_across_words": {"normalizer": normalizers.Replace(Regex(r"the\W+\w"), "the")},
}


@pytest.mark.parametrize("name", STAGES)
def test_stages_of_tokenizer_json(bin_dir, tmp_path, name):
    reference = build(tmp_path, **STAGES[name])
    texts = random_texts(FRAGMENTS + SPECIAL, 150, 20) + random_texts(FRAGMENTS, 6, 2000)
    assert_same(bin_dir, tmp_path, texts, reference=reference)
    assert_same(
        bin_dir, tmp_path, list(zip(texts, texts[1:])), reference=reference, max_tokens=2001, left=True
    )
    assert_same_text(bin_dir, tmp_path, reference, reference(texts[:50]).input_ids)


def texts_around(chars, pattern):
    words = [pattern.format(char) for char in chars]
    return ["".join(words[start : start + 500]) for start in range(0, len(words), 500)]


def byte_vocabulary():
    """With no merges, the ids spell out the normalised text, and the word numbers show how it was split."""
    return {char: index for index, char in enumerate(sorted(splitters.ByteLevel.alphabet()))}


# Python may know fewer characters than the tokenizers do, and the newer ones are all in the first two planes.
ASSIGNED = [char for char in EVERY_CHAR if unicodedata.category(char) not in ("Cn", "Co")]
NOTABLE = [
    char
    for char in EVERY_CHAR
    if char < "\U00020000"
    or unicodedata.decomposition(char)
    or char in "\U000e0020\U000e0100\U00031350\U000323b0"
]


def test_every_code_point_under_nfc_and_the_word_expression(bin_dir, tmp_path):
    Qwen2Tokenizer(vocab=byte_vocabulary()).save_pretrained(tmp_path)
    decomposed = [
        unicodedata.normalize("NFD", char) for char in ASSIGNED if not unicodedata.is_normalized("NFD", char)
    ]
    assert_same(bin_dir, tmp_path, texts_around(NOTABLE, "a{0}\u0323!{0}") + texts_around(decomposed, "{0} "))


def test_every_code_point_under_the_character_map(bin_dir, tmp_path):
    tokenizer = Tokenizer(models.BPE(byte_vocabulary(), []))
    tokenizer.normalizer, tokenizer.pre_tokenizer = real_char_map(), splitters.ByteLevel(use_regex=False)
    write_folder(tmp_path, {"tokenizer.json": tokenizer.to_str(), **GENERIC})
    # A tab has a rule, and so does ª, which therefore swallows what joins its grapheme.
    assert_same(bin_dir, tmp_path, texts_around(NOTABLE, "ª{0}\t"))


def test_every_code_point_under_sentencepiece(bin_dir):
    folder = model_folder("google/siglip-base-patch16-224")
    chars = [
        char for char in ASSIGNED if unicodedata.category(char) != "Lo" or unicodedata.decomposition(char)
    ]
    assert_same(bin_dir, folder, texts_around(chars, "aΣ{0} "))
