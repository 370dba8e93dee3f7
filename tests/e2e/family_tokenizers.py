"""Small tokenizers, trained on the spot and saved through each family's own class in transformers."""

import functools
import io
import json
import random
import string
import tempfile
from pathlib import Path

import sentencepiece
import transformers
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

SENTENCES = [
    "A man is playing a guitar, and the dog isn't listening.",
    "The quick brown fox jumps over the lazy dog!",
    "What is the capital of France? Paris is the capital, and its largest city.",
    "Two women are sitting on a bench near the river; they've been there since 10:45.",
    "Judge whether the Document meets the requirements based on the Query and the Instruct provided.",
    'Note that the answer can only be "yes" or "no".',
    "A photo of a cat. A photo of two cats, sleeping...",
    "Zoë's café opened in New York in 1999, and sold 1,000,000 crêpes.",
    "Der Fluß ist größer als die Straße. Привет, мир! Οδός.",
    "一个男人在弹吉他。东京是日本的首都，日本語と한국어。",
    "def main():\n\n    return x + y  # 😀\n",
]
LETTERS = string.ascii_letters + string.digits + string.punctuation
# Each is one token in Qwen3, and its reranker compares the two.
ANSWERS = ["yes", "no"]


def corpus():
    rng = random.Random(0)
    words = " ".join(SENTENCES).split()
    shuffled = [" ".join(rng.choices(words, k=10)) for _ in range(100)]
    return [*SENTENCES, *shuffled, *LETTERS, *ANSWERS * 200]


def train_bpe(stages, special, alphabet=None, **options):
    """The vocabulary and merges of a BPE model that reads through the stages of another tokenizer."""
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.normalizer, tokenizer.pre_tokenizer = stages.normalizer, stages.pre_tokenizer
    alphabet = alphabet or pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=len(special) + len(alphabet) + 300,
        special_tokens=special,
        initial_alphabet=alphabet,
        show_progress=False,
        **options,
    )
    tokenizer.train_from_iterator(corpus(), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(merge) for merge in model["merges"]]}


def numbered(spellings):
    return {spelling: index for index, spelling in enumerate(dict.fromkeys(spellings))}


@functools.cache
def sentencepiece_model(**options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus()),
        model_writer=model,
        vocab_size=400,
        hard_vocab_limit=False,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def from_sentencepiece(kind, folder, **options):
    with tempfile.TemporaryDirectory() as source:
        Path(source, kind.vocab_files_names["vocab_file"]).write_bytes(sentencepiece_model(**options))
        tokenizer = kind.from_pretrained(source)
        tokenizer.save_pretrained(folder)


def word_pieces(special):
    words = sorted({word.strip(string.punctuation) for word in " ".join(SENTENCES).lower().split()} - {""})
    chars = sorted(set((LETTERS + "".join(SENTENCES)).lower()) - set(string.whitespace))
    return numbered([*special, *chars, *(f"##{char}" for char in chars), "##ing", *words])


def write_bert(folder, kind=transformers.BertTokenizer):
    kind(vocab=word_pieces(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])).save_pretrained(folder)


def write_mpnet(folder):
    vocabulary = word_pieces(["<s>", "<pad>", "</s>", "<unk>", "[UNK]", "<mask>"])
    transformers.MPNetTokenizer(vocab=vocabulary).save_pretrained(folder)


def write_roberta(folder):
    kind = transformers.RobertaTokenizer
    model = train_bpe(kind().backend_tokenizer, ["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    kind(**model, mask_token=AddedToken("<mask>", lstrip=True, special=True)).save_pretrained(folder)


def write_modernbert(folder):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    names = {f"{name}_token": f"[{name.upper()}]" for name in ["pad", "unk", "cls", "sep", "mask"]}
    tokenizer.model = models.BPE(**train_bpe(tokenizer, list(names.values())))
    tokenizer.add_tokens([" " * 4, " " * 2])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B [SEP]",
        special_tokens=[(name, tokenizer.token_to_id(name)) for name in ["[CLS]", "[SEP]"]],
    )
    transformers.TokenizersBackend(tokenizer_object=tokenizer, **names).save_pretrained(folder)


def write_qwen3(folder, ends_with_token=True):
    kind = transformers.Qwen2Tokenizer
    model = train_bpe(kind().backend_tokenizer, [])
    tokenizer = kind(**model, extra_special_tokens=["<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken(content, normalized=False) for content in ["<think>", "</think>"]])
    steps = [processors.ByteLevel(trim_offsets=False)]
    if ends_with_token:
        end = (tokenizer.eos_token, tokenizer.eos_token_id)
        steps.append(processors.TemplateProcessing(f"$A {end[0]}", f"$A $B {end[0]}", [end]))
    tokenizer.backend_tokenizer.post_processor = processors.Sequence(steps)
    tokenizer.padding_side = "left"
    tokenizer.save_pretrained(folder)


def write_gemma(folder):
    kind = transformers.GemmaTokenizer
    stages = Tokenizer(models.BPE())
    stages.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *(f"<0x{byte:02X}>" for byte in range(256))]
    model = train_bpe(stages, special, alphabet=list(LETTERS))
    # As in the real vocabulary, a few tokens hold a space that does not start them.
    for left, right in [("▁", "▁"), (">", "▁")]:
        model["vocab"][left + right] = len(model["vocab"])
        model["merges"].append((left, right))
    tokenizer = kind(**model, add_bos_token=True, add_eos_token=True)
    tokenizer.add_tokens([AddedToken(content, normalized=False) for content in ["\n\n", "<start_of_turn>"]])
    tokenizer.save_pretrained(folder)


def write_clip(folder):
    kind = transformers.CLIPTokenizer
    model = train_bpe(kind().backend_tokenizer, [], end_of_word_suffix="</w>")
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    # As in the real vocabulary, every byte can end a word, and the end token has the largest id.
    spellings = [*alphabet, *(f"{char}</w>" for char in alphabet), *model["vocab"]]
    vocabulary = numbered([*spellings, "<|startoftext|>", "<|endoftext|>"])
    kind(vocab=vocabulary, merges=model["merges"], model_max_length=77).save_pretrained(folder)


T5_IDS = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
WRITERS = {
    "bert": write_bert,
    "distilbert": functools.partial(write_bert, kind=transformers.DistilBertTokenizer),
    "mpnet": write_mpnet,
    "roberta": write_roberta,
    "xlm-roberta": functools.partial(from_sentencepiece, transformers.XLMRobertaTokenizer),
    "camembert": functools.partial(from_sentencepiece, transformers.CamembertTokenizer),
    "t5": functools.partial(from_sentencepiece, transformers.T5Tokenizer, **T5_IDS),
    "siglip": functools.partial(from_sentencepiece, transformers.SiglipTokenizer, **T5_IDS),
    "modernbert": write_modernbert,
    "qwen3": write_qwen3,
    "qwen3-reranker": functools.partial(write_qwen3, ends_with_token=False),
    "gemma3_text": write_gemma,
    "clip": write_clip,
}


def write_tokenizer(family, folder):
    """Saves a tokenizer of under 1,000 tokens, and returns it as AutoTokenizer loads it.

    `family` is a key of WRITERS: a model type, or "qwen3-reranker", which unlike "qwen3" adds no end token.
    """
    WRITERS[family](folder)
    return transformers.AutoTokenizer.from_pretrained(folder)
