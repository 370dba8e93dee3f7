"""WordPiece and BERT's folders against transformers' AutoTokenizer: ids, type ids, offsets and spellings."""

import functools
import json
import string
import unicodedata

import pytest
import tokenizer_checks
from preprocess_probe import run_probe
from tokenizer_checks import EVERY_CHAR, assert_same, model_folder, rows_of, sts_pairs, write_folder
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
CASED = "google-bert/bert-base-cased"
MODELS = [MINILM, CASED, "google-bert/bert-base-uncased", "intfloat/e5-small-v2"]

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
# Whatever some stage treats in a way of its own.
FRAGMENTS = [
    *SPECIAL,
    *["[mask]", "[MASK", "<x>", "<X>", "<x><y>", "<y>", "New York", "new york", "Café", "cafe", "c++", "##s"],
    *["the", "The", "cats", "unaffable", "isn't", "7.1", "x" * 99, "é" * 50, "ΟΔΟΣ", "İ", "ß", "ǅ", "한국어"],
    *"     \t\n\r\0\x0b\x7f\x85\xa0\xad\u200b\u200d\u2028\u3000\ufeff\ufffd!_-$—¿。語東\uf900\U0002b820😀",
    *"\u0301\u0323\u0334\u0344\u0345\u0f73\u0903\u07fd\u1e69\u1fef\u2260\u302e\U0001d160\U0001d165\U0001d16d",
]
random_texts = functools.partial(tokenizer_checks.random_texts, FRAGMENTS)


def vocabulary_of(chars):
    """Knows each character alone and inside a word, so that the ids show what the normalizer did."""
    words = [*SPECIAL, "the", "The", "cat", "un", "##aff", "##able", *chars, *(f"##{char}" for char in chars)]
    return {word: index for index, word in enumerate(words)}


def small_vocabulary():
    text = "".join(FRAGMENTS) + string.ascii_letters
    chars = set(text + text.lower() + unicodedata.normalize("NFD", text + text.lower()))
    return vocabulary_of(sorted(char for char in chars - {"😀"} if not char.isspace()))


def tokenizer_json(vocabulary, normalizer=None, pre_tokenizer=None, post_processor=None, added=(), **model):
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]", **model))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.post_processor = post_processor
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(list(added))
    return tokenizer.to_str()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("language", ["en", "zh"])
def test_sts_sentences(bin_dir, data_dir, model, language):
    pairs = sts_pairs(data_dir, language)
    assert_same(bin_dir, model_folder(model), [text for pair in pairs for text in pair])
    assert_same(bin_dir, model_folder(model), pairs, max_tokens=32)


@pytest.mark.parametrize("model", MODELS)
def test_known_hard_texts(bin_dir, model):
    texts = ["dog", "Zoë's CAFÉ—isn't in 東京?!", "", " \t\n", "\u200b", "a [MASK] b", "x" * 100, "x" * 101]
    answers = assert_same(bin_dir, model_folder(model), texts)
    reference = AutoTokenizer.from_pretrained(model_folder(model))
    assert [answer.data.decode() for answer in answers] == ["".join(reference(t).tokens()) for t in texts]


def test_padding_and_truncation_in_tokenizer_json_are_not_applied(bin_dir):
    folder = model_folder(MINILM)
    assert json.loads((folder / "tokenizer.json").read_bytes())["padding"]["strategy"] == {"Fixed": 128}
    answers = assert_same(bin_dir, folder, ["dog", "cat " * 150 + "river " * 104])
    assert [len(rows_of(answer)) for answer in answers] == [3, 256]


@pytest.mark.parametrize("model", [MINILM, CASED])
def test_generated_unicode(bin_dir, model):
    assert_same(bin_dir, model_folder(model), random_texts(2000, 30) + random_texts(30, 3000))


@pytest.mark.parametrize("lower_case", [True, False])
def test_every_code_point(bin_dir, tmp_path, lower_case):
    # No character past the third plane has a case, a decomposition or a combining class.
    split = EVERY_CHAR.index("\U00030000")
    vocabulary = vocabulary_of(EVERY_CHAR[:split])
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": lower_case}
    write_folder(tmp_path, {"tokenizer.json": tokenizer_json(vocabulary), "tokenizer_config.json": settings})
    # The two marks outlive accent stripping, and NFD sorts them unless a starter stands between them.
    words = [f"a\U0001d16d{char}\U0001d165 " for char in EVERY_CHAR[:split]]
    words += [f"a{char}a " for char in EVERY_CHAR[split:]]
    assert_same(bin_dir, tmp_path, ["".join(words[i : i + 500]) for i in range(0, len(words), 500)])


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("max_tokens", [3, 4, 9, 10, 300])
def test_truncation(bin_dir, left, max_tokens):
    folder = model_folder(MINILM)
    options = {"reference": AutoTokenizer.from_pretrained(folder), "max_tokens": max_tokens, "left": left}
    texts = random_texts(40, 4 * max_tokens, seed=1)
    pairs = list(zip(texts, random_texts(40, 4 * max_tokens, seed=2)))
    for inputs in (texts, pairs):
        assert_same(bin_dir, folder, inputs, **options)
        assert_same(bin_dir, folder, inputs, **options, bare=True, count_all=True)


@pytest.mark.parametrize("text", ["!" * 900_000, "x" * 900_000, "a" + "語" * 300_000], ids=["!", "x", "cjk"])
def test_huge_text(bin_dir, text):
    folder = model_folder(MINILM)
    text = f"head {text} true tail"
    whole = rows_of(assert_same(bin_dir, folder, [text])[0])[:, :5]
    for left, kept in [(False, whole[1:-1][:254]), (True, whole[1:-1][-254:])]:
        (answer,) = run_probe(bin_dir, [text.encode()], folder=folder, max_tokens=256, left=left)
        assert rows_of(answer)[1:-1, :5].tolist() == kept.tolist()
    assert answer.data.endswith(b"truetail[SEP]")


def bert_stages(**more):
    return {
        "normalizer": normalizers.BertNormalizer(),
        "pre_tokenizer": pre_tokenizers.BertPreTokenizer(),
        **more,
    }


def flagged_tokens(**flags):
    return [
        AddedToken(content, **flags) for content in ["<x>", "<x><y>", "<y>", "New York", "Café", "c++", "東"]
    ]


STAGES = {
    "none": {},
    "bert_without_cleaning": bert_stages(normalizer=normalizers.BertNormalizer(False, False, True, False)),
    "bert_keeping_accents": bert_stages(normalizer=normalizers.BertNormalizer(True, True, False, True)),
    "nfd": {"normalizer": normalizers.NFD(), "pre_tokenizer": pre_tokenizers.WhitespaceSplit()},
    "sequences": {
        "normalizer": normalizers.Sequence(
            [normalizers.NFD(), normalizers.Lowercase(), normalizers.StripAccents()]
        ),
        "pre_tokenizer": pre_tokenizers.Sequence(
            [pre_tokenizers.Whitespace(), pre_tokenizers.BertPreTokenizer()]
        ),
    },
    "whitespace": {"pre_tokenizer": pre_tokenizers.Whitespace()},
    "model_options": bert_stages(continuing_subword_prefix="", max_input_chars_per_word=5),
    "bert_processing": bert_stages(post_processor=processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))),
    "template": bert_stages(
        post_processor=processors.TemplateProcessing(
            single="$A:1 END:2",
            pair="$B:0 END:0 $A:1",
            special_tokens=[{"id": "END", "ids": [3, 2], "tokens": ["[SEP]", "[CLS]"]}],
        )
    ),
    **{
        f"added_{flag}_{'normalized' if normalized else 'raw'}": bert_stages(
            added=flagged_tokens(normalized=normalized, **{flag: True})
        )
        for flag in ["special", "single_word", "lstrip", "rstrip"]
        for normalized in [False, True]
    },
}


@pytest.mark.parametrize("name", STAGES)
def test_stages_of_tokenizer_json(bin_dir, tmp_path, name):
    files = {
        "tokenizer.json": tokenizer_json(small_vocabulary(), **STAGES[name]),
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"},
    }
    write_folder(tmp_path, files)
    texts = random_texts(200, 20) + random_texts(6, 2000)
    assert_same(bin_dir, tmp_path, texts)
    assert_same(bin_dir, tmp_path, list(zip(texts, texts[1:])), max_tokens=801, left=True)


VOCAB_TXT = {"vocab.txt": "".join(f"{word}\n" for word in small_vocabulary())}
# Its stages and its length for words all differ from those that BertTokenizer builds.
ODD_JSON = {
    "tokenizer.json": tokenizer_json(
        small_vocabulary(),
        normalizers.NFD(),
        pre_tokenizers.Whitespace(),
        added=["New York", AddedToken("<x>", lstrip=True)],
        max_input_chars_per_word=5,
    )
}
DECODER = {"1000": {"content": "<y>", "special": True}, "999": {"content": "Café", "rstrip": True}}
FOLDERS = {
    "vocab_txt": (VOCAB_TXT, None),
    "vocab_txt_from_windows": ({"vocab.txt": VOCAB_TXT["vocab.txt"].replace("\n", "\r\n")}, None),
    "vocab_txt_with_repeats": ({"vocab.txt": VOCAB_TXT["vocab.txt"] + "the\n\ncats"}, None),
    "vocab_txt_without_mask": ({"vocab.txt": VOCAB_TXT["vocab.txt"].replace("[MASK]\n", "")}, None),
    "added_tokens_json": ({**VOCAB_TXT, "added_tokens.json": {"<y>": 1001, "Café": 1000}}, None),
    "special_tokens_map": (
        {
            **VOCAB_TXT,
            "special_tokens_map.json": {
                "mask_token": {"content": "<x>", "lstrip": True},
                "additional_special_tokens": ["<y>"],
            },
        },
        {"mask_token": "Café"},
    ),
    "class_from_model_type": (ODD_JSON, None),
    "cased": (ODD_JSON, {"do_lower_case": False}),
    "cased_without_accents": (ODD_JSON, {"do_lower_case": False, "strip_accents": True}),
    "accents_and_joined_cjk": (ODD_JSON, {"strip_accents": False, "tokenize_chinese_chars": False}),
    "alias": (ODD_JSON, {"tokenizer_class": "DistilBertTokenizerFast"}),
    "other_names": (
        VOCAB_TXT,
        {"cls_token": "<x>", "sep_token": "<y>", "unk_token": "the", "bos_token": "c++"},
    ),
    "extra_tokens": (VOCAB_TXT, {"extra_special_tokens": ["<y>", "Café"], "image_token": "<x>"}),
    "additional_tokens": (VOCAB_TXT, {"additional_special_tokens": ["<y>"]}),
    "both_lists": (VOCAB_TXT, {"additional_special_tokens": ["<y>"], "extra_special_tokens": {}}),
    "decoder": (ODD_JSON, {"added_tokens_decoder": DECODER}),
    "generic_decoder": (ODD_JSON, {"tokenizer_class": "TokenizersBackend", "added_tokens_decoder": DECODER}),
    "generic_ignores_case": (ODD_JSON, {"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": True}),
    "split_special_tokens": (ODD_JSON, {"split_special_tokens": True}),
    "left_side": (ODD_JSON, {"truncation_side": "left"}),
}


@pytest.mark.parametrize("name", FOLDERS)
def test_folders(bin_dir, tmp_path, name):
    files, settings = FOLDERS[name]
    write_folder(tmp_path, {"config.json": {"model_type": "bert"}, **files})
    if settings is not None:
        write_folder(tmp_path, {"tokenizer_config.json": settings})
    texts = random_texts(150, 20)
    assert_same(bin_dir, tmp_path, texts)
    assert_same(bin_dir, tmp_path, list(zip(texts, texts[1:])), max_tokens=24)


def test_lower_case_of_sentence_transformers(bin_dir):
    folder = model_folder(CASED)
    reference = AutoTokenizer.from_pretrained(folder)
    backend = reference.backend_tokenizer
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), backend.normalizer])
    assert_same(bin_dir, folder, random_texts(500, 20), reference=reference, lower_case=True)
