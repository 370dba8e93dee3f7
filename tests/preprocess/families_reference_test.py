"""Each family's tokenizer against transformers' AutoTokenizer: real ones, and small trained ones."""

import os
import random
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from family_tokenizers import T5_IDS, WRITERS, sentencepiece_model, write_tokenizer
from preprocess_probe import run_probe
from tokenizer_checks import (
    FRAGMENTS,
    assert_same,
    assert_same_settings,
    assert_same_text,
    model_folder,
    random_texts,
    rows_of,
    sts_pairs,
    write_folder,
)
from transformers import AutoTokenizer

REAL = [
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
    "google-t5/t5-small",
    "google/siglip-base-patch16-224",
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]
# Each shares its stages with one of those or of the trained ones. SigLIP 2 has the vocabulary of Gemma.
ALSO_REAL = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "google/flan-t5-small",
    "google/siglip2-base-patch16-224",
    "openai-community/gpt2",
]
TRAINED = ["camembert", "clip", "gemma3_text", "qwen3"]
ONE_OF_EACH_KIND = [
    "answerdotai/ModernBERT-base",
    "google-t5/t5-small",
    "google/siglip-base-patch16-224",
    "clip",
    "gemma3_text",
    "qwen3",
]


class Subject(NamedTuple):
    folder: Path
    reference: object

    @property
    def fragments(self):
        added = sorted(self.reference.get_added_vocab())
        return [*FRAGMENTS, *added[:5], *added[-5:], *self.reference.all_special_tokens[:7]]

    def check(self, bin_dir, inputs, **options):
        return assert_same(bin_dir, self.folder, inputs, reference=self.reference, **options)


@pytest.fixture(scope="module", params=REAL + TRAINED)
def subject(request, tmp_path_factory):
    if request.param in REAL:
        folder = model_folder(request.param)
        return Subject(folder, AutoTokenizer.from_pretrained(folder))
    folder = tmp_path_factory.mktemp("tokenizer")
    return Subject(folder, write_tokenizer(request.param, folder))


def test_settings(bin_dir, subject):
    assert_same_settings(bin_dir, *subject)


def test_sts_sentences(bin_dir, data_dir, subject):
    pairs = sts_pairs(data_dir, "en") + sts_pairs(data_dir, "zh")
    sentences = [text for pair in pairs for text in pair]
    # Documents are read in chunks, and the Chinese ones have hardly a space.
    documents = ["".join(sentences[start : start + 100]) for start in range(0, len(sentences), 300)]
    subject.check(bin_dir, sentences + documents)
    subject.check(bin_dir, documents, max_tokens=700, left=True)
    if subject.reference.is_fast:
        subject.check(bin_dir, pairs[::5], max_tokens=32)


def test_generated_unicode(bin_dir, subject):
    short = random_texts(subject.fragments, 1000, 20)
    subject.check(
        bin_dir, short + random_texts(subject.fragments, 5, 2000) + random_texts(FRAGMENTS, 20, 3000)
    )


@pytest.mark.parametrize("left", [False, True])
def test_truncation(bin_dir, subject, left):
    texts = random_texts(subject.fragments, 40, 12, seed=1)
    long_texts = random_texts(FRAGMENTS, 8, 2000, seed=2)
    subject.check(bin_dir, texts + long_texts, max_tokens=9, left=left)
    if subject.reference.is_fast:
        pairs = list(zip(texts, texts[1:]))
        subject.check(bin_dir, pairs, max_tokens=12, left=left, bare=left, count_all=True)
        subject.check(bin_dir, list(zip(long_texts, long_texts[1:])), max_tokens=1501, left=left)


def test_decoding(bin_dir, subject):
    reference = subject.reference
    texts = random_texts(subject.fragments, 200, 12, seed=3)
    id_lists = [*reference(texts).input_ids, []]
    if not reference.is_fast:
        assert_same_text(bin_dir, *subject, id_lists, ways=["skip_special"])
        return
    # Shuffled tokens break characters into bytes that are not UTF-8.
    rng = random.Random(0)
    id_lists += [rng.sample(ids, len(ids)) for ids in id_lists]
    assert_same_text(bin_dir, *subject, id_lists)


@pytest.mark.parametrize("subject", ONE_OF_EACH_KIND, indirect=True)
def test_huge_texts_keep_their_true_ends(bin_dir, subject):
    """Quadratic work on any of these would take hours."""
    units = ["x", "!", " ", "\n ", "語", "\u0301\u0323", "Σ'", "\x01", "☃"]
    ends = "a few words at each end, " * 3
    texts = [f"{ends}{unit * (900_000 // len(unit.encode()))} {ends}" for unit in units]
    shortened = [f"{ends}{unit * 10} {ends}" for unit in units]
    for left in [False, True]:
        expected = subject.check(bin_dir, shortened, max_tokens=12, left=left)
        options = {"max_tokens": 12, "left": left, "count_all": not left, "ids_only": True}
        answers = run_probe(bin_dir, [text.encode() for text in texts], folder=subject.folder, **options)
        assert [answer.numbers.tolist() for answer in answers] == [
            rows_of(a)[:, 0].tolist() for a in expected
        ]


@pytest.mark.parametrize("subject", ONE_OF_EACH_KIND, indirect=True)
def test_long_words(bin_dir, subject):
    subject.check(bin_dir, [f"a{unit * 30_000}b" for unit in ["x", "0", "哈", " ", "☃"]])


@pytest.mark.parametrize("model", ALSO_REAL)
def test_more_real_tokenizers(bin_dir, data_dir, model):
    subject = Subject(model_folder(model), AutoTokenizer.from_pretrained(model_folder(model)))
    sentences = [text for language in ["en", "zh"] for pair in sts_pairs(data_dir, language) for text in pair]
    generated = random_texts(subject.fragments, 500, 20) + random_texts(FRAGMENTS, 8, 2000)
    subject.check(bin_dir, sentences + generated)
    subject.check(bin_dir, list(zip(generated, generated[1:]))[-100:], max_tokens=1501, left=True)


def test_siglip_where_sentencepiece_restarts_its_scores(bin_dir, data_dir):
    whole_file = (data_dir / "stsb" / "stsb-en-dev.csv").read_text(encoding="utf-8")
    assert_same(bin_dir, model_folder("google/siglip-base-patch16-224"), [whole_file])


def test_siglip2(bin_dir, tmp_path):
    write_tokenizer("gemma3_text", tmp_path)
    write_folder(tmp_path, {"tokenizer_config.json": {"tokenizer_class": "Siglip2Tokenizer"}})
    assert_same(bin_dir, tmp_path, random_texts(FRAGMENTS, 200, 20))


@pytest.mark.parametrize("family", sorted(set(WRITERS) - set(TRAINED)))
def test_trained_tokenizers_of_random_checkpoints(bin_dir, tmp_path, family):
    subject = Subject(tmp_path, write_tokenizer(family, tmp_path))
    assert_same_settings(bin_dir, *subject)
    subject.check(bin_dir, random_texts(subject.fragments, 200, 20))


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("FacebookAI/roberta-base", {}),
        ("FacebookAI/roberta-base", {"add_prefix_space": True}),
        ("openai-community/gpt2", {"add_bos_token": True, "add_eos_token": True}),
        ("openai-community/gpt2", {"tokenizer_class": "Qwen2Tokenizer", "add_prefix_space": True}),
        ("FacebookAI/xlm-roberta-base", {}),
        ("google-t5/t5-small", {}),
        ("google-t5/t5-small", {"extra_ids": 3}),
        ("sentence-transformers/all-mpnet-base-v2", {}),
    ],
    ids=str,
)
def test_folders_without_tokenizer_json(bin_dir, tmp_path, model, settings):
    shutil.copytree(
        model_folder(model), tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("tokenizer*")
    )
    write_folder(tmp_path, {"tokenizer_config.json": settings})
    subject = Subject(tmp_path, AutoTokenizer.from_pretrained(tmp_path))
    assert_same_settings(bin_dir, *subject)
    texts = random_texts(subject.fragments, 200, 20) + random_texts(FRAGMENTS, 4, 2000)
    subject.check(bin_dir, list(zip(texts, texts[1:])))


@pytest.mark.parametrize("family", ["siglip", "t5"])
def test_a_damaged_sentencepiece_model_is_refused_or_works(bin_dir, tmp_path, family):
    write_folder(tmp_path, {"config.json": {"model_type": family}})
    whole = sentencepiece_model(**T5_IDS)
    rng = random.Random(0)
    outcomes = set()
    for _ in range(int(os.environ.get("FUSELINE_TEST_MUTATIONS") or 3000) // 50):
        damaged = bytearray(whole)
        # The pieces come first, then the character map's trie, and then its replacements.
        end = rng.choice([4000, len(whole) * 2 // 3, len(whole)])
        for _ in range(rng.choice([1, 300])):
            damaged[rng.randrange(end * 3 // 100, end)] ^= 1 << rng.randrange(8)
        (tmp_path / "spiece.model").write_bytes(damaged)
        (answer,) = run_probe(bin_dir, ["".join(FRAGMENTS * 5).encode()], folder=tmp_path)
        outcomes.add(answer.error.partition(":")[0])
    assert {"", "data_loss"} <= outcomes <= {"", "data_loss", "unsupported"}
