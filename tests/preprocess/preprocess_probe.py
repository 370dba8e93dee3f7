"""Calls the preprocessing library through the program of probe.cc."""

import io
import struct
import subprocess
from typing import NamedTuple

import numpy as np


class Answer(NamedTuple):
    error: str  # "code: message", or empty.
    numbers: np.ndarray
    data: bytes


def run_probe(bin_dir, frames, **flags):
    """One answer an input. Flags that are None or False are left out."""
    arguments = [
        f"{name}={value}" for name, value in flags.items() if value is not None and value is not False
    ]
    done = subprocess.run(
        [bin_dir / "preprocess_probe", *arguments],
        input=b"".join(struct.pack("=I", len(frame)) + frame for frame in frames),
        capture_output=True,
        timeout=600,
    )
    # The libraries underneath print their warnings unless they are stopped.
    assert (done.returncode, done.stderr.decode(errors="replace")) == (0, "")
    output = io.BytesIO(done.stdout)

    def read_frame():
        return output.read(*struct.unpack("=I", output.read(4)))

    answers = []
    while output.tell() < len(done.stdout):
        answers.append(Answer(read_frame().decode(), np.frombuffer(read_frame(), np.int64), read_frame()))
    return answers
