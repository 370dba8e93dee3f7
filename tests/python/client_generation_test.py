"""`generate` and `generate_stream` of both clients, against plain gRPC calls."""

import asyncio
import contextlib
import signal
import threading

import fuseline
import pytest
from serving import wait_until

ENDLESS = 60_000
TEXTS = ["the cat sat", "a blue door", "Zoë 東京", ""]


@pytest.fixture(scope="module")
def flags(checkpoints):
    return [checkpoints / "t5", "--max-new-tokens", ENDLESS, "--kv-cache-slots", 2, "--drain-timeout", 0]


@pytest.fixture(scope="module")
def server(serve, flags):
    with serve(*flags, "--max-queued-inputs", 4) as running:
        yield running


@pytest.fixture
def client(server):
    with fuseline.Client(server.address, batch_size=3) as connected:
        yield connected


@pytest.fixture(scope="module")
def expected(server):
    with server.client() as raw:
        outputs = raw.call("Generate", TEXTS, max_new_tokens=50).outputs
    return [
        fuseline.Generation(o.text, list(o.token_ids), "length", 50, o.input_token_count, False)
        for o in outputs
    ]


def check_pieces(pieces, whole):
    assert "".join(piece.text for piece in pieces) == whole.text
    assert [token for piece in pieces for token in piece.token_ids] == whole.token_ids
    assert [piece.finish_reason for piece in pieces] == [None] * (len(pieces) - 1) + ["length"]


def test_lists_lone_texts_and_streams(client, expected):
    assert client.generate(iter(TEXTS), max_new_tokens=50) == expected
    assert client.generate(TEXTS[0], max_new_tokens=50) == expected[0]
    for source in (TEXTS[1], client.tokenize(TEXTS[1]).ids):
        check_pieces(list(client.generate_stream(source, max_new_tokens=50)), expected[1])
    (model,) = client.models()
    assert (model.tasks, model.max_new_tokens, model.kv_cache_slots) == (["generate", "embed"], ENDLESS, 2)


def test_more_streams_than_the_queue_holds_all_end(server, expected):
    async def run():
        async def pieces(text):
            return [piece async for piece in client.generate_stream(text, max_new_tokens=50)]

        async with fuseline.AsyncClient(server.address) as client:
            assert await client.generate(TEXTS, max_new_tokens=50) == expected
            return await asyncio.gather(*map(pieces, TEXTS * 4))

    for pieces, whole in zip(asyncio.run(run()), expected * 4, strict=True):
        check_pieces(pieces, whole)


def test_leaving_a_stream_cancels_its_call(server, client):
    async def leave():
        async with fuseline.AsyncClient(server.address) as other:
            async with contextlib.aclosing(other.generate_stream("a")) as stream:
                await anext(stream)
            await asyncio.to_thread(server.wait_until_idle)

    cancelled = server.metric("fuseline_calls_total", status="cancelled")
    for _ in client.generate_stream("a"):
        break
    asyncio.run(leave())
    wait_until(lambda: server.metric("fuseline_calls_total", status="cancelled") == cancelled + 2, "both end")
    wait_until(
        lambda: all(thread.name != "fuseline-stream" for thread in threading.enumerate()), "no reader is left"
    )


def test_mistakes_are_named(client):
    with pytest.raises(TypeError, match="several texts"):
        next(client.generate_stream(["a", "b"]))
    with pytest.raises(ValueError, match="max_new_tokens is 0"):
        client.generate("a", max_new_tokens=0)
    with pytest.raises(fuseline.InputError, match="input 0 has token id 999999"):
        next(client.generate_stream([999_999]))
    with pytest.raises(fuseline.Error, match="raise --max-new-tokens"):
        next(client.generate_stream("a", max_new_tokens=ENDLESS + 1))


def test_a_stream_that_breaks_off_raises_and_is_not_begun_again(serve, flags):
    with serve(*flags) as server, fuseline.Client(server.address) as client:
        stream = client.generate_stream("a")
        next(stream)
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(fuseline.UnavailableError, match="the stream broke off"):
            list(stream)
        server.wait()
