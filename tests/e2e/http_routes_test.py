"""Each HTTP protocol's routes. Other tests hold the gRPC API to the references, and these hold HTTP to it."""

import base64
import json
import types

import numpy as np
import pytest
import task_checkpoints
import transformers
from google.protobuf import json_format
from sample_images import half_a_jpeg
from serving import MINILM, SERVICE, Server, cosines, request

TEXTS = ["blue door", "", " \t\n", "\u200b", "Zoë's CAFÉ—isn't in 東京?! 🐝", 'a "quote" and a \\']
QUERY, DOCUMENTS = "when do bees swarm", ["The door is blue.", 'Bees "swarm"\nin May.', "東京"]
LONG = "cat " * 150 + "river " * 200
ODD_LABEL = 'say "hi"\n<b>'
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR42mP438MAAAQZAYzRvG+PAAAAAElFTkSuQmCC"


@pytest.fixture(scope="module")
def many(program, tiny_heads, tmp_path_factory):
    """A model for every task, and several that embed."""
    root = tmp_path_factory.mktemp("models")
    task_checkpoints.write_encoder(root / "masked", transformers.AutoModelForMaskedLM)
    scorer = transformers.AutoModelForSequenceClassification
    task_checkpoints.write_encoder(root / "odd", scorer, labels=[ODD_LABEL, "b", "c"])
    task_checkpoints.write_instructed(root / "instructed")
    models = [{"model": f"splade={root}/masked", "pooling": "splade"}, {"model": f"{root}/instructed"}]
    models += [{"model": str(folder)} for folder in (*tiny_heads, root / "odd")]
    (root / "config.json").write_text(json.dumps({"models": models}))
    with Server(program, "--config", root / "config.json") as server, server.client() as client:
        yield types.SimpleNamespace(post=server.post, get=server.get, grpc=client, server=server)
        server.wait_until_idle()


def floats(values):
    return np.array(values, np.float32)


def native_embed(server, inputs, **fields):
    inputs = [{"text": one} if isinstance(one, str) else {"tokens": {"ids": one}} for one in inputs]
    reply = server.post(f"/{SERVICE}/Embed", {"inputs": inputs, **fields})
    return reply, lambda: floats([one["values"] for one in reply.result["embeddings"]])


def tei_embed(server, inputs, **fields):
    reply = server.post("/embed", {"inputs": inputs, **fields})
    return reply, lambda: floats(reply.result)


def openai_embed(server, inputs, **fields):
    reply = server.post("/v1/embeddings", {"input": inputs, **fields})
    return reply, lambda: floats([one["embedding"] for one in reply.result["data"]])


def vectors(route, server, inputs, **fields):
    return route(server, inputs, **fields)[1]()


every_embed = pytest.mark.parametrize("route", [native_embed, tei_embed, openai_embed])


@every_embed
def test_vectors_keep_every_bit(server, client, route):
    np.testing.assert_array_equal(vectors(route, server, [*TEXTS, LONG]), client.embed([*TEXTS, LONG]))
    np.testing.assert_array_equal(
        vectors(route, server, TEXTS, dimensions=7), client.embed(TEXTS, dimensions=7)
    )


@every_embed
def test_normalize_and_prompts(many, route):
    for asked in (
        {},
        {"normalize": None},
        {"normalize": True},
        {"normalize": False},
        {"prompt_name": "query"},
    ):
        default = {} if route is native_embed else {"normalize": True}
        meant = default | {key: value for key, value in asked.items() if value is not None}
        expected = many.grpc.embed(TEXTS, model="instructed", **meant)
        np.testing.assert_array_equal(vectors(route, many, TEXTS, model="instructed", **asked), expected)
        assert np.allclose(np.linalg.norm(expected, axis=1), 1) == meant.get("normalize", False)


@every_embed
@pytest.mark.parametrize("broken", [rb"go \ud83d now", rb"\udc00", b"go \xff\xfe", b"caf\xe9"])
def test_broken_unicode_is_refused_by_its_input(server, client, route, broken):
    class Breaking:
        def post(self, path, body):
            return server.post(path, json.dumps(body).encode().replace(b"BROKEN", broken))

    reply, _ = route(Breaking(), ["fine", "BROKEN"])
    assert reply.status == 400 and "[1]" in reply.message
    assert ("surrogate" if b"\\" in broken else "UTF-8") in reply.message


@pytest.mark.parametrize("route", [native_embed, tei_embed])
def test_token_ids_are_checked_and_used_as_given(server, client, route):
    np.testing.assert_array_equal(vectors(route, server, [[101, 7592, 102]]), client.embed(["hello"]))
    for ids, words in (([101, 30522, 102], "token id 30522"), ([-1], "token id -1"), ([], "no tokens")):
        reply, _ = route(server, [[101], ids])
        assert reply.status in (400, 422) and "input 1 has" in reply.message and words in reply.message
    assert "[1] must be" in route(server, [[101, 2**32 + 7592]])[0].message


@pytest.mark.parametrize("route", [tei_embed, openai_embed])
def test_a_lone_input_needs_no_list(server, client, route):
    np.testing.assert_array_equal(vectors(route, server, "hello"), client.embed(["hello"]))


def test_openai_takes_token_ids_only_when_told(program, server, tiny_bert):
    for ids in ([101, 7592], [[101, 7592]]):
        reply, _ = openai_embed(server, ids)
        assert reply.status == 422 and "check_embedding_ctx_length=False" in reply.message
    flags = ("--openai-token-ids", "--auto-truncate=false", "--max-client-batch-size", 2)
    with Server(program, tiny_bert, *flags) as told:
        np.testing.assert_array_equal(
            vectors(openai_embed, told, [2, 9, 3]), vectors(tei_embed, told, [2, 9, 3])
        )
        for route in (tei_embed, openai_embed):
            assert "allow truncation" in route(told, "a " * 600)[0].message
            assert "--max-client-batch-size" in route(told, ["a"] * 3)[0].message
        assert len(vectors(tei_embed, told, "a " * 600, truncate=True)) == 1
        assert len(vectors(native_embed, told, ["a " * 600] * 3)) == 3
        info = told.get("/info").result
        assert (info["auto_truncate"], info["max_client_batch_size"]) == (False, 2)


@pytest.mark.parametrize("path", ["/v1/embeddings", "/embeddings"])
@pytest.mark.parametrize("dimensions", [1, 2, 3, None])  # Every length of padding.
def test_openai_base64_and_usage(server, client, path, dimensions):
    body = {"input": TEXTS, "model": "text-embedding-3-small", "encoding_format": "base64", "user": "u"}
    expected = client.call("Embed", TEXTS, format="VECTOR_FORMAT_FP32_BYTES", dimensions=dimensions)
    tokens = sum(one.token_count for one in expected.embeddings)
    assert server.post(path, body | {"dimensions": dimensions}).result == {
        "object": "list",
        "data": [
            {"object": "embedding", "embedding": base64.b64encode(one.data).decode(), "index": index}
            for index, one in enumerate(expected.embeddings)
        ],
        "model": "all-MiniLM-L6-v2",
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }


def test_tei_truncation(server, client):
    huge = "a" + "語" * 300_000 + " river"
    for side in ("left", "Left", "right", "Right"):
        expected = client.embed([LONG, huge], truncation=f"TRUNCATION_{side.upper()}")
        np.testing.assert_array_equal(
            vectors(tei_embed, server, [LONG, huge], truncation_direction=side), expected
        )
    reply, _ = tei_embed(server, ["a", LONG], truncate=False)
    assert reply.status == 422 and "input 1 has 352 tokens" in reply.message


def test_tei_timing_headers(server):
    headers = server.post("/embed", {"inputs": ["Zoë 🐝", [101, 102], LONG]}).headers
    assert int(headers["x-compute-characters"]) == 5 + 2 + len(LONG)
    assert int(headers["x-compute-tokens"]) == 4 + 2 + 256
    parts = [int(headers[f"x-{part}-time"]) for part in ("tokenization", "queue", "inference", "compute")]
    assert 0 < max(parts) <= int(headers["x-total-time"]) and headers["x-compute-type"]


def test_tei_sparse_and_token_vectors(many):
    sparse = many.post("/embed_sparse", {"inputs": TEXTS}).result
    for ours, expected in zip(sparse, many.grpc.call("Embed", TEXTS, model="splade").embeddings, strict=True):
        assert [one["index"] for one in ours] == list(expected.indices)
        np.testing.assert_array_equal(floats([one["value"] for one in ours]), expected.values)
    assert many.post("/", {"inputs": TEXTS}).result == sparse

    tokens = many.post("/embed_all", {"inputs": TEXTS, "model": "instructed"}).result
    expected = many.grpc.call("Embed", TEXTS, model="instructed", output="EMBED_OUTPUT_TOKENS").embeddings
    for ours, one in zip(tokens, expected, strict=True):
        np.testing.assert_array_equal(floats(ours), floats(one.values).reshape(one.token_count, -1))

    # A zero stays a float, for the languages that tell them apart.
    dense = many.post("/embed", {"inputs": "a", "model": "splade"}).result[0]
    assert 0 in dense and {type(value) for value in dense} == {float}


def test_tei_similarity(many):
    body = {
        "inputs": {"source_sentence": QUERY, "sentences": DOCUMENTS},
        "parameters": {"prompt_name": "query"},
    }
    source, *others = many.grpc.embed([QUERY, *DOCUMENTS], model="instructed", prompt_name="query")
    for path in ("/similarity", "/"):
        np.testing.assert_allclose(many.post(path, body).result, cosines([source] * 3, others), atol=1e-6)


@pytest.mark.parametrize("raw_scores", [False, True])
def test_tei_predict(many, raw_scores):
    def ours(inputs):
        return many.post("/predict", {"inputs": inputs, "model": "odd", "raw_scores": raw_scores}).result

    results = many.grpc.call(
        "Classify", ["a", ("a", "b")], model="odd", raw_scores=raw_scores
    ).classifications
    single, pair = (
        [{"score": pytest.approx(one.score, rel=1e-6), "label": one.label} for one in result.scores]
        for result in results
    )
    assert ours("a") == ours(["a"]) == single and ODD_LABEL in [one["label"] for one in single]
    assert ours(["a", "b"]) == pair
    assert ours([["a"], ["a", "b"]]) == [single, pair] and ours([["a"]]) == [single]


def test_reranking(many):
    def expected(**fields):
        ranks = many.grpc.call("Rerank", DOCUMENTS, query=QUERY, **fields).ranks
        return [(rank.index, pytest.approx(rank.score, rel=1e-6), DOCUMENTS[rank.index]) for rank in ranks]

    tei = {"query": QUERY, "texts": DOCUMENTS}
    for path in ("/rerank", "/", "/invocations"):
        assert many.post(path, tei).result == [{"index": i, "score": score} for i, score, _ in expected()]
    assert many.post("/rerank", tei | {"raw_scores": True, "return_text": True}).result == [
        {"index": i, "score": score, "text": text} for i, score, text in expected(raw_scores=True)
    ]

    cohere = {"model": "rerank-v3.5", "query": QUERY, "documents": DOCUMENTS}
    plain = [{"index": i, "relevance_score": score} for i, score, _ in expected()]
    assert many.post("/v1/rerank", cohere).result["results"] == plain
    assert many.post("/v2/rerank", cohere | {"top_n": 9}).result["results"] == plain
    bodies = {"documents": [{"body": text, "text": "no"} for text in DOCUMENTS], "rank_fields": ["body"]}
    assert many.post("/v1/rerank", cohere | bodies).result["results"] == plain
    objects = {"documents": [{"text": text} for text in DOCUMENTS], "top_n": 2, "return_documents": True}
    assert many.post("/v1/rerank", cohere | objects).result["results"] == [
        {"index": i, "relevance_score": score, "document": {"text": text}}
        for i, score, text in expected(top_n=2)
    ]


def test_vertex_answers_each_instance_in_order(many):
    instances = [{"inputs": "a", "model": "clip"}, {"query": QUERY, "texts": DOCUMENTS}]
    instances += [{"inputs": "a", "model": "odd"}]
    expected = [
        many.post(path, one).result for path, one in zip(("/embed", "/rerank", "/predict"), instances)
    ]
    assert many.post("/vertex", {"instances": instances}).result == {"predictions": expected}
    assert "instances[3].inputs must be" in many.post("/vertex", {"instances": [*instances, {}]}).message
    assert "token id -1" in many.post("/vertex", {"instances": [*instances, {"inputs": [-1]}]}).message
    refused = many.post("/vertex", {"instances": [{"inputs": ["a"] * 100}] * 164})
    assert refused.status == 422 and "over 16384 inputs" in refused.message


def test_tei_tokenize_and_decode(server):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    assert server.post("/tokenize", {"inputs": "Zoë swarmed"}).result == [
        [
            {"id": 101, "text": "[CLS]", "special": True, "start": None, "stop": None},
            {"id": 11199, "text": "Zoë", "special": False, "start": 0, "stop": 4},
            {"id": 21708, "text": "swarm", "special": False, "start": 5, "stop": 10},
            {"id": 2098, "text": "ed", "special": False, "start": 10, "stop": 12},
            {"id": 102, "text": "[SEP]", "special": True, "start": None, "stop": None},
        ]
    ]
    for special in (True, False):
        tokens = server.post("/tokenize", {"inputs": [*TEXTS, LONG], "add_special_tokens": special}).result
        ids = [[token["id"] for token in one] for one in tokens]
        assert ids == tokenizer([*TEXTS, LONG], add_special_tokens=special).input_ids
    ids = tokenizer(TEXTS).input_ids
    for skip in (True, False):
        texts = server.post("/decode", {"ids": ids, "skip_special_tokens": skip}).result
        assert texts == [tokenizer.decode(one, skip_special_tokens=skip) for one in ids]
    assert server.post("/decode", {"ids": [101, 7592, 102]}).result == ["hello"]
    assert server.post("/decode", {"ids": []}).result == [""]
    assert "input 1 has token id 30522" in server.post("/decode", {"ids": [[1], [30522]]}).message


def test_info_and_models(server, client, many):
    info, model = server.get("/info").result, client.models()["all-MiniLM-L6-v2"]
    assert (info["model_id"], info["model_sha"], info["model_dtype"]) == (MINILM, model.commit, "float32")
    assert (info["max_input_length"], info["model_type"]) == (256, {"embedding": {"pooling": "mean"}})
    assert many.get("/info").result["model_type"] == {"embedding": {"pooling": "splade"}}
    assert list(many.get("/info/reranker").result["model_type"]) == ["reranker"]
    assert many.get("/info/odd").result["model_type"] == {
        "classifier": {
            "id2label": {"0": ODD_LABEL, "1": "b", "2": "c"},
            "label2id": {ODD_LABEL: 0, "b": 1, "c": 2},
        }
    }
    assert [one["id"] for one in many.get("/v1/models").result["data"]] == list(many.grpc.models())
    assert many.get("/v1/models/absent").status == 404


def test_the_model_for_a_call(server, many):
    assert many.post("/v1/embeddings", {"input": "a"}).result["model"] == "instructed"
    assert many.post("/v1/embeddings", {"input": "a", "model": "clip"}).result["model"] == "clip"
    assert {one["label"] for one in many.post("/predict", {"inputs": "a"}).result} == {"calm", "glad"}
    unknown = many.post("/v1/embeddings", {"input": "a", "model": "ada"})
    assert unknown.status == 404 and "instructed" in unknown.json["error"]["message"]
    for reply in (
        many.post("/embed", {"inputs": "a", "model": "reranker"}),
        server.post("/predict", {"inputs": "a"}),  # Its classifier is for images.
        server.post("/embed_sparse", {"inputs": "a"}),
        server.post("/rerank", {"query": "a", "texts": ["b"]}),
    ):
        assert (reply.status, reply.json["error_type"]) == (424, "Backend")


@pytest.mark.parametrize(
    ("method", "inputs", "fields"),
    [
        ("Embed", [base64.b64decode(PIXEL), "a"], {"model": "clip", "format": "VECTOR_FORMAT_INT8_BYTES"}),
        ("Embed", [("a", "b"), {"tokens": {"ids": [5], "type_ids": [1]}}], {"model": "splade"}),
        ("Rerank", DOCUMENTS, {"query": QUERY, "top_n": 2, "raw_scores": True}),
        ("Classify", [LONG], {"model": "odd", "truncation": "TRUNCATION_LEFT"}),
        ("Tag", TEXTS, {"token_logits": True}),
        ("Tokenize", TEXTS, {"model": "instructed", "add_special_tokens": False, "prompt_name": ""}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize(
    "spelling", [{}, {"preserving_proto_field_name": True, "use_integers_for_enums": True}]
)
def test_native_json_is_protobufs_mapping(many, method, inputs, fields, spelling):
    expected = many.grpc.call(method, inputs, **fields)
    body = json_format.MessageToDict(request(method, inputs, **fields), **spelling)
    reply = many.post(f"/{SERVICE}/{method}", body).result
    assert list(reply) == list(json_format.MessageToDict(expected))
    ours = json_format.ParseDict(reply, type(expected)())
    assert ours.timings.total_seconds > 0
    ours.timings.CopyFrom(expected.timings)
    assert ours == expected


def test_native_list_models(many):
    expected = json_format.MessageToDict(many.grpc.raw("ListModels")(b""))
    assert (
        many.post(f"/{SERVICE}/ListModels", b"").result
        == many.get(f"/{SERVICE}/ListModels").result
        == expected
    )


def test_native_json_as_people_write_it(many):
    def embed(image, **fields):
        return many.post(f"/{SERVICE}/Embed", {"inputs": [{"image": image}], **fields})

    expected = embed(PIXEL, format="VECTOR_FORMAT_FP16_BYTES", dimensions=8).result["embeddings"]
    wrapped = base64.encodebytes(base64.b64decode(PIXEL)).decode()
    for image in (wrapped, PIXEL.replace("+", "-"), f"data:image/png;base64,{PIXEL}"):
        assert embed(image, format="fp16_bytes", dimensions="8").result["embeddings"] == expected
    assert "inputs[0].image must be a file's contents in base64" in embed("photos/cat.jpg").message
    assert "input 0" in embed(base64.b64encode(half_a_jpeg()).decode()).message


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/embed", {}, 422, "inputs must be a string or a list, but is missing"),
        ("/embed", [], 422, "the body must be a JSON object, but is a list of 0"),
        ("/embed", {"inputs": []}, 400, "inputs is empty"),
        ("/embed", {"inputs": ["a", None]}, 422, "inputs[1] must be a string"),
        ("/embed", {"inputs": "a", "dimensions": 0}, 422, "dimensions must be a whole number from 1"),
        ("/embed", {"inputs": "a", "dimensions": 1.5}, 422, "but is 1.5"),
        (
            "/embed",
            {"inputs": "a", "truncate": "no"},
            422,
            'truncate must be true or false, but is the string "no"',
        ),
        ("/embed", {"inputs": "a", "truncation_direction": "up"}, 422, 'must be "right" or "left"'),
        ("/embed", {"inputs": "a", "prompt_name": "x"}, 422, 'no prompt called "x"'),
        ("/predict", {"inputs": []}, 400, "inputs is empty"),
        ("/predict", {"inputs": ["a", "b", "c"]}, 422, 'a batch such as [["a"], ["b"]'),
        ("/rerank", {"query": "a", "texts": []}, 400, "texts is empty"),
        ("/rerank", {"texts": ["a"]}, 422, "query must be a string"),
        (
            "/similarity",
            {"inputs": {"source_sentence": "a", "sentences": []}},
            400,
            "inputs.sentences is empty",
        ),
        ("/tokenize", {"inputs": []}, 400, "inputs is empty"),
        ("/tokenize", {"inputs": [5]}, 422, "is token ids already"),
        ("/decode", {"ids": ["a"]}, 422, "ids[0] must be a token id"),
        ("/v1/embeddings", {"input": []}, 400, "input is empty"),
        ("/v1/embeddings", {"input": "a", "dimensions": 65}, 422, "from 1 to 64"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "int8"}, 422, 'must be "float" or "base64"'),
        ("/v1/rerank", {"query": "a", "documents": []}, 400, "documents is empty"),
        (
            "/v1/rerank",
            {"query": "a", "documents": [{"body": "b"}]},
            422,
            "documents[0].text must be a string",
        ),
        (f"/{SERVICE}/Rerank", {}, 400, "no inputs"),
        (f"/{SERVICE}/Tag", {"inputs": ["a"]}, 400, 'inputs[0] must be an object such as {"text": ...}'),
        (
            f"/{SERVICE}/Tag",
            {"inputs": [{"text": "a", "image": ""}]},
            400,
            "image cannot be sent beside text",
        ),
        (f"/{SERVICE}/Tag", {"truncation": "up"}, 400, "one of TRUNCATION_UNSPECIFIED, TRUNCATION_RIGHT"),
        (f"/{SERVICE}/Tag", {"truncation": 9}, 400, "truncation is 9"),
        (f"/{SERVICE}/Rerank", {"topN": -1}, 400, "topN must be a whole number from 0"),
        (f"/{SERVICE}/Tag", {"model": "x", "inputs": [{"text": "a"}]}, 404, 'no model is called "x"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_calls_are_refused_in_their_protocols_form(many, path, body, status, words):
    reply = many.post(path, body)
    assert reply.status == status and words in reply.message
    tei_type, code = (
        "Empty" if status == 400 else "Validation",
        "not_found" if status == 404 else "invalid_argument",
    )
    if SERVICE in path:
        assert reply.json == {"code": code, "message": reply.message}
    elif path.startswith("/v1"):
        error = {"message": reply.message, "type": "invalid_request_error", "param": None, "code": code}
        assert reply.json == {"message": reply.message, "code": status, "type": tei_type, "error": error}
    else:
        assert reply.json == {"error": reply.message, "error_type": tei_type}
