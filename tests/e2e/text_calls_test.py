"""Embed and Tokenize, on the inputs that have broken other servers."""

import grpc
import numpy as np
import pytest
from sample_images import encoded, picture
from serving import MINILM, Server, cosines, refusal, request, vectors_of

FULL = "cat " * 150 + "river " * 104  # With [CLS] and [SEP], exactly MiniLM's limit.


@pytest.fixture
def matches(client, reference_vectors):
    def check(ours, inputs):
        assert cosines(ours, reference_vectors(client.models()["all-MiniLM-L6-v2"], inputs)).min() >= 0.99999

    return check


def test_the_length_limit_is_that_of_sentence_transformers(client, matches):
    texts = [FULL, FULL + "and then some more", "dog"]
    response = client.call("Embed", texts)
    assert [(e.token_count, e.truncated) for e in response.embeddings] == [
        (256, False),
        (256, True),
        (3, False),
    ]
    assert (response.model, response.dimensions) == ("all-MiniLM-L6-v2", 384)
    assert 0 < response.timings.compute_seconds <= response.timings.total_seconds
    matches(vectors_of(response), texts)


def test_a_long_input_can_be_refused(client):
    code, message = refusal(lambda: client.embed([FULL, FULL + "dog"], truncation="TRUNCATION_NONE"))
    assert code == "INVALID_ARGUMENT"
    assert "input 1 has 257 tokens" in message and "256" in message


def test_batch_mates_do_not_change_a_result(client):
    mates = [f"report {i}: " + "the tide turned early " * (10 + i) for i in range(31)]
    alone = client.embed(["blue door"])[0]
    assert cosines(client.embed(["blue door", *mates])[0], alone) >= 0.99999
    assert cosines(client.embed([*mates, "blue door"])[-1], alone) >= 0.99999


def test_normalize_absent_true_and_false(client):
    absent, on, off = (
        client.embed(["blue door"], **f)[0] for f in ({}, {"normalize": True}, {"normalize": False})
    )
    np.testing.assert_array_equal(absent, on)
    assert np.linalg.norm(on) == pytest.approx(1, abs=1e-5)
    assert np.linalg.norm(off) > 2
    np.testing.assert_allclose(off / np.linalg.norm(off), on, atol=1e-6)


def test_packed_bytes_equal_the_floats(client):
    texts = ["blue door", "red gate"]
    packed = client.call("Embed", texts, format="VECTOR_FORMAT_FP32_BYTES").embeddings
    assert not packed[0].values
    np.testing.assert_array_equal([np.frombuffer(e.data, "<f4") for e in packed], client.embed(texts))


def test_short_texts_between_long_ones_are_finite_and_match(client, matches):
    texts = ["a", "7.1", ".", FULL] * 4
    matches(client.embed(texts), texts)


def test_a_result_that_is_not_finite_fails_only_its_own_call(program, tiny_bert):
    with Server(program, tiny_bert) as server, server.client() as client:
        expected = client.embed([[2, 50, 3]] * 8)
        calls = [client.start("Embed", [[2, 1999 if i % 2 else 50, 3]] * 8) for i in range(100)]
        for good, bad in zip(calls[::2], calls[1::2]):
            np.testing.assert_allclose(vectors_of(good.result()), expected, atol=1e-4)
            assert "finite" in refusal(bad.result)[1]


def test_blank_texts_match(client, matches):
    texts = ["", " \t\n", "\u200b", "nul \0 inside"]
    matches(client.embed(texts), texts)


@pytest.mark.parametrize("method", ["Embed", "Classify", "Tokenize"])
def test_nothing_to_do_is_refused(client, method):
    assert refusal(lambda: client.call(method, []))[0] == "INVALID_ARGUMENT"
    code, message = refusal(lambda: client.call(method, [{}]))
    assert code == "INVALID_ARGUMENT" and "input 0" in message


@pytest.mark.parametrize("text", ["!" * 900_000, "x" * 900_000, "a" + "語" * 300_000], ids=["!", "x", "CJK"])
def test_huge_texts(client, text):
    text += " zebra"
    whole = text.startswith("x")  # One unknown word, then another word.

    def tokens(truncation):
        result = client.call("Tokenize", [text], truncation=truncation).tokenizations[0]
        assert (len(result.tokens), result.truncated) == ((4, False) if whole else (256, True))
        by_ids = client.embed([[token.id for token in result.tokens]])
        np.testing.assert_array_equal(client.embed([text], truncation=truncation), by_ids)
        return result.tokens

    assert tokens("TRUNCATION_RIGHT")[1].start_byte == 0
    last = tokens("TRUNCATION_LEFT")[-2]
    assert (last.text, last.end_byte) == ("zebra", len(text.encode()))
    uncut = client.start("Embed", [text], truncation="TRUNCATION_NONE")
    assert uncut.code().name == ("OK" if whole else "INVALID_ARGUMENT")


@pytest.mark.parametrize("broken", [b"go \xff\xfe now", b"go \xed\xa0\xbd now"], ids=["bytes", "surrogate"])
@pytest.mark.parametrize("method", ["Embed", "Tokenize"])
def test_broken_unicode_is_refused_with_its_place(client, method, broken):
    mark = "#" * len(broken)

    def send(inputs, **fields):
        wire = request(method, inputs, **fields).SerializeToString().replace(mark.encode(), broken)
        code, message = refusal(lambda: client.raw(method)(wire))
        assert code == "INVALID_ARGUMENT"
        return message

    assert "input 2 is not valid UTF-8 at byte 3 of its text" in send(["a", "b", mark])
    assert "input 1 is not valid UTF-8 at byte 3 of its pair.second" in send(["a", ("b", mark)])
    assert "of its model" in send(["a"], model=mark)


def test_bytes_that_are_no_request_are_refused(client):
    assert refusal(lambda: client.raw("Embed")(b"\x12\x7fshort")) == (
        "INVALID_ARGUMENT",
        "the request is not a valid fuseline.v1.EmbedRequest",
    )


def test_token_ids_are_used_as_given(client):
    np.testing.assert_array_equal(client.embed([[101, 7592, 102]]), client.embed(["hello"]))


@pytest.mark.parametrize(
    "bad",
    [
        [101, 30522, 102],
        [-1],
        [],
        {"tokens": {"ids": [101, 102], "type_ids": [0]}},
        {"tokens": {"ids": [101, 102], "type_ids": [0, 2]}},
        pytest.param(encoded(picture(8, 8), "PNG"), id="image"),
    ],
)
def test_foreign_inputs_are_refused(client, bad):
    code, message = refusal(lambda: client.embed(["fine", bad]))
    assert code == "INVALID_ARGUMENT" and "input 1" in message


def test_tokenize_equals_transformers(client):
    import transformers

    pair = ("Zoë's unaffable", "東京 dog")
    theirs = transformers.AutoTokenizer.from_pretrained(MINILM)(*pair, return_offsets_mapping=True)
    ours = client.call("Tokenize", [pair]).tokenizations[0].tokens
    assert [(t.id, t.text, t.type_id) for t in ours] == list(
        zip(theirs.input_ids, theirs.tokens(), theirs.token_type_ids)
    )
    for token, (start, end) in zip(ours, theirs.offset_mapping):
        source = pair[token.type_id]
        assert source.encode()[token.start_byte : token.end_byte].decode() == source[start:end]
        assert token.special == (token.text in ("[CLS]", "[SEP]"))

    by_ids = {"tokens": {"ids": theirs.input_ids, "type_ids": theirs.token_type_ids}}
    np.testing.assert_array_equal(client.embed([pair]), client.embed([by_ids]))
    assert len(client.call("Tokenize", ["dog"], add_special_tokens=False).tokenizations[0].tokens) == 1
    assert (
        len(client.call("Tokenize", [FULL * 2], truncation="TRUNCATION_NONE").tokenizations[0].tokens) == 510
    )


@pytest.mark.parametrize(
    ("fields", "code", "advice"),
    [
        ({"model": "nope"}, "NOT_FOUND", "all-MiniLM-L6-v2"),
        ({"model": "語\n" * 50_000}, "NOT_FOUND", "all-MiniLM-L6-v2"),
        ({"model": "tiny-vit"}, "INVALID_ARGUMENT", "tiny-vit"),
        ({"prompt_name": "nope"}, "INVALID_ARGUMENT", "nope"),
        ({"truncation": 9}, "INVALID_ARGUMENT", "truncation is 9"),
        ({"format": 9}, "INVALID_ARGUMENT", "format is 9"),
    ],
)
def test_a_wrong_option_is_named(client, fields, code, advice):
    got, message = refusal(lambda: client.embed(["blue door"], **fields))
    assert got == code and advice in message


def test_calls_that_would_grow_beyond_the_limits_are_refused(program, tiny_bert):
    with Server(program, tiny_bert, "--max-queued-bytes", "10MB") as server, server.client() as client:
        text = ["!" * 100_000]
        assert client.call("Tokenize", text).tokenizations[0].truncated
        assert (
            "--max-queued-bytes"
            in refusal(lambda: client.call("Tokenize", text, truncation="TRUNCATION_NONE"))[1]
        )
        assert "200000 inputs, but no queue" in refusal(lambda: client.embed([""] * 200_000))[1]
        assert len(client.embed(["a" * 100_000] * 3)) == 3


def test_keep_alive_pings_do_not_end_a_call(program, tiny_bert):
    eager = [("grpc.keepalive_time_ms", 100), ("grpc.http2.max_pings_without_data", 0)]
    with Server(program, tiny_bert) as server, grpc.insecure_channel(server.address, eager) as channel:
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=6)
        assert refusal(lambda: list(watch))[0] == "DEADLINE_EXCEEDED"
