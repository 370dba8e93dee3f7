"""The project's own two checks: includes against the layers, and clang-tidy's memory of what passed."""

import json
import os
from pathlib import Path

import layers
import pytest
import tidy


@pytest.mark.parametrize(
    ("path", "header", "allowed"),
    [
        ("engine/a.cc", '"kernels/include/pass.h"', True),
        ("engine/a.cc", '"kernels/cpu/backend.h"', False),
        ("models/a.cc", '"../kernels/arena_plan.h"', False),
        ("kernels/cuda/sm90/a.cu", "<cuda_fp16.h>", True),
        ("kernels/cpu/a.cc", '"kernels/include/pass.h"', True),
        ("kernels/include/a.h", "<cuda_runtime.h>", False),
        ("kernels/include/a.h", '"kernels/arena_plan.h"', False),
        ("bench/a.cc", "<oneapi/dnnl/dnnl.hpp>", False),
        ("hub/a.cc", "<curl/curl.h>", True),
        ("cli/a.cc", "<curl/curl.h>", False),
        ("engine/a.cc", "<grpcpp/grpcpp.h>", False),
        ("engine/a.cc", '"fuseline/v1/inference.pb.h"', False),
        ("server/a.cc", '"proto/inference.grpc.pb.h"', True),
        ("server/a.cc", '"scheduler/job.h"', False),
        ("base/a.h", '"hub/hub.h"', False),
        ("tests/base/a.cc", '"hub/hub.h"', True),
    ],
)
def test_layers(path, header, allowed):
    problems = list(layers.check(Path(path), f"#include <vector>\n  #  include {header}\n"))
    assert [problem.split(" ")[0] for problem in problems] == ([] if allowed else [f"{path}:2:"])


def test_a_new_folder_must_be_given_a_layer():
    assert "in no layer" in next(layers.check(Path("extras/a.cc"), ""))


def test_tidy_checks_again_only_what_changed_or_failed(tmp_path, monkeypatch):
    build, log, source = tmp_path / "build", tmp_path / "log", tmp_path / "base/a.cc"
    unity = build / "Unity/unity_0_cxx.cxx"
    files = dict.fromkeys(tidy.SETTINGS, "") | {
        source: '#include "base/a.h"',
        unity: f'#include "{source}"',
        "base/a.h": '#include "deep.h"',
        "base/deep.h": "",
        "base/other.h": "",
        "build/compile_commands.json": json.dumps([{"file": str(unity), "command": f"true -c {unity}"}]),
        "bin/clang-tidy": f"#!/bin/sh\necho >>{log}\n! grep -q fault {source}",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    (tmp_path / "bin/clang-tidy").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)

    def after_writing(name, content, named=source):
        """Whether the check passed, and how many files it looked at."""
        (tmp_path / name).write_text(content)
        log.write_text("")
        return tidy.run(tmp_path, build, [named]), len(log.read_text())

    assert after_writing("base/other.h", "int a;") == (True, 1)
    assert after_writing("base/other.h", "int b;") == (True, 0)
    assert after_writing("base/deep.h", "int c;") == (True, 1)
    assert after_writing("base/deep.h", "int d;", named=tmp_path / "base/deep.h") == (True, 1)
    assert after_writing(".clang-tidy", "Checks: '*'") == (True, 1)
    assert after_writing(source, "fault") == (False, 1)
    assert after_writing(source, "fault") == (False, 1)
