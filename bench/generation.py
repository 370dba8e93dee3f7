#!/usr/bin/env python3
"""Times generation through the server, for one call and for many at once, beside transformers' `generate`.

    .deps/reference/bin/python bench/generation.py [MODEL...] [--device cuda] [--json FILE] [-- FLAG...]

Both sides get the same device, precision and inputs, and decode greedily. transformers takes the inputs of
the concurrent calls as one padded batch. Only tokens up to an input's end count. The FLAGs go to the server.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc
import torch
import transformers
from server_process import start_server

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "python" / "src"))

from fuseline import Client  # noqa: E402
from fuseline._schema import SERVICE, message  # noqa: E402

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
SOURCE = (
    "translate English to German: On day {} of the voyage the ferry left the harbour at dawn, and although"
    " the wind rose steadily through the morning, the captain kept to his course, passed the old lighthouse"
    " shortly after noon, and brought all the passengers safely to the island before the rain began to fall"
    " on the fields."
)

Ids = list[list[int]]


def measure(run: Callable[[], Ids], rounds: int) -> tuple[float, Ids]:
    """The median of tokens a second, after a round that warms up, and the tokens."""
    ids = run()
    rates = []
    for _ in range(rounds):
        start = time.perf_counter()
        made = sum(map(len, run()))
        rates.append(made / (time.perf_counter() - start))
    return statistics.median(rates), ids


def served(channel: grpc.Channel, texts: list[str], most: int) -> Callable[[], Ids]:
    """By plain gRPC, since at a GPU's speed the Python client's own work would show."""
    generate = channel.unary_unary(
        f"/{SERVICE}/Generate", response_deserializer=message("GenerateResponse").FromString
    )
    requests = [
        message("GenerateRequest")(inputs=[{"text": text}], max_new_tokens=most).SerializeToString()
        for text in texts
    ]

    def run() -> Ids:
        calls = [generate.future(request) for request in requests]
        return [list(call.result().outputs[0].token_ids) for call in calls]

    return run


def in_process(model: Any, tokenizer: Any, texts: list[str], most: int) -> Callable[[], Ids]:
    def run() -> Ids:
        inputs = tokenizer(texts, padding=True, return_tensors="pt").to(model.device)
        rows = model.generate(**inputs, max_new_tokens=most, do_sample=False, num_beams=1)[:, 1:].tolist()
        end = tokenizer.eos_token_id
        return [row[: row.index(end) + 1] if end in row else row for row in rows]

    return run


def compare(source: str, options: argparse.Namespace, flags: list[str]) -> list[dict[str, Any]]:
    loads = [[SOURCE.format(day + 1) for day in range(calls)] for calls in (1, options.calls)]
    arguments = [source, "--device", options.device, "--threads", str(options.threads), *flags]
    with start_server(options.program, arguments) as server, Client(server.address) as plain:
        (described,) = plain.models()
        with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
            ours = [measure(served(channel, texts, options.new_tokens), options.rounds) for texts in loads]

    # PyTorch calls an AMD GPU "cuda" too.
    device = "cpu" if options.device == "cpu" else "cuda"
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(source, dtype=DTYPES[described.precision]).to(
        device
    )
    theirs = [
        measure(in_process(model, tokenizer, texts, options.new_tokens), options.rounds) for texts in loads
    ]
    return [
        {
            "model": described.name,
            "precision": described.precision,
            "calls": len(ids),
            "tokens": sum(map(len, ids)),
            "tokens/s": round(rate, 1),
            "transformers": round(their_rate, 1),
            "same outputs": sum(a == b for a, b in zip(ids, their_ids, strict=True)),
        }
        for (rate, ids), (their_rate, their_ids) in zip(ours, theirs, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "models", nargs="*", default=["google-t5/t5-small", "google/flan-t5-base"], help="hub ids or folders"
    )
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "bin" / "fuseline")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--calls", type=int, default=32, help="how many run at once")
    parser.add_argument("--new-tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:split])
    torch.set_num_threads(options.threads)

    rows = [row for source in options.models for row in compare(source, options, sys.argv[split + 1 :])]
    for cells in [list(rows[0]), *(list(row.values()) for row in rows)]:
        print("".join(f"{cell:>15}" for cell in cells))
    if options.json:
        options.json.write_text(json.dumps(rows, indent=2) + "\n")


if __name__ == "__main__":
    main()
