"""A small model for the mock hub, and a runner of the hub_fetch program."""

import json
import random
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from mock_hub import checksum

MODEL = "acme/embedder"
WEIGHTS = random.Random(0).randbytes(300_000)
MODULES = [
    {"path": "", "type": "sentence_transformers.models.Transformer"},
    {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    {"path": "2_Normalize", "type": "sentence_transformers.models.Normalize"},
]
NEEDED = {
    "config.json": b'{"model_type": "bert"}',
    "config_sentence_transformers.json": b'{"prompts": {}}',
    "model.safetensors": WEIGHTS,
    "modules.json": json.dumps(MODULES).encode(),
    "sentence_bert_config.json": b'{"max_seq_length": 256}',
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b'{"do_lower_case": true}',
    "1_Pooling/config.json": b'{"pooling_mode_mean_tokens": true}',
}
UNNEEDED = {
    "README.md": b"# Embedder",
    "pytorch_model.bin": b"a pickle",
    "vocab.txt": b"[PAD]",
    "onnx/config.json": b"{}",
    "onnx/model.safetensors": b"other weights",
}


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@dataclass
class Result:
    lines: list[str]
    progress: str

    def folder(self):
        assert self.lines[0] == "ok", self.lines
        return Path(self.lines[1])

    def warning(self):
        assert self.lines[0] == "ok", self.lines
        return self.lines[3]

    def error(self, code):
        assert self.lines[0] == code, self.lines
        return self.lines[1]


class Client:
    """Runs with no variables but those that a test gives it."""

    def __init__(self, program, home, endpoint):
        self.program = program
        self.home = home
        self.cache = home / "hub"
        self.repo = self.cache / "models--acme--embedder"
        self.partial = self.repo / "blobs" / f"{checksum('model.safetensors', WEIGHTS)}.incomplete"
        self.env = {"HOME": str(home), "HF_HOME": str(home), "HF_ENDPOINT": endpoint}

    def start(self, *args, prefix=(), stderr=subprocess.PIPE, **env):
        command = [*prefix, self.program, *(args or [MODEL])]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        return subprocess.Popen(command, env=self.env | env, cwd=self.home, text=True, **pipes)

    def finish(self, process, send=None):
        try:
            out, progress = process.communicate(send, timeout=50)
        finally:
            process.kill()
        return Result(out.split("\n"), progress)

    def fetch(self, *args, **options):
        return self.finish(self.start(*args, **options))

    def wait_for_partial(self, size):
        for _ in range(3000):
            if self.partial.exists() and self.partial.stat().st_size == size:
                return
            time.sleep(0.01)
        pytest.fail(f"{self.partial} never reached {size} bytes")
