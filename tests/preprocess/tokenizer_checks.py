"""Comparisons of the tokenizer with transformers' AutoTokenizer."""

import csv
import functools
import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from preprocess_probe import run_probe
from transformers import AutoTokenizer

EVERY_CHAR = [chr(code) for code in (*range(0xD800), *range(0xE000, 0x110000))]
# Whatever some stage treats in a way of its own. Runs of one character have spellings that tie.
FRAGMENTS = [
    *["the", "The", " cat", "isn't", "WE'LL", "'s", "do not", "7.1", "1000000", "x" * 40, "...."],
    *["哈哈哈", "www", "Café", "Cafe\u0301", "ΟΔΟΣ", "Σ", "İ", "ß", "ǅ", "ﬁ", "½", "Ｈｉ", "™"],
    *["한국어", "\u1112\u1161\u11ab", "ㄱㅏ", "ｶﾞ", "が", "हिन्दी", "น้ำ", "👩\u200d💻", "🇫🇷"],
    *["<0x41>", "<|endoftext", "</w>", "\r\n", "\n\n", "  ", " " * 30],
    *"       \t\n\r\0\x01\x0b\x1c\x7f\x85\xa0\xad\u200b\u200d\u2028\u3000\ufeff\ufffd",
    *"▁Ġ!?,'_-$|—¿。，語東\uf900😀",
    *"\u0301\u0323\u0334\u0344\u0345\u0f73\u0903\u0600\u0958\u1e69\u212b\u2260\u00a8\ufe0f\U0001d160\U0001d165",
]


@functools.cache
def model_folder(name):
    files = ["config.json", "tokenizer*.json", "special_tokens_map.json", "vocab.*", "merges.txt", "*.model"]
    return Path(snapshot_download(name, allow_patterns=files))


def write_folder(folder, files):
    for name, contents in files.items():
        (folder / name).write_bytes(
            (contents if isinstance(contents, str) else json.dumps(contents)).encode()
        )
    return folder


def sts_pairs(data_dir, language):
    with open(data_dir / "stsb" / f"stsb-{language}-dev.csv", encoding="utf-8", newline="") as file:
        pairs = [(first, second) for first, second, _ in csv.reader(file)]
    assert len(pairs) == 1500
    return pairs


def random_texts(fragments, count, longest, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(fragments, k=rng.randint(0, longest))) for _ in range(count)]


def rows_of(answer):
    """A row a token: id, type id, first byte, end byte, whether the template put it in, and word."""
    return answer.numbers[2:].reshape(-1, 6)


def byte_offsets(text):
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    return np.concatenate([[0], np.cumsum(1 + np.searchsorted([0x80, 0x800, 0x10000], codes, side="right"))])


def expected_rows(encoding, texts):
    offsets = np.array(encoding.offsets, np.int64).reshape(-1, 2)
    words = np.array([-1 if word is None else word for word in encoding.word_ids], np.int64)
    sources = np.array([-1 if source is None else source for source in encoding.sequence_ids])
    for source, text in enumerate(texts):
        own = sources == source
        offsets[own] = byte_offsets(text)[offsets[own]]
        words[own] -= words[own][:1]
    return np.column_stack([encoding.ids, encoding.type_ids, offsets, encoding.special_tokens_mask, words])


def assert_same(bin_dir, folder, inputs, *, reference=None, max_tokens=None, left=False, bare=False, **flags):
    """`inputs` are all texts, or all pairs. A reference that has no offsets is compared by its ids."""
    reference = AutoTokenizer.from_pretrained(folder) if reference is None else reference
    pairs = isinstance(inputs[0], tuple)
    groups = inputs if pairs else [(text,) for text in inputs]
    frames = [text.encode() for group in groups for text in group]
    options = {"pairs": pairs, "max_tokens": max_tokens, "left": left, "bare": bare}
    answers = run_probe(bin_dir, frames, folder=folder, **options, **flags)
    assert [answer.error for answer in answers] == [""] * len(inputs)

    def encode(**truncation):
        return reference(*map(list, zip(*groups)), add_special_tokens=not bare, verbose=False, **truncation)

    whole = kept = encode()
    if max_tokens is not None:
        saved_side = reference.truncation_side
        reference.truncation_side = "left" if left else saved_side
        kept = encode(truncation=True, max_length=max_tokens)
        reference.truncation_side = saved_side

    for index, (group, answer) in enumerate(zip(groups, answers)):
        if reference.is_fast:
            rows, expected = rows_of(answer), expected_rows(kept.encodings[index], group)
        else:
            rows, expected = rows_of(answer)[:, 0], np.array(kept.input_ids[index])
        if not np.array_equal(rows, expected):
            pairs_of_rows = enumerate(itertools.zip_longest(rows.tolist(), expected.tolist()))
            place, (ours, theirs) = next((place, both) for place, both in pairs_of_rows if both[0] != both[1])
            start = max(0, rows_of(answer)[min(place, len(rows) - 1), 2] - 30) if len(rows) else 0
            near = [text.encode()[start : start + 100].decode(errors="ignore") for text in group]
            pytest.fail(f"token {place} of input {index} is {ours}, not {theirs}, near {ascii(near)}")
        length = len(whole.input_ids[index])
        truncated = len(kept.input_ids[index]) < length
        if reference.is_fast or max_tokens is None:
            assert answer.numbers[:2].tolist() == [
                truncated,
                0 if truncated and not flags.get("count_all") else length,
            ]
    return answers


def assert_same_text(bin_dir, folder, reference, id_lists, ways=("keep_special", "skip_special", "join")):
    decoders = {
        "keep_special": reference.decode,
        "skip_special": functools.partial(reference.decode, skip_special_tokens=True),
        "join": lambda ids: reference.convert_tokens_to_string(reference.convert_ids_to_tokens(ids)),
    }
    frames = [np.array(ids, np.int32).tobytes() for ids in id_lists]
    for way in ways:
        answers = run_probe(bin_dir, frames, folder=folder, decode=way)
        assert len(answers) == len(id_lists), answers[-1].error
        for ids, answer in zip(id_lists, answers):
            assert (answer.error, answer.data.decode()) == ("", decoders[way](ids)), (way, ids)
    if "skip_special" in ways:
        for ids, pieces in zip(id_lists, streamed(bin_dir, folder, id_lists), strict=True):
            assert "".join(pieces) == decoders["skip_special"](ids), ids


def streamed(bin_dir, folder, id_lists):
    """For each list, the piece of text that each of its ids gives. Each must be UTF-8 by itself."""
    frames = [np.array(ids, np.int32).tobytes() for ids in id_lists]
    for answer in run_probe(bin_dir, frames, folder=folder, decode="stream"):
        ends = np.cumsum([0, *answer.numbers])
        yield [answer.data[start:end].decode() for start, end in itertools.pairwise(ends)]


def assert_same_settings(bin_dir, folder, reference):
    def first_id(*roles):
        ids = (getattr(reference, f"{role}_token_id") for role in roles)
        return next((found for found in ids if found is not None), -1)

    model = reference.backend_tokenizer.model if reference.is_fast else None
    (answer,) = run_probe(bin_dir, [], folder=folder, describe=True)
    assert answer.numbers.tolist() == [
        *(first_id(*roles) for roles in [("bos", "cls"), ("eos", "sep"), ("pad",), ("unk",), ("mask",)]),
        len(reference),
        "token_type_ids" in reference.model_input_names,
        bool(getattr(model, "continuing_subword_prefix", None)),
    ], answer.error
