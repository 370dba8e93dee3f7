"""Order, back-pressure, cancellation, keys and shutdown on TEI's and KServe's streams."""

import collections
import itertools
import random
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from serving import PATIENCE, Server, refusal, wait_until
from tei_stubs import Tei
from tritonclient.grpc import service_pb2, service_pb2_grpc

LONG = "a " * 510


@pytest.fixture(scope="module")
def server(program, tiny_bert, tiny_heads):
    with Server(program, tiny_bert, tiny_heads[0], "--max-message-bytes", 100_000) as running:
        yield running


@pytest.fixture
def native(server):
    with server.client() as connected:
        yield connected
        assert connected.embed(["blue door"]).shape == (1, 128)
    server.wait_until_idle()


@pytest.fixture
def hold():
    """`hold(requests)` yields them, and then keeps its stream open until the test ends."""
    ended = threading.Event()

    def requests_and_silence(requests):
        yield from requests
        ended.wait()

    yield requests_and_silence
    ended.set()


def texts(values):
    return ({"inputs": text, "normalize": False} for text in values)


def kserve_request(values):
    contents = {"bytes_contents": [text.encode() for text in values]}
    tensor = {"name": "text", "datatype": "BYTES", "shape": [len(values)], "contents": contents}
    return service_pb2.ModelInferRequest(model_name="tiny-bert", inputs=[tensor])


def ended_calls(server, **labels):
    return server.metric("fuseline_calls_total", model="tiny-bert", **labels)


def test_replies_keep_their_order_though_short_texts_pass_long_ones(server, native):
    sent = [f"{i} {LONG[:1000]}" if i % 100 == 0 else str(i) for i in range(1500)]
    batches = server.metric("fuseline_batch_inputs_count", model="tiny-bert")
    ours = [reply.embeddings for reply in Tei(native.channel).stream("EmbedStream", texts(sent))]
    assert server.metric("fuseline_batch_inputs_count", model="tiny-bert") - batches < len(sent)
    np.testing.assert_array_equal(ours, native.embed(sent, normalize=False))


def test_headers_and_each_reply_come_without_waiting_for_more(native, hold):
    assert Tei(native.channel).stream("EmbedStream", hold([])).initial_metadata() is not None
    assert len(next(Tei(native.channel).stream("EmbedStream", hold(texts(["dog"])))).embeddings) == 128


def test_a_tei_stream_ends_at_its_first_failure(native, hold):
    replies = Tei(native.channel).stream("EmbedStream", hold(texts([LONG, "b", LONG * 2, *[LONG] * 200])))
    assert [next(replies).metadata.compute_tokens for _ in range(2)] == [512, 3]
    code, message = refusal(lambda: next(replies))
    assert code == "INVALID_ARGUMENT" and message.startswith("message 2 of the stream: ")


def test_a_message_that_is_too_large_fails_its_stream(native):
    tei, huge = Tei(native.channel), "a" * 200_000
    assert refusal(lambda: list(tei.stream("EmbedStream", texts(["a", huge]))))[0] == "RESOURCE_EXHAUSTED"
    assert (
        refusal(lambda: tei.stream("RerankStream", [{"text": "a"}, {"text": huge}]))[0]
        == "RESOURCE_EXHAUSTED"
    )


def test_streams_wait_where_unary_calls_are_refused(program, tiny_bert):
    with Server(program, tiny_bert, "--max-queued-inputs", 4) as server, server.client() as client:
        tei, kserve = Tei(client.channel), service_pb2_grpc.GRPCInferenceServiceStub(client.channel)
        calls = [tei.start("Embed", inputs=LONG) for _ in range(30)]
        calls += [kserve.ModelInfer.future(kserve_request([LONG] * 2), PATIENCE) for _ in range(30)]
        for own in (calls[:30], calls[30:]):
            assert {call.code().name for call in own} - {"OK"} == {"RESOURCE_EXHAUSTED"}
        refused, answered = (ended_calls(server, status=status) for status in ("resource_exhausted", "ok"))

        sent = [f"{i} {'a ' * 100}" for i in range(60)]
        singles = tei.stream("EmbedStream", texts(sent))
        triples = kserve.ModelStreamInfer(
            (kserve_request(sent[i : i + 3]) for i in range(0, 60, 3)), PATIENCE
        )
        ours = np.array([reply.embeddings for reply in singles], np.float32)
        assert b"".join(reply.infer_response.raw_output_contents[0] for reply in triples) == ours.tobytes()
        assert ended_calls(server, status="ok") == answered + 80
        assert ended_calls(server, status="resource_exhausted") == refused
        np.testing.assert_array_equal(ours[-4:], client.embed(sent[-4:]))

        # One that can never fit does not wait, and one that waits can be cancelled.
        (reply,) = kserve.ModelStreamInfer(iter([kserve_request(["a"] * 5)]), PATIENCE)
        assert "--max-queued-inputs" in reply.error_message
        endless = tei.stream("EmbedStream", texts(itertools.repeat(LONG)))
        next(endless)
        endless.cancel()
        server.wait_until_idle()


def test_a_client_that_does_not_read_is_not_read_from(program, tiny_bert):
    def resident():
        return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) * 1024

    def has_stalled():
        before = ended_calls(server)
        time.sleep(0.5)
        return ended_calls(server) == before > 0 and server.metric("fuseline_admitted_calls") == 0

    with Server(program, tiny_bert) as server, server.client() as client:
        client.embed([LONG] * 8)
        usual = resident()
        # Each reply has 256 KiB, so the transport's own buffers hold few of them.
        replies = Tei(client.channel).stream("EmbedAllStream", itertools.repeat({"inputs": LONG}, 2000))
        wait_until(has_stalled, "the stream stalls")
        stalled = int(ended_calls(server))
        assert stalled < 400 and resident() - usual < 120 << 20
        assert client.embed(["blue door"]).shape == (1, 128)
        assert all(len(reply.token_embeddings) == 512 for reply in itertools.islice(replies, stalled + 1))
        assert replies.cancel()
        server.wait_until_idle()


def test_abandoned_work_never_runs(server, native, hold):
    before = ended_calls(server, status="cancelled")
    kserve = service_pb2_grpc.GRPCInferenceServiceStub(native.channel)
    replies = kserve.ModelStreamInfer(hold([kserve_request([LONG] * 50)] * 100), PATIENCE)
    wait_until(lambda: server.metric("fuseline_queue_depth") > 2000, "the work is queued")
    replies.cancel()
    server.wait_until_idle()
    assert ended_calls(server, status="cancelled") - before > 20


def test_cancellation_races_completion_on_streams(server, native):
    sent = ["blue door", "dog", "a", "red gate"]
    expected = native.embed(sent, normalize=False).tolist()

    def run(tei, ranks, timeout):
        if ranks:
            assert len(tei.stream("RerankStream", [{"text": text} for text in sent], timeout).ranks) == 4
        else:
            replies = tei.stream("EmbedStream", texts(sent), timeout)
            assert [reply.embeddings for reply in replies] == expected

    def send(seed):
        generator, codes, latency = random.Random(seed), collections.Counter(), 0.005
        with server.client() as client:
            for _ in range(625):
                try:
                    run(Tei(client.channel), seed % 2, latency * generator.uniform(0.5, 1.5))
                    code = "OK"
                except grpc.RpcError as error:
                    code = error.code().name
                codes[code] += 1
                latency *= 0.95 if code == "OK" else 1.05  # Follows the median.
        return codes

    with ThreadPoolExecutor(4) as pool:
        codes = sum(pool.map(send, range(4)), collections.Counter())
    assert set(codes) <= {"OK", "DEADLINE_EXCEEDED", "CANCELLED"}
    assert codes["OK"] > 500 and codes["DEADLINE_EXCEEDED"] > 500


def test_every_method_but_the_probes_needs_the_key(program, tiny_bert):
    with Server(program, tiny_bert, "--api-key", "sesame") as server, server.client() as client:
        kserve = service_pb2_grpc.GRPCInferenceServiceStub(client.channel)
        methods = [
            lambda key: client.raw("Embed")(client.encode("Embed", ["a"]), metadata=key.items()),
            lambda key: client.raw("ListModels")(b"", metadata=key.items()),
            lambda key: Tei(client.channel, **key).call("Info"),
            lambda key: next(Tei(client.channel, **key).stream("EmbedStream", texts(["a"]))),
            lambda key: kserve.ModelInfer(kserve_request(["a"]), metadata=key.items()),
            lambda key: next(kserve.ModelStreamInfer(iter([kserve_request(["a"])]), metadata=key.items())),
            lambda key: kserve.RepositoryIndex(service_pb2.RepositoryIndexRequest(), metadata=key.items()),
        ]
        for method in methods:
            for key in ({}, {"authorization": "Bearer sesam"}):
                assert refusal(lambda method=method, key=key: method(key))[0] == "UNAUTHENTICATED"
            assert method({"authorization": "Bearer sesame"}).ByteSize() > 0
        # A cancellation that overtakes the refusal must not end the stream a second time.
        for i in range(1000):
            stream = kserve.ModelStreamInfer(iter([]), timeout=(0.0005, 0.001, 0.002, PATIENCE)[i % 4])
            if i % 4 == 3:
                stream.cancel()
        assert kserve.ServerLive(service_pb2.ServerLiveRequest()).live
        assert kserve.ServerReady(service_pb2.ServerReadyRequest()).ready
        assert health_pb2_grpc.HealthStub(client.channel).Check(health_pb2.HealthCheckRequest()).status == 1


def test_sigterm_finishes_what_streams_sent_and_does_not_wait_for_more(program, tiny_bert, hold):
    with Server(program, tiny_bert, "--drain-timeout", 10 * PATIENCE) as server, server.client() as client:
        tei, kserve = Tei(client.channel), service_pb2_grpc.GRPCInferenceServiceStub(client.channel)
        idle = tei.stream("EmbedStream", hold([]))
        idle.initial_metadata()
        busy = tei.stream("EmbedStream", hold(texts([LONG] * 300)))
        wait_until(
            lambda: ended_calls(server) + server.metric("fuseline_admitted_calls") >= 300, "all are read"
        )
        server.process.send_signal(signal.SIGTERM)

        wait_until(lambda: "stopping" in server.log, "the server says so")
        assert not kserve.ServerReady(service_pb2.ServerReadyRequest(), PATIENCE).ready
        late = kserve.ModelStreamInfer(iter([kserve_request(["too late"])]), PATIENCE)
        assert refusal(lambda: next(late))[0] == "UNAVAILABLE"
        assert len(list(itertools.islice(busy, 300))) == 300
        assert server.wait() == 0
        assert [refusal(lambda s=stream: next(s))[0] for stream in (idle, busy)] == ["UNAVAILABLE"] * 2
