#!/usr/bin/env python3
"""Measures real models in int8 and FP8 through the server, on inputs that did not calibrate them.

    .deps/reference/bin/python bench/precision.py stsb-en-dev.csv PHOTOS OUT [--device cuda] [--only REGEX]

Each is held against fp32 on the CPU. OUT gets the plans, and the fp32 results, which later runs reuse. A CPU
imitates FP8, so it has no speed there. The exit status is 1 if int8 misses a target.
"""

import argparse
import csv
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr
from server_process import cpu_seconds, start_server

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "python" / "src"))

from fuseline import Client, Model  # noqa: E402

WITH_TARGETS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "google/vit-base-patch16-224",
)
OTHERS = ("google-bert/bert-base-uncased", "cross-encoder/ms-marco-MiniLM-L6-v2")
LEAST_SHARE = 0.75
LEAST_COSINE = 0.995
MOST_SPEARMAN_LOST = 0.3
LEAST_SAME_CLASS = 0.97


@dataclass
class Data:
    pairs: list[tuple[str, str]]
    similarities: list[float]
    photos: list[Path]


@dataclass
class Run:
    model: Model
    results: np.ndarray
    load_seconds: float
    device_seconds: float  # On a CPU, those of all the server's threads, which other programs disturb less.


def results_of(client: Client, model: Model, data: Data) -> np.ndarray:
    if "embed" in model.tasks:
        prompt = "query: " if "e5" in model.name else ""  # As its model card asks.
        return client.embed([prompt + sentence for pair in data.pairs for sentence in pair])
    inputs: Any = data.photos if "image" in model.modalities else data.pairs
    found = client.classify(inputs, raw_scores=True)
    return np.array([[label.score for label in sorted(one.scores, key=lambda s: s.index)] for one in found])


def run(options: argparse.Namespace, source: str, device: str, precision: str, data: Data) -> Run:
    arguments = [source, "--device", device, "--precision", precision, "--threads", options.threads]
    arguments += ["--plan-cache", "none"]
    if precision in ("int8", "fp8"):
        plan = options.out / f"{Path(source).name}-{precision}.json"
        plan.unlink(missing_ok=True)
        arguments += ["--plan", str(plan)]
    with (
        start_server(options.program, arguments, FUSELINE_IMITATE_FP8="1") as server,
        Client(server.address, timeout=3600) as client,
    ):
        pid, log = server.pid, server.log
        clock = (lambda: cpu_seconds(pid)) if device == "cpu" else time.perf_counter
        loading = cpu_seconds(pid) if device == "cpu" else float(re.findall(r"loaded .* in (\S+) s", log)[0])
        model, began = client.models()[0], clock()
        return Run(model, results_of(client, model, data), loading, clock() - began)


def cosines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def judge(found: Run, exact: np.ndarray, data: Data) -> tuple[str, bool]:
    """Its accuracy in words, and whether that meets the targets."""
    ours = found.results
    if "image" in found.model.modalities:
        same = ours.argmax(1) == exact.argmax(1)
        right = (ours.argmax(1) == [int(photo.name[:3]) for photo in data.photos]).sum()
        words = (
            f"same class {same.sum()}/{len(same)}, right {right}, cosine {cosines(ours, exact).mean():.5f}"
        )
        return words, same.mean() >= LEAST_SAME_CLASS

    def spearman(rows: np.ndarray) -> float:
        scores = rows[:, 0] if rows.shape[1] == 1 else cosines(rows[::2], rows[1::2])
        return 100 * spearmanr(scores, data.similarities).statistic

    closeness = np.corrcoef(ours[:, 0], exact[:, 0])[0, 1:] if ours.shape[1] == 1 else cosines(ours, exact)
    lost = spearman(exact) - spearman(ours)
    words = f"Spearman {spearman(ours):.2f} ({-lost:+.2f}), cosine {closeness.mean():.5f}"
    words += f", least {closeness.min():.5f}"
    return words, lost <= MOST_SPEARMAN_LOST and closeness.mean() >= LEAST_COSINE


def measure(options: argparse.Namespace, source: str, data: Data) -> bool:
    print(source, flush=True)
    stored, met = options.out / f"{Path(source).name}-fp32.npy", True
    targets = [(options.device, precision) for precision in options.precisions.split(",")]
    if not stored.exists():
        targets = [("cpu", "auto"), *(target for target in targets if target != ("cpu", "auto"))]
    for device, precision in targets:
        judged = precision == "int8" and source in WITH_TARGETS
        try:
            found = run(options, source, device, precision, data)
        except ChildProcessError as error:
            print(f"  {precision}: {str(error).splitlines()[-1]}", flush=True)
            met &= not judged
            continue
        if not stored.exists():
            np.save(stored, found.results)
        words, accurate = judge(found, np.load(stored), data)
        words += f"; loads in {found.load_seconds:.1f} s"
        if (device, precision) != ("cpu", "fp8"):
            words += f"; {len(found.results) / found.device_seconds:.1f} inputs/s"
        if found.model.plan:
            part = found.model.plan.parts[0]
            words += f"\n        {part.work_share:.1%} in 8 bits, own cosine {part.mean_cosine:.5f}"
            words += f", kept: {' '.join(part.kept_layers) or 'none'}"
            accurate &= part.work_share >= LEAST_SHARE
        print(f"  {found.model.precision}: {words}{' MISSED' * (judged and not accurate)}", flush=True)
        met &= accurate or not judged
    return met


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sts", type=Path, help="rows of two sentences and their similarity")
    parser.add_argument("photos", type=Path, help="JPEGs whose names start with their ImageNet class")
    parser.add_argument("out", type=Path)
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "bin" / "fuseline")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", default="0")
    parser.add_argument("--precisions", default="auto,int8,fp8")
    parser.add_argument("--only", default="", help="the models whose ids match")
    options = parser.parse_args()

    with options.sts.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    photos = sorted(options.photos.glob("*.jpg"))
    data = Data([(row[0], row[1]) for row in rows], [float(row[2]) for row in rows], photos)
    options.out.mkdir(parents=True, exist_ok=True)
    sources = [source for source in WITH_TARGETS + OTHERS if re.search(options.only, source)]
    missed = [source for source in sources if not measure(options, source, data)]
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
