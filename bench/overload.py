#!/usr/bin/env python3
"""Offers a server on loopback ten times what it can serve, and shows what becomes of it.

    overload.py [--model bert-base] [--outlines FOLDER] [--json FILE] [-- FLAG OF THE SERVER...]

The queue should fill within the warm-up and empty soon after the end, so give a slow device a short one:
-- --max-queued-inputs 256. Exits 1 if a row is short of its target. See docs/limits.md.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import serve_fixtures
from server_process import ServerProcess, as_flags, get, own_variables, resident_bytes, start_server

TIMES_CAPACITY = 10
PROBES_A_SECOND = 10
CONNECTIONS = 8  # Over HTTP, the load generator's threads.

Figures = dict[str, Any]


@dataclass
class Row:
    name: str
    measured: str
    target: str
    met: bool


@dataclass
class Rig:
    args: argparse.Namespace
    server: ServerProcess
    folder: Path
    scratch: Path

    @contextmanager
    def generator(self, name: str, **flags: Any) -> Iterator[Figures]:
        """Runs `fuseline bench serve` beside the block. What it yields is filled once both have ended."""
        out = self.scratch / f"{name}.json"
        command = [self.args.program, "bench", "serve", *as_flags(flags | {"json": out})]
        figures: Figures = {}
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            yield figures
        if process.returncode != 0:
            raise ChildProcessError(f"the load generator for {name} failed")
        figures |= json.loads(out.read_text())[0]

    def calls(self, protocol: str) -> dict[str, Any]:
        flags = {"protocol": protocol, "inputs": self.args.inputs, "tokens": self.args.tokens}
        flags |= {"connections": CONNECTIONS, "target": self.server.address}
        if protocol != "native":
            flags |= {"tokenizer": self.folder, "model": "model", "target": self.server.url}
        return flags

    def peak(self, protocol: str) -> float:
        """Calls a second, from as many callers as keep the device busy with none refused."""
        flags = self.calls(protocol) | {"concurrency": self.args.concurrency}
        for seconds in (self.args.seconds / 3 * longer for longer in (1, 4, 16)):
            with self.generator("peak", duration=seconds, warm_up=seconds / 4, **flags) as load:
                pass
            if load["refused"]:
                sys.exit("the queue does not hold the calls that measure the peak; lower --concurrency")
            if load["calls_per_second"]:
                return float(load["calls_per_second"])
        sys.exit("no call ended in time; raise --seconds")


def milliseconds_to_get(url: str) -> float:
    start = time.perf_counter()
    get(url)
    return (time.perf_counter() - start) * 1e3


def sample(measure: Callable[[], float], seconds: float) -> list[float]:
    values, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        values.append(measure())
        time.sleep(1 / PROBES_A_SECOND)
    return values


def latency_row(name: str, median: float, worst: float) -> Row:
    return Row(name, f"median {median:.1f} ms, worst {worst:.1f} ms", "≤ 100 ms", worst <= 100)


def overload(rig: Rig, protocol: str) -> list[Row]:
    server, seconds, warm_up = rig.server, rig.args.seconds, rig.args.seconds / 3
    before = rig.peak(protocol)
    probe_port = server.metrics_url.removesuffix("/metrics")
    probes = {
        "/readyz, metrics port": f"{probe_port}/readyz",
        "/metrics, metrics port": server.metrics_url,
        "/health, HTTP port": f"{server.url}/health",
    }
    timing = {"duration": seconds, "warm_up": warm_up}
    with (
        rig.generator(
            "load", rate=math.ceil(TIMES_CAPACITY * before), **timing, **rig.calls(protocol)
        ) as load,
        rig.generator("health", health=True, rate=PROBES_A_SECOND, target=server.address, **timing) as health,
        ThreadPoolExecutor(len(probes)) as pool,
    ):
        time.sleep(warm_up)
        waits = {
            name: pool.submit(sample, partial(milliseconds_to_get, url), seconds)
            for name, url in probes.items()
        }
        memory = sample(lambda: resident_bytes(server.pid) / 1e6, seconds)
    peak = max(before, rig.peak(protocol))

    useful = load["calls_per_second"]
    offered = useful + load["refused"] / seconds
    quarters = [max(memory[len(memory) * i // 4 : len(memory) * (i + 1) // 4 + 1]) for i in range(4)]
    return [
        Row("offered", f"{offered:,.0f} calls/s = {offered / before:.1f}×", "≥ 9×", offered >= 9 * before),
        Row(
            "served",
            f"{useful:,.1f} calls/s = {useful / peak:.1%}",
            f"≥ 90% of {peak:,.1f}",
            useful >= 0.9 * peak,
        ),
        Row(
            "memory by quarter",
            ", ".join(f"{size:,.0f}" for size in quarters) + " MB",
            "last ≤ second + 5%",
            quarters[3] <= 1.05 * quarters[1],
        ),
        latency_row("gRPC health", health["p50_ms"], health["max_ms"]),
        *(
            latency_row(name, statistics.median(own.result()), max(own.result()))
            for name, own in waits.items()
        ),
    ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--program", type=Path, default=Path(__file__).parents[1] / "build/bin/fuseline")
    add(
        "--model",
        default="bert-base",
        help="bert-base (the default), minilm-l6, or an embedder's id or folder",
    )
    add("--outlines", type=Path, help="those of serve_targets.py --save-outlines, for random weights")
    add(
        "--protocol", action="append", choices=("native", "openai", "tei-http"), help="default: the first two"
    )
    add("--inputs", type=int, default=32, help="texts in a call; default 32")
    add("--tokens", type=int, default=128, help="in a text; default 128")
    add("--concurrency", type=int, default=64, help="calls in flight for the peak; default 64")
    add("--seconds", type=float, default=6, help="of overload, for each protocol; default 6")
    add("--server-cpus", type=int, help="keep the server on this many CPUs, and the load on the others")
    add("--json", type=Path, help="also write the rows to this file")
    add("flags", nargs="*", metavar="FLAG", help="for the server, after --")
    args = parser.parse_args()
    if not args.program.is_file():
        parser.error(f"{args.program} does not exist; run ./dev build, or give --program")
    if args.server_cpus is not None and not 0 < args.server_cpus < len(os.sched_getaffinity(0)):
        parser.error("--server-cpus must leave at least one CPU to each side")
    args.program = args.program.resolve()
    return args


def main() -> int:
    args = parse_arguments()
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = serve_fixtures.model_folder(args.program, args.model, args.outlines, Path(scratch))
        cpus = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cpus[: args.server_cpus])  # A child takes its parent's.
        with start_server(args.program, [f"model={folder}", *args.flags], **own_variables()) as server:
            os.sched_setaffinity(0, cpus[args.server_cpus :])
            for protocol in args.protocol or ("native", "openai"):
                for row in overload(Rig(args, server, folder, Path(scratch)), protocol):
                    verdict = "ok" if row.met else "SHORT"
                    print(f"{protocol:10}{row.name:25}{row.measured:36}{row.target:22}{verdict}", flush=True)
                    results.append({"protocol": protocol} | asdict(row))
    if args.json:
        args.json.write_text(json.dumps(results, indent=1, ensure_ascii=False), encoding="utf-8")
    return 0 if all(row["met"] for row in results) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ChildProcessError as error:
        sys.exit(str(error))
