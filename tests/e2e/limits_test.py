"""Each limit: what is at it passes, and what is past it is refused with the flag's name."""

import base64
import collections
import contextlib
import json
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from sample_images import encoded, picture
from serving import PATIENCE, SERVICE, Client, Server, refusal, request, wait_until
from tei_stubs import Tei
from tritonclient.grpc import service_pb2, service_pb2_grpc
from wires import GrpcWire, Wire, head

BODY = b'{"inputs": "blue door"}'
LONG = "a " * 510
MESSAGE = request("Embed", ["blue door"]).SerializeToString()


@pytest.fixture(scope="module")
def tight(program, tiny_bert):
    flags = {
        "max-input-chars": 2000,
        "max-json-depth": 8,
        "max-message-bytes": "1MB",
        "max-buffered-bytes": "1MB",
        "max-streams": 8,
        "max-queued-inputs": 2000,
        "caller-header": "X-Forwarded-For",
    }
    with Server(program, tiny_bert, *(f"--{name}={value}" for name, value in flags.items())) as server:
        yield server


@pytest.fixture(scope="module")
def impatient(program, tiny_bert):
    flags = ["--grpc-idle-timeout", 1, "--http-timeout", 1, "--min-transfer-rate", 1000]
    with Server(program, tiny_bert, *flags) as server:
        yield server


def open_sockets(server):
    links = []
    for path in Path(f"/proc/{server.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.append(str(path.readlink()))
    return {link for link in links if link.startswith("socket:")}


def test_the_defaults_take_32_phone_photos_in_a_call(server):
    # A JPEG ends where it says, so padding gives a small one a photo's 5 MB at no cost in time.
    files = [encoded(picture(64, 48).resize(size), "JPEG") for size in [(4032, 3024), *[(64, 48)] * 31]]
    photos = [file.ljust(5_000_000, b"\0") for file in files]
    with server.client() as client:
        assert len(client.logits(photos)) == 32
    body = b'{"inputs": [%s]}' % b",".join(b'{"image": "%s"}' % base64.b64encode(photo) for photo in photos)
    assert len(server.post(f"/{SERVICE}/Classify", body).result["classifications"]) == 32


def test_characters_are_counted_not_bytes(tight):
    with tight.client() as client:
        assert len(client.embed(["語" * 2000, ("a", "語" * 2000)])) == 2
        for inputs, prompt in ((["a", "x" * 2001], ""), (["a", ("x" * 2001, "b")], ""), (["a"], "x" * 2001)):
            code, message = refusal(partial(client.embed, inputs, prompt=prompt))
            assert code == "INVALID_ARGUMENT" and message.startswith("the prompt" if prompt else "input 1")
            assert "2001 characters" in message and "--max-input-chars" in message
    assert "--max-input-chars" in tight.post("/tokenize", {"inputs": "x" * 2001}).message


def test_json_depth(tight):
    def nested(levels):
        return tight.post(
            "/embed", b'{"inputs": "a", "more": %s%s}' % (b"[" * (levels - 1), b"]" * (levels - 1))
        )

    assert nested(8).status == 200
    assert nested(9).status == 400 and "--max-json-depth" in nested(9).message


def test_inputs_in_a_call(tight):
    with tight.client() as client:
        assert len(client.embed(["a"] * 2000)) == 2000
        for count in (2001, 100_000):
            assert "--max-queued-inputs" in refusal(partial(client.embed, ["a"] * count))[1]


def test_a_message_is_measured_as_it_comes_and_as_it_unpacks(tight):
    def kserve(count):
        ids = {"name": "input_ids", "datatype": "INT64", "shape": [1, count]}
        message = service_pb2.ModelInferRequest(
            model_name="tiny-bert", inputs=[ids | {"contents": {"int64_contents": [7] * count}}]
        )
        return service_pb2_grpc.GRPCInferenceServiceStub(client.channel).ModelInfer(message, PATIENCE)

    with tight.client() as client:
        code, message = refusal(lambda: client.embed(["x" * 1000] * 1000))
        assert (
            code == "RESOURCE_EXHAUSTED" and "larger than max" in message and "--max-message-bytes" in message
        )
        assert kserve(100_000).outputs
        assert "--max-message-bytes" in refusal(lambda: kserve(300_000))[1]
        unknown_fields = b"\xf8\x07\x00" * 100_000
        assert "--max-message-bytes" in refusal(lambda: client.raw("Embed")(MESSAGE + unknown_fields))[1]


def test_streams(tight):
    ended = threading.Event()

    def silence():
        ended.wait()
        yield from ()

    with tight.client() as client:
        try:
            streams = [Tei(client.channel).stream("EmbedStream", silence()) for _ in range(8)]
            assert all(stream.initial_metadata() is not None for stream in streams)
            for call in (
                lambda: client.embed(["a"]),
                lambda: list(Tei(client.channel).stream("EmbedStream", [])),
            ):
                code, message = refusal(call)
                assert code == "RESOURCE_EXHAUSTED" and "--max-streams" in message
            kserve = service_pb2_grpc.GRPCInferenceServiceStub(client.channel)
            assert kserve.ServerLive(service_pb2.ServerLiveRequest(), PATIENCE).live
        finally:
            ended.set()
        assert [stream.code().name for stream in streams] == ["OK"] * 8
        wait_until(lambda: client.start("Embed", ["a"]).code().name == "OK", "their places are free")


def test_http_bodies_share_a_budget_in_which_small_ones_still_fit(tight):
    def would_take(size):
        with Wire(tight, head(size, Expect="100-continue")) as wire:
            return wire.reply().status == 100

    large = BODY.ljust(700_000)
    with Wire(tight, head(len(large))) as announced:
        assert would_take(len(large))  # A length alone holds nothing.
        announced.send(large[:-1])
        wait_until(lambda: not would_take(300_000), "the body has come")
        for body in (large, iter([large])):
            reply = tight.ask("POST", "/embed", body)
            assert reply.status == 429 and "--max-buffered-bytes" in reply.message
        assert tight.post("/embed", BODY).status == 200
    wait_until(lambda: tight.post("/embed", BODY.ljust(3_000_000)).status == 200, "one body has it all")


def test_an_unread_grpc_reply_counts_in_the_budget(tight):
    message = request(
        "Embed", [LONG] * 5, output="EMBED_OUTPUT_TOKENS"
    ).SerializeToString()  # 1.3 MB of vectors.
    with tight.client() as client:
        with GrpcWire(tight, message, window=0):
            wait_until(
                lambda: "--max-buffered-bytes" in client.start("Tokenize", ["a"]).details(), "it waits"
            )
            assert refusal(lambda: client.embed(["a"]))[0] == "RESOURCE_EXHAUSTED"
        wait_until(lambda: client.start("Embed", ["a"]).code().name == "OK", "the reply is dropped")


def test_a_header_tells_callers_behind_a_proxy_apart(tight):
    def over_http(caller):
        return tight.post("/embed", {"inputs": ["a"] * 200}, {"x-forwarded-for": caller}).status == 200

    def over_grpc(caller):
        message, metadata = client.encode("Embed", ["a"] * 200), [("x-forwarded-for", caller)]
        return client.raw("Embed").future(message, PATIENCE, metadata).code().name == "OK"

    # Token ids are small on the wire, and slow enough to hold four fifths of the queue for a while.
    body = json.dumps({"inputs": [[7] * 256] * 1600}, separators=(",", ":")).encode()
    with tight.client() as client, Wire(tight, head(len(body), X_Forwarded_For="10.0.0.1"), body):
        wait_until(lambda: tight.metric("fuseline_admitted_inputs") == 1600, "the bulk job is in")
        for is_served in (over_http, over_grpc):
            assert [is_served(caller) for caller in ("10.0.0.1", "made up, 10.0.0.1")] == [False, False]
        assert over_http("10.0.0.2") and over_grpc("10.0.0.1, 10.0.0.3")
    tight.wait_until_idle()


def test_connections_of_both_ports_share_one_limit(program, tiny_bert):
    def grpc_is_served():
        with server.client() as client:
            return client.start("Embed", ["a"]).code().name == "OK"

    with Server(program, tiny_bert, "--max-connections", 2) as server:
        with Wire(server, head(len(BODY)), BODY) as first:
            with server.client() as second:
                assert first.reply().status == 200 and len(second.embed(["a"])) == 1
                reply = server.post("/embed", BODY)
                assert reply.status == 503 and "--max-connections" in reply.message
                for address in (server.address, server.url.removeprefix("http://")):
                    with Client(address) as third:
                        code, message = refusal(lambda: third.embed(["a" * 100_000]))
                        assert code == "UNAVAILABLE" and "--max-connections" in message
                probe = server.get("/readyz")
                assert (probe.status, probe.headers["Connection"]) == (200, "close")
                assert server.metric("fuseline_calls_total", status="ok") == 2
            wait_until(lambda: server.post("/embed", BODY).status == 200, "gRPC's place is free")
        wait_until(grpc_is_served, "it is free again")


def test_the_limit_on_open_files_is_raised_or_else_lowers_that_on_connections(program, tiny_bert):
    with Server(program, tiny_bert, prefix=["prlimit", "--nofile=64:400"]) as server:
        assert "--max-connections is lowered from 10000 to 200" in server.log
        with contextlib.ExitStack() as stack:
            wires = [stack.enter_context(Wire(server, head(line="GET /info HTTP/1.1"))) for _ in range(220)]
            assert collections.Counter(wire.reply().status for wire in wires) == {200: 200, 503: 20}


def test_a_body_that_trickles_is_dropped(impatient):
    with Wire(impatient, head(100_000)) as wire:
        wire.socket.settimeout(0.1)
        for _ in range(PATIENCE * 10):
            wire.send(b" ")
            with contextlib.suppress(TimeoutError):
                wire.socket.recv(1, socket.MSG_PEEK)
                break
        wire.socket.settimeout(PATIENCE)
        reply = wire.reply()
        assert reply.status == 408 and "--min-transfer-rate" in reply.message


def test_grpc_calls_whose_clients_stall_are_ended_and_then_their_connections(impatient):
    def frames(**how):
        with GrpcWire(impatient, **how) as wire:
            return list(wire.frames())

    text = b"\n\x01a"
    with ThreadPoolExecutor() as pool:
        unsent = pool.submit(frames, message=MESSAGE, sent=3)
        unread = pool.submit(frames, message=MESSAGE, window=0)
        stream = pool.submit(frames, message=text, window=0, method="/tei.v1.Embed/EmbedStream")
    assert any(b"--grpc-idle-timeout" in payload for _, payload in unsent.result())
    for call in (unread, stream):
        kinds = [kind for kind, _ in call.result()]
        assert GrpcWire.DATA not in kinds and kinds.index(GrpcWire.RESET) < kinds.index(GrpcWire.GO_AWAY)


def test_clients_that_fall_silent_are_dropped(impatient):
    """None reads a byte, as if its host had gone."""
    before = open_sockets(impatient)
    body = json.dumps({"inputs": ["a"] * 8000}).encode()  # The reply is more than the sockets hold.
    with (
        Wire(impatient, head(len(body)), body),
        GrpcWire(impatient, b"", method="/grpc.health.v1.Health/Watch"),
        GrpcWire(impatient, b"\n\x01a", method="/tei.v1.Embed/EmbedStream"),
    ):
        wait_until(lambda: len(open_sockets(impatient) - before) == 3, "they are accepted")
        wait_until(lambda: not open_sockets(impatient) - before, "they are closed")


def test_slow_work_and_idle_streams_outlast_the_timeouts(impatient):
    def two_texts():
        yield {"inputs": "a"}
        time.sleep(1.5)
        yield {"inputs": "b"}

    with impatient.client() as client, impatient.client() as idle:
        idle.embed(["a"])
        assert len(list(Tei(client.channel).stream("EmbedStream", two_texts()))) == 2
        assert len(idle.embed(["a"])) == 1


def test_old_connections_are_replaced_with_no_call_lost(program, tiny_bert):
    def call_on(send, done):
        wait_until(lambda: send() or done(), "it has reconnected")

    def over_http():
        connection.request("POST", "/embed", BODY)
        reply = connection.getresponse()
        assert reply.status == 200 and reply.read()
        closes.append(reply.will_close)

    def over_grpc():
        assert len(client.embed([LONG] * 2)) == 2
        seen.update(open_sockets(server) - before)

    seen, closes = set(), []
    with Server(program, tiny_bert, "--max-connection-age", 0.2) as server, ThreadPoolExecutor() as pool:
        before = open_sockets(server)
        with server.client() as client, contextlib.closing(server.connect()) as connection:
            # gRPC goes first, so that all the sockets seen are its own.
            list(pool.map(call_on, [over_grpc] * 2, [lambda: len(seen) > 4] * 2))
            call_on(over_http, lambda: sum(closes) > 3 and not all(closes))


def test_the_overload_benchmark_runs(program, tiny_bert, tmp_path):
    """Its figures mean nothing on a busy machine, so only what it found to measure is checked."""
    script = Path(__file__).parents[2] / "bench/overload.py"
    flags = [
        "--model",
        tiny_bert,
        "--seconds",
        "1.2",
        "--concurrency",
        "2",
        "--inputs",
        "8",
        "--protocol",
        "native",
    ]
    server = ["--device", "cpu", "--threads", "1", "--max-queued-inputs", "32"]
    command = [
        sys.executable,
        script,
        "--program",
        program,
        *flags,
        "--json",
        tmp_path / "rows",
        "--",
        *server,
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (tmp_path / "rows").exists(), result.stderr
    rows = json.loads((tmp_path / "rows").read_text())
    assert len(rows) == 7 and result.returncode == (not all(row["met"] for row in rows))
