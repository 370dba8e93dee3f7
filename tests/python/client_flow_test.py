"""How the client splits, paces and retries its calls, against a small queue and a scripted server."""

import asyncio
import contextlib
import io
import itertools
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fuseline
import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from serving import PATIENCE, SERVICE, messages, wait_until

NUMBERS = [str(i) for i in range(40)]


@contextlib.contextmanager
def scripted(on_call):
    """Gives the address of a server that runs `on_call(texts, context)`, then embeds "7" as [7]."""

    def embed(request, context):
        texts = [one.text for one in messages().EmbedRequest.FromString(request).inputs]
        on_call(texts, context)
        embeddings = [{"data": np.float32(text).tobytes()} for text in texts]
        return messages().EmbedResponse(embeddings=embeddings).SerializeToString()

    server = grpc.server(ThreadPoolExecutor(8))
    methods = {"Embed": grpc.unary_unary_rpc_method_handler(embed)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0).wait()


def test_calls_are_split_by_count_and_by_bytes():
    calls = []
    texts = ["1", "2", "3", "4", "0" * 29 + "5", "0" * 6 + "6", "0" * 6 + "7", "8"]
    with scripted(lambda texts, _: calls.append([int(text) for text in texts])) as address:
        vectors = fuseline.Client(address, batch_size=3, batch_bytes=10).embed(texts)
    assert sorted(calls) == [[1, 2, 3], [4], [5], [6], [7, 8]]
    assert vectors.ravel().tolist() == list(range(1, 9))


def test_calls_overlap_and_a_slow_one_keeps_its_place_and_bounds_the_rest():
    together, taken = threading.Barrier(4), []

    def on_call(texts, _):
        if int(texts[0]) < 8:
            together.wait(PATIENCE)
        if texts[0] == "0":
            wait_until(lambda: len(taken) >= 32, "later calls have passed this one")
            time.sleep(0.2)

    endless = (taken.append(i) or str(i) for i in itertools.count())
    with scripted(on_call) as address:
        vectors = fuseline.Client(address, batch_size=2, concurrency=4).embed_each(endless)
        assert next(vectors) == 0 and len(taken) == 32
        assert [vector[0] for vector in itertools.islice(vectors, 99)] == list(range(1, 100))
        vectors.close()


def test_a_full_server_is_tried_less_and_less_often_until_patience_ends():
    calls = []

    def refuse(texts, context):
        calls.append(texts)
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "the queue has no room")

    with scripted(refuse) as address, pytest.raises(fuseline.UnavailableError, match="full for 0.5 s"):
        fuseline.Client(address, patience=0.5).embed("1")
    assert 2 <= len(calls) <= 8


def test_calls_shrink_to_the_room_that_others_leave():
    def take_few(texts, context):
        if len(texts) > 20:
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "the queue has no room")

    with scripted(take_few) as address:
        assert fuseline.Client(address).embed(NUMBERS).ravel().tolist() == list(range(40))


def test_cancelling_and_timeouts_reach_the_server():
    started, ended = threading.Event(), threading.Event()

    def hang(_, context):
        context.add_callback(ended.set)
        started.set()
        wait_until(lambda: not context.is_active(), "the call is cancelled")

    async def cancel(address):
        async with fuseline.AsyncClient(address) as client:
            task = asyncio.create_task(client.embed("1"))
            await asyncio.to_thread(started.wait, PATIENCE)
            task.cancel()
            assert await asyncio.to_thread(ended.wait, PATIENCE)

    with scripted(hang) as address:
        asyncio.run(cancel(address))
        with pytest.raises(fuseline.Error) as failure:
            fuseline.Client(address, timeout=0.05).embed("1")
        assert failure.value.code == "DEADLINE_EXCEEDED"
        with pytest.raises(fuseline.Error, match="does not serve Fuseline's Tag"):
            fuseline.Client(address).tag("1")


def test_small_limits_of_a_real_server(serve, checkpoints, raw):
    texts = [f"{i} {'cat ' * (i % 60)}" for i in range(600)]
    limits = ("--max-queued-inputs", 16, "--max-message-bytes", "2k")
    with (
        serve(checkpoints / "bert", *limits) as small,
        fuseline.Client(small.address, concurrency=16) as client,
    ):
        assert_array_equal(client.embed(texts), raw.embed(texts))
        assert small.metric("fuseline_calls_total", status="resource_exhausted") > 0
        with pytest.raises(fuseline.InputError, match="input 2 is too large for the server"):
            client.embed(["a", "b", "cat " * 1000, "c"])


def test_a_server_that_never_answered_is_not_waited_for():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(fuseline.UnavailableError, match=f"cannot reach a server at {address}"):
            fuseline.Client(address, patience=10**6).embed("a")


@pytest.mark.parametrize(
    ("terminal", "progress", "shown"), [(1, None, 1), (0, None, 0), (1, False, 0), (0, True, 1)]
)
def test_a_progress_bar_shows_on_a_terminal(monkeypatch, terminal, progress, shown):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    with scripted(lambda *_: time.sleep(0 if progress else 1.05)) as address:
        fuseline.Client(address, progress=progress).embed(NUMBERS)
    assert "40/40" in screen.getvalue() if shown else not screen.getvalue()


def test_an_interrupt_while_a_call_starts_leaves_a_client_that_closes(server, monkeypatch):
    start = threading.Thread.start

    def interrupted_start(thread):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGINT)
        start(thread)

    client = fuseline.Client(server.address, model="bert")
    client._bar([]).close()  # Its monitor is then not the next thread, which is grpcio's for the call.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        monkeypatch.setattr(threading.Thread, "start", interrupted_start)
        with pytest.raises(KeyboardInterrupt):
            client.embed("a")
    finally:
        signal.signal(signal.SIGINT, previous)
    closing = threading.Thread(target=client.close, daemon=True)
    closing.start()
    closing.join(PATIENCE)
    assert not closing.is_alive()
