"""Text that is decoded a token at a time. Each family's own tests do that too, on any ids."""

import json
import random
import shutil

from tokenizer_checks import assert_same_text, model_folder, streamed
from transformers import AutoTokenizer


def test_a_piece_comes_as_soon_as_its_character_is_whole(bin_dir):
    folder = model_folder("openai-community/gpt2")
    ids = AutoTokenizer.from_pretrained(folder)("a 語 door").input_ids
    assert list(streamed(bin_dir, folder, [ids])) == [["a", "", "", " 語", " door"]]


def test_a_space_waits_for_what_could_tidy_it_away(bin_dir, tmp_path):
    folder = shutil.copytree(model_folder("google-t5/t5-small"), tmp_path / "tidy")
    settings = folder / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"clean_up_tokenization_spaces": True}))
    reference = AutoTokenizer.from_pretrained(folder)
    spellings = [*"▁▁▁''ntsmver.,", "▁'", "ve", "re", "▁a", "▁in", "▁door", "</s>", "<unk>"]
    ids = sorted(reference.convert_tokens_to_ids(spellings))
    rng = random.Random(0)
    assert_same_text(
        bin_dir, folder, reference, [rng.choices(ids, k=9) for _ in range(20_000)], ["skip_special"]
    )
    sentence = reference.convert_tokens_to_ids(["▁in", "▁door", "▁", ".", "</s>"])
    assert list(streamed(bin_dir, folder, [sentence])) == [["in", " door", "", ".", ""]]
