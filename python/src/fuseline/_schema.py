"""The API's message classes, made at run time from a compiled copy of the .proto.

Generated Python code demands a protobuf at least as new as its generator. A descriptor set suits any.
"""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

SERVICE = "fuseline.v1.Inference"
# Only a built package has it; see hatch_build.py.
COMPILED = Path(__file__).with_name("inference.binpb")


def compile_proto() -> bytes:
    """The descriptor set of the checkout that holds this file. Needs grpcio-tools."""
    folder = Path(__file__).resolve().parents[3] / "proto"
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is missing; install python/ from a whole checkout of Fuseline")
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, COMPILED.name)
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_out={output}"]
        subprocess.run([*protoc, "fuseline/v1/inference.proto"], cwd=folder, check=True)
        return output.read_bytes()


@functools.cache
def _classes() -> dict[str, Any]:
    compiled = COMPILED.read_bytes() if COMPILED.exists() else compile_proto()
    # These go into a pool of their own, so they cannot clash with a user's stubs.
    return message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(compiled).file)


def message(name: str) -> Any:
    return _classes()[f"fuseline.v1.{name}"]


def enum_word(owner: Any, field: str, number: int) -> str:
    """TASK_EMBED as "embed". A value that only a newer server knows comes as its number."""
    values = owner.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    prefix = values[0].name.removesuffix("UNSPECIFIED")
    return values[number].name.removeprefix(prefix).lower() if number in values else str(number)
