"""Rerank and Classify, against CrossEncoder and transformers."""

import types

import numpy as np
import pytest
import task_checkpoints
import torch
import transformers
from sentence_transformers import CrossEncoder
from serving import Server, refusal

MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "when do bees swarm"
TEXTS = [
    "The ferry leaves at dawn.",
    "Colonies swarm in late spring, once the hive is crowded.",
    "",
    "Zoë's 🐝 swarmed in 東京 last May.",
    "The ferry leaves at dawn.",
]
LONG = "The ferry leaves at dawn. " * 100 + "Bees swarm in May."
MOODS = ["calm", "glad", "cross", "tired"]
# From the model card of Qwen3-Reranker.
PREFIX = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the "
    'Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
)
SUFFIX = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    root = tmp_path_factory.mktemp("scorers")
    kind = transformers.AutoModelForSequenceClassification
    models = {
        name: task_checkpoints.write_encoder(root / name, kind, labels=MOODS, problem_type=problem)
        for name, problem in [
            ("single", "single_label_classification"),
            ("multi", "multi_label_classification"),
            ("regression", "regression"),
        ]
    }
    models["qwen"] = task_checkpoints.write_qwen3_reranker(root / "qwen")
    return types.SimpleNamespace(folders=[root / name for name in models], models=models)


@pytest.fixture(scope="module")
def scorers(program, tiny):
    with Server(program, MARCO, *tiny.folders) as running:
        yield running


@pytest.fixture
def client(scorers):
    with scorers.client(model=MARCO) as connected:
        yield connected
        assert connected.call("Rerank", TEXTS[:2], query=QUERY).ranks[0].index == 1


@pytest.fixture(scope="module")
def marco():
    return CrossEncoder(MARCO, device="cpu")


def logits_of(encoder, query, texts):
    return encoder.predict([(query, text) for text in texts], activation_fn=torch.nn.Identity())


def scores_in_order(reply):
    return [rank.score for rank in sorted(reply.ranks, key=lambda rank: rank.index)]


def test_logits_match_and_come_sorted(client, marco):
    reply = client.call("Rerank", TEXTS, query=QUERY, raw_scores=True)
    theirs = logits_of(marco, QUERY, TEXTS)
    np.testing.assert_allclose(scores_in_order(reply), theirs, atol=1e-3)
    assert [rank.index for rank in reply.ranks] == list(np.argsort(-theirs.round(3), kind="stable"))
    assert all(rank.HasField("index") for rank in reply.ranks)
    pairs = [(QUERY, text) for text in TEXTS]
    assert list(client.logits(pairs)[:, 0]) == scores_in_order(reply)


@pytest.mark.parametrize(("top_n", "count"), [(0, 5), (2, 2), (2**32 - 1, 5)])
def test_top_n_keeps_the_best_with_sigmoid_scores(client, marco, top_n, count):
    ranks = client.call("Rerank", TEXTS, query=QUERY, top_n=top_n).ranks
    theirs = marco.rank(QUERY, TEXTS, top_k=count, activation_fn=torch.nn.Sigmoid())
    assert [TEXTS[rank.index] for rank in ranks] == [TEXTS[hit["corpus_id"]] for hit in theirs]
    np.testing.assert_allclose([rank.score for rank in ranks], [hit["score"] for hit in theirs], rtol=1e-3)


@pytest.mark.parametrize("side", ["right", "left"])
def test_pairs_are_cut_from_either_side(client, marco, side, monkeypatch):
    monkeypatch.setattr(marco.tokenizer, "truncation_side", side)
    for query, text in [(QUERY, LONG), (LONG, QUERY), (LONG, "Hives. " + LONG)]:
        reply = client.call(
            "Rerank", [text], query=query, raw_scores=True, truncation=f"TRUNCATION_{side.upper()}"
        )
        np.testing.assert_allclose(scores_in_order(reply), logits_of(marco, query, [text]), atol=1e-3)
        assert (reply.ranks[0].token_count, reply.ranks[0].truncated) == (512, True)


def test_a_prompt_goes_before_the_query(client, marco):
    reply = client.call("Rerank", TEXTS, query="swarm", prompt="when do bees ", raw_scores=True)
    theirs = marco.predict(
        [("swarm", text) for text in TEXTS], prompt="when do bees ", activation_fn=torch.nn.Identity()
    )
    np.testing.assert_allclose(scores_in_order(reply), theirs, atol=1e-3)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("instruction", [None, "Is it about bees?"])
def test_qwen3s_template_and_query_outlast_the_cut(client, tiny, side, instruction):
    model, tokenizer = tiny.models["qwen"]
    prefix, suffix = (tokenizer.encode(part, add_special_tokens=False) for part in (PREFIX, SUFFIX))
    yes, no = tokenizer.convert_tokens_to_ids(["yes", "no"])
    texts = [TEXTS[1], LONG]
    options = {"model": "qwen", "prompt": instruction, "truncation": f"TRUNCATION_{side.upper()}"}
    reply = client.call("Rerank", texts, query=QUERY, **options)
    shown = client.call("Tokenize", [(QUERY, text) for text in texts], **options).tokenizations

    for rank in reply.ranks:
        question = f"<Instruct>: {instruction or INSTRUCTION}\n<Query>: {QUERY}\n<Document>:"
        body = tokenizer.encode(f"{question} {texts[rank.index]}")
        excess = max(len(prefix + body + suffix) - 512, 0)
        cut = len(tokenizer.encode(question)) if side == "left" else len(body) - excess
        ids = prefix + body[:cut] + body[cut + excess :] + suffix
        with torch.inference_mode():
            chance = model(torch.tensor([ids])).logits[0, -1, [no, yes]].softmax(0)[1].item()
        assert [token.id for token in shown[rank.index].tokens] == ids
        assert (rank.token_count, rank.truncated) == (len(ids), rank.index == 1)
        assert rank.score == pytest.approx(chance, abs=1e-4)


def test_a_pair_that_comes_in_the_template_is_cut_alike(client):
    written = (f"{PREFIX}<Instruct>: {INSTRUCTION}\n<Query>: {QUERY}\n", f"<Document>: {LONG}{SUFFIX}")
    (shown,) = client.call("Tokenize", [written], model="qwen", truncation="TRUNCATION_LEFT").tokenizations
    spelt = "".join(token.text for token in shown.tokens).replace("Ġ", " ").replace("Ċ", "\n")
    assert len(shown.tokens) == 512 and shown.truncated
    assert spelt.startswith(written[0]) and spelt.endswith(LONG[-50:] + SUFFIX)


def test_a_refusal_counts_the_templates_tokens(client):
    options = {"model": "qwen", "truncation": "TRUNCATION_NONE"}
    tokens = len(client.call("Tokenize", [(QUERY, LONG)], **options).tokenizations[0].tokens)
    _, message = refusal(lambda: client.call("Rerank", ["a", LONG], query=QUERY, **options))
    assert f"input 1 has {tokens} tokens, but qwen takes 512" in message


@pytest.mark.parametrize(
    ("name", "scoring"), [("single", "SOFTMAX"), ("multi", "SIGMOID"), ("regression", "RAW")]
)
def test_texts_and_pairs_are_scored_as_the_pipeline_does(client, tiny, name, scoring):
    model, tokenizer = tiny.models[name]
    pipeline = transformers.pipeline("text-classification", model=model, tokenizer=tokenizer, top_k=None)
    inputs = ["The dog isn't listening.", ("A photo of a cat.", "Two cats, sleeping"), ""]
    reply = client.call("Classify", inputs, model=name)
    for value, result in zip(inputs, reply.classifications, strict=True):
        (theirs,) = pipeline(
            [{"text": value[0], "text_pair": value[1]} if isinstance(value, tuple) else value]
        )
        assert [score.label for score in result.scores] == [score["label"] for score in theirs]
        np.testing.assert_allclose([s.score for s in result.scores], [s["score"] for s in theirs], atol=1e-4)
    assert f"SCORING_{scoring}" in str(client.models()[name])


@pytest.mark.parametrize(
    ("texts", "fields", "status", "words"),
    [
        ([], {}, "INVALID_ARGUMENT", "the call has no inputs"),
        (["a", LONG], {"truncation": "TRUNCATION_NONE"}, "INVALID_ARGUMENT", "input 1 has 612 tokens"),
        (["a"], {"truncation": 9}, "INVALID_ARGUMENT", "truncation is 9"),
        (["a"], {"prompt_name": "bees"}, "INVALID_ARGUMENT", 'no prompt called "bees"'),
        (["a"], {"model": "multi"}, "INVALID_ARGUMENT", "multi cannot rerank; it can classify text"),
        (["a"], {"model": ""}, "INVALID_ARGUMENT", "name one of ms-marco-MiniLM-L6-v2, qwen"),
        (["a"], {"model": "bees"}, "NOT_FOUND", 'no model is called "bees"'),
        (["a"] * 200_000, {}, "INVALID_ARGUMENT", "the call has 200000 inputs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_calls_are_refused(client, texts, fields, status, words):
    code, message = refusal(lambda: client.call("Rerank", texts, query=QUERY, **fields))
    assert code == status and words in message


def test_broken_unicode_is_named(client):
    good = client.encode("Rerank", ["fine", "go XX"], query="to YY")
    for mark, words in [(b"XX", "input 1 is not valid UTF-8 at byte 3"), (b"YY", "byte 3 of its query")]:
        assert words in refusal(lambda m=mark: client.raw("Rerank")(good.replace(m, b"\xff\xfe")))[1]


def test_reranking_is_described_and_counted(scorers, client):
    labels = {"model": "ms-marco-MiniLM-L6-v2", "method": "rerank"}
    names = ("fuseline_inputs_total", "fuseline_tokens_total")
    before = [scorers.metric(name, **labels) for name in names]
    tokens = sum(rank.token_count for rank in client.call("Rerank", TEXTS, query=QUERY).ranks)
    client.call("Rerank", TEXTS, query=QUERY, top_n=1)
    assert [scorers.metric(name, **labels) - then for name, then in zip(names, before)] == [10, 2 * tokens]
    assert not scorers.samples("fuseline_inputs_total", model="multi", method="rerank")
    assert "TASK_RERANK\ntasks: TASK_CLASSIFY" in str(client.models()[labels["model"]])
