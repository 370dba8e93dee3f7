"""Calls the program of the same name."""

import io
import json
import subprocess

import numpy as np

CPU = ("cpu", "fp32")


def run(bin_dir, where, *arguments, request):
    command = [bin_dir / "pass_tool", *where, *map(str, arguments)]
    return subprocess.run(command, input=request, stdout=subprocess.PIPE, check=True).stdout


def generate(bin_dir, folder, sources, slots, new_tokens, where=CPU):
    """For each source, a record of each step."""
    vocabulary = json.loads((folder / "config.json").read_text())["vocab_size"]
    lines = "".join(" ".join(map(str, ids)) + "\n" for ids in sources)
    reply = run(bin_dir, where, "generate", folder, slots, new_tokens, request=lines.encode())
    steps = np.frombuffer(reply, [("source", "i4"), ("token", "i4"), ("logits", "f4", vocabulary)])
    return [steps[steps["source"] == i] for i in range(len(sources))]


def convert(bin_dir, verb, folder, inputs, where=CPU):
    """`inputs` are sizes with their arrays. `take` reads the reply."""
    request = b"".join(b"%d %d\n" % size + array.tobytes() for size, array in inputs)
    return io.BytesIO(run(bin_dir, where, verb, folder, request=request))


def take(reply, like):
    return np.frombuffer(reply.read(like.nbytes), like.dtype).reshape(like.shape)
