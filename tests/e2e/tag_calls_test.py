"""Tag, against the token-classification pipeline of transformers."""

import numpy as np
import pytest
import task_checkpoints
import torch
import transformers
from serving import Server, refusal

NER = "dslim/bert-base-NER"
TEXTS = [
    "Quorvandel Thrixby flew to Szombathely.",
    "🐝🐝 Zoë Müller-Ørsted met José at the Café Größe in São Paulo 👩‍👩‍👧, then flew to 東京 and Kraków.",
    "Paris,\tLondon\r\nand  New York's United Nations",
    "Ada [SEP] Lovelace",
    "nothing is named here",
    "",
    " \t\n",
    "\u200b",
]
LIMIT = 64
LABELS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
FAMILIES = ["roberta", "xlm-roberta"]


def pipeline_of(model, tokenizer=None):
    return transformers.pipeline(
        "token-classification", model=model, tokenizer=tokenizer, aggregation_strategy="first", device="cpu"
    )


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """By folder: pipelines whose tokenizers do not mark the pieces of a word."""
    root, kind = tmp_path_factory.mktemp("taggers"), transformers.AutoModelForTokenClassification
    return {
        root / family: pipeline_of(*task_checkpoints.write_encoder(root / family, kind, family, LABELS))
        for family in FAMILIES
    }


@pytest.fixture(scope="module")
def taggers(program, tiny):
    with Server(program, NER, *tiny, "--max-input-tokens", LIMIT) as running:
        yield running


@pytest.fixture
def client(taggers):
    with taggers.client(model=NER) as connected:
        yield connected
        assert found(connected.call("Tag", ["in London"]).taggings[0]) == [("LOC", "London")]


@pytest.fixture(scope="module")
def ner():
    return pipeline_of(NER, transformers.AutoTokenizer.from_pretrained(NER, model_max_length=LIMIT))


def found(tagging):
    return [(entity.label, entity.text) for entity in tagging.entities]


def check_against(pipeline, texts, reply):
    count = 0
    for text, tagging in zip(texts, reply.taggings, strict=True):
        ours, theirs = tagging.entities, pipeline([text])[0]
        assert [(e.label, e.start, e.end) for e in ours] == [
            (e["entity_group"], e["start"], e["end"]) for e in theirs
        ], text
        np.testing.assert_allclose([e.score for e in ours], [e["score"] for e in theirs], atol=1e-4)
        for entity in ours:
            assert entity.text == text[entity.start : entity.end]
            assert entity.text.encode() == text.encode()[entity.start_byte : entity.end_byte]
        count += len(ours)
    assert count >= 8


def test_entities_are_whole_words(client):
    tagging = client.call("Tag", TEXTS[:1]).taggings[0]
    assert found(tagging) == [("PER", "Quorvandel Thrixby"), ("LOC", "Szombathely")]
    assert tagging.entities[0].HasField("start") and tagging.entities[0].HasField("start_byte")


def test_entities_match(client, ner, sts_sentences):
    texts = TEXTS + sts_sentences[-400::40]
    check_against(ner, texts, client.call("Tag", texts))


@pytest.mark.filterwarnings("ignore:Tokenizer does not support real words")
def test_other_tokenizers_end_words_at_spaces(client, tiny):
    texts = [
        "Zoë's café opened in New York, in 1999.",
        "😀 Привет,  мир! 🐝 一个男人 sold crêpes ",
        " Two women are sitting on a bench near the river",
        "",
    ]
    for folder, pipeline in tiny.items():
        check_against(pipeline, texts, client.call("Tag", texts, model=folder.name))


@pytest.mark.parametrize("side", ["right", "left"])
def test_spans_are_those_of_the_whole_text_after_a_cut(client, ner, side, monkeypatch):
    monkeypatch.setattr(ner.tokenizer, "truncation_side", side)
    texts = ["Ada flew to Kraków 🐝. " * 40 + "Grace stayed in Zürich."]
    reply = client.call("Tag", texts, truncation=f"TRUNCATION_{side.upper()}")
    check_against(ner, texts, reply)
    (tagging,) = reply.taggings
    assert (tagging.token_count, tagging.truncated) == (LIMIT, True)
    assert (tagging.entities[-1].text == "Zürich") == (side == "left")


def test_token_logits_come_only_when_asked(client, ner):
    assert not client.call("Tag", TEXTS[:1]).taggings[0].token_logits
    for text, tagging in zip(TEXTS[:2], client.call("Tag", TEXTS[:2], token_logits=True).taggings):
        with torch.inference_mode():
            theirs = ner.model(**ner.tokenizer(text, return_tensors="pt")).logits[0]
        np.testing.assert_allclose(
            np.reshape(tagging.token_logits, (tagging.token_count, -1)), theirs, atol=1e-3
        )


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([], "the call has no inputs"),
        (["Ada", ("Ada", "Grace")], "input 1 is not a single text"),
        ([[101, 102]], "input 0 is not a single text"),
        ([b"\x89PNG"], "input 0 is an image"),
        ([{}], "input 0 holds nothing"),
        (["a " * 600], "input 0 has 602 tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_calls_are_refused(client, inputs, words):
    code, message = refusal(lambda: client.call("Tag", inputs, truncation="TRUNCATION_NONE"))
    assert code == "INVALID_ARGUMENT" and words in message


def test_tagging_is_described_and_counted(taggers, client, ner):
    labels = {"model": "bert-base-NER", "method": "tag"}
    before = taggers.metric("fuseline_inputs_total", **labels)
    client.call("Tag", TEXTS[-3:])
    assert taggers.metric("fuseline_inputs_total", **labels) == before + 3
    described = client.models()["bert-base-NER"]
    assert "TASK_TAG" in str(described)
    assert dict(enumerate(described.labels)) == ner.model.config.id2label
    assert "cannot embed; it can tag text" in refusal(lambda: client.embed(["Ada"]))[1]
