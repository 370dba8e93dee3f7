#!/usr/bin/env python3
"""Starts the server with default flags, and holds each kind of load against its target.

    serve_targets.py --data FOLDER [--only REGEX] [--json FILE] [--outlines FOLDER]
    serve_targets.py --save-outlines FOLDER

For a host with no network, save the models' outlines (all but the weights) on another, and name them with
--outlines: the weights are then random. Exits 1 if a row is short of its target. See docs/benchmarks.md.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import serve_fixtures
from server_process import ServerProcess, as_flags, cpu_seconds, own_variables, start_server

TEXTS_A_CALL = 32
QUERY_TOKENS = 16
BULK_TOKENS = 128
BULK_INPUTS = 256
BULK_SHARE = 16384 * 4 // 5  # The inputs that one caller may have in a queue of the default size.

Figures = dict[str, Any]


@dataclass
class Rig:
    """A running server, and the ways to measure it."""

    args: argparse.Namespace
    scratch: Path
    folders: dict[str, Path]
    sentences: Path
    server: ServerProcess
    batch_tokens: dict[str, int]
    engine_times: dict[str, float] = field(default_factory=dict)

    def bench(self, suite: str, **flags: Any) -> Figures:
        out = self.scratch / "figures.json"
        command = [self.args.program, "bench", suite, *as_flags(flags | {"json": out})]
        subprocess.run(command, check=True, stdout=None if self.args.verbose else subprocess.DEVNULL)
        return json.loads(out.read_text())[0]

    def engine_ms(self, case: str) -> float:
        if case not in self.engine_times:
            self.engine_times[case] = self.bench("models", cases=case)["us"] / 1e3
        return self.engine_times[case]

    def full_batch(self, model: str, tokens: int) -> tuple[int, float]:
        """Its tokens, and the engine's milliseconds for it."""
        count = max(1, self.batch_tokens[model] // tokens)
        return count * tokens, self.engine_ms(f"{model} {count}x{tokens}")

    def usage(self) -> tuple[float, float, float]:
        return (
            time.monotonic(),
            cpu_seconds(self.server.pid),
            self.server.metric("fuseline_device_busy_seconds_total"),
        )

    def load(self, **flags: Any) -> Figures:
        """The load generator's figures, with the server's use of cores and device in mid-run."""
        seconds = self.args.seconds
        samples = []
        timers = [threading.Timer(at * seconds, lambda: samples.append(self.usage())) for at in (0.6, 1.2)]
        for timer in timers:
            timer.start()
        flags = {"target": self.server.address, "duration": seconds, "warm_up": seconds / 4} | flags
        figures = self.bench("serve", **flags)
        for timer in timers:
            timer.join()
        wall, cpu, device = (after - before for before, after in zip(*samples))
        return figures | {"server_cores": cpu / wall, "device_busy": device / wall}

    def queries(self, model: str, **flags: Any) -> Figures:
        return self.load(model=model, texts=self.sentences, tokens=QUERY_TOKENS, **flags)


@dataclass
class Row:
    measured: str
    target: str
    met: bool
    load: Figures


def full_load(rig: Rig, model: str, tokens: int, **flags: Any) -> Figures:
    calls = max(
        16, 12 * rig.batch_tokens[model] // (TEXTS_A_CALL * tokens)
    )  # A dozen batches' worth, or more.
    flags |= {"texts": rig.sentences, "tokens": tokens, "inputs": TEXTS_A_CALL}
    return rig.load(model=model, concurrency=calls, connections=8, **flags)


def text_throughput(rig: Rig, model: str, tokens: int, share: float) -> Row:
    batch, engine_ms = rig.full_batch(model, tokens)
    engine = batch / engine_ms * 1e3
    load = full_load(rig, model, tokens)
    ours = load["tokens_per_second"]
    return Row(
        f"{ours:,.0f} tokens/s = {ours / engine:.1%}",
        f"≥ {share:.0%} of {engine:,.0f}",
        ours >= share * engine,
        load,
    )


def http_beside_grpc(rig: Rig, model: str, share: float | None) -> Row:
    """/v1/embeddings with base64 against the native Embed, on the same texts. They take turns, since a card
    slows as it warms."""
    over_http = {"protocol": "openai", "target": rig.server.url, "tokenizer": rig.folders[model]}
    loads = [full_load(rig, model, 50, **flags) for flags in ({}, over_http, over_http, {})]
    first, second, third, last = (load["calls_per_second"] for load in loads)
    http, grpc = (second + third) / 2, (first + last) / 2
    if grpc == 0:
        sys.exit(f"no call of {model} ended in time; raise --seconds")
    return Row(
        f"{http:,.0f} calls/s = {http / grpc:.1%}",
        f"≥ {share:.0%} of gRPC's {grpc:,.0f}" if share else f"none; gRPC has {grpc:,.0f}",
        http >= (share or 0) * grpc,
        loads[2] | {"turns": loads},
    )


def single_calls(rig: Rig, model: str) -> Row:
    load = rig.queries(model, concurrency=512)
    return Row(f"{load['calls_per_second']:,.0f} calls/s", "≥ 50,000", load["calls_per_second"] >= 50e3, load)


def idle_latency(rig: Rig, model: str) -> Row:
    engine = rig.engine_ms(f"{model} 1x{QUERY_TOKENS}")
    rate = max(1, min(200, int(200 / engine)))  # Slowly enough that every thread falls asleep between calls.
    health = rig.load(health=True, rate=rate)["p50_ms"]
    load = rig.queries(model, rate=rate)
    limit = health + engine + 0.4
    target = f"≤ {health:.3f} + {engine:.3f} + 0.4 = {limit:.3f}"
    return Row(f"p50 {load['p50_ms']:.3f} ms", target, load["p50_ms"] <= limit, load)


def queries_beside_bulk(rig: Rig, model: str) -> Row:
    _, batch_ms = rig.full_batch(model, BULK_TOKENS)
    flags = {"target": rig.server.address, "model": model, "texts": rig.sentences, "tokens": BULK_TOKENS}
    # One call more than the queue takes from one caller.
    flags |= {"inputs": BULK_INPUTS, "concurrency": BULK_SHARE // BULK_INPUTS + 1, "connections": 1}
    command = [rig.args.program, "bench", "serve", *as_flags(flags | {"duration": rig.args.seconds + 600})]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as bulk:
        try:
            while bulk.poll() is None and rig.server.metric("fuseline_admitted_inputs") < 0.9 * BULK_SHARE:
                time.sleep(0.05)
            load = rig.queries(model, rate=max(1, min(500, int(5000 / batch_ms))))
            if bulk.poll() is not None:
                sys.exit("the bulk job ended before the queries did")
        finally:
            bulk.terminate()
    limit = 3 * batch_ms + 1
    return Row(
        f"{load['refused']} refused, p99 {load['p99_ms']:.2f} ms",
        f"none; ≤ 3 × {batch_ms:.2f} + 1 = {limit:.2f}",
        load["refused"] == 0 and load["p99_ms"] <= limit,
        load,
    )


def small_photos(rig: Rig, model: str) -> Row:
    load = rig.load(model=model, images=rig.args.data / "photos", inputs=16, concurrency=32, connections=8)
    ours = load["inputs_per_second"]
    return Row(f"{ours:,.0f} images/s", "≥ 8,000", ours >= 8000, load)


def phone_photos(rig: Rig, model: str) -> Row:
    photos = serve_fixtures.write_phone_photos(rig.args.data / "photos", rig.scratch / "phone")
    load = rig.load(model=model, images=photos, concurrency=2 * len(os.sched_getaffinity(0)), connections=8)
    peers = serve_fixtures.peer_images_a_second(rig.folders[model], photos, rig.args.seconds)
    ours, peer = load["inputs_per_second"], max(peers.values())
    measured = f"{ours:,.1f} images/s = {ours / peer:.2f}×"
    return Row(measured, f"≥ 2× {peer:,.1f}", ours >= 2 * peer, load | {"peers": peers})


# A name starts with its model's.
ROWS: dict[str, Callable[[Rig, str], Row]] = {
    "bert-base 32x50": partial(text_throughput, tokens=50, share=0.9),
    "bert-base 32x512": partial(text_throughput, tokens=512, share=0.9),
    "minilm-l6 32x50": partial(text_throughput, tokens=50, share=0.7),
    "minilm-l6 32x256": partial(text_throughput, tokens=256, share=0.7),
    "bert-base http": partial(http_beside_grpc, share=0.8),
    "minilm-l6 http": partial(http_beside_grpc, share=None),
    "minilm-l6 single": single_calls,
    "bert-base idle": idle_latency,
    "minilm-l6 idle": idle_latency,
    "bert-base beside bulk": queries_beside_bulk,
    "minilm-l6 beside bulk": queries_beside_bulk,
    "vit-base photos": small_photos,
    "vit-base 12 MP": phone_photos,
}


@contextmanager
def serve(args: argparse.Namespace, models: list[str], scratch: Path) -> Iterator[Rig]:
    folders = {
        name: serve_fixtures.model_folder(args.program, name, args.outlines, scratch) for name in models
    }
    sentences = serve_fixtures.write_sentences(args.data / "stsb" / "stsb-en-dev.csv", scratch / "texts.txt")
    named = [f"{model}={folder}" for model, folder in folders.items()]
    with start_server(args.program, named, **own_variables()) as server:
        batches = {m: int(n) for m, n in re.findall(r"loaded (\S+) .* (\d+) a batch", server.log)}
        yield Rig(args, scratch, folders, sentences, server, batches)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--program", type=Path, default=Path(__file__).parents[1] / "build/bin/fuseline")
    parser.add_argument("--data", type=Path, help="a folder with stsb/stsb-en-dev.csv and photos/*.jpg")
    parser.add_argument("--only", type=re.compile, default="", help=f"of: {', '.join(ROWS)}")
    parser.add_argument("--seconds", type=float, default=2, help="for each measurement; default 2")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    parser.add_argument("--outlines", type=Path, help="serve these outlines, with random weights")
    parser.add_argument(
        "--save-outlines", type=Path, help="download the models, save their outlines and stop"
    )
    parser.add_argument("--verbose", action="store_true", help="also show each benchmark's own table")
    args = parser.parse_args()
    args.rows = [name for name in ROWS if args.only.search(name)]
    if not args.rows:
        parser.error(f"--only matches none of: {', '.join(ROWS)}")
    if not args.program.is_file():
        parser.error(f"{args.program} does not exist; run ./dev build, or give --program")
    if not args.save_outlines and not (args.data and (args.data / "stsb/stsb-en-dev.csv").is_file()):
        parser.error("--data must name a folder with stsb/stsb-en-dev.csv and photos/*.jpg")
    args.program = args.program.resolve()
    return args


def main() -> int:
    args = parse_arguments()
    models = sorted({name.split()[0] for name in args.rows})
    if args.save_outlines:
        for model in models:
            serve_fixtures.save_outline(
                serve_fixtures.download(args.program, model), args.save_outlines / model
            )
        return 0

    results = []
    with tempfile.TemporaryDirectory() as scratch, serve(args, models, Path(scratch)) as rig:
        print(f"{'load':23}{'measured':32}{'target':41}{'p50 ms':>8}{'p99 ms':>8}{'cores':>7}{'device':>7}")
        for name in args.rows:
            row = ROWS[name](rig, name.split()[0])
            print(
                f"{name:23}{row.measured:32}{row.target:34}{'ok' if row.met else 'SHORT':7}"
                "{p50_ms:8.2f}{p99_ms:8.2f}{server_cores:7.1f}{device_busy:7.0%}".format(**row.load),
                flush=True,
            )
            results.append({"name": name} | asdict(row))
            if args.json:
                args.json.write_text(json.dumps(results, indent=1, ensure_ascii=False), encoding="utf-8")
    return 0 if all(row["met"] for row in results) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ChildProcessError as error:
        sys.exit(str(error))
