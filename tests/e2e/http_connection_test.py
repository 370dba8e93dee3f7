"""What every HTTP route shares: framing, JSON, limits, the key, CORS, cancellation and stopping."""

import collections
import contextlib
import json
import random
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import MINILM, PATIENCE, SERVICE, Server, wait_until
from wires import Wire, head

BODY = b'{"inputs": "blue door"}'
LONG = "river " * 250
KEY = "s3cret key"
WITH_KEY = {"Authorization": f"Bearer {KEY}"}
PAGE = "https://page.example"


@pytest.fixture(scope="module")
def guarded(program, tiny_bert):
    flags = [
        "--max-body-bytes",
        1000,
        "--http-timeout",
        1,
        "--min-transfer-rate",
        8,
        "--cors-allow-origin",
        PAGE,
        "--log-level",
        "debug",
    ]
    with Server(program, tiny_bert, *flags, env={"FUSELINE_API_KEY": KEY}) as server:
        yield server
    assert KEY not in server.log and "blue door" not in server.log


@pytest.fixture(scope="module")
def expected(server):
    return server.post("/embed", BODY).result


def test_one_connection_takes_requests_in_turn(server, expected):
    with Wire(server, head(len(BODY)), BODY, head(1), b"{", head(line="HEAD /info HTTP/1.1")) as wire:
        wire.send(head(line="GET /absent HTTP/1.1"), head(len(BODY), Connection="close"), BODY)
        assert wire.reply().result == expected
        assert wire.reply().status == 400
        assert int(wire.reply(has_body=False).headers["Content-Length"]) == len(server.get("/info").body)
        assert wire.reply().status == 404
        assert wire.reply().result == expected and wire.is_closed()


def test_blank_lines_before_a_request_are_passed_over(server, expected):
    with Wire(server, b"\r\n", head(len(BODY)), BODY, b"\r") as wire:
        assert wire.reply().result == expected
        wire.send(b"\n\r\n", head(len(BODY)), BODY)
        assert wire.reply().result == expected


def test_http_1_0(server, expected):
    line = "POST /embed HTTP/1.0"
    with Wire(
        server, head(len(BODY), line, Connection="keep-alive"), BODY, head(len(BODY), line), BODY
    ) as wire:
        assert wire.reply().headers["Connection"] == "keep-alive"
        assert wire.reply().result == expected and wire.is_closed()


def test_chunks_after_100_continue(server, expected):
    with Wire(server, head(Transfer_Encoding="chunked", Expect="100-continue")) as wire:
        assert wire.reply().status == 100
        for byte in BODY:
            wire.send(b"1\r\n%c\r\n" % byte)
        wire.send(b"0\r\n\r\n")
        assert wire.reply().result == expected


def test_curl_sends_a_large_file_as_a_form(server, expected, tmp_path):
    (tmp_path / "body").write_bytes(BODY + b" " * 5_000_000)
    command = ["curl", "-sv", "--noproxy", "*", f"{server.url}/embed", "--data-binary", f"@{tmp_path}/body"]
    result = subprocess.run(command, capture_output=True, check=True, timeout=PATIENCE)
    assert json.loads(result.stdout) == expected and b"100 Continue" in result.stderr


@pytest.mark.parametrize(
    "body",
    [
        b"\xef\xbb\xbf" + BODY,
        b'\r\n{\r\n\t"inputs" : [ "blue door" ]\r\n}\r\n',
        b'{"inputs": "\\u0062lue\\u0020door", "later": {"a": [1e999, null, "\\ud83d\\udc1d"]}}',
        b'{"inputs": "blue door", "truncate": null, "prompt_name": null, "model": null, "dimensions": 384.0}',
    ],
)
@pytest.mark.parametrize("content_type", [None, "text/plain", "application/json; charset=UTF-8"])
def test_json_as_people_send_it(server, expected, body, content_type):
    assert server.post("/embed", body, content_type and {"Content-Type": content_type}).result == expected


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            '{\r\n "inputs": ["é", "b",]\r\n}',
            "line 2, column 22, in inputs[2]: `]` cannot come here; remove the comma",
        ),
        ('\ufeff{"inputs": "a" "b"}', "line 1, column 16"),
        ('{"inputs": ["a", "b', "column 20, in inputs[1]: it ends too soon"),
        (
            '{"inputs": "a\nb"}',
            "column 14, in inputs: a string holds a control character; write it as \\u000a",
        ),
        ('{"inputs": "C:\\docs"}', "in inputs: a string has an unknown escape"),
        ("{'inputs': 'a'}", "column 2: `'inputs': 'a'}` cannot come here; put strings in straight double"),
        ('// a note\n{"inputs": "a"}', "JSON has no comments"),
        ('```json\n{"inputs": "a"}\n```', "between the fences"),
        (
            '{"inputs": "a", "dimensions": NaN}',
            "in dimensions: `NaN}` cannot come here; JSON's numbers are finite",
        ),
        ('{"inputs": "a", "dimensions": -Infinity}', "JSON's numbers are finite"),
        ('{"inputs": "a", "normalize": False}', "write true, false or null"),
        ('{"inputs": "a"}\n{"inputs": "b"}', "line 2, column 1"),
        ("[" * 100_000, "deeper than 64 levels"),
        ('{"inputs": "a"}'.encode("utf-16"), "it is UTF-16"),
    ],
    ids=range(14),
)
def test_malformed_json_gets_its_position(server, body, words):
    reply = server.post("/embed", body if isinstance(body, bytes) else body.encode())
    assert reply.status == 400 and words in reply.message


def test_values_are_counted_before_they_are_parsed(server):
    reply = server.post("/embed", b'{"inputs": [' + b"0," * 4_000_000 + b"0]}")
    assert reply.status == 413 and "split the call" in reply.message
    assert server.post("/embed", {"inputs": "a", "note": '\\"' + "," * 5_000_000}).status == 200


def test_paths_and_verbs(server, expected):
    for path in ("//embed", "/embed/", "/embed?x=1", "/%65mbed", f"{server.url}/embed"):
        assert server.post(path, BODY).result == expected
    assert [server.get(path).status for path in ("/", "/health", "/ping")] == [200] * 3
    wrong = server.get("/embed")
    assert (wrong.status, wrong.headers["Allow"]) == (405, "POST")
    assert server.post("/v1/chat/completions", BODY).json["error"]["code"] == "not_found"
    assert "gRPC alone" in server.get("/v2/models/m").message
    assert server.get("/%ff%0d%0a").message.startswith("there is no route /\\xff\\x0d\\x0a;")


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"hello\r\n\r\n", 400),
        (head(-1), 400),
        (head(5, Transfer_Encoding="chunked"), 400),
        (head(Transfer_Encoding="chunked") + b"zz\r\n", 400),
        (head(Transfer_Encoding="gzip") + head(line="GET /health HTTP/1.1"), 400),
        (head(0, Cookie="x" * 40_000), 431),
        (head(5, Content_Encoding="gzip"), 415),
    ],
    ids=range(7),
)
def test_what_cannot_be_read_is_refused_and_closed(server, sent, status):
    with Wire(server, sent) as wire:
        reply = wire.reply()
        assert (reply.status, reply.json["error_type"]) == (status, "Validation") and wire.is_closed()


def test_the_body_limit(guarded):
    assert guarded.post("/embed", BODY.ljust(1000), WITH_KEY).status == 200
    # The last is still being sent when it is refused.
    for body in (BODY.ljust(1001), iter([BODY.ljust(600)] * 2), BODY.ljust(8_000_000)):
        reply = guarded.ask("POST", "/embed", body, WITH_KEY)
        assert reply.status == 413 and "--max-body-bytes" in reply.message
    with Wire(guarded, head(1001, Expect="100-continue", **WITH_KEY)) as wire:
        assert wire.reply().status == 413


def test_a_route_without_a_key_takes_in_no_body(guarded):
    with Wire(guarded, head(1000, "GET /health HTTP/1.1")) as wire:
        assert wire.reply().status == 200 and wire.is_closed()


def test_a_stalled_client_is_dropped_but_a_slow_one_is_not(guarded):
    start = head(len(BODY), **WITH_KEY)
    with Wire(guarded) as idle, Wire(guarded, start[:30]) as in_head, Wire(guarded, start, b"{") as in_body:
        with Wire(guarded, start) as slow:
            for byte in BODY:
                slow.send(bytes([byte]))
                time.sleep(0.06)
            assert slow.reply().status == 200
        assert idle.is_closed()
        for wire in (in_head, in_body):
            reply = wire.reply()
            assert reply.status == 408 and "--http-timeout" in reply.message and wire.is_closed()


def test_the_key(guarded):
    posts = "/ /invocations /vertex /embed /embed_all /embed_sparse /similarity /predict /rerank"
    posts += " /tokenize /decode /embeddings /v1/embeddings /v1/rerank /v2/rerank"
    posts += f" /{SERVICE}/Embed /{SERVICE}/ListModels"
    gets = f"/info /info/x /v1/models /v1/models/x /{SERVICE}/ListModels"
    for verb, paths in (("POST", posts), ("GET", gets)):
        for path in paths.split():
            reply = guarded.ask(verb, path)
            assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer"), path
            assert guarded.ask(verb, path, headers=WITH_KEY).status != 401
    for wrong in (
        KEY,
        "Bearer",
        f"Bearer {KEY[:-1]}",
        f"Bearer {KEY}x",
        f"Bearer {KEY.upper()}",
        f"Basic {KEY}",
    ):
        assert guarded.post("/embed", BODY, {"Authorization": wrong}).status == 401
    assert guarded.post("/embed", BODY, {"Authorization": f"bearer  {KEY}"}).status == 200
    assert [guarded.get(path).status for path in ("/", "/health", "/ping", "/metrics")] == [200] * 4
    assert guarded.metric("fuseline_protocol_calls_total", protocol="cohere", status="permission_denied") == 2

    wait_until(lambda: SERVICE in guarded.log, "the example is printed")
    printed = next(line for line in guarded.lines if "curl" in line)
    output = subprocess.check_output(["sh", "-c", f"FUSELINE_API_KEY='{KEY}'; {printed}"], timeout=PATIENCE)
    assert json.loads(output)["embeddings"]


def test_only_named_origins_may_read(server, guarded):
    def allowed(reply):
        return reply.headers["Access-Control-Allow-Origin"]

    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    preflight = guarded.ask("OPTIONS", "/embed", headers={"Origin": PAGE} | asking)
    assert (preflight.status, allowed(preflight)) == (204, PAGE)
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization"
    for key in (WITH_KEY, {}):
        reply = guarded.post("/embed", BODY, {"Origin": PAGE} | key)
        assert (allowed(reply), reply.headers["Vary"]) == (PAGE, "Origin")
    for target, origin in ((guarded, f"{PAGE}.test"), (server, PAGE)):
        assert allowed(target.ask("OPTIONS", "/embed", headers={"Origin": origin} | asking)) is None
        assert allowed(target.post("/embed", BODY, {"Origin": origin} | WITH_KEY)) is None


def test_calls_are_counted_by_protocol_on_both_ports(program, tiny_bert):
    with Server(program, tiny_bert, "--cors-allow-origin", "*") as server, server.client() as client:
        client.embed(["a"])
        assert server.post("/embed", BODY, {"Origin": PAGE}).headers["Access-Control-Allow-Origin"] == "*"
        server.post("/embed", b"{")
        server.post("/v1/embeddings", {"input": ["a", "b"]})
        server.post(f"/{SERVICE}/Tokenize", {"inputs": [{"text": "a"}]})
        not_finite = server.post("/embed", {"inputs": [1999]})
        assert (not_finite.status, not_finite.json["error_type"]) == (424, "Backend")

        samples = server.samples("fuseline_protocol_calls_total")
        assert {(own["protocol"], own["method"], own["status"]): count for own, count in samples} == {
            ("native_grpc", "embed", "ok"): 1,
            ("tei_http", "embed", "ok"): 1,
            ("tei_http", "embed", "invalid_argument"): 1,
            ("tei_http", "embed", "internal"): 1,
            ("openai", "embed", "ok"): 1,
            ("native_http", "tokenize", "ok"): 1,
        }
        assert server.metric("fuseline_inputs_total", method="embed") == 4
        here, there = (
            sorted(line for line in text.splitlines() if line.startswith("fuseline_"))
            for text in (server.get("/metrics").body.decode(), server.metrics_text())
        )
        assert here == there


def test_a_client_that_leaves_frees_a_full_queue(program):
    body = json.dumps({"inputs": [LONG] * 4000}).encode()
    with Server(program, MINILM, "--max-queued-inputs", 4000, "--http-timeout", 0.5) as server:
        with Wire(server, head(len(body)), body):
            wait_until(lambda: server.metric("fuseline_queue_depth") > 3000, "the device is busy")
            time.sleep(0.6)  # The timeout is for the client's delays, not the server's.
            full = server.post("/embed", BODY)
            assert (full.status, full.json["error_type"]) == (429, "Overloaded")
            assert server.post(f"/{SERVICE}/Embed", {"inputs": [{"text": "a"}]}).status == 429
            assert server.get("/health").status == server.get("/metrics").status == 200
        server.wait_until_idle()
        assert server.metric("fuseline_batch_inputs_sum") < 2000
        wait_until(lambda: server.metric("fuseline_calls_total", status="cancelled") == 1, "it is counted")
        assert server.post("/embed", BODY).status == 200


def test_leaving_races_completion(program, tiny_bert):
    def send(seed):
        generator, statuses = random.Random(seed), collections.Counter()
        for _ in range(150):
            with Wire(server, head(len(BODY)), BODY) as wire:
                time.sleep(generator.uniform(0, 0.002) * generator.randint(0, 1))
                wire.socket.shutdown(socket.SHUT_WR)
                reply = wire.reply()
                assert (reply.status == 499 or reply.result == expected) and wire.is_closed()
                statuses[reply.status] += 1
        return statuses

    with Server(program, tiny_bert) as server, ThreadPoolExecutor(8) as pool:
        expected = server.post("/embed", BODY).result
        statuses = sum(pool.map(send, range(8)), collections.Counter([200]))
        server.wait_until_idle()
        assert server.metric("fuseline_calls_total", status="ok") == statuses[200] > 1
        assert server.metric("fuseline_calls_total", status="cancelled") == statuses[499] > 0


@pytest.mark.parametrize(("timeout", "inputs", "status"), [(PATIENCE, 2, 200), (0.1, 400, 503)])
def test_stopping_lowers_health_and_answers_every_accepted_call(program, timeout, inputs, status):
    body = json.dumps({"inputs": [LONG] * inputs}).encode()
    with Server(program, MINILM, "--drain-timeout", timeout) as server, contextlib.ExitStack() as stack:
        idle = stack.enter_context(Wire(server))
        # Holds the drain open until its body comes.
        late = stack.enter_context(Wire(server, head(len(BODY), Expect="100-continue")))
        assert late.reply().status == 100
        wires = [stack.enter_context(Wire(server, head(len(body)), body)) for _ in range(10)]
        ended = "fuseline_calls_total"
        wait_until(
            lambda: server.metric(ended) + server.metric("fuseline_admitted_calls") == 10, "all are in"
        )
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "stopping" in server.log, "the server says so")
        if status == 200:
            assert server.get("/health").status == 503
            late.send(BODY)
            refused = late.reply()
            assert (refused.json["error_type"], refused.headers["Connection"]) == ("Unhealthy", "close")
        assert [wire.reply().status for wire in wires] == [status] * 10
        assert server.wait() == 0 and idle.is_closed()
