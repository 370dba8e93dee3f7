"""Each method of tei.v1, against the native API, which other tests hold to the reference libraries."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import task_checkpoints
import transformers
from grpc_health.v1 import health_pb2, health_pb2_grpc
from serving import PATIENCE, Server, refusal
from tei_stubs import Tei

TEXTS = ["The ferry leaves at dawn.", "", "Zoë's CAFÉ—isn't in 東京?!", " \t\n", "blue door"]
LONG = "cat " * 100 + "river " * 100
QUERY = "when do bees swarm"
SERVICES = ["Info", "Embed", "Predict", "Rerank", "Tokenize"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("tei")
    task_checkpoints.write_instructed(root / "prompted")
    task_checkpoints.write_encoder(root / "sparse", transformers.AutoModelForMaskedLM)
    return root


@pytest.fixture(scope="module")
def server(program, folders, tiny_heads):
    reranker, classifier, _, clip = tiny_heads
    config = folders / "config.json"
    config.write_text(json.dumps({"models": [{"model": str(folders / "sparse"), "pooling": "splade"}]}))
    models = (folders / "prompted", reranker, classifier, clip)
    with Server(program, *models, "--config", config, "--max-client-batch-size", 8) as running:
        yield running


@pytest.fixture
def native(server):
    with server.client() as connected:
        yield connected
        assert connected.embed(["blue door"], model="prompted").shape == (1, 64)
    server.wait_until_idle()


@pytest.fixture
def tei(native):
    return Tei(native.channel)


def health(channel):
    check = health_pb2_grpc.HealthStub(channel).Check
    answers = {s: check(health_pb2.HealthCheckRequest(service=f"tei.v1.{s}"), PATIENCE) for s in SERVICES}
    return {name: answer.ServingStatus.Name(answer.status) for name, answer in answers.items()}


@pytest.mark.parametrize(
    "ours, native_fields",
    [
        ({}, {"normalize": True}),
        ({"normalize": True}, {"normalize": True}),
        ({"normalize": False}, {"normalize": False}),
        ({"dimensions": 10}, {"normalize": True, "dimensions": 10}),
        ({"prompt_name": "query"}, {"normalize": True, "prompt_name": "query"}),
    ],
)
def test_embed_normalises_unless_told_not_to(tei, native, ours, native_fields):
    assert not native.models()["prompted"].normalizes
    vectors = [tei.call("Embed", inputs=text, **ours).embeddings for text in TEXTS]
    np.testing.assert_array_equal(vectors, native.embed(TEXTS, model="prompted", **native_fields))


def test_a_long_text_is_refused_unless_it_may_be_cut(tei, native):
    code, message = refusal(lambda: tei.call("Embed", inputs=LONG))
    assert code == "INVALID_ARGUMENT" and "allow truncation" in message
    for direction, side in enumerate(["TRUNCATION_RIGHT", "TRUNCATION_LEFT"]):
        ours = tei.call("Embed", inputs=LONG, truncate=True, truncation_direction=direction).embeddings
        np.testing.assert_array_equal(
            [ours], native.embed([LONG], model="prompted", normalize=True, truncation=side)
        )


def test_a_call_says_what_it_cost(tei, native):
    call = tei.start("Embed", inputs=TEXTS[2])
    cost, headers = call.result().metadata, dict(call.initial_metadata())
    tokens = native.call("Embed", [TEXTS[2]], model="prompted").embeddings[0].token_count
    assert (cost.compute_chars, cost.compute_tokens) == (len(TEXTS[2]), tokens)
    assert cost.total_time_ns > cost.inference_time_ns > 0 and cost.tokenization_time_ns > 0
    assert (headers["x-compute-characters"], headers["x-compute-tokens"]) == (str(len(TEXTS[2])), str(tokens))
    assert headers["x-total-time"] == str(cost.total_time_ns // 10**6)


def test_sparse_and_token_vectors(tei, native):
    ours = tei.call("EmbedSparse", inputs=TEXTS[0]).sparse_embeddings
    theirs = native.call("Embed", TEXTS[:1], model="sparse").embeddings[0]
    assert [(value.index, value.value) for value in ours] == list(zip(theirs.indices, theirs.values)) != []

    ours = [token.embeddings for token in tei.call("EmbedAll", inputs=TEXTS[0]).token_embeddings]
    theirs = native.embed(TEXTS[:1], model="prompted", output="EMBED_OUTPUT_TOKENS")
    np.testing.assert_array_equal(ours, theirs.reshape(-1, 64))


@pytest.mark.parametrize("raw", [False, True])
def test_predict_prefers_a_classifier_to_a_reranker(tei, native, raw):
    def theirs(value, model="classifier"):
        scores = native.call("Classify", [value], model=model, raw_scores=raw).classifications[0].scores
        return [(score.label, score.score) for score in scores]

    def ours(method, inputs, client=tei):
        return [(p.label, p.score) for p in client.call(method, inputs=inputs, raw_scores=raw).predictions]

    assert ours("Predict", QUERY) == ours("PredictPair", [QUERY]) == theirs(QUERY)
    pair = (QUERY, TEXTS[0])
    assert ours("PredictPair", pair) == theirs(pair)
    assert ours("PredictPair", pair, Tei(native.channel, x_model="reranker")) == theirs(pair, "reranker")


@pytest.mark.parametrize("flag", [False, True])
def test_rerank_gives_the_same_ranks_as_a_list_or_a_stream(tei, native, flag):
    texts = [*TEXTS, TEXTS[0]]
    listed = tei.call("Rerank", query=QUERY, texts=texts, raw_scores=flag, return_text=flag)
    theirs = native.call("Rerank", texts, query=QUERY, raw_scores=flag).ranks
    assert [(rank.index, rank.score) for rank in listed.ranks] == [
        (rank.index, rank.score) for rank in theirs
    ]
    assert all(rank.text == texts[rank.index] if flag else not rank.HasField("text") for rank in listed.ranks)

    flags = [flag] + [not flag] * (len(texts) - 1)  # Only the first message's count.
    streamed = tei.stream(
        "RerankStream",
        [{"query": QUERY, "text": t, "raw_scores": f, "return_text": f} for t, f in zip(texts, flags)],
    )
    assert streamed.ranks == listed.ranks
    for field in ("compute_chars", "compute_tokens"):
        assert getattr(streamed.metadata, field) == getattr(listed.metadata, field)


def test_a_rerank_stream_has_limits_of_its_own(tei):
    assert len(tei.stream("RerankStream", [{"text": "a"}] * 9).ranks) == 9
    huge = {"text": "cat " * 2**20, "truncate": True, "return_text": True}
    for requests, words in [([], "at least one"), ([huge] * 16, "64 MiB")]:
        code, message = refusal(lambda requests=requests: tei.stream("RerankStream", requests))
        assert code == "INVALID_ARGUMENT" and words in message


@pytest.mark.parametrize("special", [False, True])
def test_tokenize_and_decode(native, tiny_heads, special):
    tei, tokenizer = (
        Tei(native.channel, x_model="classifier"),
        transformers.AutoTokenizer.from_pretrained(tiny_heads[1]),
    )
    text = f"{TEXTS[2]} {LONG}"
    tokens = tei.call("Tokenize", inputs=text, add_special_tokens=special).tokens
    theirs = tokenizer(text, add_special_tokens=special, return_offsets_mapping=True)
    assert [token.id for token in tokens] == theirs.input_ids
    for token, (start, stop) in zip(tokens, theirs.offset_mapping):
        assert token.special == (stop == 0) != token.HasField("start")
        assert (
            token.special
            or token.text == text[start:stop] == text.encode()[token.start : token.stop].decode()
        )
    for skip in (False, True):
        ours = tei.call("Decode", ids=theirs.input_ids, skip_special_tokens=skip).text
        assert ours == tokenizer.backend_tokenizer.decode(theirs.input_ids, skip_special_tokens=skip)


@pytest.mark.parametrize(
    "method", ["Embed", "EmbedSparse", "EmbedAll", "Predict", "PredictPair", "Tokenize", "Decode"]
)
def test_a_stream_answers_as_its_unary_twin(tei, method):
    def without_cost(response):
        if hasattr(response, "metadata"):
            response.ClearField("metadata")
        return response

    requests = [{"inputs": [QUERY, text] if method == "PredictPair" else text} for text in TEXTS]
    if method == "Decode":
        requests = [{"ids": [5 + i, 9]} for i in range(5)]
    streamed = [without_cost(response) for response in tei.stream(f"{method}Stream", requests)]
    assert streamed == [without_cost(tei.call(method, **fields)) for fields in requests]
    assert list(tei.stream(f"{method}Stream", [])) == []


@pytest.mark.parametrize(
    "model, method, fields, code, words",
    [
        ("", "Embed", {"dimensions": 0}, "INVALID_ARGUMENT", "from 1 to 64"),
        ("", "Embed", {"dimensions": 2**32 - 1}, "INVALID_ARGUMENT", "from 1 to 64"),
        ("", "Embed", {"prompt_name": "poem"}, "INVALID_ARGUMENT", "document, query"),
        ("", "Embed", {"truncation_direction": 7}, "INVALID_ARGUMENT", "truncation_direction is 7"),
        ("", "PredictPair", {"inputs": ["a"] * 3}, "INVALID_ARGUMENT", "3 texts"),
        ("", "PredictPair", {"inputs": [""] * 200_000}, "INVALID_ARGUMENT", "--max-queued-inputs"),
        ("", "Rerank", {"query": QUERY}, "INVALID_ARGUMENT", "at least one"),
        ("", "Rerank", {"texts": ["a"] * 9}, "INVALID_ARGUMENT", "--max-client-batch-size"),
        ("", "Decode", {"ids": [5, 30522]}, "INVALID_ARGUMENT", "30522 at position 1"),
        ("", "Decode", {"ids": [2**32 - 1]}, "INVALID_ARGUMENT", "4294967295"),
        ("absent", "Embed", {}, "INVALID_ARGUMENT", "prompted, reranker"),
        ("classifier", "Embed", {}, "FAILED_PRECONDITION", "classifier cannot embed"),
        ("prompted", "EmbedSparse", {}, "FAILED_PRECONDITION", "sparse"),
    ],
)
def test_refusals(native, model, method, fields, code, words):
    found, message = refusal(lambda: Tei(native.channel, x_model=model).call(method, **fields))
    assert found == code and words in message


def test_broken_unicode_is_located(native):
    embed = native.channel.unary_unary("/tei.v1.Embed/Embed")
    code, message = refusal(lambda: embed(b"\x0a\x05go \xff\xfe", timeout=PATIENCE))
    assert code == "INVALID_ARGUMENT" and "byte 3 of its inputs" in message


def test_info_and_health(tei, native):
    info, model = tei.call("Info"), native.models()["prompted"]
    assert (info.model_id, info.model_type, info.model_dtype) == ("prompted", 0, "float32")
    assert (info.max_input_length, info.max_client_batch_size) == (model.max_input_tokens, 8)
    kinds = [Tei(native.channel, x_model=name).call("Info").model_type for name in ("classifier", "reranker")]
    assert kinds == [1, 2]
    assert set(health(native.channel).values()) == {"SERVING"}


def test_a_huge_query_is_not_read_once_for_each_text(program, tiny_heads):
    """That would be 10^11 bytes, and outlast the call's patience."""
    with Server(program, tiny_heads[0]) as server, server.client() as client:
        fields = {"query": "a" * 10_000_000, "texts": ["b"] * 16_000}
        code, message = refusal(lambda: Tei(client.channel).call("Rerank", **fields))
    assert code == "INVALID_ARGUMENT" and "--max-queued-bytes" in message


def test_services_that_fit_no_model_do_not_serve(program, tiny_bert):
    with Server(program, tiny_bert) as server, server.client() as client:
        assert [name for name, status in health(client.channel).items() if status != "SERVING"] == [
            "Predict",
            "Rerank",
        ]
        assert refusal(lambda: Tei(client.channel).call("Predict"))[0] == "FAILED_PRECONDITION"
        assert server.metric("fuseline_protocol_calls_total", protocol="tei_grpc", method="classify") == 1


def test_grpcurl_streams_through_reflection(server, native):
    program = shutil.which("grpcurl") or pytest.skip("grpcurl is not on PATH; ./dev test provides it")

    def grpcurl(*arguments):
        return subprocess.check_output([program, "-plaintext", *arguments], text=True, timeout=PATIENCE)

    listed = grpcurl(server.address, "list").split()
    assert {"inference.GRPCInferenceService", *(f"tei.v1.{name}" for name in SERVICES)} <= set(listed)
    body = '{"inputs": "blue door"} {"inputs": "dog"}'
    output = grpcurl("-H", "x-model: clip", "-d", body, server.address, "tei.v1.Embed/EmbedStream")
    replies = json.loads("[" + output.replace("}\n{", "},{") + "]")
    theirs = native.embed(["blue door", "dog"], model="clip", normalize=True)
    np.testing.assert_allclose([reply["embeddings"] for reply in replies], theirs, atol=1e-7)
