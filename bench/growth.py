#!/usr/bin/env python3
"""Sends each kind of load at one size and at ten times that, and shows how CPU time and memory grow.

    growth.py [--only REGEX]

Each size gets a fresh server on loopback. Exits 1 if either grows over twentyfold. See docs/limits.md.
"""

import argparse
import base64
import contextlib
import http.client
import io
import json
import re
import resource
import socket
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
from PIL import Image
from serve_fixtures import MODELS
from server_process import ServerProcess, own_variables, resident_bytes, start_server

NATIVE = "/fuseline.v1.Inference"
SENTENCE = "The ferry leaves at dawn. "
# Less than these is noise, and is taken to be this much.
LEAST_SECONDS = 0.005
LEAST_BYTES = 4e6


def post(server: ServerProcess, path: str, body: dict[str, Any] | Iterable[bytes]) -> None:
    with contextlib.closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
        connection.request("POST", path, json.dumps(body) if isinstance(body, dict) else body)
        reply = connection.getresponse()
        if reply.status != 200:
            sys.exit(f"{path} failed: {reply.read().decode()}")
        reply.read()


def open_channel(server: ServerProcess) -> grpc.Channel:
    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    return grpc.insecure_channel(server.address, options)


def texts_over_grpc(server: ServerProcess, count: int) -> None:
    one_input = b"\x12\x03\x0a\x01a"  # inputs { text: "a" }
    with open_channel(server) as channel:
        channel.unary_unary(f"{NATIVE}/Embed")(one_input * count)


def open_streams(server: ServerProcess, count: int) -> None:
    """Each says hello in HTTP/2's own terms, since grpcio would take a thread for it."""
    fields = {
        ":method": "POST",
        ":scheme": "http",
        ":path": "/tei.v1.Embed/EmbedStream",
        ":authority": "bench",
    }
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    block = "".join(
        f"\0{chr(len(name))}{name}{chr(len(value))}{value}" for name, value in fields.items()
    ).encode()
    with connect(server) as connection, connection.makefile("rb") as replies:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0")
        for stream in range(1, 2 * count, 2):
            connection.sendall(len(block).to_bytes(3) + b"\1\4" + stream.to_bytes(4) + block)
            kind = None
            while kind != 1:  # Until its headers come.
                length, kind, flags = int.from_bytes(replies.read(3)), *replies.read(6)[:2]
                replies.read(length)
                if (kind, flags) == (4, 0):
                    connection.sendall(b"\0\0\0\4\1\0\0\0\0")


def connect(server: ServerProcess) -> socket.socket:
    host, port = server.url.removeprefix("http://").rsplit(":", 1)
    return socket.create_connection((host, int(port)))


def open_connections(server: ServerProcess, count: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            connection = stack.enter_context(connect(server))
            connection.sendall(b"GET /info HTTP/1.1\r\nHost: bench\r\n\r\n")
            if not connection.recv(4096).startswith(b"HTTP/1.1 200"):
                sys.exit("a connection was refused")


def images(server: ServerProcess, pixels: int, kind: str = "JPEG", count: int = 1, size: int = 0) -> None:
    file, side = io.BytesIO(), int(pixels**0.5)
    Image.radial_gradient("L").resize((side, side)).convert("RGB").save(file, kind)
    image = {"image": base64.b64encode(file.getvalue().ljust(size, b"\0")).decode()}
    post(server, f"{NATIVE}/Classify", {"inputs": [image] * count})


@dataclass
class Case:
    size: int
    send: Callable[[ServerProcess, int], None]
    model: str = "minilm-l6"


def uncut(server: ServerProcess, piece: str, characters: int) -> None:
    post(server, "/tokenize", {"inputs": piece * (characters // len(piece))})


CASES = {
    "characters, cut": Case(
        999_999, lambda s, n: post(s, "/embed", {"inputs": SENTENCE * (n // len(SENTENCE))})
    ),
    "characters, all tokenised": Case(200_000, lambda s, n: uncut(s, SENTENCE, n)),
    "characters of one word": Case(500_000, lambda s, n: uncut(s, "x", n)),
    "token ids": Case(300_000, lambda s, n: post(s, "/embed", {"inputs": [7] * n})),
    "inputs, HTTP": Case(1600, lambda s, n: post(s, "/v1/embeddings", {"input": ["a"] * n})),
    "inputs, gRPC": Case(1600, texts_over_grpc),
    "JSON fields": Case(
        100_000, lambda s, n: post(s, "/embed", {"inputs": "a"} | dict.fromkeys(map(str, range(n))))
    ),
    "chunks of 1 kB": Case(
        20_000, lambda s, n: post(s, "/embed", iter([b'{"inputs": "a"}', *[b" " * 1000] * n]))
    ),
    "pixels, JPEG": Case(6_000_000, images, "vit-base"),
    "pixels, PNG": Case(6_000_000, lambda s, n: images(s, n, "PNG"), "vit-base"),
    "photos of 5 MB": Case(3, lambda s, n: images(s, 12_000_000, count=n, size=5_000_000), "vit-base"),
    "connections": Case(900, open_connections),
    "streams": Case(3000, open_streams),
}


def cpu_time(pid: int) -> float:
    """In seconds, but finer than the ticks of `cpu_seconds`."""
    return time.clock_gettime(~pid << 3 | 2)  # As clock_getcpuclockid makes it.


def measure(program: Path, case: Case, size: int) -> tuple[float, float]:
    """The server's CPU seconds, and how far its memory rose at most."""
    with start_server(program, [MODELS[case.model]], **own_variables()) as server:
        Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # Forgets the peak of the load.
        seconds, resident = cpu_time(server.pid), resident_bytes(server.pid)
        case.send(server, size)
        [peak] = re.findall(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{server.pid}/status").read_text())
        return cpu_time(server.pid) - seconds, int(peak) * 1024 - resident


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--program", type=Path, default=Path(__file__).parents[1] / "build/bin/fuseline")
    parser.add_argument("--only", type=re.compile, default="", help=f"of: {'; '.join(CASES)}")
    args = parser.parse_args()
    print(f"{'':27}{'size':>10}{'CPU ms':>9}{'MB':>7}{'ten times: CPU ms':>20}{'MB':>7}")
    linear = True
    for name in filter(args.only.search, CASES):
        case = CASES[name]
        (seconds, memory), (more_seconds, more_memory) = (
            measure(args.program, case, case.size * k) for k in (1, 10)
        )
        met = more_seconds <= 20 * max(seconds, LEAST_SECONDS) and more_memory <= 20 * max(
            memory, LEAST_BYTES
        )
        linear &= met
        figures = f"{seconds * 1e3:9.0f}{memory / 1e6:7.0f}{more_seconds * 1e3:20.0f}{more_memory / 1e6:7.0f}"
        print(f"{name:27}{case.size:10,}{figures}  {'ok' if met else 'SHORT'}", flush=True)
    return 0 if linear else 1


if __name__ == "__main__":
    sys.exit(main())
