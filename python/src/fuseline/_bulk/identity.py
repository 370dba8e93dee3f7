"""Tells whether a job would go on with the input, the model and the options that it began with."""

import struct
import zlib
from typing import Any

import numpy as np

from .. import _tasks as tasks
from .._client import Client
from .._errors import JobError

# A model from a folder has no commit, so its weights are told apart by what they make of a fixed input. The
# inputs and the folding below are part of the stored format.
_PROBE_TEXT = "The 3 quick bees swarm over a blue door in May."
_PROBE_VALUES = 128
# The distance between two probes, over their length, that another device's rounding may explain.
_TOLERANCES = {"fp32": 0.001, "fp16": 0.02}
_LOOSEST_TOLERANCE = 0.05
_MODEL_FIELDS = (
    *("id", "commit", "architecture", "precision", "pooling", "normalizes"),
    *("dimensions", "sparse", "max_input_tokens"),
)


def probe_input(modality: str) -> str | bytes:
    """The text, or a PNG file of 16 by 16 pixels."""
    if modality == "text":
        return _PROBE_TEXT

    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + bytes(x * (y + 5) % 256 for x in range(48)) for y in range(16))
    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 16, 16, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")


def describe_model(
    client: Client, name: str | None, modality: str, options: dict[str, Any]
) -> dict[str, Any]:
    model = tasks.choose_embedder(client.models(), name, modality)
    vector = client.embed(
        probe_input(modality),
        model=model.name,
        prompt=options["prompt"],
        prompt_name=options["prompt_name"],
    )
    probe = np.bincount(np.arange(len(vector)) % _PROBE_VALUES, vector)
    fields = {field: getattr(model, field) for field in ("name", *_MODEL_FIELDS)}
    fields["plan"] = model.plan.id if model.plan else None
    return fields | {"probe": [float(f"{value:.6g}") for value in probe]}


def check_same(part: str, stored: dict[str, Any], current: dict[str, Any]) -> None:
    """`part` is a key of job.json. Names may change, as a file may be moved or a model served as another."""
    changes = [
        f"{key} was {stored.get(key)!r} and is {value!r}"
        for key, value in current.items()
        if key not in ("name", "probe") and stored.get(key) != value
    ]
    if not changes and "probe" in current:
        then, now = np.array(stored["probe"]), np.array(current["probe"])
        tolerance = _TOLERANCES.get(current["precision"], _LOOSEST_TOLERANCE)
        if np.linalg.norm(then - now) > tolerance * np.linalg.norm(then):
            changes = ["it gives other vectors, so its weights, tokenizer or prompt have changed"]
    if changes:
        began_with = f" ({stored['name']})" if "name" in stored else ""
        other = "other" if part == "options" else "another"
        raise JobError(
            f"the job in this folder began with {other} {part}{began_with}:"
            f" {'; '.join(changes)}. Go back to that, or name another folder"
        )
