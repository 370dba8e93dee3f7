"""The key and callers' texts stay out of the log and the labels, and a repository stays in its folder."""

import contextlib
import json
import re
import socket
import subprocess
import time
from urllib.parse import urlsplit

import grpc
import pytest
from bare_bert import write_bare_bert
from serving import PATIENCE, SERVICE, TEST_SETTINGS, Server, clean_environment, request
from tei_stubs import Tei
from tritonclient.grpc import service_pb2, service_pb2_grpc

KEY, TEXT = "sesame7", "private9"
BEARER = f"Bearer {KEY}"
HTTP_BODIES = {
    **{path: {"inputs": TEXT} for path in ("/embed", "/embed_all", "/embed_sparse", "/predict", "/tokenize")},
    "/rerank": {"query": TEXT, "texts": [TEXT]},
    "/similarity": {"inputs": {"source_sentence": TEXT, "sentences": [TEXT]}},
    "/decode": {"ids": [TEXT]},
    "/v1/embeddings": {"input": TEXT, "user": TEXT},
    "/v1/rerank": {"query": TEXT, "documents": [TEXT]},
    f"/{SERVICE}/Embed": {"inputs": [{"text": TEXT}]},
    f"/{SERVICE}/Tag": {"inputs": [{"text": TEXT}]},
    f"/{TEXT}": {},
}
MISTAKES = [{}, {"model": TEXT}, {"prompt_name": TEXT}, {"truncation": TEXT, "truncate": TEXT}, {TEXT: 1}]


def send_http(server, authorization):
    headers = {"Authorization": authorization, "User-Agent": TEXT, "Origin": TEXT}
    for path, body in HTTP_BODIES.items():
        for mistake in MISTAKES:
            server.post(f"{path}?{TEXT}", body | mistake, headers)
        for broken in (json.dumps(body)[:-2].encode(), json.dumps(body).encode().replace(b"9", b"9\xff")):
            server.post(path, broken, headers)
    server.get(f"/info/{TEXT}", headers)
    server.post("/embed", {"inputs": [[2, 1999, 3], TEXT]}, headers)  # Its result is not finite.


def send_grpc(channel, authorization):
    metadata = [("authorization", authorization), (TEXT, TEXT)]
    kserve = service_pb2_grpc.GRPCInferenceServiceStub(channel)

    def native(method, message):
        return channel.unary_unary(f"/{SERVICE}/{method}").future(message, PATIENCE, metadata)

    calls, streams = [native(TEXT, b""), native("Embed", TEXT.encode())], []
    for method in ("Embed", "Classify", "Tag", "Tokenize", "Rerank"):
        for fields in MISTAKES[:2]:
            message = request(method, [TEXT], **fields).SerializeToString()
            calls += [native(method, message), native(method, message.replace(b"9", b"\xff"))]
    for model in ("tiny-bert", TEXT):
        tei = Tei(channel, authorization=authorization, x_model=model)
        calls += [tei.start("Embed", inputs=TEXT), tei.start("Embed", inputs=TEXT, prompt_name=TEXT)]
        streams.append(tei.stream("EmbedStream", [{"inputs": TEXT}]))
        for name in ("text", TEXT):
            tensor = {
                "name": name,
                "datatype": "BYTES",
                "shape": [1],
                "contents": {"bytes_contents": [TEXT.encode()]},
            }
            infer = service_pb2.ModelInferRequest(model_name=model, id=TEXT, inputs=[tensor])
            calls.append(kserve.ModelInfer.future(infer, PATIENCE, metadata))
            streams.append(kserve.ModelStreamInfer(iter([infer]), PATIENCE, metadata))
    for call in calls:
        call.code()
    for stream in streams:
        with contextlib.suppress(grpc.RpcError):
            list(stream)


def frame(kind, flags, stream, payload):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def send_what_no_library_would(server):
    """Headers and a farewell that gRPC itself complains of."""
    usual = {
        ":method": "POST",
        ":scheme": "http",
        ":path": f"/{SERVICE}/Embed",
        ":authority": TEXT,
        "te": "trailers",
    }
    opening = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, b"")
    messages = [f"{TEXT} /{TEXT}\r\n\r\n".encode(), opening + frame(7, 0, 0, (2).to_bytes(8) + TEXT.encode())]
    for name in ("grpc-timeout", "grpc-encoding", "content-type", ":method", "te", f"{TEXT} ", f"{TEXT}-bin"):
        fields = (usual | {"authorization": BEARER, name: f"{TEXT}!"}).items()
        block = b"".join(b"\0" + b"".join(bytes([len(x)]) + x.encode() for x in field) for field in fields)
        messages.append(opening + frame(1, 5, 1, block))
    for message in messages:
        for url in (server.url, f"//{server.address}", server.metrics_url):
            with (
                socket.create_connection(("127.0.0.1", urlsplit(url).port), PATIENCE) as peer,
                contextlib.suppress(ConnectionError),
            ):
                peer.sendall(message)
                time.sleep(0.02)
                peer.shutdown(socket.SHUT_WR)
                while peer.recv(4096):
                    pass


def test_callers_write_nothing_into_the_log_or_the_labels(program, tiny_bert, tiny_heads):
    flags = ("--api-key", KEY, "--log-level", "debug")
    with Server(program, tiny_bert, *tiny_heads[:3], *flags) as server, server.client() as client:
        for authorization in (BEARER, f"Bearer {TEXT}", KEY):
            send_http(server, authorization)
            send_grpc(client.channel, authorization)
        send_what_no_library_would(server)
        page = server.metrics_text()
    for protocol in ("native_grpc", "native_http", "kserve_grpc", "tei_grpc", "tei_http", "openai", "cohere"):
        for status in ("ok", "permission_denied"):
            assert re.search(f": {status} after .* by {protocol}", server.log)
    assert "not finite" in server.log and "a library's message" in server.log
    for secret in (KEY, TEXT[:-1]):
        assert secret not in server.log and secret not in page
    assert set(re.findall(r'model="(.*?)"', page)) == {"", "tiny-bert", "reranker", "classifier", "tagger"}


def complaint(program, *arguments, **variables):
    environment = clean_environment(TEST_SETTINGS | variables)
    result = subprocess.run(
        [program, *arguments], env=environment, capture_output=True, text=True, timeout=PATIENCE
    )
    assert result.returncode in (1, 2) and result.stderr
    return result.stdout + result.stderr


def test_a_key_that_is_given_wrongly_is_not_shown(program, tmp_path):
    messages = [
        complaint(program, "serve", "./m", f"--apikey={KEY}"),
        complaint(program, "--model-id", "./m", "--apikey", KEY),
        complaint(program, "download", "./m", "--api-key", KEY),
        complaint(program, "serve", "./m", FUSELINE_API_KEY=f"{KEY}\x01"),
    ]
    assert "--apikey" in messages[0] and "--apikey" in messages[1]
    for content in (f'{{"api-key": "{KEY}}}', f'{{"api-key": "{KEY}\\q"}}', f'{{"apikey": "{KEY}"}}'):
        (tmp_path / "config.json").write_text(content)
        messages.append(complaint(program, "serve", "./m", "--config", tmp_path / "config.json"))
    assert [message for message in messages if KEY in message] == []


@pytest.mark.parametrize("name", ["../other", "inner/../../other", "{root}/other", "..\0"])
def test_a_repositorys_files_name_nothing_outside_it(program, tmp_path, name):
    name = name.format(root=tmp_path)
    write_bare_bert(tmp_path / "other")
    model = write_bare_bert(tmp_path / "model")
    (model / "model.safetensors").unlink()
    index = {"weight_map": {"any": f"{name}/model.safetensors"}}
    modules = [{"type": "sentence_transformers.models.Transformer", "path": name}]
    for file, content in (("model.safetensors.index.json", index), ("modules.json", modules)):
        (model / file).write_text(json.dumps(content))
        message = complaint(program, "serve", model)
        assert file in message and "must be a path inside the model's folder" in message


def test_a_clones_links_must_stay_inside_it(program, tmp_path):
    other, model = write_bare_bert(tmp_path / "model2"), write_bare_bert(tmp_path / "model")
    weights = model / "model.safetensors"
    (model / ".git").mkdir()
    weights.symlink_to(weights.rename(model / ".git" / "annexed"))
    with Server(program, model):
        pass

    (model / "1_Pooling").symlink_to(other)
    assert "1_Pooling is a link to" in complaint(program, "--model-id", model)
    (model / "1_Pooling").unlink()
    weights.unlink()
    weights.symlink_to("../model2/model.safetensors")
    assert f"model.safetensors is a link to {other}/model.safetensors, outside" in complaint(
        program, "serve", model
    )
    (model / ".git").rename(model / "no longer a clone")
    with Server(program, model):
        pass
