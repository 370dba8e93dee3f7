"""How calls to generate stream, share a device and end, by gRPC and HTTP. The model never stops."""

import contextlib
import json
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import PATIENCE, SERVICE, Server, refusal, request, wait_until
from wires import GrpcWire, Wire, head

ENDLESS = 60_000  # Tokens. No test waits for so many.
STREAM = f"/{SERVICE}/GenerateStream"
TEXTS = ["the cat sat", "a blue door", "Zoë 東京"]
LENGTH = 2  # Of FinishReason.


@pytest.fixture(scope="module")
def server(program, tiny_t5):
    flags = ["--max-new-tokens", ENDLESS, "--kv-cache-slots", 2, "--max-input-tokens", 64, "--threads", 1]
    with Server(program, tiny_t5, *flags, "--max-queued-inputs", 10, "--cors-allow-origin", "*") as running:
        yield running


@pytest.fixture
def client(server):
    """After each test, every slot and permit has come back."""
    with server.client() as connected:
        yield connected
    server.wait_until_idle()
    assert used_slots(server) == 0


def used_slots(server):
    return server.metric("fuseline_kv_cache_used_slots")


def body(texts, count):
    return json.dumps({"inputs": [{"text": text} for text in texts], "max_new_tokens": count}).encode()


def events(stream):
    """The name and the data of each server-sent event."""
    for event in stream.decode().removesuffix("\n\n").split("\n\n"):
        fields = dict(line.split(": ", 1) for line in event.split("\n"))
        yield fields.get("event"), json.loads(fields["data"])


def texts_of(stream):
    pieces = [piece for _, reply in events(stream) for piece in reply["outputs"]]
    return ["".join(piece["text"] for piece in pieces if piece["index"] == i) for i in range(len(TEXTS))]


@contextlib.contextmanager
def running(client):
    stream = client.stream(["a"], max_new_tokens=ENDLESS)
    next(stream)
    yield stream
    stream.cancel()


def test_the_pieces_join_to_the_whole(client):
    whole = client.call("Generate", TEXTS, max_new_tokens=300).outputs
    assert len({output.text for output in whole}) == len(TEXTS)
    replies = list(client.stream(TEXTS, max_new_tokens=300))
    assert [reply.HasField("timings") for reply in replies] == [False] * (len(replies) - 1) + [True]
    assert all(reply.model == "tiny-t5" and reply.outputs for reply in replies)
    for output in whole:
        pieces = [piece for reply in replies for piece in reply.outputs if piece.index == output.index]
        assert "".join(piece.text for piece in pieces) == output.text
        assert [token for piece in pieces for token in piece.token_ids] == output.token_ids
        ends = [(piece.finish_reason, piece.new_token_count, piece.input_token_count) for piece in pieces]
        assert ends == [(0, 0, 0)] * (len(pieces) - 1) + [(LENGTH, 300, output.input_token_count)]


def test_http_gives_the_same_and_keeps_its_connection(server, client):
    expected = [output.text for output in client.call("Generate", TEXTS, max_new_tokens=300).outputs]
    outputs = server.post(f"/{SERVICE}/Generate", body(TEXTS, 300)).result["outputs"]
    assert [(output["text"], output["finishReason"]) for output in outputs] == [
        (text, "FINISH_REASON_LENGTH") for text in expected
    ]
    with contextlib.closing(server.connect()) as connection:
        for _ in range(2):
            connection.request("POST", STREAM, body(TEXTS, 300), {"Origin": "https://example.com"})
            response = connection.getresponse()
            assert response.headers["Content-Type"] == "text/event-stream" and not response.will_close
            assert response.headers["Access-Control-Allow-Origin"] == "*"
            assert texts_of(response.read()) == expected
    ((name, reply),) = events(server.post(STREAM, body(["a"], 1)).body)
    assert name is None and reply["outputs"][0]["newTokenCount"] == 1

    with Wire(server, head(len(body(TEXTS, 300)), f"POST {STREAM} HTTP/1.0"), body(TEXTS, 300)) as old:
        assert "Transfer-Encoding" not in old.reply(has_body=False).headers
        assert texts_of(old.file.read()) == expected


def test_a_request_that_follows_a_stream_at_once_is_answered_after_it(server, client):
    first = head(len(body(TEXTS, 300)), f"POST {STREAM} HTTP/1.1") + body(TEXTS, 300)
    with Wire(server, first) as wire:
        assert wire.reply(has_body=False).status == 200
        wire.send(head(line="GET /livez HTTP/1.1", Connection="close"))
        assert b"\n\n\r\n0\r\n\r\nHTTP/1.1 200 OK\r\n" in wire.file.read()


def test_the_printed_call_works_as_printed(program, tiny_t5):
    with Server(program, tiny_t5) as plain:
        command = next(line for line in plain.lines if SERVICE in line)
        printed = subprocess.run(
            command, shell=True, capture_output=True, check=True, timeout=PATIENCE
        ).stdout
    assert json.loads(printed)["outputs"][0]["newTokenCount"] == 256


def test_the_models_own_settings_give_the_length_or_a_warning(program, tiny_t5, tmp_path):
    folder = shutil.copytree(tiny_t5, tmp_path / "tuned")
    (folder / "generation_config.json").write_text('{"max_length": 8, "num_beams": 4}')
    with Server(program, folder) as server, server.client() as client:
        assert "tuned: decoding is greedy, and takes no notice of its files' num_beams" in server.log
        counts = [client.call("Generate", ["a"], max_new_tokens=n).outputs[0].new_token_count for n in (0, 9)]
    assert counts == [7, 9]


def test_two_executors_keep_each_input_in_their_own_cache(program, tiny_t5):
    flags = ["--device", "reference:0,0", "--kv-cache-slots", 2, "--max-input-tokens", 64]
    with Server(program, tiny_t5, *flags) as server, server.client(max_new_tokens=20) as client:
        alone = [client.call("Generate", [text]).outputs[0].token_ids for text in TEXTS]
        assert [output.token_ids for output in client.call("Generate", TEXTS * 10).outputs] == alone * 10
        assert all(seconds > 0 for _, seconds in server.samples("fuseline_device_busy_seconds_total"))


def test_bad_calls_are_refused_before_any_piece(server, client):
    too_many = (
        f"max_new_tokens is {ENDLESS + 1}, but tiny-t5 makes from 1 to {ENDLESS}; ask for fewer, or raise"
    )
    for inputs, fields, message in [
        (["a"], {"max_new_tokens": ENDLESS + 1}, too_many),
        ([], {}, "the call has no inputs"),
        (["a", [5, 10**6]], {}, "input 1 has token id 1000000"),
        (["a", b"file"], {}, "input 1 is an image"),
        (["a " * 99], {"truncation": "TRUNCATION_NONE"}, "but tiny-t5 takes 64"),
        (["a"] * 11, {}, "--max-queued-inputs"),
    ]:
        code, details = refusal(lambda: next(client.stream(inputs, **fields)))  # noqa: B023
        assert code == "INVALID_ARGUMENT" and message in details
    reply = server.post(STREAM, body(["a"], ENDLESS + 1))
    assert reply.status == 400 and reply.message.startswith(too_many)


def test_an_input_waits_for_a_slot_that_a_cancelled_call_frees(server, client):
    with running(client) as first, running(client):
        waiting = client.start("Generate", ["a"] * 6, max_new_tokens=3)
        wait_until(lambda: server.metric("fuseline_queue_depth") >= 6, "it waits")
        assert refusal(lambda: client.call("Generate", ["a"] * 3))[0] == "RESOURCE_EXHAUSTED"
        with server.client() as other:
            assert other.embed(["a"]).shape == (1, 64)
        assert not waiting.done() and used_slots(server) == 2
        first.cancel()
        assert [len(output.token_ids) for output in waiting.result().outputs] == [3] * 6


def test_a_deadline_or_a_closed_connection_ends_it(server, client):
    stream = client.stream(["a"], max_new_tokens=ENDLESS, timeout=0.3)
    assert refusal(lambda: list(stream))[0] == "DEADLINE_EXCEEDED"
    server.wait_until_idle()
    cancelled = server.metric("fuseline_calls_total", method="generate", status="cancelled")
    with Wire(
        server, head(len(body(["a"], ENDLESS)), f"POST {STREAM} HTTP/1.1"), body(["a"], ENDLESS)
    ) as wire:
        assert wire.reply(has_body=False).status == 200
    wait_until(
        lambda: server.metric("fuseline_calls_total", method="generate", status="cancelled") > cancelled,
        "it is cancelled",
    )


def test_a_client_that_reads_nothing_holds_no_slot(server, client):
    done = server.metric("fuseline_calls_total", method="generate", status="ok")
    message = request("Generate", TEXTS, max_new_tokens=200).SerializeToString()
    with GrpcWire(server, message, window=0, method=STREAM):
        wait_until(
            lambda: server.metric("fuseline_calls_total", method="generate", status="ok") > done, "it has run"
        )
        assert used_slots(server) == 0
        assert list(client.stream(["a"], max_new_tokens=2))[-1].outputs[0].finish_reason == LENGTH


def test_every_token_is_timed(server, client):
    names = [
        "generated_tokens_total",
        "time_to_first_token_seconds_count",
        "time_between_tokens_seconds_count",
    ]
    names += ["time_to_first_token_seconds_sum", "time_between_tokens_seconds_sum"]
    before = [server.metric(f"fuseline_{name}") for name in names]
    total = client.call("Generate", TEXTS[:2], max_new_tokens=10).timings.total_seconds
    *counts, first, later = (server.metric(f"fuseline_{name}") - old for name, old in zip(names, before))
    assert counts == [20, 2, 18] and server.metric("fuseline_kv_cache_slots") == 2
    assert first > 0 and later > 0 and first + later <= 2 * total


def test_a_stop_lets_a_short_stream_end_and_tells_an_endless_one(program, tiny_t5):
    flags = ["--max-new-tokens", ENDLESS, "--kv-cache-slots", 3, "--drain-timeout", 3, "--threads", 1]
    with Server(program, tiny_t5, *flags) as server, server.client() as client, ThreadPoolExecutor() as pool:
        by_http = pool.submit(server.post, STREAM, body(["a"], ENDLESS))
        wait_until(lambda: used_slots(server) == 1, "it runs")
        with running(client) as endless:
            short = client.stream(["a"], max_new_tokens=200)
            next(short)
            server.process.send_signal(signal.SIGTERM)
            assert list(short)[-1].outputs[0].new_token_count == 200
            assert refusal(lambda: list(endless))[0] == "UNAVAILABLE"
        *pieces, (name, failure) = events(by_http.result().body)
        assert pieces and (name, failure["code"]) == ("error", "unavailable")
        server.wait()
