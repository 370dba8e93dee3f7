"""`fuseline bench serve --protocol`: against our own adapters, and mocks that behave as other servers do."""

import functools
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import numpy as np
import pytest
from sample_images import encoded, picture
from serving import PATIENCE, Server, clean_environment
from tritonclient.grpc import service_pb2


@pytest.fixture(scope="module")
def target(program, tiny_bert, tiny_heads):
    with Server(program, tiny_bert, *tiny_heads, "--threads", 1, "--api-key", "k") as running:
        yield running


@pytest.fixture
def bench(program, tmp_path):
    def run(protocol, address, *flags, fails=False):
        """The one row, or with `fails` the complaint."""
        common = ["--protocol", protocol, "--target", address, "--json", tmp_path / "rows.json"]
        command = [program, "bench", "serve", *map(str, [*common, "--duration=0.2", "--warm-up=0", *flags])]
        result = subprocess.run(
            command, env=clean_environment(), capture_output=True, text=True, timeout=PATIENCE
        )
        assert result.returncode == fails, result.stderr
        return result.stderr if fails else json.loads((tmp_path / "rows.json").read_text())[0]

    return run


@pytest.mark.parametrize(
    ("protocol", "model", "inputs", "method"),
    [
        ("openai", "tiny-bert", 3, "v1/embeddings"),
        ("tei-http", "tiny-bert", 3, "embed"),
        ("tei-http", "reranker", 3, "rerank"),
        ("tei-http", "classifier", 2, "predict"),
        ("tei-grpc", "tiny-bert", 1, "tei.v1.Embed/Embed"),
        ("tei-grpc", "tiny-bert", 3, "tei.v1.Embed/EmbedStream"),
        ("tei-grpc", "reranker", 3, "tei.v1.Rerank/Rerank"),
        ("tei-grpc", "classifier", 3, "tei.v1.Predict/PredictStream"),
        ("kserve", "tiny-bert", 3, "inference.GRPCInferenceService/ModelInfer"),
    ],
)
def test_the_server_gets_what_was_asked(
    bench, target, tiny_bert, tiny_heads, protocol, model, inputs, method
):
    def totals():
        return np.array(
            [target.metric(f"fuseline_{name}_total", model=model) for name in ("inputs", "tokens")]
        )

    folder = next(folder for folder in (tiny_bert, *tiny_heads) if folder.name == model)
    address = target.url if protocol in ("openai", "tei-http") else target.address
    flags = ["--model", model, "--api-key", "k", "--tokenizer", folder, "--tokens", 40, "--inputs", inputs]
    before = totals()
    row = bench(protocol, address, *flags, "--concurrency", 2)
    served, tokens = totals() - before

    assert (row["method"], row["failed"], row["refused"], tokens) == (method, 0, 0, 40 * served)
    # Left out are a first call that tries the inputs, and the two that were open at the end.
    assert row["inputs_per_second"] * row["seconds"] == pytest.approx(served - 3 * inputs)
    assert row["tokens_per_second"] == pytest.approx(40 * row["inputs_per_second"])
    assert row["connections"] == (2 if address == target.url else 1)


def test_images_health_and_mistakes(bench, target, tiny_heads, tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(picture(40, 30), "PNG"))
    row = bench("kserve", target.address, "--model", "clip", "--images", tmp_path, "--api-key", "k")
    assert row["tokens_per_second"] is None and target.metric("fuseline_inputs_total", model="clip") > 1
    assert bench("tei-http", target.url, "--health", "--rate", 50)["max_ms"] > 0

    complaint = functools.partial(bench, fails=True)
    assert "HTTP status 401" in complaint("openai", target.url)
    assert "needs --tokenizer" in complaint("openai", target.url, "--tokens", 9)
    assert "needs --protocol native or kserve" in complaint("openai", target.url, "--images", tmp_path)
    assert "the server counts" in complaint("openai", target.url, "--api-key=k", "--tokenizer", tiny_heads[3])
    assert "needs --model" in complaint("kserve", target.address)
    assert "TLS for gRPC alone" in complaint("tei-http", "https://127.0.0.1:1")
    for address in ("127.0.0.1", "127.0.0.1:70000", ":1"):
        assert "--target must be" in complaint("tei-http", address)


@contextmanager
def openai_mock(vector):
    """Replies in chunks, refuses every third call, and closes the connection after every second."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        wbufsize = -1

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.append((self.path, body))
            reply = json.dumps({"data": [{"embedding": vector}] * len(body["input"])}).encode()
            self.send_response(200 if len(seen) % 3 else 429)
            self.send_header("Transfer-Encoding", "chunked")
            self.send_header("Connection", "keep-alive" if len(seen) % 2 else "close")
            self.end_headers()
            self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(x), x) for x in (reply[:9], reply[9:], b"")))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/team/v1/", seen
        finally:
            server.shutdown()


def test_another_openai_server(bench, tmp_path):
    (tmp_path / "texts.txt").write_text('a "b"\\\té')
    with openai_mock("AAAA" * 30000) as (url, seen):
        row = bench("openai", url, "--texts", tmp_path / "texts.txt", "--model", "m", "--duration", 0.5)
    assert seen[-1] == (
        "/team/v1/embeddings",
        {"encoding_format": "base64", "model": "m", "input": ['a "b"\\\té']},
    )
    assert (row["refused"], row["failed"]) == (len(seen) // 3, 0)
    assert "no server answers" in bench("openai", url, fails=True)
    with openai_mock([0.5]) as (url, _):
        assert "vectors in base64" in bench("openai", url, fails=True)


def test_a_kserve_model_that_takes_token_ids(bench, tiny_bert, tmp_path):
    from transformers import AutoTokenizer

    texts = ["a b c", "d"]
    (tmp_path / "texts.txt").write_text("\n".join(texts))
    types = {"attention_mask": "INT32", "input_ids": "INT64"}
    inputs = [{"name": name, "datatype": kind, "shape": [-1, -1]} for name, kind in types.items()]
    seen = []
    methods = {
        "ModelMetadata": lambda *_: service_pb2.ModelMetadataResponse(inputs=inputs).SerializeToString(),
        "ModelInfer": lambda request, _: (
            seen.append(service_pb2.ModelInferRequest.FromString(request)) or b""
        ),
    }
    handlers = {name: grpc.unary_unary_rpc_method_handler(method) for name, method in methods.items()}
    server = grpc.server(
        ThreadPoolExecutor(1),
        [grpc.method_handlers_generic_handler("inference.GRPCInferenceService", handlers)],
    )
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        flags = ["--model", "bert", "--texts", tmp_path / "texts.txt", "--inputs", 2]
        assert "give --tokenizer" in bench("kserve", address, *flags, fails=True)
        assert "/tei.v1.Info/Info" in bench("tei-grpc", address, fails=True)
        bench("kserve", address, *flags, "--tokenizer", tiny_bert)
    finally:
        server.stop(0).wait()

    expected = AutoTokenizer.from_pretrained(tiny_bert)(texts, padding=True)
    assert {
        tensor.name: np.frombuffer(raw, tensor.datatype.lower()).reshape(tensor.shape).tolist()
        for tensor, raw in zip(seen[-1].inputs, seen[-1].raw_input_contents)
    } == {name: expected[name] for name in types}
