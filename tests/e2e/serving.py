"""Starts the real server on loopback and calls it. Of gRPC's packages it needs only grpcio and protobuf."""

import contextlib
import dataclasses
import functools
import http.client
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
import types
import urllib.request
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, message_factory

PROTO = Path(__file__).resolve().parents[2] / "proto"
SERVICE = "fuseline.v1.Inference"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PATIENCE = 300  # Seconds. Only a hang comes near it.
SANITIZED = "FUSELINE_TEST_SANITIZED" in os.environ  # By ./dev sanitize, whose build has no oneDNN.
TEST_SETTINGS = {f"FUSELINE_{port}_PORT": "0" for port in ("HTTP", "GRPC", "METRICS")} | {
    "FUSELINE_DEVICE": "reference" if SANITIZED else "cpu",
    "FUSELINE_PLAN_CACHE": "none",
    "FUSELINE_TUNING": "built-in",
}
CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # A connection of its own, so that it counts as another caller.
]


@functools.cache
def messages():
    """The message classes, from FUSELINE_TEST_DESCRIPTORS if that names a compiled descriptor set.

    Unlike generated code, such a file works with any version of protobuf.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = os.environ.get("FUSELINE_TEST_DESCRIPTORS")
        if not path:
            path = f"{folder}/inference.binpb"
            protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO}", f"--descriptor_set_out={path}"]
            subprocess.run([*protoc, "fuseline/v1/inference.proto"], check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(Path(path).read_bytes()).file
    classes = message_factory.GetMessages(files)
    return types.SimpleNamespace(**{name.rsplit(".", 1)[1]: cls for name, cls in classes.items()})


def as_input(value):
    """A str is a text, bytes an image, a tuple a pair and a list token ids. A dict is an Input's fields."""
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, bytes):
        return {"image": value}
    if isinstance(value, tuple):
        return {"pair": {"first": value[0], "second": value[1]}}
    if isinstance(value, list):
        return {"tokens": {"ids": value}}
    return value


def request(method, inputs, **fields):
    if method == "Rerank":
        return messages().RerankRequest(texts=inputs, **fields)
    if method == "DecodeLatents":
        return messages().DecodeLatentsRequest(latents=inputs, **fields)
    return getattr(messages(), f"{method}Request")(inputs=[as_input(value) for value in inputs], **fields)


def vectors_of(response):
    return np.array([list(embedding.values) for embedding in response.embeddings], np.float32)


def cosines(a, b):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    assert a.shape == b.shape
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def assert_same_bits_in_any_batch(run, inputs):
    """`run` takes a list of inputs to a row for each."""
    alone = np.concatenate([run([value]) for value in inputs])
    assert len(np.unique(alone, axis=0)) == len(inputs)
    order = np.arange(len(inputs))
    for chosen in (order, order[::-1], order[:2], np.random.default_rng(0).permutation(order)[1:]):
        together = run([inputs[i] for i in chosen])
        differ = [int(i) for i, row in zip(chosen, together) if row.tobytes() != alone[i].tobytes()]
        assert not differ, f"among inputs {chosen}, these differ from their results alone: {differ}"


def check_two_executors(server, client, device, texts):
    """For a fresh server that has `device` twice. `texts` must fill several batches."""
    alone = {text: client.embed([text])[0] for text in set(texts)}

    def both_have_worked():
        np.testing.assert_array_equal(client.embed(texts), [alone[text] for text in texts])
        return all(seconds > 0 for _, seconds in server.samples("fuseline_device_busy_seconds_total"))

    wait_until(both_have_worked, "each executor has run a batch")
    for name in ("info", "memory_bytes", "busy_seconds_total"):
        series = server.samples(f"fuseline_device_{name}")
        assert [(own["device"], own["executor"]) for own, _ in series] == [(device, "0"), (device, "1")]
    busy = server.metric("fuseline_device_busy_seconds_total")
    assert busy == pytest.approx(server.metric("fuseline_batch_duration_seconds_sum"))
    assert server.metric("fuseline_batch_inputs_sum") == server.metric("fuseline_inputs_total")
    series = [line.rpartition(" ")[0] for line in server.metrics_text().splitlines() if line[0] != "#"]
    assert len(series) == len(set(series))


def refusal(action):
    """The status code's name and the message of a call that must fail."""
    with pytest.raises(grpc.RpcError) as failure:
        action()
    return failure.value.code().name, failure.value.details()


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)


class Client:
    """One connection. `defaults` are fields for every request, such as the model."""

    def __init__(self, address, **defaults):
        self.channel = grpc.insecure_channel(address, CHANNEL_OPTIONS)
        self.defaults = defaults

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    def raw(self, method):
        """The method, taking a request's bytes."""
        response = getattr(messages(), f"{method}Response")
        return self.channel.unary_unary(f"/{SERVICE}/{method}", response_deserializer=response.FromString)

    def encode(self, method, inputs, **fields):
        return request(method, inputs, **self.defaults | fields).SerializeToString()

    def start(self, method, inputs, timeout=PATIENCE, **fields):
        return self.raw(method).future(self.encode(method, inputs, **fields), timeout=timeout)

    def call(self, method, inputs, timeout=PATIENCE, **fields):
        return self.raw(method)(self.encode(method, inputs, **fields), timeout=timeout)

    def stream(self, inputs, timeout=PATIENCE, **fields):
        """An iterator of GenerateStream's replies, which is also the call."""
        parse = messages().GenerateResponse.FromString
        method = self.channel.unary_stream(f"/{SERVICE}/GenerateStream", response_deserializer=parse)
        return method(self.encode("Generate", inputs, **fields), timeout=timeout)

    def embed(self, inputs, **fields):
        return vectors_of(self.call("Embed", inputs, **fields))

    def logits(self, inputs, **fields):
        """[inputs, labels], in the labels' own order."""
        results = self.call("Classify", inputs, raw_scores=True, **fields).classifications
        return np.array([[s.score for s in sorted(r.scores, key=lambda s: s.index)] for r in results])

    def models(self):
        return {model.name: model for model in self.raw("ListModels")(b"", timeout=PATIENCE).models}


@dataclasses.dataclass
class HttpReply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def read(cls, response):
        return cls(response.status, response.headers, response.read())

    @property
    def json(self):
        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.body.decode())

    @property
    def result(self):
        assert self.status == 200, self.body
        return self.json

    @property
    def message(self):
        """Of a failure, in any protocol."""
        return self.json.get("message") or self.json["error"]


def clean_environment(extra=None):
    """This process's environment without the user's own Fuseline settings."""
    return {k: v for k, v in os.environ.items() if not k.startswith("FUSELINE_")} | (extra or {})


def run_to_end(*command, status=0, env=None):
    """Runs a command that must end with `status`, and gives all that it printed."""
    done = subprocess.run(
        list(map(str, command)),
        env=clean_environment(env),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=PATIENCE,
        check=False,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


class Server:
    """A running `fuseline serve` on free ports. Leaving its `with` block checks that it stops cleanly.

    With `loading`, it waits only until the ports are open. `status` is the exit status to expect.
    """

    def __init__(self, program, *arguments, env=None, prefix=(), command=("serve",), loading=False, status=0):
        self.status = status
        wrapper = shlex.split(os.environ.get("FUSELINE_TEST_WRAPPER", ""))
        self.process = subprocess.Popen(
            [*prefix, *wrapper, program, *command, *map(str, arguments)],
            env=clean_environment(TEST_SETTINGS | (env or {})),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        self.lines = []
        self.reader = threading.Thread(target=lambda: [self.lines.append(x) for x in self.process.stdout])
        self.reader.start()
        self.pid = self.process.pid
        try:
            # An example call is the last thing that it prints.
            phase, last = ("loading", "and loading: ") if loading else ("ready", SERVICE)
            wait_until(lambda: last in self.log or not self.reader.is_alive(), f"the server is {phase}")
            ready = re.search(
                rf"{phase}: gRPC on (\S+), HTTP on (\S+), metrics on (http\S+/metrics)", self.log
            )
            assert ready, f"the server did not start:\n{self.log}"
        except BaseException:
            self.process.kill()
            raise
        self.address, self.url, self.metrics_url = ready.groups()
        # A wrapper such as compute-sanitizer does not pass signals on, so they go to its descendant.
        while wrapper and (children := self.children()):
            self.pid = children[0]

    def children(self):
        lists = Path(f"/proc/{self.pid}/task").glob("*/children")
        return [int(pid) for path in lists for pid in path.read_text().split()]

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if self.process.poll() is None:
            os.kill(self.pid, signal.SIGTERM)
        try:
            status = self.wait()
        finally:
            self.process.kill()
        assert failure or status == self.status, f"the server ended with status {status}:\n{self.log}"

    @property
    def log(self):
        return "".join(self.lines)

    def wait(self):
        status = self.process.wait(PATIENCE)
        self.reader.join()
        return status

    def client(self, **defaults):
        return Client(self.address, **defaults)

    def connect(self):
        return http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=PATIENCE)

    def ask(self, verb, path, body=None, headers=None):
        with contextlib.closing(self.connect()) as connection:
            connection.request(verb, path, body, headers or {})
            return HttpReply.read(connection.getresponse())

    def get(self, path, headers=None):
        return self.ask("GET", path, headers=headers)

    def post(self, path, body, headers=None):
        """`body` is bytes, or else is sent as JSON."""
        return self.ask("POST", path, body if isinstance(body, bytes) else json.dumps(body), headers)

    def metrics_text(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.metrics_url, timeout=PATIENCE) as response:
            return response.read().decode()

    def samples(self, name, **labels):
        """The labels and value of each series of `name` that has these labels."""
        found = []
        for own, value in re.findall(rf"^{name}\{{(.*)\}} (\S+)$", self.metrics_text(), re.MULTILINE):
            own = {key: json.loads(text) for key, text in re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', own)}
            if labels.items() <= own.items():
                found.append((own, float(value)))
        return found

    def metric(self, name, **labels):
        found = self.samples(name, **labels)
        assert found, f"there is no series {name} with {labels}"
        return sum(value for _, value in found)

    def wait_until_idle(self):
        wait_until(lambda: self.metric("fuseline_admitted_calls") == 0, "every permit has come back")
        for gauge in ("fuseline_queue_depth", "fuseline_admitted_inputs", "fuseline_admitted_bytes"):
            assert self.metric(gauge) == 0
