#!/usr/bin/env python3
"""Measures `fuseline serve` on the CPU: speed beside two peers, peak memory, and start-up time.

    .deps/reference/bin/python bench/cpu_peers.py stsb-en-dev.csv [--threads N] [--json FILE]

Speed is all-MiniLM-L6-v2 in fp32, from text to normalised vectors. Fuseline gets the sentences in the
file's order, over gRPC on loopback. ONNX Runtime and sentence-transformers run in this process, on
batches sorted by length, at the batch size that proves fastest. All share the same cores, in turns.
The exit status is 1 if a target is missed. Run it on an idle machine.
"""

import argparse
import csv
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from google.protobuf import descriptor_pb2, message_factory
from server_process import cpu_seconds, start_server

ROOT = Path(__file__).resolve().parent.parent
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_ONNX = "Xenova/all-MiniLM-L6-v2"
BERT_BASE = "google-bert/bert-base-uncased"
MEMORY_MARGIN_MB = 300
READY_SECONDS = 3
CLIENTS = 4
TEXTS_A_CALL = 128

Embedder = Callable[[list[str]], np.ndarray]


@cache
def message(name: str) -> Any:
    with tempfile.NamedTemporaryFile() as file:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}", f"-o{file.name}"]
        subprocess.run([*protoc, "fuseline/v1/inference.proto"], check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(file.read()).file
    return message_factory.GetMessages(files)[f"fuseline.v1.{name}"]


@dataclass
class Server:
    pid: int
    channel: grpc.Channel
    ready_seconds: float

    def embed(self, texts: list[str], texts_a_call: int = TEXTS_A_CALL) -> np.ndarray:
        request, response = message("EmbedRequest"), message("EmbedResponse")
        method = self.channel.unary_unary(
            "/fuseline.v1.Inference/Embed", request.SerializeToString, response.FromString
        )

        def call(first: int) -> np.ndarray:
            inputs = [{"text": text} for text in texts[first : first + texts_a_call]]
            reply = method(request(inputs=inputs, format="VECTOR_FORMAT_FP32_BYTES"), timeout=600)
            return np.stack([np.frombuffer(embedding.data, "<f4") for embedding in reply.embeddings])

        with ThreadPoolExecutor(CLIENTS) as pool:
            return np.concatenate(list(pool.map(call, range(0, len(texts), texts_a_call))))

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.pid)

    def peak_mb(self) -> float:
        """The most memory that was ever resident, mapped files and start-up included."""
        kib = Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        return int(kib) * 1024 / 1e6


@contextmanager
def serve(program: Path, model: str, threads: int) -> Iterator[Server]:
    began = time.perf_counter()
    with start_server(program, [model, "--device", "cpu", "--threads", str(threads)]) as process:
        ready_seconds = time.perf_counter() - began
        with grpc.insecure_channel(process.address, [("grpc.enable_http_proxy", 0)]) as channel:
            yield Server(process.pid, channel, ready_seconds)


def sentence_transformers(threads: int) -> Callable[[int, list[str]], np.ndarray]:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(threads)
    model = SentenceTransformer(MINILM, device="cpu")
    return lambda batch_size, texts: model.encode(texts, batch_size=batch_size)  # It sorts by itself.


def onnx_runtime(threads: int, path: str | None) -> Callable[[int, list[str]], np.ndarray]:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    path = path or hf_hub_download(MINILM_ONNX, "onnx/model.onnx")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)

    def embed(batch_size: int, texts: list[str]) -> np.ndarray:
        tokens = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        order = np.argsort([len(ids) for ids in tokens])
        sums = []
        for first in range(0, len(texts), batch_size):
            batch = [tokens[i] for i in order[first : first + batch_size]]
            mask = np.arange(len(batch[-1])) < np.array([[len(ids)] for ids in batch])
            ids = np.zeros(mask.shape, np.int64)
            ids[mask] = np.concatenate(batch)
            feed = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids}
            sums.append(np.einsum("bth,bt->bh", session.run(None, feed)[0], mask.astype(np.float32)))
        vectors = np.concatenate(sums)[np.argsort(order)]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return embed


@dataclass(order=True)
class Timing:
    seconds: float
    cpu_seconds: float  # Of this process and the server together.


def timed(embed: Embedder, texts: list[str], server: Server) -> Timing:
    time.sleep(0.5)  # The last contender's threads stop spinning.
    began, cpu = time.perf_counter(), time.process_time() + server.cpu_seconds()
    embed(texts)
    return Timing(time.perf_counter() - began, time.process_time() + server.cpu_seconds() - cpu)


def measure_speed(args: argparse.Namespace, texts: list[str], server: Server) -> dict[str, Any]:
    peers = {
        "sentence-transformers": sentence_transformers(args.threads),
        "ONNX Runtime": onnx_runtime(args.threads, args.onnx),
    }
    # This warms all three up, too.
    sample = texts[:: max(1, len(texts) // 100)]
    expected = peers["sentence-transformers"](32, sample)
    for name, got in (
        ("Fuseline", server.embed(sample)),
        ("ONNX Runtime", peers["ONNX Runtime"](32, sample)),
    ):
        if not (cosine := (got * expected).sum(axis=1).min()) >= 0.99999:
            sys.exit(f"{name} differs from sentence-transformers: a cosine is {cosine}")

    contenders: dict[str, Embedder] = {"Fuseline": server.embed}
    for name, peer in peers.items():
        size = args.batch_sizes[0]
        if len(args.batch_sizes) > 1:
            _, size = min((timed(partial(peer, size), texts, server), size) for size in args.batch_sizes)
        contenders[f"{name}, batch {size}"] = partial(peer, size)
    rounds = [[timed(embed, texts, server) for embed in contenders.values()] for _ in range(args.rounds)]

    print(f"{len(texts)} sentences on {args.threads} threads, the median of {args.rounds} rounds")
    results = {}
    for name, timings in zip(contenders, zip(*rounds)):
        rates = sorted(len(texts) / timing.seconds for timing in timings)
        rate, cpu = statistics.median(rates), statistics.median(timing.cpu_seconds for timing in timings)
        print(f"  {name:34} {rate:7.1f} a second ({rates[0]:.1f} to {rates[-1]:.1f}), {cpu:6.2f} s of CPU")
        results[name] = {"sentences_per_second": rate, "cpu_seconds": cpu}
    return results


def weights_mb(model: str) -> float:
    """The encoder's weights in fp32, without the pooler and heads that an embedder leaves unused."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(model, "model.safetensors"), "numpy") as file:
        names = filter(re.compile(r"(bert\.)?(embeddings|encoder)\.").match, file.keys())
        return 4 * sum(int(np.prod(file.get_slice(name).get_shape())) for name in names) / 1e6


def verdict(what: str, value: float, bound: str, limit: float) -> dict[str, Any]:
    met = value >= limit if bound == "at least" else value <= limit
    print(f"{what:52} {value:7.2f}  ({bound} {limit:.0f}: {'met' if met else 'MISSED'})", flush=True)
    return {"what": what, "value": value, "limit": limit, "met": met}


def memory_verdict(model: str, server: Server, texts: list[str]) -> dict[str, Any]:
    """Adds full batches of short texts, and of the longest that the model takes."""
    server.embed(texts[: CLIENTS * 48], 48)
    server.embed([" ".join(texts[i : i + 100]) for i in range(2 * CLIENTS)], 2)
    what = f"peak MB under load, {model.partition('/')[2]}"
    return verdict(what, server.peak_mb(), "at most", weights_mb(model) + MEMORY_MARGIN_MB)


def main() -> int:
    cpus = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sentences", type=Path, help="the STS Benchmark's CSV: sentence, sentence, score")
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/fuseline")
    parser.add_argument("--threads", type=int, default=len(cpus), help="all run on this many cores")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[16, 32, 64, 128], help="for the peers")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth sentence")
    parser.add_argument("--onnx", metavar="FILE", help=f"another export of MiniLM than {MINILM_ONNX}")
    parser.add_argument("--only", choices=["minilm", "bert-base"])
    parser.add_argument("--json", type=Path, metavar="FILE")
    args = parser.parse_args()
    if not 1 <= args.threads <= len(cpus):
        parser.error(f"--threads must be 1 to {len(cpus)}, the cores available, not {args.threads}")
    if min(args.rounds, args.every, *args.batch_sizes) < 1:
        parser.error("--rounds, --every and --batch-sizes must be positive")
    if not args.program.is_file():
        parser.error(f"{args.program} does not exist; run ./dev build, or give --program")
    if not args.sentences.is_file():
        parser.error(f"{args.sentences} is not a file")
    with args.sentences.open(encoding="utf-8-sig", newline="") as file:
        texts = [text for row in csv.reader(file) for text in row[:2]][:: args.every]
    if not texts:
        parser.error(f"{args.sentences} holds no sentences")
    os.sched_setaffinity(0, cpus[: args.threads])

    speed, verdicts = {}, []
    if args.only != "bert-base":
        with serve(args.program, MINILM, args.threads) as server:
            speed = measure_speed(args, texts, server)
            ours, *peers = (result["sentences_per_second"] for result in speed.values())
            verdicts.append(verdict("speed over the faster peer", ours / max(peers), "at least", 1))
            verdicts.append(memory_verdict(MINILM, server, texts))
    if args.only != "minilm":
        # This first start also fills the download cache and the page cache.
        with serve(args.program, BERT_BASE, args.threads) as server:
            verdicts.append(memory_verdict(BERT_BASE, server, texts))
        starts = []
        for _ in range(args.rounds):
            with serve(args.program, BERT_BASE, args.threads) as server:
                starts.append(server.ready_seconds)
        what = "seconds until a cached BERT-base is ready"
        verdicts.append(verdict(what, statistics.median(starts), "at most", READY_SECONDS))
    if args.json:
        report = {"threads": args.threads, "sentences": len(texts), "speed": speed, "targets": verdicts}
        args.json.write_text(json.dumps(report, indent=2) + "\n")
    return 0 if all(each["met"] for each in verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
