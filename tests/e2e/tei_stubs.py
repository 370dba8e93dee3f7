"""A client of tei.v1, made of the stubs that protoc generates."""

import functools
import importlib
import subprocess
import sys
import tempfile

from serving import PATIENCE, PROTO


@functools.cache
def generated():
    """The module of messages, and that of stubs."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO}/tei/v1", *outputs]
        subprocess.run([*protoc, "tei.proto"], check=True)
        sys.path.append(folder)
        try:
            return importlib.import_module("tei_pb2"), importlib.import_module("tei_pb2_grpc")
        finally:
            sys.path.remove(folder)


class Tei:
    """`metadata` goes with every call, and has `_` for `-`."""

    def __init__(self, channel, **metadata):
        self.channel = channel
        self.metadata = [(name.replace("_", "-"), value) for name, value in metadata.items()]

    def find(self, method):
        """Its stub, and the class of its request."""
        messages, stubs = generated()
        service = next(
            s for s in messages.DESCRIPTOR.services_by_name.values() if method in s.methods_by_name
        )
        stub = getattr(getattr(stubs, f"{service.name}Stub")(self.channel), method)
        return stub, getattr(messages, service.methods_by_name[method].input_type.name)

    def start(self, method, **fields):
        stub, request = self.find(method)
        return stub.future(request(**fields), metadata=self.metadata, timeout=PATIENCE)

    def call(self, method, **fields):
        return self.start(method, **fields).result()

    def stream(self, method, requests, timeout=PATIENCE):
        """`requests` yields the fields of each message."""
        stub, request = self.find(method)
        return stub((request(**fields) for fields in requests), metadata=self.metadata, timeout=timeout)
