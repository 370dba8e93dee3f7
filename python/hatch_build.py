"""Compiles the server's .proto into the package as it is built, so that no copy is kept to go stale."""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SchemaHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        schema = runpy.run_path(f"{self.root}/src/fuseline/_schema.py")
        if version == "editable":
            build_data["dependencies"].append("grpcio-tools")  # It compiles the .proto as it runs.
        elif not schema["COMPILED"].exists():  # A source archive has it already.
            compiled = Path(self.scratch.name, schema["COMPILED"].name)
            compiled.write_bytes(schema["compile_proto"]())
            package = "src/fuseline" if self.target_name == "sdist" else "fuseline"
            build_data["force_include"][str(compiled)] = f"{package}/{compiled.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
