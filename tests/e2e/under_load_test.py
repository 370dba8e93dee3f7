"""Overload, deadlines, cancellation and shutdown. These check the order of events, not their speed."""

import collections
import contextlib
import random
import signal
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from serving import MINILM, PATIENCE, SERVICE, Server, refusal, vectors_of, wait_until

LONG = "river " * 254
SERVING = health_pb2.HealthCheckResponse.SERVING


@contextlib.contextmanager
def bulk_job(server, inputs=8000):
    """Minutes of work from another caller, which is cancelled at the end."""
    with server.client() as client:
        call = client.start("Embed", [LONG] * inputs)
        wait_until(lambda: server.metric("fuseline_queue_depth") > inputs * 0.9, "the bulk job is queued")
        yield client
        assert call.cancel(), "the bulk job ended too soon to prove anything"
    server.wait_until_idle()


def test_a_query_health_and_metrics_pass_a_bulk_job_that_fills_the_queue(program):
    with Server(program, MINILM, "--max-queued-inputs", 5000) as server, server.client() as client:
        with bulk_job(server, 4000) as bulk:
            code, message = refusal(lambda: bulk.embed([LONG] * 32))
            assert code == "RESOURCE_EXHAUSTED" and "--max-queued-inputs" in message
            for _ in range(3):
                assert client.embed(["blue door"]).shape == (1, 384)
            check = health_pb2_grpc.HealthStub(client.channel).Check
            assert check(health_pb2.HealthCheckRequest(), timeout=PATIENCE).status == SERVING
            assert server.metric("fuseline_queue_depth") > 3000
        wait_until(
            lambda: server.metric("fuseline_calls_total", status="cancelled") == 1, "the end is counted"
        )


def test_small_calls_pass_huge_texts(server, client):
    with server.client() as other:
        huge = other.start("Embed", ["x" * 900_000] * 100)
        wait_until(lambda: server.metric("fuseline_admitted_calls") > 0 or huge.done(), "the texts arrive")
        small = client.call("Embed", ["blue door"]).timings
        assert small.preprocess_seconds < huge.result().timings.preprocess_seconds / 2


def test_one_limit_holds_for_single_inputs_and_lists(program):
    def send(index):
        with server.client() as client:
            size = 1 if index % 2 else 6
            calls = [client.start("Embed", ["river " * 100] * size) for _ in range(8)]
            admitted = server.metric("fuseline_admitted_inputs")
            return admitted, [(size, call.code().name) for call in calls]

    with Server(program, MINILM, "--max-queued-inputs", 16) as server, ThreadPoolExecutor(32) as pool:
        admitted, outcomes = zip(*pool.map(send, range(32)))
        counts = collections.Counter(outcome for own in outcomes for outcome in own)
        assert 0 < max(admitted) <= 16
        assert {code for _, code in counts} == {"OK", "RESOURCE_EXHAUSTED"}
        assert counts[1, "RESOURCE_EXHAUSTED"] and counts[6, "RESOURCE_EXHAUSTED"]
        server.wait_until_idle()
        assert server.metric("fuseline_batch_inputs_sum") == counts[1, "OK"] + 6 * counts[6, "OK"]
        with server.client() as client:
            assert len(client.embed(["dog"] * 16)) == 16
            assert refusal(lambda: client.embed(["dog"] * 17))[0] == "INVALID_ARGUMENT"


def test_expired_work_never_runs(program, tiny_bert):
    # The abandoned calls go to a second model, so that its batches count only them.
    with Server(program, MINILM, tiny_bert) as server, server.client(model="tiny-bert") as client:
        client.embed(["connect"])
        with server.client(model=MINILM) as other:
            busy = other.start("Embed", [LONG] * 4000)
            wait_until(lambda: server.metric("fuseline_queue_depth") > 3000, "the device is busy")
            codes = [client.start("Embed", ["a b c"], timeout=0.005) for _ in range(200)]
            codes = collections.Counter(call.code().name for call in codes)
            assert busy.cancel()
        server.wait_until_idle()
        assert set(codes) <= {"OK", "DEADLINE_EXCEEDED"} and codes["DEADLINE_EXCEEDED"] > 100
        # A call that comes just as a batch ends may start in time.
        assert server.metric("fuseline_batch_inputs_sum", model="tiny-bert") < 50


def test_cancellation_races_completion(program, tiny_bert):
    def send(seed):
        generator, codes, latency = random.Random(seed), collections.Counter(), median
        with server.client() as client:
            for _ in range(1250):
                call = client.start("Embed", ["blue door"], timeout=latency * generator.uniform(0.5, 1.5))
                codes[call.code().name] += 1
                latency *= 0.95 if call.code() == grpc.StatusCode.OK else 1.05  # Follows the median.
                if call.code() == grpc.StatusCode.OK:
                    np.testing.assert_allclose(vectors_of(call.result()), expected, atol=1e-4)
        return codes

    with Server(program, tiny_bert) as server, server.client() as first, ThreadPoolExecutor(8) as pool:
        expected, times = first.embed(["blue door"]), []
        for _ in range(21):
            start = time.monotonic()
            first.embed(["blue door"])
            times.append(time.monotonic() - start)
        median = statistics.median(times)
        codes = sum(pool.map(send, range(8)), collections.Counter())
        assert set(codes) <= {"OK", "DEADLINE_EXCEEDED", "CANCELLED"}
        assert codes["OK"] > 1000 and codes["DEADLINE_EXCEEDED"] > 1000
        server.wait_until_idle()
        assert codes["OK"] <= server.metric("fuseline_calls_total") - 22 <= 10_000
        np.testing.assert_array_equal(first.embed(["blue door"]), expected)


def accepted(server):
    return server.metric("fuseline_calls_total", status="ok") + server.metric("fuseline_admitted_calls")


def test_sigterm_lowers_readiness_and_finishes_accepted_calls(program):
    with Server(program, MINILM, "--drain-timeout", PATIENCE) as server, server.client() as client:
        watch = health_pb2_grpc.HealthStub(client.channel).Watch(
            health_pb2.HealthCheckRequest(service=SERVICE)
        )
        assert next(watch).status == SERVING
        calls = [client.start("Embed", [LONG[:750]]) for _ in range(100)]
        wait_until(lambda: accepted(server) == 100, "all calls are accepted")
        server.process.send_signal(signal.SIGTERM)

        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert not all(call.done() for call in calls)
        wait_until(lambda: "stopping" in server.log, "the server says so")
        assert refusal(lambda: client.embed(["too late"]))[0] == "UNAVAILABLE"
        assert [call.code().name for call in calls] == ["OK"] * 100
        assert server.wait() == 0  # Though the watch is still open.


@pytest.mark.parametrize("second_signal", [False, True])
def test_the_wait_for_accepted_calls_can_be_cut_short(program, second_signal):
    server = Server(program, MINILM, "--drain-timeout", PATIENCE if second_signal else 0.1)
    try:
        with server.client() as client:
            call = client.start("Embed", [LONG] * 8000)
            wait_until(lambda: accepted(server) == 1, "the call is accepted")
            server.process.send_signal(signal.SIGINT)
            if second_signal:
                wait_until(lambda: "stopping" in server.log, "the server says so")
                server.process.send_signal(signal.SIGINT)
            assert call.code().name == "UNAVAILABLE"
        assert server.wait() == (130 if second_signal else 0)
    finally:
        server.process.kill()
